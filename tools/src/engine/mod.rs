//! The state of a program while tools work on it, and the work that turns their requests into IR for a writer.
//!
//! Everything here goes by the IR's ids. The handles that tools see are in `api`, above it. An edit changes the IR at
//! once. Probes, block counters and thunks wait until every tool has run, and `finish` puts them in.

pub(crate) mod carry;
mod component;
pub mod component_name;
pub(crate) mod count;
mod data;
mod finish;
mod graphs;
mod libraries;
mod linkage;
mod lookup;
pub(crate) mod probes;
mod program;
mod redirect;
pub(crate) mod rewritten_file;
pub(crate) mod selection;
pub(crate) mod signature;
mod source_lines;
mod stack;
mod translation;

pub(crate) use component::ComponentState;
pub(crate) use data::WORD;
pub(crate) use finish::{AddStore, Finished};
pub(crate) use graphs::Graphs;
pub(crate) use lookup::Found;
pub(crate) use program::{LiveProcess, Member, Preferences, ProgramState, Setup, own_name};
pub(crate) use redirect::Redirected;

/// The value of a key in a list that is sorted by keys, or `new` if it had none. For a short list that is as good as a
/// `BTreeMap`, each type of which takes long to compile.
fn sorted_entry<K: Ord, V>(list: &mut Vec<(K, V)>, key: K, new: V) -> &mut V {
    let index =
        list.binary_search_by(|(other, _)| other.cmp(&key)).inspect_err(|&index| list.insert(index, (key, new)));
    &mut list[index.unwrap_or_else(|inserted| inserted)].1
}
