//! Catching a thread at a call of a procedure, or at its return.
//!
//! A live patch puts a gate there. A thread that meets an armed gate saves its registers, says so in a mailbox, and
//! waits. We poll the mailbox, copy the process, and let the thread go on.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::slice;
use std::time::Duration;

use regraft_injector::ProcessAddress;
use regraft_injector::capture::Reach;
use regraft_injector::reflect::Thread;
use regraft_injector::requests::CopyStacks;
use regraft_ir::{Architecture, Value};
use regraft_reader::stack::Registers;

use super::Cause;
use super::gate::{self, Gate, mailbox};
use crate::api::instrument::own::{add_own_call, add_own_data, jumped_to};
use crate::api::{At, Procedure, Program};
use crate::error::{Error, Result, bail};
use crate::process::diagnose::examiner::capture;
use crate::process::live::{Patch, Process};
use crate::process::reflect::Snapshot;

/// A waiting thread loses up to this long before it is noticed.
pub const PERIOD: Duration = Duration::from_millis(20);
/// How many tail-called procedures are watched for the result of the named one.
const MOST_JUMPED_TO: usize = 16;
const SEAL: [u8; 8] = *b"RGFTGATE";

pub struct CallTrigger {
    pub name: String,
    /// `None` for its calls.
    pub results: Option<RangeInclusive<i64>>,
}

pub struct Calls {
    process: Process,
    /// The process's id as it knows it.
    inner_pid: u64,
    /// One for each patched component. Being its patch's data, it goes with that from every process of the family.
    mailboxes: Vec<ProcessAddress>,
    /// Those of the next patch, by their components' paths.
    planned: HashMap<PathBuf, Value>,
    /// Each with its procedure's address.
    triggers: Vec<(CallTrigger, ProcessAddress)>,
    patches: Vec<Patch>,
}

impl Calls {
    /// A program that was just launched is first run until its libraries are loaded, and left suspended there.
    pub fn install(process: &Process, triggers: Vec<CallTrigger>) -> Result<Self> {
        let threads = capture(slice::from_ref(process), Reach::Threads)?.processes.pop().unwrap_or_default().threads;
        let inner_pid = threads.iter().find(|thread| thread.tid == process.id().pid).map_or(0, |main| main.inner_tid);
        let mut this = Self {
            process: process.clone(),
            inner_pid: inner_pid as u64,
            mailboxes: Vec::new(),
            planned: HashMap::new(),
            triggers: Vec::new(),
            patches: Vec::new(),
        };
        if is_about_to_load(process)? {
            this.run_to_entry()?;
        }

        let (program, components) = (process.program()?, process.components()?);
        for trigger in triggers {
            let procedure = program.procedure(&trigger.name)?;
            this.add_gates(procedure, &trigger)?;
            let component = components.iter().find(|component| component.path() == procedure.component().path());
            let address = component.zip(procedure.address()).map(|(component, address)| component.address_of(address));
            this.triggers.push((trigger, address.unwrap_or_default()));
        }
        this.commit(program)?;
        Ok(this)
    }

    fn run_to_entry(&mut self) -> Result<()> {
        let program = self.process.program()?;
        let entry = self.process.components()?.first().and_then(|main| Some(main.entry()?.in_file(main.0.bias)));
        let start = entry.and_then(|entry| program.main_component().procedure_at(entry));
        let start = start.ok_or_else(|| Error::not_found("the program has no entry point"))?;
        self.add_gate(start, At::Entry, &Gate::Always)?;
        self.commit(program)?;
        while self.process.resume()? != 0 {}
        while !self.has_waiter()? {
            if self.process.wait_for(Duration::from_millis(1))?.is_some() {
                bail!(Gone, "{} ended while it was being loaded", self.process);
            }
        }
        self.process.suspend().map(drop)
    }

    fn add_gates(&mut self, procedure: Procedure<'_>, trigger: &CallTrigger) -> Result<()> {
        let Some(results) = &trigger.results else { return self.add_gate(procedure, At::Entry, &Gate::Always) };
        self.add_gate(procedure, At::Return, &Gate::Returning(results.clone()))?;
        let mut followed = vec![procedure];
        for index in 0..MOST_JUMPED_TO {
            let Some(&from) = followed.get(index) else { break };
            for to in jumped_to(from) {
                followed.extend((to.obstacle().is_none() && !followed.contains(&to)).then_some(to));
            }
        }
        if followed.len() > 1 {
            self.add_gate(procedure, At::TailCall, &Gate::Jumping)?;
        }
        followed[1..]
            .iter()
            .try_for_each(|&other| self.add_gate(other, At::Return, &Gate::ReturningFor(results.clone())))
    }

    fn add_gate(&mut self, procedure: Procedure<'_>, at: At, gate: &Gate) -> Result<()> {
        if let Some(obstacle) = procedure.obstacle() {
            bail!(Invalid, "cannot watch '{}': {obstacle}", procedure.name());
        }
        let architecture = procedure.component().ir_architecture();
        let (component, bytes) = (procedure.component(), self.new_mailbox());
        let add_mailbox = || add_own_data(component, "regraft_mailbox", bytes);
        let mailbox = *self.planned.entry(component.path()).or_insert_with(add_mailbox);
        let (body, values) =
            (gate::build(architecture, gate), gate::values(architecture, self.triggers.len(), mailbox));
        add_own_call(procedure, at, ("regraft_gate", body), gate::clobbers(architecture), &values)
    }

    fn new_mailbox(&self) -> Vec<u8> {
        let mut bytes = vec![0; mailbox::SIZE as usize];
        let nap = (mailbox::NAP + 8, gate::NAP_NANOSECONDS.to_le_bytes());
        for (offset, word) in [(mailbox::PID, self.inner_pid.to_le_bytes()), nap, (mailbox::SEAL, SEAL)] {
            bytes[offset as usize..][..8].copy_from_slice(&word);
        }
        bytes
    }

    /// Puts the gates in, lets a waiting thread go on, and arms them.
    fn commit(&mut self, program: Program) -> Result<()> {
        let patch = self.process.commit(program)?;
        for (seal, state) in patch.find_in_data(&SEAL)? {
            let place = seal.offset(-(mailbox::SEAL as i64));
            self.process.write(place + mailbox::STATE, &state.0.to_le_bytes())?;
            self.mailboxes.push(place);
        }
        self.patches.push(patch);
        self.planned.clear();
        self.release().and_then(|()| self.set_all(mailbox::ARMED, 1))
    }

    /// Lets a waiting thread go on, and all others pass.
    pub fn release(&self) -> Result<()> {
        self.set_all(mailbox::ARMED, 0).and_then(|()| self.set_all(mailbox::WAITING, 0))
    }

    /// Whether a thread waits. If none does, the next one will.
    pub fn has_waiter(&self) -> Result<bool> {
        for (place, bytes) in self.contents() {
            let is_set = |offset: u64| bytes[offset as usize..][..8] != [0; 8];
            if is_set(mailbox::WAITING) {
                return Ok(true);
            } else if !is_set(mailbox::ARMED) {
                self.process.write(place + mailbox::ARMED, &1u64.to_le_bytes())?;
            }
        }
        Ok(false)
    }

    /// Says what the waiting thread of a copy has met, and gives it the registers that it had in the program. At a
    /// return the stack is as at the call, so it is shown at the procedure's first instruction then too.
    pub fn explain(&self, copy: &mut Snapshot) -> Option<(Cause, String)> {
        let architecture = copy.architecture().to_ir();
        let mut waiting = self.mailboxes.iter().filter_map(|&it| copy.word(it + mailbox::WAITING));
        let place = ProcessAddress(waiting.find(|&it| it != 0)?);
        let saved = |index: usize| copy.word(place + 8 * index as u64);
        let (trigger, address) = self.triggers.get(saved(0)? as usize)?;
        let general = gate::registers(architecture)
            .map(|it| Some((architecture.register_name(it), saved(1 + usize::from(it.number()))?)));
        let mut registers: Vec<(String, u64)> = general.collect::<Option<_>>()?;
        let result = registers[usize::from(architecture.convention().results[0].number())].1;
        let at_entry = [("rip", address.0), ("pc", address.0), ("orig_rax", u64::MAX)];
        registers.extend(at_entry.map(|(name, value)| (name.to_owned(), value)));

        let is_waiter =
            |thread: &&Thread| thread.stack_pointer(architecture).is_some_and(|top| place.0.wrapping_sub(top) < 4096);
        let tid = copy.state().threads.iter().find(is_waiter)?.id;
        copy.change_registers(tid, |words| set_registers(architecture, words, &registers));
        Some(match &trigger.results {
            None => (Cause::Call, format!("thread {tid} called {}", trigger.name)),
            Some(results) => {
                let result = if results.contains(&(result as i64)) { result as i64 } else { i64::from(result as i32) };
                (Cause::Return, format!("{} returned {result} in thread {tid}", trigger.name))
            }
        })
    }

    /// The mailboxes up to their seals, unless the process has ended or has started another program.
    fn contents(&self) -> impl Iterator<Item = (ProcessAddress, Vec<u8>)> {
        let read = |&place| Some((place, self.process.read(place, mailbox::SEAL as usize + SEAL.len()).ok()?));
        self.mailboxes.iter().filter_map(read).filter(|(_, bytes)| bytes.ends_with(&SEAL))
    }

    fn set_all(&self, offset: u64, value: u64) -> Result<()> {
        self.contents().try_for_each(|(place, _)| self.process.write(place + offset, &value.to_le_bytes()))
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        _ = self.release();
        while self.patches.pop().is_some() {}
    }
}

fn set_registers(architecture: Architecture, words: &mut [[u8; 8]], values: &[(String, u64)]) {
    for (name, word) in Registers::names(architecture).into_iter().zip(words) {
        if let Some((_, value)) = values.iter().find(|(other, _)| *other == name) {
            *word = value.to_le_bytes();
        }
    }
}

/// Whether it is held at its loader's first instruction.
fn is_about_to_load(process: &Process) -> Result<bool> {
    let [_, loader, _vdso] = &process.components()?[..] else { return Ok(false) };
    let request = CopyStacks { process: process.id(), threads: vec![process.id().pid], stops_sleepers: false };
    let places = process.ask("read", request)?.into_iter().filter_map(|copy| copy.place);
    Ok(places.into_iter().any(|place| Some(place.program_counter) == loader.entry()))
}
