//! Adding a payload to a component.

use regraft_ir::stored::counter_file::FIRST_COUNTER_OFFSET;
use regraft_ir::{
    Address, Body, Callee, Component, Contents, Data, Id, OperatingSystem, Procedure, ProcedureId, RegisterSet, Span,
    Target,
};
use regraft_writer::Loggers;
use regraft_writer::glue::{self, Recovery, VectorUse};
use rustc_hash::FxHashMap;

use super::extract::{Behaviour, Extract, PANIC_IMPORT};
use super::probe_file::Owner;
use super::{PAGE, Payload, translated};
use crate::in_target::Routine;
use crate::in_target::descriptor::{MARGIN, NOTICE, SETTING, SHARED};
use crate::in_target::guard::{ON_PANIC, PANICKED};
use crate::in_target::system::CAPABILITIES_2;
use crate::store::results::description::StaticRecord;

/// Lays the payload's statics out in a store whose first `used` bytes are taken. Each keeps its place in a page.
pub fn statics_in_store(payload: &Payload<'_>, mut used: u64) -> Vec<StaticRecord> {
    let mut records = Vec::new();
    for (routine, _) in payload.routines.iter().filter(|(_, (_, behaviour))| behaviour.panics) {
        let offset = used.next_multiple_of(8);
        records.push(StaticRecord { name: format!("{PANICKED}{}", routine.name), offset, size: 8 });
        used = offset + 8;
    }
    for (owner, _) in &payload.data {
        let Owner::Static(index) = *owner else { continue };
        let it = &payload.file.statics[index];
        place_in_store(&mut records, used, &it.name, (it.kind, it.size));
    }
    records
}

/// Gives a static pages of its own after the other `records`, or after the first `used` bytes, unless it needs none.
pub fn place_in_store(records: &mut Vec<StaticRecord>, used: u64, name: &str, (kind, size): (u64, u64)) {
    if [SHARED, NOTICE].contains(&kind) && records.iter().all(|record| record.name != name) {
        let used = records.last().map_or(used, |last| last.offset + last.size);
        let offset = (FIRST_COUNTER_OFFSET + used).next_multiple_of(PAGE) - FIRST_COUNTER_OFFSET + MARGIN;
        records.push(StaticRecord { name: name.to_owned(), offset, size });
    }
}

/// Where a static's value is, if the component has a store.
pub fn in_store(component: &Component, record: &StaticRecord) -> Option<Target> {
    component.changes.counters.map(|it| Target::Data(it.first.0, it.first.1 + record.offset as i32))
}

/// What the code of probes is bound to in a component.
pub struct Environment {
    /// Those in the component's store, which it has by now if it needs one.
    pub statics: Vec<StaticRecord>,
    pub loggers: Option<Loggers>,
    pub settings: Vec<(&'static str, u64)>,
}

impl Environment {
    pub fn setting(&self, name: &str) -> Option<u64> {
        self.settings.iter().rfind(|it| it.0 == name).map(|&(_, value)| value)
    }
}

pub struct Installer<'a> {
    payload: &'a Payload<'a>,
    environment: &'a Environment,
    procedures: FxHashMap<ProcedureId, Target>,
    /// Where each piece of data starts in the probe file, and where that address is in the component.
    data: Vec<(Owner, (Address, Target))>,
    /// Where a panic goes, and any pointer to code that was not carried.
    panic: Target,
}

fn add_data(component: &mut Component, name: &str, contents: Contents, alignment: u64) -> Target {
    Target::Data(component.data.push(Data { name: name.into(), contents, alignment }), 0)
}

fn add_procedure(component: &mut Component, name: &str, body: Body) -> ProcedureId {
    component.procedures.push(Procedure::added(name, body))
}

fn offset(target: Target, bytes: i64) -> Target {
    if let Target::Data(id, offset) = target { Target::Data(id, offset + bytes as i32) } else { target }
}

impl<'a> Installer<'a> {
    /// Adds the code and the data.
    pub fn new(component: &mut Component, payload: &'a Payload<'a>, environment: &'a Environment) -> Self {
        let panic =
            Target::Procedure(add_procedure(component, "regraft_panic", glue::panic(component.architecture)), 0);
        let (system_call, loggers) = (glue::system_call_maker(component), environment.loggers);
        let translation = payload.translation.take();
        let bindings = translation.as_ref().map(|it| translated::bind(it, component, (panic, system_call), loggers));
        // The payload's procedures must be the next that are added.
        let place = |index: usize| translation.as_ref().map_or(index, |it| it.entries[index].index());
        let ids = (0..).map(|index| Target::Procedure(ProcedureId::new(component.procedures.len() + place(index)), 0));
        let procedures = payload.procedures.iter().copied().zip(ids).collect();
        let mut this = Self { payload, environment, procedures, data: Vec::new(), panic };
        this.data =
            payload.data.iter().map(|&(owner, filled)| (owner, this.add_owner(component, owner, filled))).collect();
        for &(_, (start, target)) in &this.data {
            let Target::Data(id, _) = target else { continue };
            if let Contents::Variable { bytes, pointers } = &mut component.data[id].contents {
                let stored = payload.file.source().pointers(Span::sized(start, bytes.len() as u64)).into_iter();
                *pointers =
                    stored.filter_map(|(slot, value)| Some(((slot - start) as u32, this.pointer(value)?))).collect();
            }
        }
        if let Some((translation, bindings)) = translation.zip(bindings) {
            // Only a panic's message is made of data that the payload lacks.
            let data = |address| this.pointer(address).unwrap_or(panic);
            translation.add_to(component, &bindings, Some(&data)).expect("it has no data of its own");
            return this;
        }
        for &id in &payload.procedures {
            let original = &payload.file.component.procedures[id];
            let name =
                original.symbol.clone().unwrap_or_else(|| format!("regraft_probe_{:x}", original.address.0).into());
            let mut body = this.body(&payload.extract(id), component.os);
            system_call.inspect(|&maker| glue::leave_system_calls_to(maker, &mut body));
            add_procedure(component, &name, body);
        }
        this
    }

    fn in_store(&self, component: &Component, name: &str) -> Option<Target> {
        in_store(component, self.environment.statics.iter().find(|record| record.name == name)?)
    }

    fn add_owner(&self, component: &mut Component, owner: Owner, is_filled: bool) -> (Address, Target) {
        let file = self.payload.file;
        let (name, start, contents) = match owner {
            Owner::Static(index) => {
                let it = &file.statics[index];
                if let Some(value) = self.in_store(component, &it.name) {
                    return (it.span.start + MARGIN, value);
                }
                if it.name == CAPABILITIES_2.name
                    && self.environment.setting(&it.name).is_none()
                    && let Some(word) = regraft_writer::capabilities_word(component)
                {
                    return (it.span.start + MARGIN, word);
                }
                let value = self.environment.setting(&it.name).unwrap_or(0).to_le_bytes();
                let contents = match it.kind {
                    SETTING => Contents::Constant([&[0; MARGIN as usize][..], &value].concat()),
                    _ => Contents::Zeroed(it.span.size()),
                };
                (&*it.name, it.span.start, contents)
            }
            Owner::Region(index) => {
                let region = &file.regions[index];
                let start = Address(region.span.start.0 / PAGE * PAGE);
                let mut bytes = vec![0; (region.span.start - start) as usize];
                let filled = (region.filled - region.span.start) as usize;
                bytes.extend(file.source().bytes(region.span.start).iter().take(filled));
                bytes.resize((region.span.end - start) as usize, 0);
                let contents = match region.name {
                    _ if !is_filled => Contents::Zeroed(bytes.len() as u64),
                    ".rodata" => Contents::Constant(bytes),
                    _ => Contents::Variable { bytes, pointers: Vec::new() },
                };
                (region.name, start, contents)
            }
        };
        (start, add_data(component, name, contents, PAGE))
    }

    /// What one of the probe file's addresses has become.
    fn pointer(&self, address: Address) -> Option<Target> {
        let file = self.payload.file;
        if let Some(id) = file.procedure_at(address) {
            return Some(self.procedures.get(&id).copied().unwrap_or(self.panic));
        }
        let owner = file.owner(address)?;
        let &(_, (start, home)) = self.data.iter().find(|it| it.0 == owner)?;
        Some(offset(home, address.relative_to(start)))
    }

    fn target(&self, target: Target) -> Target {
        match target {
            Target::Procedure(id, _) => self.procedures[&id],
            Target::Data(_, at) => self.pointer(Address(at as u64)).expect("the payload has the data of its code"),
            Target::Import(id) if id.index() == PANIC_IMPORT => self.panic,
            Target::Import(_) => {
                let loggers = self.environment.loggers.expect("a payload that emits has a log");
                Target::Procedure(loggers.with_words.procedure, 0)
            }
            _ => target,
        }
    }

    fn body(&self, extract: &Extract, os: OperatingSystem) -> Body {
        let mut body = extract.body.clone();
        for block in extract.body.code_blocks() {
            body.blocks[block].next = body.blocks[block].next.map(|next| self.target(next));
            for &id in extract.body.instructions(block) {
                if let Some(target) = body.target(id) {
                    body.retarget(id, self.target(target));
                }
            }
        }
        for &(id, register) in &extract.thread_reads {
            glue::adapt_thread_read(&mut body, os, id, register);
        }
        body
    }

    /// The routine's entry, what it may do, and how to get back from its panic. `stub` is the id that its stub gets.
    fn prepare(
        &self,
        component: &mut Component,
        routine: Routine,
        stub: ProcedureId,
    ) -> (Target, Behaviour, Option<Recovery>) {
        let &(_, (entry, behaviour)) = self.payload.routines.iter().find(|it| it.0 == routine).expect("it is carried");
        let recovery = behaviour.panics.then(|| {
            let text = format!("regraft: the probe {} panicked, and is switched off\n", routine.name);
            let message = Contents::Constant([&text.len().to_le_bytes(), text.as_bytes()].concat());
            let is_off = add_data(component, "regraft_is_off", Contents::Zeroed(16), 8);
            Recovery {
                stub,
                is_off,
                on_panic: self.procedures[&self.payload.file.routines[ON_PANIC].0],
                counter: self.in_store(component, &format!("{PANICKED}{}", routine.name)).unwrap_or(offset(is_off, 8)),
                message: add_data(component, "regraft_message", message, 8),
            }
        });
        (self.procedures[&entry], behaviour, recovery)
    }

    pub fn probe(&self, component: &mut Component, routine: Routine) -> Callee {
        let (architecture, stub) = (component.architecture, ProcedureId::new(component.procedures.len()));
        let (entry, behaviour, recovery) = self.prepare(component, routine, stub);
        let loggers = self.environment.loggers.filter(|_| behaviour.emits);
        let logged = loggers.map_or(RegisterSet::NONE, |loggers| loggers.with_words.clobbers);
        let vectors = match behaviour.writes & RegisterSet::VECTORS {
            _ if behaviour.needs_all_state => VectorUse::All,
            RegisterSet::NONE => VectorUse::Low(RegisterSet::NONE),
            registers => VectorUse::LowAndStatus(registers),
        };
        let (body, clobbers) = glue::probe(architecture, entry, behaviour.writes | logged, vectors, recovery);
        let procedure = match (body, entry) {
            (None, Target::Procedure(entry, _)) => entry,
            (body, _) => {
                add_procedure(component, &format!("{}.stub", routine.name), body.expect("an entry is a procedure"))
            }
        };
        let uses_vectors = vectors != VectorUse::Low(RegisterSet::NONE);
        let procedure = if uses_vectors { glue::at_full_width(component, procedure) } else { procedure };
        Callee { procedure, clobbers, takes_list: routine.takes_list }
    }

    /// Fills in the procedure `stub`, which calls lead to already.
    pub fn replacement(&self, component: &mut Component, routine: Routine, stub: ProcedureId, original: Target) {
        let (entry, _, recovery) = self.prepare(component, routine, stub);
        let body = glue::replacement(component.architecture, entry, original, recovery);
        component.procedures[stub] = Procedure::added(routine.name, body);
    }
}
