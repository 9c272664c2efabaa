//! A frame as Windows' unwinder can know it, and the steps of a prologue that lead from one to another.

use regraft_ir::{Architecture, Cfa, Column, Row, Rule};
use smallvec::SmallVec;

const STACK_POINTER: u8 = 4;
/// Vector registers are numbered from here, after the general ones.
const VECTORS: u8 = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// How far the frame starts below the caller's stack pointer.
    pub depth: i32,
    /// The frame pointer, and how far it is above the frame's start.
    pub frame: Option<(u8, u8)>,
    /// Registers, with their places from the caller's stack pointer.
    saved: SmallVec<[(u8, i32); 8]>,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Push(u8),
    Allocate(u32),
    /// At an offset from the frame's start.
    Save(u8, u32),
    SetFrame,
}

pub type Steps = SmallVec<[Step; 8]>;

fn register(column: Column) -> Option<u8> {
    const GENERAL: [u8; 16] = [0, 2, 1, 3, 6, 7, 5, 4, 8, 9, 10, 11, 12, 13, 14, 15];
    const FIRST_VECTOR: u16 = 17;
    debug_assert_eq!(Architecture::X86_64.return_address_column().0 + 1, FIRST_VECTOR);
    let vector = column.0.checked_sub(FIRST_VECTOR).filter(|&number| number < 16);
    GENERAL.get(usize::from(column.0)).copied().or(vector.map(|number| VECTORS + number as u8))
}

impl Shape {
    /// Nothing but the return address.
    pub fn leaf() -> Self {
        Self { depth: 8, frame: None, saved: SmallVec::new() }
    }

    /// Every row of a Windows file has a shape. A row of added code that has none counts as a leaf's, which is harmless
    /// since no exception passes there.
    pub fn of(row: &Row, frame_offset: Option<u8>) -> Self {
        let (depth, frame) = match row.cfa {
            Cfa::Offset(column, depth) => match register(column) {
                Some(STACK_POINTER) => (depth, None),
                Some(pointer @ ..VECTORS) => {
                    let offset = frame_offset.unwrap_or(0);
                    (depth + i32::from(offset), Some((pointer, offset)))
                }
                _ => return Self::leaf(),
            },
            Cfa::Expression(_) => return Self::leaf(),
        };
        let saved = row.rules.iter().filter_map(|&(column, rule)| match rule {
            Rule::SavedAt(place) if place >= -depth => Some((register(column)?, place)),
            _ => None,
        });
        Self { depth: depth.max(8), frame, saved: saved.collect() }
    }

    /// After a probe has moved the stack pointer down.
    pub fn shifted(&self, bytes: i32) -> Self {
        Self { depth: self.depth + bytes, ..self.clone() }
    }

    pub fn has_size_of(&self, other: &Self) -> bool {
        (self.depth, self.frame) == (other.depth, other.frame)
    }

    pub fn saves_all_of(&self, other: &Self) -> bool {
        other.saved.iter().all(|saved| self.saved.contains(saved))
    }

    /// The byte of the information's header that names the frame pointer.
    pub fn frame_field(&self) -> u8 {
        self.frame.map_or(0, |(pointer, offset)| pointer | offset)
    }

    /// `None` if no prologue leads there.
    pub fn steps_to(&self, to: &Self) -> Option<Steps> {
        if !to.saves_all_of(self) || to.depth < self.depth || (self.frame.is_some() && !self.has_size_of(to)) {
            return None;
        }
        let mut new: SmallVec<[_; 8]> = to.saved.iter().copied().filter(|saved| !self.saved.contains(saved)).collect();
        let (mut steps, mut depth) = (Steps::new(), self.depth);
        while let Some(index) = new.iter().position(|&(register, place)| register < VECTORS && place == -depth - 8) {
            steps.push(Step::Push(new.remove(index).0));
            depth += 8;
        }
        steps.extend((depth < to.depth).then(|| Step::Allocate((to.depth - depth) as u32)));
        steps.extend(new.into_iter().map(|(register, place)| Step::Save(register, (place + to.depth) as u32)));
        // Steps are undone from the last, and this one needs the frame pointer before that is restored.
        steps.extend((self.frame != to.frame).then_some(Step::SetFrame));
        Some(steps)
    }
}

impl Step {
    /// `offset` is where in the prologue the step is done.
    pub fn encode(self, offset: u8, bytes: &mut Vec<u8>) {
        let mut put = |code: u8, detail: u8, operand: &[u8]| {
            bytes.extend([offset, code | detail << 4]);
            bytes.extend(operand);
        };
        let scaled = |value: u32, unit: u32| u16::try_from(value / unit).ok().filter(|_| value.is_multiple_of(unit));
        match self {
            Self::Push(register) => put(0, register, &[]),
            Self::Allocate(size) => match scaled(size, 8) {
                Some(slots @ 1..=16) => put(2, slots as u8 - 1, &[]),
                Some(slots) => put(1, 0, &slots.to_le_bytes()),
                None => put(1, 1, &size.to_le_bytes()),
            },
            Self::SetFrame => put(3, 0, &[]),
            Self::Save(register, place) => {
                let (code, unit) = if register < VECTORS { (4, 8) } else { (8, 16) };
                match scaled(place, unit) {
                    Some(slots) => put(code, register % VECTORS, &slots.to_le_bytes()),
                    None => put(code + 1, register % VECTORS, &place.to_le_bytes()),
                }
            }
        }
    }
}
