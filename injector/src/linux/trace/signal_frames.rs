//! Where a thread will go on when its signal handlers return.
//!
//! The kernel's frames are recognised by their own structure. Unwinding would miss them below a handler that has no
//! unwind rules, and a missed one may return into the middle of a jump.

use super::{Stopped, parking};
use crate::error::Result;
use crate::linux::isa::{self, SIGNAL_FRAME_PHASE};
use crate::linux::memory::Memory;
use crate::{Mapping, ProcessAddress};

/// How much stack a handler is taken to use at most.
const DEEPEST_HANDLER: u64 = 256 << 10;
const MOST_STACKS: usize = 4;

/// A saved program counter.
#[derive(Clone, Copy, Debug)]
pub struct SavedPlace {
    pub slot: ProcessAddress,
    pub value: ProcessAddress,
}

impl SavedPlace {
    pub fn set(self, memory: &Memory, value: ProcessAddress) -> Result<()> {
        memory.write(self.slot, &value.0.to_ne_bytes())
    }

    /// `mappings` may be out of date: they only say where reading can stop. `buffer` is scratch space.
    pub fn all(thread: &Stopped, memory: &Memory, mappings: &[Mapping], buffer: &mut Vec<u8>) -> Vec<Self> {
        Self::above(thread.registers.stack_pointer(), memory, mappings, buffer)
    }

    /// Those of a thread with this stack pointer.
    pub fn above(top: ProcessAddress, memory: &Memory, mappings: &[Mapping], buffer: &mut Vec<u8>) -> Vec<Self> {
        buffer.resize(DEEPEST_HANDLER as usize, 0);
        let (mut places, mut stacks, mut done) = (Vec::new(), vec![top], 0);
        while let Some(&top) = stacks.get(done).filter(|_| done < MOST_STACKS) {
            done += 1;
            // A handler that has just returned has popped the frame's first word.
            let start = top.offset(-(SIGNAL_FRAME_PHASE as i64)).align_down(16) + SIGNAL_FRAME_PHASE;
            let size = Mapping::at(mappings, top).map_or(u64::MAX, |mapping| mapping.end - start).min(DEEPEST_HANDLER);
            let size = memory.read_some(start, &mut buffer[..size as usize]);
            for offset in (0..size).step_by(16) {
                let (bytes, address) = (&buffer[offset..size], start + offset as u64);
                let Some(frame) = isa::signal_frame(bytes, address) else { continue };
                let word = |at: usize| ProcessAddress(isa::word_at(bytes, at).unwrap_or(0));
                places.push(Self { slot: address + frame.program_counter as u64, value: word(frame.program_counter) });
                // The handler may run on an alternate stack, and then the interrupted stack must be searched too.
                let interrupted = word(frame.stack_pointer);
                if interrupted - start >= size as u64 && !stacks.contains(&interrupted) {
                    stacks.push(interrupted);
                }
            }
        }
        Self::with_those_of_stubs(places, memory)
    }

    /// Adds the places that [parked](parking) threads go on from, after handlers have returned into their stubs.
    pub(super) fn with_those_of_stubs(mut places: Vec<Self>, memory: &Memory) -> Vec<Self> {
        let onward: Vec<_> = places.iter().filter_map(|place| parking::place_after(place, memory)).collect();
        places.extend(onward);
        places
    }
}
