//! The programs and libraries that a process has loaded.

use std::borrow::Cow;
use std::path::Path;

use regraft_injector::Loaded;
use regraft_injector::requests::ListComponents;
use regraft_ir::Address;
use regraft_reader::FileBytes;

use super::{Process, ProcessAddress};
use crate::error::{Error, ErrorKind, Result};

/// A program or library, where a process has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadedComponent(pub(crate) Loaded);

impl LoadedComponent {
    /// The last part of its path.
    pub fn name(&self) -> Cow<'_, str> {
        self.path().file_name().unwrap_or_default().to_string_lossy()
    }

    /// Its path as the process sees it. The file may have been deleted or replaced since.
    pub fn path(&self) -> &Path {
        self.0.first.path()
    }

    /// Its lowest address.
    pub fn base(&self) -> ProcessAddress {
        self.0.first.start
    }

    /// The bytes from its base to the end of its last page.
    pub fn size(&self) -> u64 {
        self.0.end - self.base()
    }

    /// Its entry point, if its file names one.
    pub fn entry(&self) -> Option<ProcessAddress> {
        self.0.entry
    }

    /// Its build id, if it has one.
    pub fn build_id(&self) -> Option<&[u8]> {
        Some(&self.0.build_id[..]).filter(|id| !id.is_empty())
    }

    /// Whether it is the program, not a library.
    pub fn is_main(&self) -> bool {
        self.0.is_main
    }

    /// Where an address of its file, as reports give it, is in the process.
    pub fn address_of(&self, address: Address) -> ProcessAddress {
        ProcessAddress::of(address, self.0.bias)
    }

    /// Whether a pattern of `--component` matches its name.
    pub(crate) fn matches(&self, pattern: &str) -> bool {
        crate::engine::component_name::matches(pattern, self.path())
    }

    /// Without patterns, only the main program is chosen.
    pub(crate) fn is_chosen_by(&self, patterns: &[String]) -> bool {
        if patterns.is_empty() { self.is_main() } else { patterns.iter().any(|pattern| self.matches(pattern)) }
    }

    pub(crate) fn is_loader(&self) -> bool {
        self.name().starts_with("ld-")
    }

    /// Whether it is the code that the kernel gives every process.
    pub(crate) fn is_vdso(&self) -> bool {
        self.0.first.inode == 0
    }

    /// The program, then its libraries as the loader searches them. The injector lists them from the last.
    pub(crate) fn in_order(list: Vec<Loaded>) -> Vec<Self> {
        let mut list: Vec<_> = list.into_iter().rev().map(Self).collect();
        list.sort_by_cached_key(|component| u64::from(!component.is_main()) + u64::from(component.is_vdso()));
        list
    }
}

impl Process {
    /// Those that it has loaded now: the program first, and the kernel's `[vdso]` last.
    pub fn components(&self) -> Result<Vec<LoadedComponent>> {
        self.ask("read", ListComponents { process: self.id() }).map(LoadedComponent::in_order)
    }

    /// The address of what the first component that exports `name` means by it. For an ifunc, that is the
    /// implementation that the process uses. `name@VERSION` chooses another version than the default.
    pub fn export(&self, name: &str) -> Result<ProcessAddress> {
        self.export_among(&self.components()?, name)
    }

    /// The address of one component's export.
    pub fn export_of(&self, component: &LoadedComponent, name: &str) -> Result<ProcessAddress> {
        self.export_among(std::slice::from_ref(component), name)
    }

    pub(crate) fn export_among(&self, components: &[LoadedComponent], name: &str) -> Result<ProcessAddress> {
        for component in components {
            let file = self.file_of(component)?;
            match regraft_reader::DynamicTables::parse(&file).and_then(|tables| tables.definition(name)) {
                Some(export) if export.is_resolver => return self.resolve(component.address_of(export.address)),
                Some(export) => return Ok(component.address_of(export.address)),
                None => {}
            }
        }
        Err(Error::new(ErrorKind::NotFound, format!("nothing in {self} exports {name}")))
    }

    /// What an ifunc's resolver chooses.
    pub(crate) fn resolve(&self, resolver: ProcessAddress) -> Result<ProcessAddress> {
        self.call_lock_free(resolver, &[self.opened().capabilities]).map(ProcessAddress)
    }

    /// The file that was loaded, without later changes to its code.
    pub(crate) fn file_of(&self, component: &LoadedComponent) -> Result<FileBytes> {
        self.system().files().of(self, component)
    }
}
