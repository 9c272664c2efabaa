//! A change to a running component: what a writer makes and an injector applies. Its encoded form stays in the
//! process, so that any later regraft can take the change out. `docs/formats.md` has the layout.

use smallvec::SmallVec;

use crate::varint::{Cursor, Put};
use crate::{Address, Span};

/// A write that stays within an aligned piece of this size is whole or absent, whenever the writer dies.
pub const ATOMIC_SIZE: u64 = 4096;

pub type Bytes = SmallVec<[u8; 8]>;

/// New bytes for the old code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub address: Address,
    pub old: Bytes,
    pub new: Bytes,
    /// It breaks old code that only the other edits make unreachable, so it is written last and undone first.
    pub is_late: bool,
    /// For a long jump that a short one leads to: where that is.
    pub stands_for: Option<Address>,
}

/// How a thread at an old instruction is treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crossing {
    /// The two places have the same state.
    Free,
    /// It finds its own way into the new code, and may be in a system call. It can be moved back.
    Back,
    /// A register holds an entry of a jump table, which leads back into the code that loaded it.
    Dispatching,
}

/// A place in a moved procedure, in the old code and in the new. Offsets are from the starts of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub old: u32,
    pub new: u32,
    pub crossing: Crossing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub old: Span,
    pub new: Span,
    /// By rising new offset, encoded.
    pub points: Vec<u8>,
}

/// Addresses are those of the component's file; `bias` turns them into the process's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    pub bias: u64,
    /// Where the new code and constants go. Whole pages.
    pub code: Span,
    /// Writable pages, right after those.
    pub zeroed: Span,
    /// The part of `zeroed` that the injector shares with the process.
    pub shared: Span,
    /// The process may keep addresses of the new code or data, so they are never unmapped.
    pub is_lasting: bool,
    /// By address.
    pub edits: Vec<Edit>,
    /// By old address.
    pub moves: Vec<Move>,
    /// What the tool needs to make sense of the shared memory.
    pub note: Vec<u8>,
}

const CROSSINGS: [Crossing; 3] = [Crossing::Free, Crossing::Back, Crossing::Dispatching];

impl Edit {
    pub fn span(&self) -> Span {
        Span::sized(self.address, self.old.len() as u64)
    }
}

impl Move {
    pub fn new(old: Span, new: Span, points: impl Iterator<Item = Point>) -> Self {
        let (mut bytes, mut before) = (Vec::new(), (0, 0));
        for point in points {
            bytes.put_signed(i64::from(point.old) - i64::from(before.0));
            bytes.put_unsigned(u64::from(point.new - before.1) << 2 | point.crossing as u64);
            before = (point.old, point.new);
        }
        Self { old, new, points: bytes }
    }

    pub fn points(&self) -> impl Iterator<Item = Point> + Clone {
        let (mut cursor, mut old, mut new) = (Cursor(&self.points), 0u32, 0u32);
        std::iter::from_fn(move || {
            old = old.wrapping_add(cursor.signed()? as u32);
            let step = cursor.unsigned()?;
            new = new.wrapping_add((step >> 2) as u32);
            Some(Point { old, new, crossing: *CROSSINGS.get(step as usize & 3)? })
        })
    }
}

fn put_span(bytes: &mut Vec<u8>, span: Span) {
    bytes.put_signed(span.start.0 as i64);
    bytes.put_unsigned(span.end - span.start);
}

/// New code below a position-independent image has negative addresses, so its span may wrap.
fn span(cursor: &mut Cursor<'_>) -> Option<Span> {
    let start = Address(cursor.signed()? as u64);
    Some(Span::new(start, start + cursor.number::<u32>()?.into()))
}

impl Patch {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_unsigned(self.bias);
        [self.code, self.zeroed, self.shared].into_iter().for_each(|span| put_span(&mut bytes, span));
        bytes.push(self.is_lasting.into());
        bytes.put_unsigned(self.edits.len() as u64);
        let mut before = Address(0);
        for edit in &self.edits {
            bytes.put_unsigned(edit.address - std::mem::replace(&mut before, edit.address));
            bytes.put_bytes(&edit.old);
            bytes.extend(&edit.new);
            bytes.push(edit.is_late.into());
            bytes.put_signed(edit.stands_for.map_or(0, |address| address.relative_to(edit.address)));
        }
        bytes.put_unsigned(self.moves.len() as u64);
        for moved in &self.moves {
            put_span(&mut bytes, moved.old);
            put_span(&mut bytes, moved.new);
            bytes.put_bytes(&moved.points);
        }
        bytes.put_bytes(&self.note);
        bytes
    }

    /// `None` if the bytes are damaged.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let cursor = &mut Cursor(bytes);
        let (bias, code, zeroed, shared) = (cursor.unsigned()?, span(cursor)?, span(cursor)?, span(cursor)?);
        let is_lasting = cursor.byte()? != 0;
        let (count, mut before) = (cursor.count()?, Span::default());
        let edit = |_| {
            let address = Address(before.start.0.checked_add(cursor.unsigned()?)?);
            let old = Bytes::from_slice(cursor.bytes()?);
            let (new, is_late) = (Bytes::from_slice(cursor.take(old.len())?), cursor.byte()? != 0);
            let stands_for = Some(address.offset(cursor.signed()?)).filter(|&other| other != address);
            let edit = Edit { address, old, new, is_late, stands_for };
            let is_sane = std::mem::replace(&mut before, edit.span()).end <= address && address.0 < 1 << 56;
            (is_sane && !edit.old.is_empty()).then_some(edit)
        };
        let edits = (0..count).map(edit).collect::<Option<_>>()?;
        let moves = (0..cursor.count()?)
            .map(|_| Some(Move { old: span(cursor)?, new: span(cursor)?, points: cursor.bytes()?.to_vec() }))
            .collect::<Option<_>>()?;
        Some(Self { bias, code, zeroed, shared, is_lasting, edits, moves, note: cursor.bytes()?.to_vec() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POINTS: [Point; 3] = [
        Point { old: 0, new: 0, crossing: Crossing::Back },
        Point { old: 300, new: 8, crossing: Crossing::Free },
        Point { old: 4, new: 700, crossing: Crossing::Dispatching },
    ];

    fn sample() -> Patch {
        let below = Address(0).offset(-0x3000);
        let edit = |address, stands_for| Edit {
            address: Address(address),
            old: Bytes::from_slice(&[1, 2]),
            new: Bytes::from_slice(&[3, 4]),
            is_late: address == 0x1010,
            stands_for,
        };
        Patch {
            bias: 0x5555_0000_0000,
            code: Span::new(below, below + 0x1000),
            zeroed: Span::new(below + 0x1000, Address(0)),
            shared: Span::new(below + 0x2000, Address(0)),
            is_lasting: true,
            edits: vec![edit(0x1000, Some(Address(0x1010))), edit(0x1010, None)],
            moves: vec![Move::new(Span::sized(Address(0x1000), 400), Span::sized(below, 800), POINTS.into_iter())],
            note: b"note".to_vec(),
        }
    }

    #[test]
    fn a_patch_comes_back_as_it_was_written() {
        let decoded = Patch::decode(&sample().encode()).unwrap();
        assert_eq!(decoded, sample());
        assert_eq!(decoded.moves[0].points().collect::<Vec<_>>(), POINTS);
    }

    #[test]
    fn a_cut_patch_and_overlapping_edits_are_refused() {
        let bytes = sample().encode();
        assert!((0..bytes.len()).all(|length| Patch::decode(&bytes[..length]).is_none()));
        let mut overlapping = sample();
        overlapping.edits[1].address = Address(0x1001);
        assert_eq!(Patch::decode(&overlapping.encode()), None);
    }
}
