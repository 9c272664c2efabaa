//! The events of all traced components, joined by thread.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::io;

use regraft::note::Reader;
use regraft::numbers::quantity;
use regraft::profile::{Count, Profile};
use regraft::{Address, ComponentResults, Events, SiteId};

use super::nesting::{self, Budget, Observation, Step, UNKNOWN_CALLER};
use super::{CallTree, SITES};
use crate::ready::{Profiles, heads};

/// Procedures are numbered through all the components of its profiles. The next number stands for an unknown caller.
#[derive(Default)]
pub struct Trace {
    pub profiles: Profiles,
    /// Once it is indexed, each has all its parts, and they are in the order in which they started.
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
    /// The procedures in the order of their sites, and their numbers.
    addresses: Vec<Address>,
    numbers: Vec<u32>,
}

pub struct Thread {
    pub process: u32,
    pub thread: u32,
    /// Its events in each log that has any, with that log's index.
    parts: Vec<(usize, Events)>,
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
        for thread in results.threads() {
            let parts = vec![(self.logs.len(), thread.events())];
            self.threads.push(Thread { process: thread.pid(), thread: thread.tid(), parts });
        }
        let addresses = procedures.iter().map(|procedure| procedure.address).collect();
        self.logs.push(Log { build: results.file_hash(), addresses, numbers: Vec::new() });
        self.profiles.add(Profile::new(results, procedures)?);
        Some(())
    }

    /// Numbers the procedures that are left in the profile, and joins the parts of each thread.
    pub fn index(&mut self) {
        let components = self.profiles.components.iter().enumerate();
        self.places = components.flat_map(|(at, it)| (0..it.procedures.len()).map(move |index| (at, index))).collect();
        let keys = self.profiles.procedures().map(|(component, procedure)| (component.file_hash, procedure.address));
        let numbers: HashMap<_, u32> = keys.zip(0..).collect();

        for Log { build, addresses, numbers: own } in &mut self.logs {
            own.extend(addresses.iter().map(|&address| numbers.get(&(*build, address)).copied().unwrap_or(HIDDEN)));
        }

        self.threads.sort_by_cached_key(|it| it.parts[0].1.clone().flatten().next().map_or(0, |first| first.ticks()));
        let mut latest: HashMap<_, usize> = HashMap::new();
        for new in std::mem::take(&mut self.threads) {
            // A thread has one part in each log, so a second part there is of a later thread with the same ids.
            let is_same = |&&index: &&usize| self.threads[index].parts.iter().all(|(log, _)| *log != new.parts[0].0);
            match latest.get(&(new.process, new.thread)).filter(is_same) {
                Some(&index) => self.threads[index].parts.extend(new.parts),
                None => {
                    latest.insert((new.process, new.thread), self.threads.len());
                    self.threads.push(new);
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

    /// By number.
    pub fn names(&self) -> Vec<Cow<'_, str>> {
        self.profiles.procedures().map(|(_, procedure)| procedure.name()).chain([UNKNOWN_NAME.into()]).collect()
    }

    pub fn label(&self, number: u32) -> String {
        let Some(&(component, index)) = self.places.get(number as usize) else { return UNKNOWN_NAME.into() };
        let component = &self.profiles.components[component];
        self.profiles.label(component, &component.procedures[index])
    }

    /// Visits a thread's calls and their ends, in order.
    pub fn walk(&self, thread: &Thread, mut visit: impl FnMut(Step<'_>) -> io::Result<()>) -> io::Result<()> {
        let source = |(log, events): &(usize, Events)| Source {
            events: events.clone(),
            numbers: &self.logs[*log].numbers,
            next: None,
        };
        let sources = thread.parts.iter().map(source);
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
