//! What probes bring back.

pub mod description;
mod handles;
pub(super) mod totals;

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::str::FromStr;

use super::framing::Heading;
use super::log::Log;
use super::profile::{ProcedureProfile, Profile};
use super::slots::CounterFileError;
use super::{counter_file, folder};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::in_target::guard::{PANICKED, SKIPPED_CALLS};
use crate::in_target::{Counter, Shareable, Shared};
use crate::text::formats;
use crate::text::numbers::quantity;
use description::Description;
pub(crate) use description::SiteKind;

pub use super::log::{Event, Events};
pub use crate::in_target::SiteId;
pub use handles::{Site, ThreadEvents};
use totals::Totals;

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
    /// Derived block counts. If it has these, each block is a site, and the description lists none.
    profile: Option<Profile>,
    /// For each procedure of the profile, the number of blocks in it and in those before it.
    block_ends: Vec<u32>,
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
        folder::for_each_file(folder, "read", |path| self.add(path, File::open(path)?, tool)).map(drop)
    }

    /// Adds the results in an open file. Its name in a data folder tells its kind.
    pub(crate) fn add_file(&mut self, name: &str, file: File) -> Result<()> {
        self.add(Path::new(name), file, None).map_err(|error| Error::wrap(ErrorKind::Read, error))
    }

    fn add(&mut self, name: &Path, file: File, only_tool: Option<&str>) -> Result<(), CounterFileError> {
        let is_wanted = |tool: &str| only_tool.is_none_or(|wanted| wanted == tool);
        if folder::holds_block_counts(name) {
            let (slots, description) = counter_file::open(file)?;
            if is_wanted(&description.heading.tool) {
                self.add_profile(description.heading.clone(), counter_file::counts(&slots, description)?);
            }
            return Ok(());
        }
        let (slots, description) = totals::open(file)?;
        if is_wanted(&description.heading.tool) {
            let is_same = |known: &ComponentResults| known.profile.is_none() && known.description == description;
            let component = self.known_or_new(self.components.iter().position(is_same), description);
            component.totals.add(&slots)?;
            component.log.add(slots, component.description.heading.architecture)?;
        }
        Ok(())
    }

    fn add_profile(&mut self, heading: Heading, mut profile: Profile) {
        let (procedures, sites, statics, note) = Default::default();
        let description = Description { heading, procedures, sites, statics, note };
        let is_same = |known: &ComponentResults| {
            known.description == description && known.profile.as_ref().is_some_and(|it| it.has_code_of(&profile))
        };
        let component = self.known_or_new(self.components.iter().position(is_same), description);
        if let Some(mut earlier) = component.profile.take() {
            earlier.merge(profile);
            profile = earlier;
        }
        let running_total = |total: &mut u32, procedure: &ProcedureProfile| {
            *total += procedure.blocks.len() as u32;
            Some(*total)
        };
        component.block_ends = profile.procedures.iter().scan(0, running_total).collect();
        component.totals.lost_threads = profile.lost_threads.0;
        component.profile = Some(profile);
    }

    fn known_or_new(&mut self, known: Option<usize>, description: Description) -> &mut ComponentResults {
        let index = known.unwrap_or_else(|| {
            let (totals, log) = (Totals::new(&description), Log::default());
            self.components.push(ComponentResults { description, totals, log, profile: None, block_ends: Vec::new() });
            self.components.len() - 1
        });
        &mut self.components[index]
    }

    /// Takes out the [profile](ComponentResults::profile) of each component that has one.
    pub fn into_profiles(self) -> impl Iterator<Item = Profile> {
        self.components.into_iter().filter_map(|component| component.profile)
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

impl ComponentResults {
    /// A static's bytes in each slot. The size must match too, since another build of the tool may have changed its type.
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
            (self.totals.lost_threads.max(0) as u64, "thread", "could not get counters, so the counts may be too low"),
            (self.dropped_events(), "event", "dropped for lack of room"),
        ];
        let losses = losses.into_iter().filter(|&(number, ..)| number != 0);
        all.extend(losses.map(|(number, noun, fate)| format!("{} {fate}", quantity(number as usize, noun))));
        all
    }

    /// The name of the tool that made them.
    pub fn tool(&self) -> &str {
        &self.heading().tool
    }

    /// The file that the component was read from.
    pub fn path(&self) -> &Path {
        Path::new(&self.heading().path)
    }

    pub(crate) fn heading(&self) -> &Heading {
        &self.description.heading
    }

    /// Its [`file_hash`](crate::Component::file_hash).
    pub fn file_hash(&self) -> u64 {
        self.heading().build
    }

    /// What the tool gave to [`Component::set_note`](crate::Component::set_note).
    pub fn note(&self) -> &[u8] {
        &self.description.note
    }

    /// Its counts by procedure and block, if [`count_blocks`](crate::Program::count_blocks) was all that it was given.
    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    fn site_count(&self) -> u32 {
        self.block_ends.last().copied().unwrap_or(self.description.sites.len() as u32)
    }

    /// Its sites, in the order in which the tool added them.
    pub fn sites(&self) -> impl ExactSizeIterator<Item = Site<'_>> {
        (0..self.site_count()).map(|id| Site { results: self, id: SiteId(id) })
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
        (id.0 < self.site_count()).then_some(Site { results: self, id })
    }
}

formats!(Debug for ComponentResults, |it, f| write!(f, "{}'s results for {:?}", it.tool(), it.path()));

/// The values of a tool's own flags that were given, by name. Both its change and its report can read them.
#[derive(Clone, Debug, Default)]
pub struct Options(pub Vec<(String, String)>);

impl Options {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(given, _)| given == name)
    }

    pub fn get<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        let Some((_, text)) = self.0.iter().find(|(given, _)| given == name) else {
            bail!(Usage, "--{name} is required")
        };
        text.parse().map_err(|error| Error::new(ErrorKind::Usage, format!("--{name} {text}: {error}")))
    }
}
