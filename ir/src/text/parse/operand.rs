//! Parsing registers, addresses, targets and conditions.

use super::{Parser, Result};
use crate::text::spelling::{shift_name, snake_case};
use crate::{
    Address, Base, Condition, Contents, Data, Extension, Import, ImportId, Index, Memory, Operand, ProcedureId,
    Register, RegisterSet, Shift, Span, Target, Test, Width,
};

/// The size of added data that the text only names.
const DATA_SIZE: u64 = 64;

pub const WIDTHS: [Width; 4] = [Width::W8, Width::W16, Width::W32, Width::W64];
pub const SHIFTS: [Shift; 4] = [Shift::Left, Shift::Right, Shift::ArithmeticRight, Shift::RotateRight];

pub fn conditions() -> Vec<Condition> {
    use Condition::*;
    let half = [Equal, Below, BelowOrEqual, Less, LessOrEqual, Negative, Overflow, EvenParity];
    [half, half.map(Condition::negated)].concat()
}

impl Parser<'_> {
    fn try_register(&mut self) -> Option<Register> {
        self.line.word(|word| self.registers.get(word).copied())
    }

    pub(super) fn register(&mut self) -> Result<Register> {
        self.try_register().ok_or_else(|| self.line.expected("a register"))
    }

    /// The registers in a list that starts with `opening`, if that comes next, and whether the list has `memory`.
    pub(super) fn touched(&mut self, opening: &str) -> Result<(RegisterSet, bool)> {
        let (mut registers, mut has_memory, is_listed) = (RegisterSet::NONE, false, self.line.eat(opening));
        while is_listed && !self.line.eat(")") {
            match self.line.choose(&[("vectors", RegisterSet::VECTORS), ("flags", RegisterSet::FLAGS)], |it| it.0) {
                Some((_, class)) => registers |= class,
                None if self.line.eat("memory") => has_memory = true,
                None => registers |= self.register()?,
            }
        }
        Ok((registers, has_memory))
    }

    pub(super) fn width(&mut self) -> Result<Width> {
        self.line.expect(".")?;
        self.line.choose(&WIDTHS, |it| it.bits().to_string()).ok_or_else(|| self.line.expected("8, 16, 32 or 64"))
    }

    /// What `inner` parses, alone or within something like `s32(…)`.
    pub(super) fn extended<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Extension, T)> {
        let extension = self.line.word(|word| {
            let (sign, bits) = word.split_at_checked(1).filter(|(sign, _)| ["s", "u"].contains(sign))?;
            Some(Extension { from: WIDTHS.into_iter().find(|it| Ok(it.bits()) == bits.parse())?, signed: sign == "s" })
        });
        let Some(extension) = extension else { return Ok((Extension::NONE, inner(self)?)) };
        self.line.expect("(")?;
        let value = inner(self)?;
        self.line.expect(")").map(|()| (extension, value))
    }

    /// The shift that a factor such as `*4` stands for, or 0 if none comes next.
    pub(super) fn scale(&mut self) -> Result<u8> {
        let start = self.line;
        let factor: u64 = if self.line.eat("*") { self.line.number()? } else { 1 };
        if factor.is_power_of_two() { Ok(factor.ilog2() as u8) } else { Err(start.expected("a power of two")) }
    }

    /// A register, perhaps extended and scaled.
    fn index(&mut self) -> Result<Index> {
        let (extension, register) = self.extended(Self::register)?;
        Ok(Index { register, extension, shift: self.scale()? })
    }

    pub(super) fn operand(&mut self) -> Result<Operand> {
        if self.line.is_at_number() {
            self.line.signed().map(Operand::Immediate)
        } else if { self.line }.eat("[") {
            self.memory().map(Operand::Memory)
        } else if let Some(shift) = self.line.choose(&SHIFTS, shift_name) {
            self.line.expect("(")?;
            let operand = Operand::Shifted(self.register()?, shift, self.after_comma(|this| this.line.number())?);
            self.line.expect(")").map(|()| operand)
        } else {
            self.index().map(|index| plain(index).map_or(Operand::Extended(index), Operand::Register))
        }
    }

    pub(super) fn after_comma<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.line.expect(",")?;
        parse(self)
    }

    pub(super) fn memory(&mut self) -> Result<Memory> {
        self.line.expect("[")?;
        let memory = self.sum()?;
        self.line.expect("]").map(|()| memory)
    }

    /// A base, an index and a displacement, of which any two may be missing.
    pub(super) fn sum(&mut self) -> Result<Memory> {
        let mut memory = Memory { base: Base::None, index: None, displacement: 0 };
        if self.line.eat("thread") {
            memory.base = Base::Thread;
        } else if self.takes_target()? {
            memory.base = Base::Target;
        } else if !self.line.is_at_number() {
            let index = self.index()?;
            (memory.base, memory.index) =
                plain(index).map_or((Base::None, Some(index)), |it| (Base::Register(it), None));
        }
        let mut has_plus = self.line.eat("+");
        if has_plus && memory.index.is_none() && !self.line.is_at_number() {
            memory.index = Some(self.index()?);
            has_plus = self.line.eat("+");
        }
        if has_plus || (self.line.is_at_number() && !{ self.line }.eat("->")) {
            memory.displacement = self.line.signed()?;
        }
        Ok(memory)
    }

    pub(super) fn condition(&mut self) -> Result<Condition> {
        self.line.choose(&conditions(), snake_case).ok_or_else(|| self.line.expected("a condition"))
    }

    pub(super) fn test(&mut self) -> Result<Test> {
        if let Some((_, is_zero)) = self.line.choose(&[("zero", true), ("not_zero", false)], |it| it.0) {
            Ok(Test::Zero { is_zero, width: self.width()?, register: self.register()? })
        } else if let Some((_, is_set)) = self.line.choose(&[("bit_set", true), ("bit_clear", false)], |it| it.0) {
            Ok(Test::Bit { is_set, register: self.register()?, bit: self.after_comma(|this| this.line.number())? })
        } else {
            self.condition().map(Test::Flags)
        }
    }

    /// If a target comes next, or `?` for none, makes that the instruction's.
    pub(super) fn takes_target(&mut self) -> Result<bool> {
        let target = self.try_target()?;
        self.target = target.or(self.target);
        Ok(target.is_some() || self.line.eat("?"))
    }

    pub(super) fn expect_target(&mut self) -> Result<Target> {
        self.try_target()?.ok_or_else(|| self.line.expected("a target"))
    }

    fn try_target(&mut self) -> Result<Option<Target>> {
        let line = &mut self.line;
        Ok(if line.eat("@") {
            Some(Target::Procedure(
                self.procedure_name()?,
                if self.line.eat("entry") { self.line.number()? } else { 0 },
            ))
        } else if line.eat("import(") {
            Some(Target::Import(self.import()?))
        } else if line.eat("slot(") {
            Some(Target::ImportSlot(self.import()?))
        } else if line.eat("data(") {
            Some(self.data()?)
        } else {
            (line.id("block").map(Target::Block))
                .or_else(|| line.id("table").map(Target::Table))
                .or_else(|| line.id("procedure").map(|id| Target::Procedure(id, 0)))
                .or_else(|| line.id("slot").map(Target::ImportSlot))
                .or_else(|| line.id("data").map(|id| Target::Data(id, 0)))
        })
    }

    pub(super) fn procedure_name(&mut self) -> Result<ProcedureId> {
        let (start, name) = (self.line, self.line.symbol());
        self.procedures.get(name).copied().ok_or_else(|| start.error(format!("there is no procedure `{name}`")))
    }

    fn import(&mut self) -> Result<ImportId> {
        let (name, imports) = (self.line.until(&[')']), &mut self.component.imports);
        let known = imports.iter().find(|(_, import)| &*import.name == name).map(|(id, _)| id);
        let id = known
            .unwrap_or_else(|| imports.push(Import { name: name.into(), slot: Address(0), stub: Some(Address(0)) }));
        self.line.expect(")").map(|()| id)
    }

    fn data(&mut self) -> Result<Target> {
        let (name, address) = (self.line.symbol(), self.line.address_after("at")?);
        let all = &mut self.component.data;
        let known = all.iter().find(|(_, data)| &*data.name == name).map(|(id, _)| id);
        let contents = address.map_or(Contents::Zeroed(DATA_SIZE), |it| Contents::Original(Span::sized(it, DATA_SIZE)));
        let id = known.unwrap_or_else(|| all.push(Data { name: name.into(), contents, alignment: 8 }));
        let offset = match (address, &all[id].contents) {
            (Some(address), Contents::Original(span)) => address.relative_to(span.start) as i32,
            _ if self.line.eat("+") => self.line.signed()?,
            _ => 0,
        };
        self.line.expect(")").map(|()| Target::Data(id, offset))
    }
}

/// Its register, if it is neither extended nor scaled.
fn plain(index: Index) -> Option<Register> {
    (index.extension == Extension::NONE && index.shift == 0).then_some(index.register)
}
