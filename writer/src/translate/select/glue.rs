//! Carrying a call from one C convention to the other, in either direction.

use regraft_ir::{Architecture, Extension, Register, Scalar, Target, Type, Width};

use super::Translator;
use crate::codegen::select::{Constant, Destination, Filled, Location, Start, Value, find, fits_in_registers};
use crate::codegen::{Area, Class, Code, Convention, Slot};
use crate::translate::convention::{self, FLOAT_ARGUMENTS, Layout, Passing, Piece, Prototype};
use crate::translate::error::Reason;
use crate::translate::interfaces::Interface;

/// One call's way across, from the caller's convention to the callee's.
pub struct Bridge<'a> {
    prototype: &'a Prototype,
    architectures: [Architecture; 2],
    pub outer: Layout,
    pub inner: Layout,
}

impl<'a> Bridge<'a> {
    pub fn new(prototype: &'a Prototype, caller: Architecture, callee: Architecture) -> Self {
        Self {
            prototype,
            architectures: [caller, callee],
            outer: prototype.layout(caller),
            inner: prototype.layout(callee),
        }
    }

    /// The slots that the caller fills.
    pub fn inputs(&self) -> impl Iterator<Item = Slot> {
        let spare = self.prototype.carries_spare.then(|| Slot::Register(convention::spare(self.architectures[0])));
        self.outer.arguments().chain(spare)
    }

    /// Whether the callee's results can go straight to the caller, and its arguments need no frame of ours.
    pub fn allows_jump(&self, arguments: &Filled) -> bool {
        let is_narrow =
            |kind: &Type| matches!(kind, Type::Scalar(Scalar::Integer(integer)) if integer.from < Width::W32);
        fits_in_registers(arguments) && self.prototype.is_positional() && !self.prototype.results.iter().any(is_narrow)
    }
}

impl Translator {
    fn buffer(&mut self, kind: &Type) -> Value {
        let offset = self.code.frame.buffers;
        self.code.frame.buffers += convention::size(kind).max(1).next_multiple_of(16) as i64;
        self.address(Width::W64, Location::at(Start::Area(Area::Buffers), offset))
    }

    fn store_pieces(&mut self, address: Value, pieces: &[Piece], filled: &Filled) {
        for piece in pieces {
            self.store(
                piece.scalar.width(),
                Location::at(Start::Value(address), piece.offset as i64),
                find(filled, piece.slot),
            );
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
            let [from, to] = architectures.map(|architecture| Slot::Register(convention::spare(architecture)));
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

    /// From the source's slots to the arguments of a translated procedure.
    pub(super) fn own_arguments(
        &mut self,
        interface: &Interface,
        mut get: impl FnMut(&mut Self, Slot) -> Value,
    ) -> Filled {
        interface.parameters(self.source, self.target).into_iter().map(|(from, to)| (to, get(self, from))).collect()
    }

    /// Calls a translated procedure, and gives its results in the source's registers.
    pub(super) fn call_own(
        &mut self,
        callee: Target,
        interface: &Interface,
        arguments: &Filled,
    ) -> Result<Filled, Reason> {
        let results = interface.results(self.source)?;
        let (convention, carriers) =
            (Convention::system_v(self.target), results.iter().map(|&(_, it)| Slot::Register(it)));
        let returned = self.call(convention, Destination::Direct(callee), arguments, carriers);
        Ok(std::iter::zip(results, returned)
            .map(|((register, _), (_, value))| (Slot::Register(register), value))
            .collect())
    }
}

/// The code through which the target's own code calls a translated procedure.
pub fn glue(
    [source, target]: [Architecture; 2],
    prototype: &Prototype,
    callee: Target,
    interface: &Interface,
) -> Result<Code, Reason> {
    let (mut selector, bridge) = (Translator::new(source, target), Bridge::new(prototype, target, source));
    selector.code.layout.push(0);
    selector.code.is_branch_target = true;
    let passed = selector.enter(bridge.inputs());
    let mut inputs = selector.carry_in(&bridge, &passed);
    if let Some(count) = crate::codegen::isa::of(source).vector_count {
        inputs.push((Slot::Register(count), Constant(FLOAT_ARGUMENTS.into())));
    }
    let arguments = selector.own_arguments(interface, |_, slot| find(&inputs, slot));
    if bridge.allows_jump(&arguments) {
        selector.tail_call(Destination::Direct(callee), &arguments);
    } else {
        let returned = selector.call_own(callee, interface, &arguments)?;
        let results = selector.carry_out(&bridge, [&passed, &inputs, &returned]);
        selector.leave(&results);
    }
    Ok(selector.selector.code)
}
