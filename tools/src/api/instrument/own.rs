//! Calls of routines that regraft builds itself, as IR.

use regraft_ir::{Body, Callee, Contents, Data, RegisterSet, Target, Value};

use super::At;
use super::requests::Action;
use super::spot::{Locate, Place};
use crate::{Component, Procedure, Result};

/// The routine has a name and a body. It gets the address of the values, and may change only its `clobbers`.
pub fn add_own_call(
    procedure: Procedure<'_>,
    at: At,
    (name, body): (&str, Body),
    clobbers: RegisterSet,
    values: &[Value],
) -> Result<()> {
    let spot = procedure.spot(at)?;
    let callee = {
        let mut unit = procedure.component.unit_mut();
        let procedure = unit.add_procedure(name, body);
        unit.input.component.changes.callees.push(Callee { procedure, clobbers, takes_list: true })
    };
    spot.add(|_, _| Ok(Action::OwnCall(callee, values.into())))
}

/// Adds writable data, and gives the value that is its address.
pub fn add_own_data(component: Component<'_>, name: &str, bytes: Vec<u8>) -> Value {
    let data = Data { name: name.into(), contents: Contents::Variable { bytes, pointers: Vec::new() }, alignment: 16 };
    Value::address_of(Target::Data(component.unit_mut().input.component.data.push(data), 0))
}

/// The procedures of its own component that a procedure ends by jumping to.
pub fn jumped_to(procedure: Procedure<'_>) -> Vec<Procedure<'_>> {
    let places = procedure.spot(At::TailCall).map(|spot| spot.places).unwrap_or_default();
    let target = |(_, place)| match place {
        Place::Edge(_, regraft_ir::Edge { to: Target::Procedure(id, _), .. }) => Some(procedure.component.handle(id)),
        _ => None,
    };
    places.into_iter().filter_map(target).collect()
}
