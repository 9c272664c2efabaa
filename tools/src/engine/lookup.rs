//! Finding the one procedure that a name means.
//!
//! An export comes first, since that is what the loader binds calls to. Other symbols follow. Where several procedures
//! remain, none is chosen: the error lists them in a form that can be looked up.

use rayon::prelude::*;
use regraft_ir::{Address, Id, Origin, ProcedureId};
use regraft_reader::{DynamicTables, split_version};

use super::{Component, Procedure, Program, WORD};
use crate::engine::selection::{self, Choosable, Name, Spelling};
use crate::{Error, ErrorKind, ProcessAddress, Result};

/// The reader names the resolver of an indirect function so.
const RESOLVER: &str = ".resolver";
/// GCC names a copy that takes some of a function's calls so, with a number at the end.
const COPIES: [&str; 2] = [".constprop.", ".isra."];
const MOST_LISTED: usize = 12;

/// What an export stands for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Exported {
    address: Address,
    is_resolver: bool,
}

/// The exports of an ELF file that a name means. A name without its parameters could mean others that are not exported.
fn exports_named(file: &[u8], text: &str) -> Vec<Exported> {
    let Some(tables) = DynamicTables::parse(file) else { return Vec::new() };
    let (name, version) = split_version(text);
    let name = Name::new(name);
    let versions = tables.definitions().filter(|it| it.has_version(version));
    let named = versions.filter(|it| name.spelling_of(it.name).is_some_and(|spelling| spelling < Spelling::Brief));
    let mut found = Vec::from_iter(named.map(|it| Exported { address: it.address, is_resolver: it.is_resolver }));
    found.sort_unstable();
    found.dedup();
    found
}

fn ambiguous(problem: String, candidates: &[Procedure<'_>]) -> Error {
    let describe = |procedure: &Procedure<'_>| {
        let (name, path) = (crate::text::names::printable(&procedure.name()), procedure.component.path());
        let address = procedure.address().map_or_else(String::new, |address| format!("@{:#x}", address.0));
        format!("'{name}{address}' in {}", path.file_name().unwrap_or_default().display())
    };
    let mut listed = Vec::from_iter(candidates.iter().take(MOST_LISTED).map(describe));
    listed.extend((candidates.len() > MOST_LISTED).then(|| format!("{} more", candidates.len() - MOST_LISTED)));
    let advice = if listed.is_empty() { String::new() } else { format!("; name one of {}", listed.join(", ")) };
    Error::new(ErrorKind::Ambiguous, problem + &advice)
}

/// It is an error to leave the procedure alone from now on.
fn the_only<'p>(name: &str, found: Vec<Procedure<'p>>) -> Result<Option<Procedure<'p>>> {
    match found[..] {
        [] => Ok(None),
        [procedure] => {
            let unit = &mut *procedure.component.unit_mut();
            unit.required.insert(procedure.id);
            unit.named.insert(procedure.id);
            Ok(Some(procedure))
        }
        _ => Err(ambiguous(format!("'{name}' could mean {} procedures", found.len()), &found)),
    }
}

impl Program {
    /// The procedure that runs under this name, symbol or alias. The name is not a glob.
    ///
    /// The first component that exports it wins, with its default version. Next come the other symbols of the main
    /// component, and then those of the rest. In a process, an ifunc's name means the implementation in use.
    /// `name@VERSION` chooses a version, and `name@0x1234` the procedure at an address.
    ///
    /// If that leaves several, as for an ifunc in a file, the error is [`Ambiguous`](ErrorKind::Ambiguous) and lists
    /// them. [`procedures_matching`](Self::procedures_matching) gives them all.
    ///
    /// If it cannot be changed, adding a probe to it is an error, where one that came from iterating is skipped.
    pub fn procedure(&self, name: &str) -> Result<Procedure<'_>> {
        for index in 0..self.members.len() {
            if self.file_of(index).is_some_and(|file| !exports_named(&file, name).is_empty())
                && let Some(procedure) = the_only(name, self.read(index)?.exported(name)?)?
            {
                return Ok(procedure);
            }
        }
        let mut found = self.main_component().candidates(name)?;
        if found.is_empty() {
            for component in self.readable().skip(1) {
                found.extend(component.candidates(name)?);
            }
        }
        the_only(name, found)?.ok_or_else(|| {
            let units: Vec<_> = self.readable().map(Component::unit).collect();
            let all: Vec<_> = units.iter().flat_map(|unit| unit.input.component.procedures.values()).collect();
            Error::not_found(format!("no procedure is named '{name}'{}", selection::hint(&all, name)))
        })
    }
}

impl<'p> Component<'p> {
    /// Like [`Program::procedure`], in this component alone.
    pub fn procedure(self, name: &str) -> Result<Procedure<'p>> {
        the_only(name, self.candidates(name)?)?.ok_or_else(|| {
            let unit = self.unit();
            let component = &unit.input.component;
            let hint = selection::hint(&Vec::from_iter(component.procedures.values()), name);
            Error::not_found(format!("{} has no procedure named '{name}'{hint}", component.path.display()))
        })
    }

    fn candidates(self, name: &str) -> Result<Vec<Procedure<'p>>> {
        let exported = self.exported(name)?;
        if !exported.is_empty() {
            return Ok(exported);
        }
        let placed = name.rsplit_once("@0x").and_then(|(name, at)| Some((name, u64::from_str_radix(at, 16).ok()?)));
        if let Some((name, address)) = placed {
            let mut named = self.spelled(name, "");
            named.retain(|procedure| procedure.address() == Some(Address(address)));
            return Ok(named);
        }
        let (resolvers, mut named) = (self.spelled(name, RESOLVER), self.spelled(name, ""));
        if !resolvers.is_empty() {
            return resolvers.iter().filter_map(|it| it.address()).map(|it| self.implementation(name, it)).collect();
        }
        // Windows files have no versions, and their exports are in the IR.
        let is_exported = |procedure: &Procedure<'_>| {
            let component = &self.unit().input.component;
            let mut exports = component.exports.iter().filter(|_| component.os == regraft_ir::OperatingSystem::Windows);
            exports.any(|export| Some(export.address) == procedure.address() && &*export.name == name)
        };
        prefer(&mut named, is_exported);
        prefer(&mut named, |procedure| procedure.ir().origin == Origin::Original);
        // A compiler's part or copy of a C++ function demangles like the function.
        prefer(&mut named, |procedure| !procedure.ir().raw_name().contains(".cold"));
        Ok(self.with_copies(named))
    }

    /// Adds the specialised copies of some procedures, since any call may go to those.
    fn with_copies(self, mut found: Vec<Procedure<'p>>) -> Vec<Procedure<'p>> {
        let names = Vec::from_iter(found.iter().map(|it| it.ir().raw_name().into_owned()));
        let is_copy = |symbol: &str| {
            let mut suffixes = names.iter().filter_map(|name| symbol.strip_prefix(name.as_str()));
            suffixes.any(|it| COPIES.iter().any(|copy| it.starts_with(copy)) && it.ends_with(char::is_numeric))
        };
        let unit = self.unit();
        for (id, procedure) in unit.input.component.procedures.iter() {
            if procedure.symbol.as_deref().is_some_and(is_copy) && found.iter().all(|it| it.id != id) {
                found.push(self.handle(id));
            }
        }
        found
    }

    fn exported(self, name: &str) -> Result<Vec<Procedure<'p>>> {
        let exports = exports_named(&self.unit().input.bytes, name);
        let procedure = |Exported { address, is_resolver }| match is_resolver {
            true => Some(self.implementation(name, address)),
            false => self.procedure_from(address).map(Ok),
        };
        let found = exports.into_iter().filter_map(procedure).collect::<Result<_>>()?;
        Ok(self.with_copies(found))
    }

    /// Those with a symbol that is the name and then `suffix`, in the most exact spelling that any has.
    fn spelled(self, name: &str, suffix: &str) -> Vec<Procedure<'p>> {
        let (unit, name) = (self.unit(), Name::new(name));
        let spelling = |procedure: &regraft_ir::Procedure| {
            procedure.raw_names().filter_map(|symbol| name.spelling_of(symbol.strip_suffix(suffix)?)).min()
        };
        let all = unit.input.component.procedures.values().par_iter().enumerate();
        let found: Vec<_> = all.filter_map(|(index, procedure)| Some((spelling(procedure)?, index))).collect();
        let best = found.iter().map(|&(spelling, _)| spelling).min();
        let found = found.into_iter().filter(|&(spelling, _)| Some(spelling) == best);
        found.map(|(_, index)| self.handle(ProcedureId::new(index))).collect()
    }

    /// The procedure that starts at an address of the original file.
    pub(super) fn procedure_from(self, address: Address) -> Option<Procedure<'p>> {
        self.all_procedures().find(|procedure| procedure.address() == Some(address))
    }

    pub(super) fn is_resolver(self, address: Address) -> bool {
        let unit = self.unit();
        let tables = DynamicTables::parse(&unit.input.bytes);
        tables.is_some_and(|tables| tables.definitions().any(|it| it.is_resolver && it.address == address))
    }

    /// What the resolver at an address chooses for the ifunc `name`.
    pub(super) fn implementation(self, name: &str, resolver: Address) -> Result<Procedure<'p>> {
        let unknown =
            |why: &str| ambiguous(format!("'{name}' is an ifunc, and {why}"), &self.spelled(split_version(name).0, ""));
        let Some(examination) = &self.program.setup.process else {
            return Err(unknown("only a process shows which implementation runs"));
        };
        let chosen = self.choice_of(resolver)?.ok_or_else(|| unknown("the process has yet to choose for it"))?;
        let holder = examination.components.iter().position(|it| (it.base()..it.0.end).contains(&chosen));
        let holder = holder.ok_or_else(|| unknown("the process uses code that is in no file, such as the kernel's"))?;
        let address = chosen.in_file(examination.components[holder].0.bias);
        self.program.read(holder)?.procedure_from(address).ok_or_else(|| unknown("no procedure starts where it leads"))
    }

    /// `None` if the resolver could not yet give the answer that the program will get.
    fn choice_of(self, resolver: Address) -> Result<Option<ProcessAddress>> {
        let setup = &self.program.setup;
        let Some(examination) = &setup.process else { return Ok(None) };
        let (process, loaded) = (&examination.process, &examination.components[self.index()]);
        let word = |slot| {
            let bytes = process.read(loaded.address_of(slot), WORD)?;
            Ok::<_, Error>(u64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_default()))
        };
        let unit = self.unit();
        let (component, slot_name) = (&unit.input.component, format!("ifunc_{:x}", resolver.0));
        // The component's own calls go through a word that holds the choice, once that is made.
        if let Some(import) = component.imports.values().iter().find(|import| *import.name == slot_name) {
            let stated = unit.source().and_then(|source| source.bytes(import.slot).first_chunk().copied());
            let (stated, now) = (u64::from_le_bytes(stated.unwrap_or_default()), word(import.slot)?);
            return Ok((now != stated && now != stated.wrapping_add(loaded.0.bias)).then_some(ProcessAddress(now)));
        }
        let pointer = unit.source().and_then(|source| source.pointers(component.image()).first().copied());
        let is_relocated = match pointer.filter(|_| loaded.0.bias != 0) {
            Some((slot, value)) => word(slot)? == loaded.address_of(value).0,
            None => false,
        };
        (is_relocated || setup.is_running).then(|| process.resolve(loaded.address_of(resolver))).transpose()
    }
}

/// Keeps those that pass a test, unless none does.
fn prefer<'p>(procedures: &mut Vec<Procedure<'p>>, test: impl Fn(&Procedure<'p>) -> bool) {
    if procedures.iter().any(&test) {
        procedures.retain(test);
    }
}
