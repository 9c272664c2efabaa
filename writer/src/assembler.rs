//! A buffer of machine code with labels.
//!
//! Branches within a procedure, and alignment, have sizes that depend on where everything else ends up. They are kept
//! out of the bytes as *stretches*. Every branch starts at its shortest and only ever grows, so choosing sizes ends,
//! and then each branch reaches its label. References out of the procedure are left to the linker as fields.

use regraft_ir::{Address, FrameId, Register, Target};

use crate::fields::Field;
use crate::isa::{BranchForm, FieldKind, Machine};

/// After this many passes all branches take their longest form, so that hostile code cannot make it quadratic.
const MOST_PASSES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Label(pub u32);

/// A place in the code, before stretches have sizes.
#[derive(Clone, Copy, Default)]
struct Position {
    byte: u32,
    stretches_before: u32,
}

#[derive(Clone, Copy)]
enum StretchKind {
    Branch(BranchForm, Label),
    Align { to: u8, most: u8 },
}

struct Stretch {
    byte: u32,
    size: u8,
    kind: StretchKind,
}

/// What an unwinder must know from some place on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnwindState {
    pub frame: FrameId,
    /// How far a probe has moved the stack pointer down.
    pub stack_shift: i32,
    /// Where a probe keeps the value of the link register.
    pub link_copy: Option<Register>,
    /// Whether a probe keeps it at the top of the stack.
    pub is_link_on_stack: bool,
}

#[derive(Default)]
pub struct Assembler {
    pub bytes: Vec<u8>,
    /// Whether the code must be safe wherever in a page it lies, even if that makes it slower.
    pub avoids_risky_sequences: bool,
    stretches: Vec<Stretch>,
    labels: Vec<Position>,
    fields: Vec<Field>,
    frames: Vec<(Position, UnwindState)>,
    noted_returns: Vec<Position>,
    instructions: Vec<(Address, Position)>,
    /// Alignment is reckoned from here, and nothing before it is aligned.
    origin: Position,
}

pub struct Assembled {
    pub bytes: Vec<u8>,
    pub labels: Vec<u32>,
    pub fields: Vec<Field>,
    pub frames: Vec<(u32, UnwindState)>,
    pub noted_returns: Vec<u32>,
    /// Where the code for each instruction of the input starts, by rising offset.
    pub instructions: Vec<(Address, u32)>,
}

impl Assembler {
    /// The first `labels` labels exist from the start.
    pub fn new(labels: usize) -> Self {
        let (bytes, stretches) = (Vec::with_capacity(32 * labels), Vec::with_capacity(labels));
        let (fields, frames) = (Vec::with_capacity(2 * labels), Vec::with_capacity(32));
        let mut positions = Vec::with_capacity(labels + 4);
        positions.resize(labels, Position::default());
        Self { bytes, stretches, labels: positions, fields, frames, ..Self::default() }
    }

    #[inline]
    fn position(&self) -> Position {
        Position { byte: self.bytes.len() as u32, stretches_before: self.stretches.len() as u32 }
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize] = self.position();
    }

    pub fn here(&mut self) -> Label {
        self.labels.push(self.position());
        Label(self.labels.len() as u32 - 1)
    }

    /// Notes that the call just put returns to an address which a table must list.
    pub fn note_return(&mut self) {
        self.noted_returns.push(self.position());
    }

    /// Notes that what is put next stands for the input's instruction at `old`.
    pub fn note_instruction(&mut self, old: Address) {
        self.instructions.push((old, self.position()));
    }

    pub fn set_origin(&mut self) {
        self.origin = self.position();
    }

    /// Notes a field that starts `back` bytes before the end of the code so far.
    #[inline]
    pub fn field(&mut self, back: usize, kind: FieldKind, target: Target) {
        self.fields.push(Field { offset: (self.bytes.len() - back) as u32, kind, target });
    }

    #[inline]
    pub fn branch(&mut self, form: BranchForm, to: Label) {
        self.stretches.push(Stretch { byte: self.bytes.len() as u32, size: 0, kind: StretchKind::Branch(form, to) });
    }

    /// Pads to a multiple of `to`, unless that takes more than `most` bytes.
    pub fn align(&mut self, to: u8, most: u8) {
        self.stretches.push(Stretch { byte: self.bytes.len() as u32, size: 0, kind: StretchKind::Align { to, most } });
    }

    #[inline]
    pub fn set_frame(&mut self, frame: FrameId) {
        let state = UnwindState { frame, stack_shift: 0, link_copy: None, is_link_on_stack: false };
        if self.frames.last().is_none_or(|&(_, last)| last != state) {
            self.frames.push((self.position(), state));
        }
    }

    /// Notes what the instruction just put has changed for an unwinder.
    pub fn change_state(&mut self, change: impl FnOnce(&mut UnwindState)) {
        let Some(&(_, old)) = self.frames.last() else { return };
        let mut new = old;
        change(&mut new);
        self.frames.extend((new != old).then_some((self.position(), new)));
    }

    /// Notes that the instruction just put moved the stack pointer down by `bytes`.
    pub fn shift_stack(&mut self, bytes: i32) {
        self.change_state(|state| state.stack_shift += bytes);
    }

    pub fn finish(mut self, machine: &dyn Machine) -> Assembled {
        let growth = self.choose_sizes(machine);
        let offset = |position: Position| position.byte + growth[position.stretches_before as usize];
        let labels: Vec<u32> = self.labels.iter().map(|&position| offset(position)).collect();
        // The linker appends the gap before the next procedure.
        let mut bytes = Vec::with_capacity(self.bytes.len() + growth[self.stretches.len()] as usize + 16);
        let mut copied = 0;
        for stretch in &self.stretches {
            bytes.extend_from_slice(&self.bytes[copied..stretch.byte as usize]);
            copied = stretch.byte as usize;
            match stretch.kind {
                StretchKind::Align { .. } => machine.fill(&mut bytes, stretch.size.into()),
                StretchKind::Branch(form, to) => {
                    let distance = i64::from(labels[to.0 as usize]) - bytes.len() as i64;
                    machine.write_branch(&mut bytes, form, stretch.size, distance);
                }
            }
        }
        bytes.extend_from_slice(&self.bytes[copied..]);

        let mut before = 0;
        for field in &mut self.fields {
            before += self.stretches[before..].iter().take_while(|stretch| stretch.byte <= field.offset).count();
            field.offset += growth[before];
        }
        let frames = self.frames.iter().map(|&(position, state)| (offset(position), state)).collect();
        let noted_returns = self.noted_returns.iter().map(|&position| offset(position)).collect();
        let instructions = self.instructions.iter().map(|&(old, at)| (old, offset(at))).collect();
        Assembled { instructions, bytes, labels, fields: self.fields, frames, noted_returns }
    }

    /// Sizes every stretch, and returns the total size of the first 0, 1, 2… of them.
    fn choose_sizes(&mut self, machine: &dyn Machine) -> Vec<u32> {
        let mut growth = vec![0u32; self.stretches.len() + 1];
        for pass in 0.. {
            for (index, stretch) in self.stretches.iter_mut().enumerate() {
                match stretch.kind {
                    StretchKind::Align { to, most } => {
                        let origin = self.origin.byte + growth[self.origin.stretches_before as usize];
                        let needed = (stretch.byte + growth[index] - origin).wrapping_neg() % u32::from(to);
                        stretch.size = if needed <= most.into() { needed as u8 } else { 0 };
                    }
                    StretchKind::Branch(form, _) if pass == 0 => stretch.size = machine.branch_size(form, 0),
                    StretchKind::Branch(form, _) if pass == MOST_PASSES => {
                        stretch.size = machine.branch_size(form, i32::MAX.into())
                    }
                    StretchKind::Branch(..) => {}
                }
                growth[index + 1] = growth[index] + u32::from(stretch.size);
            }
            let mut has_grown = false;
            for (stretch, grown_before) in self.stretches.iter_mut().zip(&growth) {
                if let StretchKind::Branch(form, to) = stretch.kind {
                    let to = self.labels[to.0 as usize];
                    let distance = i64::from(to.byte + growth[to.stretches_before as usize])
                        - i64::from(stretch.byte + grown_before);
                    let size = machine.branch_size(form, distance);
                    has_grown |= size > stretch.size;
                    stretch.size = stretch.size.max(size);
                }
            }
            if !has_grown {
                break;
            }
        }
        growth
    }
}
