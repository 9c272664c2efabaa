//! The profiles that a report shows, and how it names their parts.

use std::io::{self, Write};

use regraft::names::{demangle, printable};
use regraft::numbers::{grouped, quantity};
use regraft::profile::{BlockProfile, ProcedureProfile, Profile};

/// How much a text report lists.
pub struct TextOptions {
    /// How many procedures; 0 for all.
    pub top: usize,
    pub shows_blocks: bool,
}

/// One profile for each build, or two if it has both counts and coverage.
#[derive(Default)]
pub struct Profiles {
    pub components: Vec<Profile>,
}

impl Profiles {
    pub fn procedures(&self) -> impl Iterator<Item = (&Profile, &ProcedureProfile)> {
        self.components.iter().flat_map(|component| component.procedures.iter().map(move |it| (component, it)))
    }

    /// A component's path, and its build too if the path alone is ambiguous. It is fit for a terminal.
    pub fn title(&self, component: &Profile) -> String {
        let Profile { path, file_hash, .. } = component;
        match self.components.iter().any(|other| other.path == *path && other.file_hash != *file_hash) {
            false => printable(path),
            true => format!("{}, build {:08x}", printable(path), file_hash >> 32),
        }
    }

    /// A procedure's name, and its component's title if there are several. A linker may have folded several functions
    /// into the procedure, and any of those may be the one that ran, so its other names are shown too.
    pub fn label(&self, component: &Profile, procedure: &ProcedureProfile) -> String {
        const MOST_NAMES: usize = 4;
        let mut names = vec![procedure.name()];
        // A PDB has a decorated symbol beside each plain name.
        for alias in procedure.aliases.iter().filter(|alias| !alias.starts_with('?')).map(|alias| demangle(alias)) {
            if names.len() <= MOST_NAMES && !names.contains(&alias) {
                names.push(if names.len() == MOST_NAMES { "others".into() } else { alias });
            }
        }
        let name = printable(&names.join(" or "));
        if self.components.len() > 1 { format!("{name}  [{}]", self.title(component)) } else { name }
    }

    /// Ends a text report: each component's title and totals, and the procedures that were skipped.
    pub fn write_totals(&self, out: &mut impl Write, totals: fn(&Profile) -> String) -> io::Result<()> {
        self.components.iter().try_for_each(|component| {
            writeln!(out, "{}: {}", self.title(component), totals(component))?;
            component.skipped_summary().iter().try_for_each(|line| writeln!(out, "{line}"))
        })
    }

    /// Takes out the coverage, and leaves the counts.
    pub fn take_coverage(&mut self) -> Self {
        Self { components: self.components.extract_if(.., |component| component.is_coverage).collect() }
    }

    /// The profile of the same build and kind.
    pub fn counterpart(&mut self, other: &Profile) -> Option<&mut Profile> {
        let key = |profile: &Profile| (profile.is_coverage, profile.file_hash);
        self.components.iter_mut().find(|ours| key(ours) == key(other))
    }

    pub fn add(&mut self, profile: Profile) {
        match self.counterpart(&profile) {
            Some(ours) => ours.merge(profile),
            None => self.components.push(profile),
        }
    }
}

/// How many of the measured procedures and blocks ran.
pub fn what_ran(profile: &Profile) -> String {
    let has_run = |block: &BlockProfile| block.count.get() != 0;
    format!(
        "{} of {} and {} of {} ran",
        grouped(profile.procedures.iter().filter(|procedure| procedure.blocks.iter().any(has_run)).count() as u64),
        quantity(profile.procedures.iter().filter(|procedure| procedure.skipped.is_none()).count(), "procedure"),
        grouped(profile.blocks().filter(|block| has_run(block)).count() as u64),
        quantity(profile.blocks().count(), "block"),
    )
}
