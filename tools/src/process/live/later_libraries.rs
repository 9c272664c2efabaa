//! Whether a program that has just been loaded could come to load some library.

use wildmatch::WildMatch;

use super::{Examination, LoadedComponent};

/// glibc loads these by itself, as well as its modules for name services and character sets.
const OF_THE_C_LIBRARY: [&str; 2] = ["libgcc_s.so.1", "libidn2.so.0"];
/// Each with the end of its name in a string table. `dlsym` can find the others.
const LOADING_FUNCTIONS: [&[u8]; 4] = [b"dlopen\0", b"dlmopen\0", b"dlsym\0", b"dlvsym\0"];

impl Examination {
    /// False only if nothing that it has loaded could load a component that a pattern of `--component` matches.
    pub fn may_load(&self, pattern: &str) -> bool {
        let may_be_module =
            pattern.starts_with("libnss_") || !pattern.starts_with(|first: char| first.is_ascii_lowercase());
        let is_wanted = |name: &&str| name.starts_with(pattern) || WildMatch::new(pattern).matches(name);
        let loads = |component: &LoadedComponent| {
            let Ok(file) = self.process.file_of(component) else { return true };
            let tables = regraft_reader::DynamicTables::parse(&file);
            let is_c_library = component.is_loader() || tables.is_some_and(|it| it.definition("dlopen").is_some());
            !is_c_library && LOADING_FUNCTIONS.iter().any(|name| memchr::memmem::find(&file, name).is_some())
        };
        may_be_module || OF_THE_C_LIBRARY.iter().any(is_wanted) || self.components.iter().any(loads)
    }
}
