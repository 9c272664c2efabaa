//! Calls of routines that regraft builds itself, as IR.

use regraft_ir::{Body, Callee, Contents, RegisterSet, Target, Value};

use super::locate::Locate;
use crate::api::{At, Component, Procedure};
use crate::engine::probes::{Action, Place};
use crate::error::Result;

/// The routine has a name and a body. It gets the address of the values, and may change only its `clobbers`.
pub fn add_own_call(
    procedure: Procedure<'_>,
    at: At,
    (name, body): (&str, Body),
    clobbers: RegisterSet,
    values: &[Value],
) -> Result<()> {
    let point = procedure.locate_point(at)?.point;
    let mut state = procedure.component.state_mut();
    let procedure = state.add_procedure(name, body);
    let callee = state.input.component.changes.callees.push(Callee { procedure, clobbers, takes_list: true });
    state.add_probe(&point, &|_, _, _| Ok(Action::OwnCall(callee, values.into())))
}

/// Adds writable data, and gives the value that is its address.
pub fn add_own_data(component: Component<'_>, name: &str, bytes: Vec<u8>) -> Value {
    let id = component.state_mut().add_data(name, Contents::Variable { bytes, pointers: Vec::new() });
    Value::address_of(Target::Data(id, 0))
}

/// The procedures of its own component that a procedure ends by jumping to.
pub fn jumped_to(procedure: Procedure<'_>) -> Vec<Procedure<'_>> {
    let places = procedure.locate_point(At::TailCall).map(|it| it.point.places).unwrap_or_default();
    let target = |(_, place)| match place {
        Place::Edge(_, regraft_ir::Edge { to: Target::Procedure(id, _), .. }) => Some(procedure.component.handle(id)),
        _ => None,
    };
    places.into_iter().filter_map(target).collect()
}
