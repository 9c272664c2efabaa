//! Showing the course of a live run.

use std::cell::RefCell;

use anyhow::Result;

use super::place::Failures;
use super::{Phases, interrupt, rewrite};
use crate::engine::Finished;
use crate::error::Error;
use crate::process::session::Observer;

pub struct Terminal<'a> {
    pub phases: RefCell<&'a mut Phases>,
    pub failures: RefCell<Failures>,
}

impl<'a> Terminal<'a> {
    pub fn new(phases: &'a mut Phases) -> Self {
        Self { phases: phases.into(), failures: RefCell::default() }
    }

    /// Fails if anything has.
    pub fn outcome(&self) -> Result<()> {
        self.failures.take().into_result()
    }
}

impl Observer for Terminal<'_> {
    fn begin_phase(&self, name: &'static str, is_silent: bool) {
        self.phases.borrow_mut().begin(name, is_silent);
    }

    fn end_phase(&self) {
        self.phases.borrow_mut().end();
    }

    fn changed(&self, finished: &Finished, name: &str) {
        rewrite::summarise(finished, name);
    }

    fn failed(&self, error: Error) {
        self.failures.borrow_mut().add(error.into());
    }

    fn take_signal(&self) -> Option<i32> {
        interrupt::take()
    }
}
