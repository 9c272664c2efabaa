//! From registers and memory to named frames. All stacks are walked first, so that each file is then searched once.

use std::sync::Arc;

use regraft_injector::Pid;
use regraft_injector::capture::StackCopy;
use regraft_ir::Address;
use regraft_reader::stack::{Registers, StackMemory, Step, guess_caller, interrupted_by_signal};

use space::File;

mod names;
mod space;

pub use names::Names;
pub use space::{FileCache, Space};

/// So many threads are asked for at once, which bounds the size of a reply.
const BATCH: usize = 64;
const MOST_FRAMES: usize = 1024;
/// Once a process's stacks have this many frames together, each further one gets only a few.
const MOST_FRAMES_IN_ALL: usize = 1 << 20;
const FEW_FRAMES: usize = 8;

/// A frame without a name yet.
#[derive(Clone)]
pub struct RawFrame {
    pub address: u64,
    /// Its file, and the address there of the instruction that it is running: the call, for a return address.
    pub code: Option<(Arc<File>, Address)>,
    pub is_return: bool,
    pub is_guessed: bool,
    /// It is the code that a signal handler returns to.
    pub ends_handler: bool,
}

#[derive(Clone, Default)]
pub struct Walk {
    pub frames: Vec<RawFrame>,
    /// It would have gone better with all of the thread's registers.
    pub wants_registers: bool,
    pub is_cut_short: bool,
    pub registers: Vec<(String, u64)>,
    pub errno: Option<i32>,
    /// Why the thread was not stopped, if it should have been.
    pub obstacle: Option<String>,
}

impl Space<'_> {
    pub fn walks(&self, tids: &[Pid], stops_sleepers: bool) -> Vec<(Pid, Walk)> {
        let (mut walks, names) = (Vec::new(), Registers::names(self.subject.architecture));
        for batch in tids.chunks(BATCH) {
            self.pages.borrow_mut().clear();
            for copy in self.subject.stacks(batch, stops_sleepers) {
                let registers = names.iter().cloned().zip(copy.registers.iter().copied()).collect();
                let (walk, errno) = (self.walk(&copy), self.errno(&copy));
                walks.push((copy.tid, Walk { registers, errno, obstacle: copy.obstacle, ..walk }));
            }
        }
        walks
    }

    fn walk(&self, copy: &StackCopy) -> Walk {
        let (architecture, memory) = (self.subject.architecture, self.with(copy));
        let few = copy.place.map(|place| Registers::few(architecture, place.program_counter.0, place.stack_pointer.0));
        let few = few.map(|few| copy.arguments.map_or(few, |arguments| few.in_call(arguments)));
        let mut walk = Walk::default();
        let Some(mut registers) = Registers::all(architecture, &copy.registers).or(few) else { return walk };
        // A patch calls from the original places, so only this address can be in one.
        registers.program_counter = self.subject.original(registers.program_counter);
        let (mut is_return, mut is_guessed) = (false, false);
        let most = if self.frames_walked.get() < MOST_FRAMES_IN_ALL { MOST_FRAMES } else { FEW_FRAMES };
        while walk.frames.len() < most {
            self.frames_walked.update(|count| count + 1);
            let (address, before) = (registers.program_counter, registers.stack_pointer());
            // Nothing calls the code that a handler returns to, so the byte before it belongs to something else.
            let interrupted = interrupted_by_signal(&registers, &memory);
            is_return &= interrupted.is_none();
            let code = self.locate(address.wrapping_sub(is_return.into()));
            let (place, ends_handler) = (code.map(|(file, address)| (file.clone(), address)), interrupted.is_some());
            walk.frames.push(RawFrame { address, code: place, is_return, is_guessed, ends_handler });

            let step = match (interrupted, code.and_then(|(file, address)| Some((file.code.as_ref()?, address)))) {
                (Some(interrupted), _) => {
                    registers = interrupted;
                    Step::Interrupted
                }
                (None, Some((file, address))) => file.step(address, &mut registers, &memory),
                (None, None) => Step::NoRules,
            };
            if matches!(step, Step::Unknown | Step::NoRules) {
                walk.wants_registers = copy.registers.is_empty();
                let Some(caller) = guess_caller(&registers, !is_return, &memory) else { return walk };
                (registers, is_guessed) = (caller, true);
            }
            // A handler may have its own stack, and a signal may come from a jump to nowhere.
            let is_sane = step == Step::Interrupted
                || (memory.is_code(registers.program_counter)
                    && (registers.stack_pointer(), registers.program_counter) != (before, address));
            if step == Step::Outermost || !is_sane {
                return walk;
            }
            is_return = step != Step::Interrupted;
        }
        Walk { is_cut_short: true, ..walk }
    }
}
