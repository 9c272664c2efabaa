//! The events of all traced components, joined by thread.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use regraft::note::Reader;
use regraft::numbers::quantity;
use regraft::profile::{Count, ProcedureProfile, Profile};
use regraft::{Address, ComponentResults, Events, SiteId};

use super::nesting::{self, Budget, Observation, Step, UNKNOWN_CALLER};
use super::{CallTree, SITES};
use crate::ready::{Profiles, heads};

/// Procedures are numbered through all the components of its profiles. The next number stands for an unknown caller.
#[derive(Default)]
pub struct Trace {
    pub profiles: Profiles,
    /// In the order in which they started.
    pub threads: Vec<Thread>,
    logs: Vec<Log>,
    /// By number: the component, and the procedure in it.
    places: Vec<(usize, usize)>,
    budget: Budget,
    /// Whether an exception or a `longjmp` may land in a procedure that was skipped.
    has_skipped_landings: bool,
    /// How many of the ends that have been visited [no probe saw](Step::is_unseen).
    unseen_ends: Cell<usize>,
}

struct Log {
    build: u64,
    /// The procedures in the order of their sites.
    addresses: Vec<Address>,
    threads: Vec<ThreadLog>,
}

#[derive(Clone)]
struct ThreadLog {
    /// The ids of the process and the thread.
    ids: (u32, u32),
    /// The ticks of its first event.
    start: u64,
    events: Events,
}

pub struct Thread {
    pub process: u32,
    pub thread: u32,
    parts: Vec<Part>,
}

/// A thread's events in one log.
struct Part {
    log: usize,
    own: ThreadLog,
    numbers: Arc<[u32]>,
}

/// The number of a procedure that the report leaves out.
const HIDDEN: u32 = u32::MAX;
const UNKNOWN_NAME: &str = "[unknown caller]";

impl Trace {
    /// Reads what follows the version in the note. `None` if that is damaged.
    pub fn add(&mut self, results: &ComponentResults, note: &mut Reader<'_>) -> Option<()> {
        let mut procedures = note.list(heads::read)?;
        for (procedure, entry) in procedures.iter_mut().zip(results.sites().step_by(SITES.len())) {
            procedure.skipped = entry.skipped().map(str::to_owned);
        }
        let mut landings = results.sites().skip(SITES.len() * procedures.len());
        self.has_skipped_landings |= landings.any(|landing| landing.skipped().is_some());
        let threads = results.threads().map(|thread| ThreadLog {
            ids: (thread.pid(), thread.tid()),
            start: thread.events().flatten().next().map_or(0, |first| first.ticks()),
            events: thread.events(),
        });
        let addresses = procedures.iter().map(|procedure| procedure.address).collect();
        self.logs.push(Log { build: results.file_hash(), addresses, threads: threads.collect() });
        self.profiles.add(Profile::new(results, procedures)?);
        Some(())
    }

    /// Numbers the procedures that are left in the profile, and finds the threads.
    pub fn index(&mut self) {
        let components = self.profiles.components.iter().enumerate();
        self.places = components.flat_map(|(at, it)| (0..it.procedures.len()).map(move |index| (at, index))).collect();
        let keys = self.profiles.procedures().map(|(component, procedure)| (component.file_hash, procedure.address));
        let numbers: HashMap<_, u32> = keys.zip(0..).collect();

        let mut parts = Vec::new();
        for (log, Log { build, addresses, threads }) in self.logs.iter().enumerate() {
            let number = |&address: &Address| numbers.get(&(*build, address)).copied().unwrap_or(HIDDEN);
            let numbers: Arc<[u32]> = addresses.iter().map(number).collect();
            parts.extend(threads.iter().map(|own| Part { log, own: own.clone(), numbers: Arc::clone(&numbers) }));
        }
        parts.sort_by_key(|part| part.own.start);
        let mut latest: HashMap<_, usize> = HashMap::new();
        for part in parts {
            let (process, thread) = part.own.ids;
            // A thread has one part in each log, so a second part there is of a later thread with the same ids.
            let is_same = |&&index: &&usize| self.threads[index].parts.iter().all(|other| other.log != part.log);
            match latest.get(&(process, thread)).filter(is_same) {
                Some(&index) => self.threads[index].parts.push(part),
                None => {
                    latest.insert((process, thread), self.threads.len());
                    self.threads.push(Thread { process, thread, parts: vec![part] });
                }
            }
        }
    }

    /// Reads all the events, and gives each procedure its number of calls.
    pub fn add_up(&mut self) -> io::Result<CallTree> {
        let tree = CallTree::of(self)?;
        for (&(component, index), &times) in self.places.iter().zip(&tree.procedures) {
            self.profiles.components[component].procedures[index].entries = Count::from(times.calls);
        }
        Ok(tree)
    }

    pub fn unknown_caller(&self) -> u32 {
        self.places.len() as u32
    }

    fn procedure(&self, number: u32) -> Option<(&Profile, &ProcedureProfile)> {
        let &(component, index) = self.places.get(number as usize)?;
        Some((&self.profiles.components[component], &self.profiles.components[component].procedures[index]))
    }

    /// By number.
    pub fn names(&self) -> Vec<Cow<'_, str>> {
        self.profiles.procedures().map(|(_, procedure)| procedure.name()).chain([UNKNOWN_NAME.into()]).collect()
    }

    pub fn label(&self, number: u32) -> String {
        self.procedure(number).map_or_else(|| UNKNOWN_NAME.into(), |(component, it)| self.profiles.label(component, it))
    }

    /// Visits a thread's calls and their ends, in order.
    pub fn walk(&self, thread: &Thread, mut visit: impl FnMut(Step<'_>) -> io::Result<()>) -> io::Result<()> {
        let sources =
            thread.parts.iter().map(|it| Source { events: it.own.events.clone(), numbers: &it.numbers, next: None });
        nesting::nest(Merged(sources.collect()), self.has_skipped_landings, &self.budget, |step| {
            self.unseen_ends.update(|count| count + usize::from(step.is_unseen));
            match step.procedure {
                HIDDEN => Ok(()),
                UNKNOWN_CALLER => visit(Step { procedure: self.unknown_caller(), ..step }),
                _ => visit(step),
            }
        })
    }

    /// Warns if any of the calls that have been visited may have ended earlier.
    pub fn warn_of_unseen_ends(&self) {
        if let calls @ 1.. = self.unseen_ends.get() {
            log::warn!(
                "no probe saw the end of {}, so what ran next may be shown inside: a jump or an exception is seen \
                 only where it lands in code that is traced, and not skipped",
                quantity(calls, "call")
            );
        }
    }
}

#[derive(Clone)]
struct Source<'a> {
    events: Events,
    numbers: &'a [u32],
    next: Option<Observation>,
}

/// The events of several logs, in the order of time.
#[derive(Clone)]
struct Merged<'a>(Vec<Source<'a>>);

impl Iterator for Merged<'_> {
    type Item = io::Result<Observation>;

    fn next(&mut self) -> Option<Self::Item> {
        for source in self.0.iter_mut().filter(|source| source.next.is_none()) {
            source.next = match source.events.next() {
                None => None,
                Some(Err(error)) => return Some(Err(io::Error::other(error))),
                Some(Ok(event)) => {
                    let site = event.site_id().map_or(usize::MAX, SiteId::index);
                    Some(match source.numbers.get(site / SITES.len()) {
                        Some(&procedure) => Observation { kind: SITES[site % SITES.len()], procedure, event },
                        None => Observation { kind: nesting::Kind::Landing, procedure: HIDDEN, event },
                    })
                }
            };
        }
        let waiting = self.0.iter_mut().map(|source| &mut source.next).filter(|next| next.is_some());
        waiting.min_by_key(|next| next.as_ref().map(|next| next.event.ticks()))?.take().map(Ok)
    }
}
