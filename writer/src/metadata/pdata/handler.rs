//! Filling in the template of a handler's data.

use std::collections::VecDeque;

use regraft_ir::{Body, ExceptionTable, Id, Piece, Resumption, Scope, Unwind};

use super::{Fixup, UnwindInfo, word};
use crate::assembler::Assembled;
use crate::error::{Encoded, Unencodable};
use crate::metadata::eh_frame::Exceptions;

/// Whether a handler's data has offsets from the start of the part that the handler is called for.
pub fn counts_from_start(data: &[Piece]) -> bool {
    data.iter().any(|piece| match piece {
        Piece::Start | Piece::Offset(_) | Piece::CompactStates | Piece::CallSites => true,
        Piece::Table(pieces) => counts_from_start(pieces),
        Piece::Bytes(_) | Piece::Scopes(_) | Piece::States => false,
    })
}

pub(super) struct HandlerData<'a> {
    pub body: &'a Body,
    pub unwind: &'a Unwind,
    pub code: &'a Assembled,
    /// The offset of the part that has the handler.
    pub start: u32,
    pub info: &'a mut UnwindInfo,
}

impl HandlerData<'_> {
    /// Writes the data, and then each table that it names.
    pub fn put(mut self, data: &[Piece]) -> Encoded {
        let mut waiting = VecDeque::new();
        self.pieces(data, &mut waiting)?;
        while let Some((field, table)) = waiting.pop_front() {
            self.info.align();
            let offset = self.info.information.len() as u32;
            self.info.information[field..field + 4].copy_from_slice(&offset.to_le_bytes());
            match table {
                Piece::Table(pieces) => self.pieces(pieces, &mut waiting)?,
                Piece::States => self.states(),
                _ => self.compact_states(),
            }
        }
        Ok(())
    }

    fn pieces<'p>(&mut self, pieces: &'p [Piece], waiting: &mut VecDeque<(usize, &'p Piece)>) -> Encoded {
        for piece in pieces {
            match piece {
                Piece::Bytes(bytes) => self.info.information.extend(bytes),
                Piece::Start => self.info.put_offset(self.start, Fixup::Code),
                Piece::Offset(block) => {
                    self.compact(self.code.labels[block.index()].checked_sub(self.start).ok_or(Unencodable::Prologue)?);
                }
                Piece::Scopes(scopes) => self.scopes(scopes),
                Piece::CallSites => {
                    self.call_sites(self.unwind.exceptions.as_ref().unwrap_or(&ExceptionTable::default()))?
                }
                Piece::Table(_) | Piece::States | Piece::CompactStates => {
                    if matches!(piece, Piece::States) {
                        self.word(self.actions().len() as u32);
                    }
                    waiting.push_back((self.info.information.len(), piece));
                    self.info.put_offset(0, Fixup::Information);
                }
            }
        }
        Ok(())
    }

    fn word(&mut self, word: u32) {
        self.info.information.extend(word.to_le_bytes());
    }

    /// The first byte has a low 1 for each byte that follows it, and four for a whole word.
    fn compact(&mut self, number: u32) {
        let Some(size) = (1..=4).find(|size| number >> (7 * size) == 0) else {
            self.info.information.push(0x0f);
            return self.word(number);
        };
        let encoded = number << size | ((1 << (size - 1)) - 1);
        self.info.information.extend(&encoded.to_le_bytes()[..size]);
    }

    /// Each offset where the action changes, with the action from there on. The first is at 0.
    fn actions(&self) -> Vec<(u32, u32)> {
        let mut actions: Vec<(u32, u32)> = vec![(0, 0)];
        for &(offset, state) in &self.code.frames {
            let action = self.body.frames[state.frame].call_site.map_or(0, |site| site.action);
            actions.pop_if(|&mut (last, _)| last == offset);
            if actions.last().is_none_or(|&(_, last)| last != action) {
                actions.push((offset, action));
            }
        }
        actions
    }

    fn states(&mut self) {
        for (offset, action) in self.actions() {
            self.info.put_offset(offset, Fixup::Code);
            self.word(action.wrapping_sub(1));
        }
    }

    fn compact_states(&mut self) {
        let (actions, mut before) = (self.actions(), self.start);
        self.compact(actions.len() as u32);
        for (offset, action) in actions {
            self.compact(offset.saturating_sub(before));
            self.compact(action);
            before = before.max(offset);
        }
    }

    /// A scope gets an entry for each stretch of code that it guards.
    fn scopes(&mut self, scopes: &[Scope]) {
        let actions = self.actions();
        let mut entries: Vec<(u32, u32, &Scope)> = Vec::new();
        for scope in scopes {
            let first = entries.len();
            let ends = actions.iter().skip(1).map(|&(offset, _)| offset).chain([self.code.bytes.len() as u32]);
            for (&(start, _), end) in actions.iter().zip(ends).filter(|((_, action), _)| scope.actions.contains(action))
            {
                match entries[first..].last_mut() {
                    Some((_, last_end, _)) if *last_end == start => *last_end = end,
                    _ => entries.push((start, end, scope)),
                }
            }
        }
        self.word(entries.len() as u32);
        for (start, end, scope) in entries {
            self.info.put_offset(start, Fixup::Code);
            self.info.put_offset(end, Fixup::Code);
            self.word(scope.filter);
            match scope.resumption {
                Resumption::Nowhere => self.word(0),
                Resumption::Block(block) => self.info.put_offset(self.code.labels[block.index()], Fixup::Code),
                Resumption::Original(address) => self.word(word(address)),
            }
        }
    }

    fn call_sites(&mut self, table: &ExceptionTable) -> Encoded {
        if self.body.landing_pads().any(|pad| self.code.labels[pad.index()] <= self.start) {
            return Err(Unencodable::Prologue);
        }
        let Exceptions { bytes, types } = Exceptions::new(self.body, table, self.code, self.start);
        let UnwindInfo { information, fixups, .. } = &mut self.info;
        fixups.extend(types.into_iter().map(|(offset, to)| (information.len() + offset, Fixup::DistanceTo(to))));
        information.extend(bytes);
        Ok(())
    }
}
