//! What probes bring back.

mod blocks;
pub(crate) mod description;
mod events;
mod site;
pub(crate) mod store;

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::str::FromStr;

use crate::api::tool::Options;
use crate::engine::carry::PANICKED;
use crate::in_target::guard::SKIPPED_CALLS;
use crate::process::live::Download;
use crate::store::folder;
use crate::store::log::Log;
use crate::store::slots::CounterFileError;
use crate::text::numbers::quantity;
use crate::{Architecture, Counter, Error, ErrorKind, Result, Shareable, Shared};
use description::Description;
pub(crate) use description::SiteKind;

pub use crate::in_target::SiteId;
pub use events::{Event, Events, ThreadEvents};
pub use site::Site;
use store::Totals;

pub(crate) const EXTENSION: &str = "results";

/// What a tool's probes recorded, added up over all runs.
///
/// ```
/// use regraft::prelude::*;
/// # let folder = tempfile::tempdir()?;
/// # let (output, data) = (folder.path().join("true"), folder.path().join("data"));
///
/// let program = Program::open("/usr/bin/true")?;
/// program.main_component().add_counter(At::Entry)?;
/// program.write(&output)?;
/// for _ in 0..3 {
///     std::process::Command::new(&output).env("REGRAFT_DATA", &data).status()?;
/// }
/// let results = Results::open(&data)?;
/// assert_eq!(results.sites().map(|site| site.count()).sum::<u64>(), 3);
/// # Ok::<(), regraft::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Results {
    components: Vec<ComponentResults>,
    pub(crate) options: Options,
}

/// The results of one component, as one run of one tool changed it.
pub struct ComponentResults {
    description: Description,
    totals: Totals,
    log: Log,
}

impl Results {
    /// Reads every tool's results from a data folder. Programs may still be running.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let mut results = Self::default();
        results.add_folder(folder.as_ref(), None)?;
        Ok(results)
    }

    /// Adds the results in a folder: all of them, or one tool's.
    pub(crate) fn add_folder(&mut self, folder: &Path, tool: Option<&str>) -> Result<()> {
        self.add_stores(folder, tool)?;
        for_each_file(folder, folder::EXTENSION, |file| self.add_block_counts(file, tool))
    }

    /// The same, without derived block counts.
    pub(crate) fn add_stores(&mut self, folder: &Path, tool: Option<&str>) -> Result<()> {
        for_each_file(folder, EXTENSION, |file| self.add_store(file, tool))
    }

    /// Adds what a live patch has recorded.
    pub(crate) fn add_download(&mut self, download: &Download<'_>) -> Result<()> {
        let add = if download.name.ends_with(EXTENSION) { Self::add_store } else { Self::add_block_counts };
        add(self, download.to_file()?, None).map_err(|error| Error::new(ErrorKind::Read, error))
    }

    /// Adds what is in a file with the layout of a counter file, unless another tool than `tool` made it.
    pub(crate) fn add_store(&mut self, file: File, tool: Option<&str>) -> Result<(), CounterFileError> {
        let (slots, description) = store::open(file)?;
        if tool.is_some_and(|tool| tool != description.tool) {
            return Ok(());
        }
        let component = self.component_with(description);
        component.totals.add(&slots)?;
        let log = store::log(slots, component.description.architecture)?;
        component.log.threads.extend(log.threads);
        component.log.dropped = component.log.dropped.saturating_add(log.dropped);
        Ok(())
    }

    fn component_with(&mut self, description: Description) -> &mut ComponentResults {
        let index = self.components.iter().position(|known| known.description == description).unwrap_or_else(|| {
            self.components.push(ComponentResults::new(description));
            self.components.len() - 1
        });
        &mut self.components[index]
    }

    /// The results of each component.
    pub fn components(&self) -> &[ComponentResults] {
        &self.components
    }

    /// The sites of every component.
    pub fn sites(&self) -> impl Iterator<Item = Site<'_>> {
        self.components.iter().flat_map(ComponentResults::sites)
    }

    /// The value of a [`shared!`](crate::shared) static, over all components.
    pub fn read<T: Shareable>(&self, shared: &Shared<T>) -> T::Value {
        T::total(&Vec::from_iter(self.components.iter().flat_map(|it| it.copies(shared.name, size_of::<T>()))))
    }

    /// The events of each thread in each component.
    pub fn threads(&self) -> impl Iterator<Item = ThreadEvents<'_>> {
        self.components.iter().flat_map(ComponentResults::threads)
    }

    /// The value of one of the tool's [own options](crate::Tool::option). It is an error if that was not given.
    pub fn option<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        self.options.get(name)
    }

    /// Whether one of the tool's own options or [switches](crate::Tool::switch) was given.
    pub fn has_option(&self, name: &str) -> bool {
        self.options.has(name)
    }
}

fn for_each_file(
    folder: &Path,
    extension: &str,
    mut add: impl FnMut(File) -> Result<(), CounterFileError>,
) -> Result<()> {
    let unreadable = |path: &Path, cause: &dyn fmt::Display| {
        Error::new(ErrorKind::Read, format!("cannot read {}: {cause}", path.display()))
    };
    for path in folder::files(folder, extension).map_err(|error| unreadable(folder, error.root_cause()))? {
        match File::open(&path).map_err(CounterFileError::from).and_then(&mut add) {
            Err(error @ CounterFileError::Incomplete) => {
                ::log::warn!("passing over {}: {error}", path.display())
            }
            other => other.map_err(|error| unreadable(&path, &error))?,
        }
    }
    Ok(())
}

impl ComponentResults {
    fn new(description: Description) -> Self {
        Self { totals: Totals::new(&description), log: Log::default(), description }
    }

    /// A static's bytes in each slot. One that another build of the tool gave another size is not the same static.
    fn copies(&self, name: &str, size: usize) -> impl Iterator<Item = &[u8]> {
        let record = self.description.statics.iter().find(|record| record.name == name && record.size == size as u64);
        record.map(|record| self.totals.copies(record.offset, size)).into_iter().flatten()
    }

    /// The value of a [`shared!`](crate::shared) static in this component.
    pub fn read<T: Shareable>(&self, shared: &Shared<T>) -> T::Value {
        T::total(&Vec::from_iter(self.copies(shared.name, size_of::<T>())))
    }

    /// What kept the probes from seeing everything, in sentences.
    pub fn warnings(&self) -> Vec<String> {
        let count = |name: &str| Counter::total(&Vec::from_iter(self.copies(name, size_of::<Counter>())));
        let names = self.description.statics.iter().map(|record| &record.name).filter(|name| count(name) != 0);
        let panicked = names.filter_map(|name| name.strip_prefix(PANICKED));
        let mut all: Vec<_> = panicked.map(|name| format!("the probe {name} panicked, and was switched off")).collect();
        let losses = [
            (count(SKIPPED_CALLS), "call", "skipped, since the thread was in a probe already"),
            (self.totals.lost_threads.max(0) as u64, "thread", "could not get counters, so the counts are too low"),
            (self.dropped_events(), "event", "dropped for lack of room"),
        ];
        let losses = losses.into_iter().filter(|&(number, ..)| number != 0);
        all.extend(losses.map(|(number, noun, fate)| format!("{} {fate}", quantity(number as usize, noun))));
        all
    }

    /// The name of the tool that made them.
    pub fn tool(&self) -> &str {
        &self.description.tool
    }

    /// The file that the component was read from.
    pub fn path(&self) -> &Path {
        Path::new(&self.description.path)
    }

    /// Its instruction set.
    pub fn architecture(&self) -> Architecture {
        Architecture::from_ir(self.description.architecture)
    }

    /// Its [`file_hash`](crate::Component::file_hash).
    pub fn file_hash(&self) -> u64 {
        self.description.build
    }

    /// What the tool gave to [`Component::set_note`](crate::Component::set_note).
    pub fn note(&self) -> &[u8] {
        &self.description.note
    }

    /// Its sites, in the order in which the tool added them.
    pub fn sites(&self) -> impl ExactSizeIterator<Item = Site<'_>> {
        (0..self.description.sites.len() as u32).map(|id| Site { results: self, id: SiteId(id) })
    }

    /// The events of each thread that recorded any, in the order in which those started.
    pub fn threads(&self) -> impl ExactSizeIterator<Item = ThreadEvents<'_>> {
        self.log.threads.iter().map(|log| ThreadEvents { results: self, log })
    }

    /// How many events were lost for lack of [room](crate::Program::set_event_capacity).
    pub fn dropped_events(&self) -> u64 {
        self.log.dropped
    }

    /// The site with this id.
    pub fn site(&self, id: SiteId) -> Option<Site<'_>> {
        self.description.sites.get(id.index()).map(|_| Site { results: self, id })
    }
}

impl fmt::Debug for ComponentResults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}'s results for {:?}", self.tool(), self.path())
    }
}
