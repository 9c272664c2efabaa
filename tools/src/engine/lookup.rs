//! Finding the one procedure that a name means.
//!
//! An export comes first, since that is what the loader binds calls to. Other symbols follow. Where several procedures
//! remain, none is chosen: the error lists them in a form that can be looked up.

use std::cell::{Ref, RefCell};

use regraft_injector::ProcessAddress;
use regraft_ir::{Address, Format, Id, Origin, Procedure, ProcedureId};
use regraft_reader::{DynamicTables, split_version};

use super::selection::{self, Choosable, Name, Spelling};
use super::{ComponentState, LiveProcess, ProgramState};
use crate::error::{Error, ErrorKind, Result};
use crate::text::names::printable;

/// What the reader appends to the name of an ifunc's resolver.
const RESOLVER: &str = ".resolver";
/// What GCC appends, before a number, to the name of a copy that takes some of a function's calls.
const COPIES: [&str; 2] = [".constprop.", ".isra."];
const MOST_LISTED: usize = 12;

/// The exports of an ELF file that a name means: the address of each, and whether that is of an ifunc's resolver.
/// A name without its parameters could mean others that are not exported.
fn exports_named(file: &[u8], text: &str) -> Vec<(Address, bool)> {
    let Some(tables) = DynamicTables::parse(file) else { return Vec::new() };
    let (name, version) = split_version(text);
    let name = Name::new(name);
    let versions = tables.definitions().filter(|it| it.has_version(version));
    let named = versions.filter(|it| name.spelling_of(it.name).is_some_and(|spelling| spelling < Spelling::Brief));
    let mut found = Vec::from_iter(named.map(|it| (it.address, it.is_resolver)));
    found.sort_by_cached_key(|(address, _)| address.0);
    found.dedup();
    found
}

/// A procedure, with the component that has it.
#[derive(Clone, Copy)]
pub struct Found<'p> {
    pub state: &'p RefCell<ComponentState>,
    pub id: ProcedureId,
}

impl<'p> Found<'p> {
    fn ir(self) -> Ref<'p, Procedure> {
        Ref::map(self.state.borrow(), |state| state.procedure(self.id))
    }

    /// An added procedure has none.
    fn address(self) -> Option<Address> {
        Some(self.ir()).filter(|procedure| !procedure.span.is_empty()).map(|procedure| procedure.address)
    }
}

fn ambiguous(problem: String, candidates: &[Found<'_>]) -> Error {
    let describe = |found: &Found<'_>| {
        let state = found.state.borrow();
        let address = found.address().map_or_else(String::new, |address| format!("@{:#x}", address.0));
        let file = state.input.component.path.file_name().unwrap_or_default().display();
        format!("'{}{address}' in {file}", printable(&state.name(found.id)))
    };
    let mut listed = Vec::from_iter(candidates.iter().take(MOST_LISTED).map(describe));
    listed.extend((candidates.len() > MOST_LISTED).then(|| format!("{} more", candidates.len() - MOST_LISTED)));
    let advice = if listed.is_empty() { String::new() } else { format!("; name one of {}", listed.join(", ")) };
    Error::new(ErrorKind::Ambiguous, problem + &advice)
}

/// Takes the one procedure that a name means. From then on, skipping that procedure is an error.
fn the_only<'p>(name: &str, found: Vec<Found<'p>>) -> Result<Option<Found<'p>>> {
    match found[..] {
        [] => Ok(None),
        [only] => {
            let state = &mut *only.state.borrow_mut();
            log::debug!("'{name}' means '{}' in {}", state.name(only.id), state.input.component.path.display());
            state.required.insert(only.id);
            state.named.insert(only.id);
            Ok(Some(only))
        }
        _ => Err(ambiguous(format!("'{name}' could mean {} procedures", found.len()), &found)),
    }
}

impl ProgramState {
    pub fn procedure(&self, name: &str) -> Result<Found<'_>> {
        for index in 0..self.ir.paths().len() {
            if self.file_of(index).is_some_and(|file| !exports_named(&file, name).is_empty())
                && let Some(found) = the_only(name, self.exported(self.component(index)?, name)?)?
            {
                return Ok(found);
            }
        }
        let mut found = self.candidates(self.component(0)?, name)?;
        if found.is_empty() {
            for state in self.readable().skip(1) {
                found.extend(self.candidates(state, name)?);
            }
        }
        the_only(name, found)?.ok_or_else(|| {
            let states: Vec<_> = self.readable().map(RefCell::borrow).collect();
            let all = selection::candidates(states.iter().flat_map(|state| state.input.component.procedures.values()));
            Error::not_found(format!("no procedure is named '{name}'{}", selection::hint(&all, name)))
        })
    }

    pub fn procedure_in<'p>(&'p self, state: &'p RefCell<ComponentState>, name: &str) -> Result<Found<'p>> {
        the_only(name, self.candidates(state, name)?)?.ok_or_else(|| {
            let component = &state.borrow().input.component;
            let hint = selection::hint(&selection::candidates(component.procedures.values()), name);
            Error::not_found(format!("{} has no procedure named '{name}'{hint}", component.path.display()))
        })
    }

    /// The procedure that the export with this index leads to, unless it is a variable.
    pub fn procedure_of_export<'p>(
        &'p self,
        state: &'p RefCell<ComponentState>,
        index: usize,
    ) -> Result<Option<Found<'p>>> {
        let input = &state.borrow().input;
        let export = &input.component.exports[index];
        let tables = DynamicTables::parse(&input.bytes);
        if tables.is_some_and(|tables| tables.definitions().any(|it| it.is_resolver && it.address == export.address)) {
            return self.implementation(state, &export.name, export.address).map(Some);
        }
        Ok(starting_at(state, export.address))
    }

    fn candidates<'p>(&'p self, state: &'p RefCell<ComponentState>, name: &str) -> Result<Vec<Found<'p>>> {
        let exported = self.exported(state, name)?;
        if !exported.is_empty() {
            return Ok(exported);
        }
        let placed = name.rsplit_once("@0x").and_then(|(name, at)| Some((name, u64::from_str_radix(at, 16).ok()?)));
        if let Some((name, address)) = placed {
            let mut named = spelled(state, name, "");
            named.retain(|found| found.address() == Some(Address(address)));
            return Ok(named);
        }
        let (resolvers, mut named) = (spelled(state, name, RESOLVER), spelled(state, name, ""));
        if !resolvers.is_empty() {
            let addresses = resolvers.iter().filter_map(|it| it.address());
            return addresses.map(|it| self.implementation(state, name, it)).collect();
        }
        let component = &state.borrow().input.component;
        let exports = match component.format {
            // They have been searched above, with their versions.
            Format::Elf => &[][..],
            Format::Pe => &component.exports,
        };
        prefer(&mut named, &|found| exports.iter().any(|it| Some(it.address) == found.address() && &*it.name == name));
        prefer(&mut named, &|found| found.ir().origin == Origin::Original);
        // A compiler's part or copy of a C++ function demangles like the function.
        prefer(&mut named, &|found| !found.ir().raw_name().contains(".cold"));
        Ok(with_copies(state, named))
    }

    fn exported<'p>(&'p self, state: &'p RefCell<ComponentState>, name: &str) -> Result<Vec<Found<'p>>> {
        let exports = exports_named(&state.borrow().input.bytes, name);
        let procedure = |(address, is_resolver)| match is_resolver {
            true => Some(self.implementation(state, name, address)),
            false => starting_at(state, address).map(Ok),
        };
        Ok(with_copies(state, exports.into_iter().filter_map(procedure).collect::<Result<_>>()?))
    }

    /// What the resolver at an address chooses for the ifunc `name`.
    fn implementation(&self, state: &RefCell<ComponentState>, name: &str, resolver: Address) -> Result<Found<'_>> {
        let unknown = |why: &str| {
            ambiguous(format!("'{name}' is an ifunc, and {why}"), &spelled(state, split_version(name).0, ""))
        };
        let process =
            self.setup.process.as_deref().ok_or_else(|| unknown("only a process shows which implementation runs"))?;
        let chosen = choice_of(&state.borrow(), resolver, process, self.setup.is_running)?;
        let chosen = chosen.ok_or_else(|| unknown("the process has yet to choose for it"))?;
        let holder = process.component_at(chosen);
        let holder = holder.ok_or_else(|| unknown("the process uses code that is in no file, such as the kernel's"))?;
        let address = chosen.in_file(process.bias(holder));
        starting_at(self.component(holder)?, address).ok_or_else(|| unknown("no procedure starts where it leads"))
    }
}

/// Adds the specialised copies of some procedures, since any call may go to those.
fn with_copies<'p>(state: &'p RefCell<ComponentState>, mut found: Vec<Found<'p>>) -> Vec<Found<'p>> {
    let names = Vec::from_iter(found.iter().map(|it| it.ir().raw_name().into_owned()));
    let is_copy = |symbol: &str| {
        let mut suffixes = names.iter().filter_map(|name| symbol.strip_prefix(name.as_str()));
        suffixes.any(|it| COPIES.iter().any(|copy| it.starts_with(copy)) && it.ends_with(char::is_numeric))
    };
    for (id, procedure) in state.borrow().input.component.procedures.iter() {
        if procedure.symbol.as_deref().is_some_and(is_copy) && found.iter().all(|it| it.id != id) {
            found.push(Found { state, id });
        }
    }
    found
}

/// The procedures with a symbol that is the name and then `suffix`, in the most exact spelling that any has.
fn spelled<'p>(state: &'p RefCell<ComponentState>, name: &str, suffix: &str) -> Vec<Found<'p>> {
    let (component, name) = (&state.borrow().input.component, Name::new(name));
    let spelling = |procedure: &dyn Choosable| {
        selection::raw_names(procedure).filter_map(|symbol| name.spelling_of(symbol.strip_suffix(suffix)?)).min()
    };
    let all = selection::candidates(component.procedures.values());
    let found = selection::positions(&all, &|procedure| spelling(procedure).is_some());
    let best = found.iter().filter_map(|&index| spelling(all[index])).min();
    let found = found.into_iter().filter(|&index| spelling(all[index]) == best);
    found.map(|index| Found { state, id: ProcedureId::new(index) }).collect()
}

/// The procedure that starts at an address of the original file.
fn starting_at(state: &RefCell<ComponentState>, address: Address) -> Option<Found<'_>> {
    let ids = state.borrow().input.component.procedures.ids();
    ids.map(|id| Found { state, id }).find(|found| found.address() == Some(address))
}

/// Where an ifunc leads. `None` if its resolver could not yet give the answer that the program will get.
fn choice_of(
    state: &ComponentState,
    resolver: Address,
    process: &dyn LiveProcess,
    is_running: bool,
) -> Result<Option<ProcessAddress>> {
    let (component, bias) = (&state.input.component, process.bias(state.index));
    let word = |slot| process.read_word(ProcessAddress::of(slot, bias));
    let slot_name = format!("ifunc_{:x}", resolver.0);
    // The component's own calls go through a word that holds the choice, once that is made.
    if let Some(import) = component.imports.values().iter().find(|import| *import.name == slot_name) {
        let stated = state.source().and_then(|source| source.bytes(import.slot).first_chunk().copied());
        let (stated, now) = (u64::from_le_bytes(stated.unwrap_or_default()), word(import.slot)?);
        return Ok((now != stated && now != stated.wrapping_add(bias)).then_some(ProcessAddress(now)));
    }
    let pointer = state.source().and_then(|source| source.pointers(component.image()).first().copied());
    let is_relocated = match pointer.filter(|_| bias != 0) {
        Some((slot, value)) => word(slot)? == ProcessAddress::of(value, bias).0,
        None => false,
    };
    (is_relocated || is_running).then(|| process.resolve(ProcessAddress::of(resolver, bias))).transpose()
}

/// Keeps the procedures that pass a test, unless none does.
fn prefer<'p>(procedures: &mut Vec<Found<'p>>, test: &dyn Fn(&Found<'p>) -> bool) {
    if procedures.iter().any(test) {
        procedures.retain(test);
    }
}
