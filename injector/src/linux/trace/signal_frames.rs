//! Where a thread will go on when its signal handlers return.
//!
//! The kernel's frames are recognised by their own structure. Unwinding would miss them below a handler that has no
//! unwind rules, and a missed one may return into the middle of a jump.

use super::{Stopped, parking};
use crate::error::Result;
use crate::linux::isa::{self, SIGNAL_FRAME};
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
            let start = top.offset(-(SIGNAL_FRAME.phase as i64)).align_down(16) + SIGNAL_FRAME.phase;
            let size = Mapping::at(mappings, top).map_or(u64::MAX, |mapping| mapping.end - start).min(DEEPEST_HANDLER);
            let size = memory.read_some(start, &mut buffer[..size as usize]);
            for offset in (0..size).step_by(16) {
                let bytes = &buffer[offset..size];
                let Some(place) = Self::in_frame(bytes, start + offset as u64) else { continue };
                places.push(place);
                // The handler may run on an alternate stack, and then the interrupted stack must be searched too.
                let interrupted = ProcessAddress(isa::word_at(bytes, SIGNAL_FRAME.stack_pointer).unwrap_or(0));
                if interrupted - start >= size as u64 && !stacks.contains(&interrupted) {
                    stacks.push(interrupted);
                }
            }
        }
        Self::with_those_of_stubs(places, memory)
    }

    /// That of the frame which `bytes`, at `address`, start with.
    pub(super) fn in_frame(bytes: &[u8], address: ProcessAddress) -> Option<Self> {
        let value =
            isa::is_signal_frame(bytes, address).then(|| isa::word_at(bytes, SIGNAL_FRAME.program_counter))??;
        Some(Self { slot: address + SIGNAL_FRAME.program_counter as u64, value: ProcessAddress(value) })
    }

    /// Adds the places that [parked](parking) threads go on from, after handlers have returned into their stubs.
    pub(super) fn with_those_of_stubs(mut places: Vec<Self>, memory: &Memory) -> Vec<Self> {
        for index in 0..places.len() {
            places.extend(parking::place_after(places[index].value, memory));
        }
        places
    }
}
