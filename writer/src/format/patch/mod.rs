//! From the IR to a patch for a running process.
//!
//! Not every unwinder can be told of new code, and a stack cannot be searched for return addresses.
//! So a moved procedure makes its calls and system calls from the old code: it jumps to the old call, and a jump at
//! the return address leads back. Stacks then hold only original addresses, before, during and after a patch, and a
//! procedure that is waiting in a call moves to the new code when that returns.

mod link;
pub mod static_unwinder;
pub mod unwinder;

use regraft_ir::stored::patch::Patch;
use regraft_ir::{Address, ProcedureId, Span};

pub use link::Unplaced;

/// The room that a patch needs, in whole pages, lowest part first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub record: u64,
    pub data: u64,
    pub code: u64,
    /// No byte of the new code may be further than `reach` from any of this.
    pub near: Span,
    pub reach: u64,
}

impl Extent {
    pub fn size(&self) -> u64 {
        self.record + self.data + self.code
    }
}

/// What the injector is told besides the component's IR.
pub struct LiveOptions<'a> {
    /// What the process adds to the component's addresses.
    pub bias: u64,
    /// The counters are in memory that the injector shares, and not in a file that the process opens.
    pub shares_counters: bool,
    pub hook: unwinder::UnwinderHook,
    /// Stored with the patch.
    pub note: &'a [u8],
    /// The address of each added import.
    pub imports: &'a [u64],
}

#[derive(Clone)]
pub struct LivePatch {
    /// The edits of data do not know their old bytes yet.
    pub patch: Patch,
    pub code: Vec<u8>,
    /// What the data starts with, where that is not zero.
    pub contents: Vec<(Address, Vec<u8>)>,
    /// Where each moved or added procedure starts.
    pub entries: Vec<(ProcedureId, Address)>,
    /// The words of the contents and of the edits that hold an address in the process.
    pub(crate) pointers: Vec<Address>,
    pub(crate) import_slots: Vec<Address>,
    /// Where its logger keeps the process's id, and the top of the initial stack.
    pub(crate) logger_words: Option<[Address; 2]>,
}

impl LivePatch {
    pub fn has_logger(&self) -> bool {
        self.logger_words.is_some()
    }

    /// Tells the logger what it would have learnt at the start of the process, had it been there.
    pub fn introduce(&mut self, own_id: u64, stack_top: u64) {
        let values = [own_id, stack_top].map(|value| value.to_le_bytes().to_vec());
        self.contents.extend(self.logger_words.into_iter().flatten().zip(values));
    }

    /// Makes it suit another load of the component, at the same distance from that.
    pub fn rebase(&mut self, bias: u64, imports: &[u64]) {
        let distance = bias.wrapping_sub(std::mem::replace(&mut self.patch.bias, bias));
        for address in self.pointers.clone() {
            self.change_word(address, |value| value.wrapping_add(distance));
        }
        for (address, &import) in self.import_slots.clone().into_iter().zip(imports) {
            self.change_word(address, |_| import);
        }
    }

    /// Later contents are written over earlier ones, so the last that has the word counts.
    fn change_word(&mut self, address: Address, change: impl FnOnce(u64) -> u64) {
        let edit = self.patch.edits.binary_search_by_key(&address, |edit| edit.address).ok();
        let edit = edit.map(|index| (address, &mut self.patch.edits[index].new[..]));
        let mut pieces =
            edit.into_iter().chain(self.contents.iter_mut().rev().map(|(at, bytes)| (*at, &mut bytes[..])));
        if let Some(word) = pieces.find_map(|(at, bytes)| bytes.get_mut((address - at) as usize..)?.first_chunk_mut()) {
            *word = change(u64::from_le_bytes(*word)).to_le_bytes();
        }
    }
}
