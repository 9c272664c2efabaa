//! A change to a running component: what a writer makes and an injector applies. Its encoded form stays in the
//! process, so that any later regraft can take the change out. `docs/formats.md` has the layout.

use smallvec::SmallVec;

use crate::stored::varint::{Cursor, Put};
use crate::{Address, Span};

/// A write that stays within an aligned piece of this size is whole or absent, whenever the writer dies.
pub const ATOMIC_SIZE: u64 = 4096;

/// Bounds on the size of the encoded form, with the injector's header. An edit's bytes come on top.
pub const MOST_FIXED_BYTES: usize = 256;
pub const MOST_EDIT_BYTES: usize = 24;

pub fn most_move_bytes(points: usize, jumps: usize) -> usize {
    48 + 10 * points + 2 * jumps * (MOST_EDIT_BYTES + 16)
}

pub type Bytes = SmallVec<[u8; 8]>;

/// New bytes for the old code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub address: Address,
    pub old: Bytes,
    pub new: Bytes,
    pub stage: Stage,
    /// Where a thread that has got into the new bytes came from, with nothing changed on the way.
    pub stands_for: Option<Address>,
}

/// Edits are written in this order, and undone in the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The program may change these bytes itself.
    Data,
    Code,
    /// It breaks old code that only the other edits make unreachable.
    Late,
}

pub const STAGES: [Stage; 3] = [Stage::Data, Stage::Code, Stage::Late];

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
    /// The [`digest`] of the bytes there.
    pub digest: u64,
    pub new: Span,
    /// By rising new offset, encoded.
    pub points: Vec<u8>,
}

/// Addresses are those of the component's file; `bias` turns them into the process's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patch {
    pub bias: u64,
    /// Where its pages start. The first hold this record.
    pub start: Address,
    /// Then come writable pages.
    pub zeroed: Span,
    /// The part of `zeroed` that the injector shares with the process.
    pub shared: Span,
    /// The last pages hold the new code and constants.
    pub code: Span,
    /// The procedure that answers the unwinder, and the word that says who gets the questions that it cannot.
    pub hook: Address,
    pub next_hook: Address,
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
    pub fn new(old: Span, old_bytes: &[u8], new: Span, points: impl Iterator<Item = Point>) -> Self {
        let (mut bytes, mut before) = (Vec::new(), (0, 0));
        for point in points {
            bytes.put_signed(i64::from(point.old) - i64::from(before.0));
            bytes.put_unsigned(u64::from(point.new - before.1) << 2 | point.crossing as u64);
            before = (point.old, point.new);
        }
        Self { old, digest: digest(old_bytes), new, points: bytes }
    }

    fn decode(cursor: &mut Cursor<'_>) -> Option<Self> {
        let (old, digest) = (span(cursor)?, u64::from_le_bytes(cursor.array()?));
        Some(Self { old, digest, new: span(cursor)?, points: cursor.bytes()?.to_vec() })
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

/// Tells code from what it was mistaken for. It is no defence against someone who wants it mistaken.
pub fn digest(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}

fn put_span(bytes: &mut Vec<u8>, span: Span) {
    bytes.put_signed(span.start.0 as i64);
    bytes.put_unsigned(span.end - span.start);
}

/// New code below a position-independent image has negative addresses, and ends before 0.
fn span(cursor: &mut Cursor<'_>) -> Option<Span> {
    let start = cursor.signed()? as u64;
    Some(Span::new(Address(start), Address(start.checked_add(cursor.number::<u32>()?.into())?)))
}

impl Patch {
    /// Whether its parts lie as they should.
    pub fn is_in_order(&self) -> bool {
        let Self { start, zeroed, shared, code, .. } = *self;
        [start, zeroed.start, shared.start, shared.end, zeroed.end, code.start, code.end].is_sorted()
    }

    /// The moved procedure whose old code holds an address.
    pub fn move_at(&self, address: Address) -> Option<&Move> {
        Span::search(&self.moves, address, |moved| moved.old).map(|index| &self.moves[index])
    }

    /// Where an old instruction is in the new code.
    pub fn onward(&self, address: Address) -> Option<(Address, Crossing)> {
        let moved = self.move_at(address)?;
        let point = moved.points().find(|point| u64::from(point.old) == address - moved.old.start)?;
        Some((moved.new.start + point.new.into(), point.crossing))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_unsigned(self.bias);
        [self.start, self.hook, self.next_hook].into_iter().for_each(|address| bytes.put_signed(address.0 as i64));
        [self.zeroed, self.shared, self.code].into_iter().for_each(|span| put_span(&mut bytes, span));
        bytes.push(self.is_lasting.into());
        bytes.put_unsigned(self.edits.len() as u64);
        let mut before = Address(0);
        for edit in &self.edits {
            bytes.put_unsigned(edit.address - std::mem::replace(&mut before, edit.address));
            bytes.put_bytes(&edit.old);
            bytes.extend(&edit.new);
            bytes.push(edit.stage as u8 | u8::from(edit.stands_for.is_some()) << 2);
            edit.stands_for.inspect(|address| bytes.put_signed(address.relative_to(edit.address)));
        }
        bytes.put_unsigned(self.moves.len() as u64);
        for moved in &self.moves {
            put_span(&mut bytes, moved.old);
            bytes.extend(moved.digest.to_le_bytes());
            put_span(&mut bytes, moved.new);
            bytes.put_bytes(&moved.points);
        }
        bytes.put_bytes(&self.note);
        bytes
    }

    /// The bias of an encoded patch, and the rest.
    pub fn split_bias(bytes: &[u8]) -> Option<(u64, &[u8])> {
        let mut cursor = Cursor(bytes);
        Some((cursor.unsigned()?, cursor.0))
    }

    /// An encoded patch with another bias.
    pub fn with_bias(bytes: &[u8], bias: u64) -> Option<Vec<u8>> {
        let mut new = Vec::with_capacity(bytes.len() + 10);
        new.put_unsigned(bias);
        new.extend_from_slice(Self::split_bias(bytes)?.1);
        Some(new)
    }

    /// `None` if the bytes are damaged.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let cursor = &mut Cursor(bytes);
        let bias = cursor.unsigned()?;
        let [start, hook, next_hook] =
            [cursor.signed()?, cursor.signed()?, cursor.signed()?].map(|address| Address(address as u64));
        let (zeroed, shared, code) = (span(cursor)?, span(cursor)?, span(cursor)?);
        let is_lasting = cursor.byte()? != 0;
        let (count, mut before) = (cursor.count()?, Span::default());
        let edit = |_| {
            let address = Address(before.start.0.checked_add(cursor.unsigned()?)?);
            let old = Bytes::from_slice(cursor.bytes()?);
            let (new, flags) = (Bytes::from_slice(cursor.take(old.len())?), cursor.byte()?);
            let stands_for = if flags & 4 == 0 { None } else { Some(address.offset(cursor.signed()?)) };
            let edit = Edit { address, old, new, stage: *STAGES.get(usize::from(flags & 3))?, stands_for };
            let is_sane = std::mem::replace(&mut before, edit.span()).end <= address && address.0 < 1 << 56;
            (is_sane && !edit.old.is_empty()).then_some(edit)
        };
        let edits = (0..count).map(edit).collect::<Option<_>>()?;
        let moves = (0..cursor.count()?).map(|_| Move::decode(cursor)).collect::<Option<_>>()?;
        let note = cursor.bytes()?.to_vec();
        Some(Self { bias, start, zeroed, shared, code, hook, next_hook, is_lasting, edits, moves, note })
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
        let below = Address(0).offset(-0x10000);
        let edit = |address, stands_for| Edit {
            address: Address(address),
            old: Bytes::from_slice(&[1, 2]),
            new: Bytes::from_slice(&[3, 4]),
            stage: if address == 0x1010 { Stage::Late } else { Stage::Code },
            stands_for,
        };
        Patch {
            bias: 0x5555_0000_0000,
            start: below,
            zeroed: Span::sized(below + 0x1000, 0x2000),
            shared: Span::sized(below + 0x2000, 0x1000),
            code: Span::sized(below + 0x3000, 0x1000),
            hook: below + 0x3800,
            next_hook: below + 0x1000,
            is_lasting: true,
            edits: vec![edit(0x1000, Some(Address(0x1010))), edit(0x1010, None)],
            moves: vec![Move::new(
                Span::sized(Address(0x1000), 400),
                b"old",
                Span::sized(below, 800),
                POINTS.into_iter(),
            )],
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
