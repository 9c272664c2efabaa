//! A builder that knows the component's runtime: its variables, and the system that it runs on.

use std::ops::Deref;

use regraft_ir::{Component, ProcedureId, Target};

use super::Storage;
use super::os::System;
use crate::codegen::{Builder, Convention, Place, Predicate};

pub struct Routine<S> {
    builder: Builder,
    pub plan: S,
}

impl<S> Deref for Routine<S> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl<S: System> Routine<S> {
    /// Adds a procedure with this convention and this many parameters.
    pub fn add(
        component: &mut Component,
        plan: &S,
        name: &str,
        (convention, parameters): (Convention, usize),
        build: impl FnOnce(&Self),
    ) -> ProcedureId {
        let routine = Self { builder: Builder::for_component(component, convention, parameters), plan: plan.clone() };
        build(&routine);
        routine.builder.add_to(component, name)
    }

    pub fn storage(&self) -> &Storage {
        self.plan.storage()
    }

    /// One of the process's variables.
    pub fn state(&self, offset: i64) -> Place<'_> {
        self.place(Target::Data(self.storage().state, offset as i32))
    }

    /// Whether one of the process's variables is not 0.
    pub fn is_set(&self, offset: i64) -> Predicate {
        self.state(offset).load().differs_from(0)
    }

    /// The counter file's header and description, and their size.
    pub fn preamble(&self) -> (Place<'_>, u64) {
        let Storage { preamble, header, .. } = *self.storage();
        (self.place(Target::Data(preamble, 0)), regraft_ir::stored::counter_file::HEADER_SIZE + header.description_size)
    }
}
