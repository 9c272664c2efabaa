//! The text report of coverage: the procedures that ran in part, those that never ran, and each component's share.

use std::cmp::Reverse;
use std::io::{self, Write};

use regraft::names::printable;
use regraft::numbers::grouped;
use regraft::profile::ProcedureProfile;

use crate::ready::profiles::{Profiles, TextOptions, what_ran};
use crate::ready::table;

/// How many blocks ran, of how many.
#[derive(Clone, Copy, Default)]
pub struct Share {
    pub ran: usize,
    pub all: usize,
}

impl Share {
    pub fn of<'a>(procedures: impl IntoIterator<Item = &'a ProcedureProfile>) -> Self {
        let blocks = procedures.into_iter().flat_map(|procedure| &procedure.blocks);
        let ran = blocks.map(|block| usize::from(block.count.get() != 0));
        ran.fold(Self::default(), |sum, ran| Self { ran: sum.ran + ran, all: sum.all + 1 })
    }

    pub fn percent(self) -> f64 {
        100.0 * self.ran as f64 / self.all.max(1) as f64
    }

    /// Rounded down, so that 100% means all.
    pub fn shown(self) -> String {
        format!("{:.1}%", (1000 * self.ran / self.all.max(1)) as f64 / 10.0)
    }
}

pub fn write(out: &mut impl Write, profiles: &Profiles, options: &TextOptions) -> io::Result<()> {
    let mut all = Vec::from_iter(profiles.procedures().map(|(component, it)| (Share::of([it]), component, it)));
    all.retain(|(share, ..)| share.all != 0);
    all.sort_by_key(|(share, ..)| Reverse(share.all - share.ran));
    let (ran, never_ran): (Vec<_>, Vec<_>) = all.into_iter().partition(|(share, ..)| share.ran != 0);

    for (heading, procedures) in [("ran, the most blocks missed first", ran), ("never ran", never_ran)] {
        let mut rows = vec![["share", "ran", "blocks", &format!("procedures that {heading}")].map(String::from)];
        let (listed, rest) = table::split_top(&procedures, options.top);
        for &(share, component, procedure) in listed {
            rows.push(row(share, profiles.label(component, procedure)));
            let missed = procedure.blocks.iter().filter(|block| block.count.get() == 0);
            rows.extend(missed.filter(|_| options.shows_blocks && share.ran != 0).map(|block| {
                let line = component.lines.runs_in(block.address).first();
                let line = line.map_or(String::new(), |run| printable(&format!(", {}:{}", run.file, run.line)));
                [String::new(), String::new(), String::new(), format!("  missed block {}{line}", block.address)]
            }));
        }
        if !rest.is_empty() {
            rows.push(row(Share::of(rest.iter().map(|&(.., procedure)| procedure)), table::others(rest.len())));
        }
        if !procedures.is_empty() {
            table::write(out, &rows)?;
            writeln!(out)?;
        }
    }
    profiles.write_totals(out, |it| format!("{} covered; {}", Share::of(&it.procedures).shown(), what_ran(it)))
}

fn row(share: Share, name: String) -> [String; 4] {
    [share.shown(), grouped(share.ran as u64), grouped(share.all as u64), name]
}
