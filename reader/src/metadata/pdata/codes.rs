//! Unwind codes, which list what a prologue does, as rows.

use regraft_ir::{Address, Architecture, Cfa, Column, Register, Row, Rule, Span};
use smallvec::SmallVec;

use super::{Part, Problem};
use crate::image::Image;

const CHAINED: u8 = 4;
const LONGEST_CHAIN: usize = 32;
const DAMAGED: Problem = "it is damaged";
/// The DWARF column of `xmm0`.
const FIRST_VECTOR_COLUMN: u16 = 17;

/// An entry of `.pdata`: some code, and the address of its information.
pub fn entry(bytes: &[u8; 12]) -> (Span, Address) {
    let (words, _) = bytes.as_chunks();
    let [start, end, information] = [0, 1, 2].map(|index| Address(u32::from_le_bytes(words[index]).into()));
    (Span::new(start, end), information)
}

pub fn column(register: u8) -> Column {
    Architecture::X86_64.column(Register::general(register))
}

/// What one part's entry points to.
pub struct Information<'a> {
    /// Where the part's code starts.
    pub start: Address,
    pub prologue_size: u8,
    pub phases: u8,
    /// The handler, and its data.
    pub handler: Option<(Address, Address)>,
    /// The frame pointer, and how far it is above the frame's start.
    frame: (u8, u8),
    codes: &'a [[u8; 2]],
}

#[derive(Clone, Copy)]
enum Step {
    Push(Column),
    Allocate(u32),
    SetFrame {
        register: u8,
        offset: u8,
    },
    /// At an offset from the frame's start.
    Save(Column, u32),
}

impl<'a> Information<'a> {
    /// A part's own, and then those that it is chained to. It is never empty.
    pub fn chain(image: &'a Image, mut start: Address, mut address: Address) -> Result<SmallVec<[Self; 2]>, Problem> {
        let mut chain = SmallVec::new();
        for _ in 0..LONGEST_CHAIN {
            // An odd address is that of another entry, which this one shares everything with.
            let is_shared = address.0 & 1 != 0;
            let (head, rest) = if is_shared {
                ([1 | CHAINED << 3, 0, 0, 0], image.bytes_at(address.offset(-1)))
            } else {
                image.bytes_at(address).split_first_chunk().map(|(&head, rest)| (head, rest)).ok_or(DAMAGED)?
            };
            let [flags, prologue_size, count, frame] = head;
            if !matches!(flags & 7, 1 | 2) {
                return Err("it has an unknown version");
            }
            let size = 2 * usize::from(count).next_multiple_of(2);
            let codes = rest.as_chunks().0.get(..count.into()).ok_or(DAMAGED)?;
            let (phases, frame) = (flags >> 3 & 3, (frame & 15, frame & 0xf0));
            let mut this = Self { start, prologue_size, phases, handler: None, frame, codes };
            let tail = rest.get(size..).unwrap_or_default();
            if flags >> 3 & CHAINED == 0 {
                if phases != 0 {
                    let handler = Address(u32::from_le_bytes(*tail.first_chunk().ok_or(DAMAGED)?).into());
                    this.handler = Some((handler, address + 8 + size as u64));
                }
                chain.push(this);
                return Ok(chain);
            }
            chain.push(this);
            let (code, information) = entry(tail.first_chunk().ok_or(DAMAGED)?);
            (start, address) = (code.start, information);
        }
        Err(DAMAGED)
    }

    /// Appends the steps from the last to the first, each with the offset at which it is done.
    fn steps(&self, steps: &mut SmallVec<[(u8, Step); 16]>) -> Result<(), Problem> {
        let mut codes = self.codes.iter();
        while let Some(&[offset, code]) = codes.next() {
            let detail = code >> 4;
            let mut half = || codes.next().map(|&half| u32::from(u16::from_le_bytes(half))).ok_or(DAMAGED);
            let vector = Column(FIRST_VECTOR_COLUMN + u16::from(detail));
            let step = match (code & 15, detail) {
                (0, _) => Step::Push(column(detail)),
                (1, 0) => Step::Allocate(8 * half()?),
                (1, _) => Step::Allocate(half()? | half()? << 16),
                (2, _) => Step::Allocate(8 * u32::from(detail) + 8),
                (3, _) => Step::SetFrame { register: self.frame.0, offset: self.frame.1 },
                (4, _) => Step::Save(column(detail), 8 * half()?),
                (5, _) => Step::Save(column(detail), half()? | half()? << 16),
                // Version 2 says where the epilogues are, which their shape says too.
                (6, _) => continue,
                (8, _) => Step::Save(vector, 16 * half()?),
                (9, _) => Step::Save(vector, half()? | half()? << 16),
                (10, _) => return Err("it has an interrupt's frame"),
                _ => return Err("it has an unknown code"),
            };
            steps.push((offset, step));
        }
        Ok(())
    }
}

/// Visits each of a part's rows, with the address from which it holds. Returns the frame pointer's offset, if any.
pub fn for_each_row(image: &Image, part: &Part, mut visit: impl FnMut(Address, &Row)) -> Result<Option<u8>, Problem> {
    const DEEPEST: i64 = 1 << 30;
    let mut steps = SmallVec::new();
    for (index, information) in Information::chain(image, part.code.start, part.information)?.iter().enumerate() {
        let first = steps.len();
        image.work.spend(2 * information.codes.len()).map_err(|_| DAMAGED)?;
        information.steps(&mut steps)?;
        // What the earlier parts did is done when this one starts.
        for (offset, _) in &mut steps[first..] {
            *offset = if index == 0 { information.prologue_size.min(*offset) } else { 0 };
        }
    }
    steps.reverse();
    let growth = |&(_, step): &(u8, Step)| match step {
        Step::Push(_) => 8,
        Step::Allocate(size) => i64::from(size),
        Step::SetFrame { .. } | Step::Save(..) => 0,
    };
    let before_frame = steps.iter().take_while(|(_, step)| !matches!(step, Step::SetFrame { .. }));
    let frame_start = 8 + before_frame.map(growth).sum::<i64>();
    if steps.iter().map(growth).sum::<i64>() > DEEPEST || !steps.is_sorted_by_key(|&(offset, _)| offset) {
        return Err(DAMAGED);
    }

    let (mut row, mut depth, mut frame_offset, mut from) = (Row::at_entry(Architecture::X86_64), 8, None, 0);
    for done @ &(offset, step) in &steps {
        if offset != from {
            visit(part.code.start + from.into(), &row);
            from = offset;
        }
        depth += growth(done);
        match step {
            Step::Push(_) if frame_offset.is_some() => return Err("it pushes a register below its frame pointer"),
            Step::Push(column) => row.set(column, Some(Rule::SavedAt(-depth as i32))),
            Step::Save(_, offset) if i64::from(offset) > DEEPEST => return Err(DAMAGED),
            Step::Save(column, offset) => row.set(column, Some(Rule::SavedAt(offset as i32 - frame_start as i32))),
            Step::SetFrame { register, offset } if frame_offset.is_none() => {
                row.cfa = Cfa::Offset(column(register), depth as i32 - i32::from(offset));
                frame_offset = Some(offset);
            }
            Step::SetFrame { .. } | Step::Allocate(_) => {}
        }
        if frame_offset.is_none() {
            row.cfa = Cfa::Offset(column(4), depth as i32);
        }
    }
    visit(part.code.start + from.into(), &row);
    Ok(frame_offset)
}
