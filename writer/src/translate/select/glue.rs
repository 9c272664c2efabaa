//! Carrying a call from one C convention to the other, in either direction.

use regraft_ir::{Architecture, Extension, ProcedureId, Register, Scalar, Target, Type, Width};

use crate::codegen::select::{
    Constant, Destination, Filled, Location, Selector, Start, Value, find, fits_in_registers,
};
use crate::codegen::{Area, Class, Code, Convention, Slot};
use crate::translate::convention::{self, FLOAT_ARGUMENTS, Layout, Passing, Piece, Prototype};
use crate::translate::error::Reason;
use crate::translate::interfaces::Interfaces;
use crate::translate::{Translator, isa};

/// Where one call's values are in the caller's convention (`outer`) and in the callee's (`inner`).
pub struct Bridge<'a> {
    prototype: &'a Prototype,
    architectures: [Architecture; 2],
    outer: Layout,
    pub inner: Layout,
}

impl<'a> Bridge<'a> {
    pub fn new(prototype: &'a Prototype, caller: Architecture, callee: Architecture) -> Self {
        let architectures = [caller, callee];
        let [outer, inner] = architectures.map(|architecture| prototype.layout(architecture));
        Self { prototype, architectures, outer, inner }
    }

    /// Whether the callee's results can go straight to the caller, and its arguments need no frame of ours.
    pub fn allows_jump(&self, arguments: &Filled) -> bool {
        let is_narrow =
            |kind: &Type| matches!(kind, Type::Scalar(Scalar::Integer(integer)) if integer.from < Width::W32);
        fits_in_registers(arguments) && self.prototype.is_positional() && !self.prototype.results.iter().any(is_narrow)
    }
}

impl Selector {
    fn buffer(&mut self, kind: &Type) -> Value {
        let offset = self.code.frame.buffers;
        self.code.frame.buffers += convention::size(kind).max(1).next_multiple_of(16) as i64;
        self.address(Width::W64, Location::at(Start::Area(Area::Buffers), offset))
    }

    fn store_pieces(&mut self, address: Value, pieces: &[Piece], filled: &Filled) {
        for piece in pieces {
            let location = Location::at(Start::Value(address), piece.offset as i64);
            self.store(piece.scalar.width(), location, find(filled, piece.slot));
        }
    }

    fn load_pieces(&mut self, address: Value, pieces: &[Piece]) -> Filled {
        let load = |piece: &Piece| {
            let location = Location::at(Start::Value(address), piece.offset as i64);
            (piece.slot, self.load(Extension::zero(piece.scalar.width()), Class::Int, location, true))
        };
        pieces.iter().map(load).collect()
    }

    fn convert(&mut self, kind: &Type, from: &Passing, filled: &Filled, to: &Passing) -> Filled {
        let address = match (from, to) {
            (Passing::Pieces(old), Passing::Pieces(new)) if from.matches(to) => {
                // Some callers and callees count on a narrow integer being widened.
                let piece = |(old, new): (&Piece, &Piece)| match old.scalar {
                    Scalar::Integer(integer) if integer.from < Width::W32 => {
                        (new.slot, self.extend(integer, find(filled, old.slot)))
                    }
                    _ => (new.slot, find(filled, old.slot)),
                };
                return std::iter::zip(old, new).map(piece).collect();
            }
            (Passing::Pieces(pieces), _) => {
                let buffer = self.buffer(kind);
                self.store_pieces(buffer, pieces, filled);
                buffer
            }
            (Passing::Reference(slot), _) => find(filled, *slot),
        };
        match to {
            Passing::Pieces(pieces) => self.load_pieces(address, pieces),
            Passing::Reference(slot) => vec![(*slot, address)],
        }
    }

    /// From what the caller passed to what the callee expects.
    pub(super) fn carry_in(&mut self, bridge: &Bridge<'_>, passed: &Filled) -> Filled {
        let Bridge { prototype, outer, inner, architectures } = bridge;
        let mut arguments = Filled::new();
        for (place, kind) in prototype.parameters.iter().enumerate() {
            arguments.extend(self.convert(kind, &outer.parameters[place], passed, &inner.parameters[place]));
        }
        for (place, kind) in prototype.results.iter().enumerate() {
            match (&outer.results[place], &inner.results[place]) {
                (Passing::Reference(from), Passing::Reference(to)) => arguments.push((*to, find(passed, *from))),
                (_, Passing::Reference(to)) => arguments.push((*to, self.buffer(kind))),
                _ => {}
            }
        }
        if prototype.carries_spare {
            let [from, to] = architectures.map(|architecture| Slot::Register(isa::of(architecture).spare));
            arguments.push((to, find(passed, from)));
        }
        arguments
    }

    /// From what the callee returned to what the caller expects.
    pub(super) fn carry_out(&mut self, bridge: &Bridge<'_>, [passed, arguments, returned]: [&Filled; 3]) -> Filled {
        let mut results = Filled::new();
        for (place, kind) in bridge.prototype.results.iter().enumerate() {
            match (&bridge.inner.results[place], &bridge.outer.results[place]) {
                (from, &Passing::Reference(slot)) => {
                    if let Passing::Pieces(pieces) = from {
                        self.store_pieces(find(passed, slot), pieces, returned);
                    }
                    // x86-64 returns the address too.
                    results.push((Slot::Register(Register::general(0)), find(passed, slot)));
                }
                (from @ Passing::Reference(_), to) => results.extend(self.convert(kind, from, arguments, to)),
                (from, to) => results.extend(self.convert(kind, from, returned, to)),
            }
        }
        results
    }

    /// Calls a translated procedure with these [`results`](crate::translate::interfaces::Interface::results), and gives
    /// them in the source's registers.
    pub(super) fn call_own(&mut self, callee: Target, arguments: &Filled, results: &[(Register, Register)]) -> Filled {
        let carriers = results.iter().map(|&(_, carrier)| Slot::Register(carrier));
        let returned = self.call(self.code.convention, Destination::Direct(callee), arguments, carriers);
        results.iter().zip(returned).map(|(&(register, _), (_, value))| (Slot::Register(register), value)).collect()
    }
}

/// The code through which the target's own code calls a translated procedure.
pub fn glue(translator: &Translator<'_>, interfaces: &Interfaces, id: ProcedureId) -> Result<Code, Reason> {
    let Translator { source, target, .. } = *translator;
    let (callee, interface) = (translator.body(id), &interfaces.own[&id]);
    let bridge = Bridge::new(&interfaces.glue[&id], target, source);
    let mut selector = Selector::new(Convention::system_v(target));
    selector.continue_in(0);
    selector.code.is_branch_target = true;
    let passed = selector.enter(bridge.prototype.inputs(target));
    let mut inputs = selector.carry_in(&bridge, &passed);
    if let Some(count) = isa::of(source).vector_count {
        inputs.push((Slot::Register(count), Constant(FLOAT_ARGUMENTS.into())));
    }
    let arguments =
        interface.parameters(source, target).into_iter().map(|(from, to)| (to, find(&inputs, from))).collect();
    if bridge.allows_jump(&arguments) {
        selector.tail_call(Destination::Direct(callee), &arguments);
    } else {
        let returned = selector.call_own(callee, &arguments, &interface.results(source)?);
        let results = selector.carry_out(&bridge, [&passed, &inputs, &returned]);
        selector.leave(&results);
    }
    Ok(selector.code)
}
