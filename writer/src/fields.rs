//! The places in some code that the linker fills in. There are millions, so they are kept packed until then.

use regraft_ir::stored::varint::{Cursor, Put};
use regraft_ir::{Id, Target};

use crate::isa::FieldKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub offset: u32,
    pub kind: FieldKind,
    pub target: Target,
}

#[derive(Default)]
pub struct Fields(Box<[u8]>);

impl Fields {
    pub fn pack(fields: &[Field]) -> Self {
        let (mut bytes, mut last) = (Vec::with_capacity(12 * fields.len()), 0);
        for &Field { offset, kind, target } in fields {
            let (tag, id, more) = match target {
                Target::Block(id) => (0, id.index(), 0),
                Target::Procedure(id, entry) => (1, id.index(), entry),
                Target::Import(id) => (2, id.index(), 0),
                Target::ImportSlot(id) => (3, id.index(), 0),
                Target::Data(id, offset) => (4, id.index(), offset.cast_unsigned()),
                Target::Table(id) => (5, id.index(), 0),
            };
            bytes.put_unsigned(offset.wrapping_sub(std::mem::replace(&mut last, offset)).into());
            bytes.put_unsigned(u64::from(kind.0) << 3 | tag);
            bytes.put_unsigned(id as u64);
            bytes.put_unsigned(more.into());
        }
        Self(bytes[..].into())
    }

    pub fn iter(&self) -> impl Iterator<Item = Field> {
        let (mut cursor, mut offset) = (Cursor(&self.0), 0u32);
        std::iter::from_fn(move || {
            offset = offset.wrapping_add(cursor.number()?);
            let (head, id, more) = (cursor.unsigned()?, cursor.number()?, cursor.number::<u32>()?);
            let target = match head & 7 {
                0 => Target::Block(Id::new(id)),
                1 => Target::Procedure(Id::new(id), more),
                2 => Target::Import(Id::new(id)),
                3 => Target::ImportSlot(Id::new(id)),
                4 => Target::Data(Id::new(id), more.cast_signed()),
                _ => Target::Table(Id::new(id)),
            };
            Some(Field { offset, kind: FieldKind((head >> 3) as u8), target })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_target_comes_back() {
        let targets = [
            Target::Block(Id::new(1)),
            Target::Procedure(Id::new(70_000), u32::MAX),
            Target::Import(Id::new(3)),
            Target::ImportSlot(Id::new(4)),
            Target::Data(Id::new(5), -6),
            Target::Table(Id::new(7)),
        ];
        let field = |(target, offset)| Field { offset, kind: FieldKind(offset as u8), target };
        let fields = Vec::from_iter(targets.into_iter().zip([0, 255, 9, 1 << 31, 12, 12]).map(field));
        assert_eq!(Vec::from_iter(Fields::pack(&fields).iter()), fields);
    }
}
