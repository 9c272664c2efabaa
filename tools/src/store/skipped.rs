//! A short account of the procedures that were left alone.

use super::profile::ProcedureProfile;
use crate::text::names::{demangle_briefly, printable};
use crate::text::numbers::grouped;

const EXAMPLES: usize = 3;
const LONGEST_EXAMPLE: usize = 40;

fn short_name(procedure: &ProcedureProfile) -> String {
    let raw = regraft_ir::Procedure::name_from(procedure.symbol.as_deref(), procedure.address);
    let name = demangle_briefly(&raw);
    match name.char_indices().nth(LONGEST_EXAMPLE) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name.into_owned(),
    }
}

/// One line for each kind of reason, the commonest first.
pub fn lines(procedures: &[ProcedureProfile]) -> Vec<String> {
    let mut kinds: Vec<(&str, Vec<&ProcedureProfile>)> = Vec::new();
    for procedure in procedures {
        let Some(reason) = procedure.skipped.as_deref() else { continue };
        // A reason ends with its particulars, in parentheses.
        let kind = reason.split_once(" (").map_or(reason, |(kind, _)| kind);
        match kinds.binary_search_by_key(&kind, |&(kind, _)| kind) {
            Ok(index) => kinds[index].1.push(procedure),
            Err(index) => kinds.insert(index, (kind, vec![procedure])),
        }
    }
    kinds.sort_by_cached_key(|(_, procedures)| u64::MAX - procedures.len() as u64);
    let line = |(kind, procedures): (&str, Vec<&ProcedureProfile>)| {
        let examples: Vec<_> = procedures.iter().take(EXAMPLES).map(|procedure| short_name(procedure)).collect();
        let more = if procedures.len() > EXAMPLES { ", ..." } else { "" };
        printable(&format!("  skipped {}: {kind} ({}{more})", grouped(procedures.len() as u64), examples.join(", ")))
    };
    kinds.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use regraft_ir::{Address, Obstacle};

    use super::*;

    #[test]
    fn reasons_are_grouped_by_kind() {
        let no_room = (1..5).map(|n| (None, Address(n), Obstacle::NoRoom(Address(n))));
        let skipped: Vec<_> = std::iter::once((Some("_Z1fv"), Address(9), Obstacle::UnknownTargets(Address(9))))
            .chain(no_room)
            .map(|(symbol, address, obstacle)| ProcedureProfile {
                symbol: symbol.map(Box::from),
                address,
                skipped: Some(obstacle.to_string()),
                ..Default::default()
            })
            .collect();
        let expected = [
            "  skipped 4: no room for a jump (sub_1, sub_2, sub_3, ...)",
            "  skipped 1: computed jump with unknown targets (f)",
        ];
        assert_eq!(lines(&skipped), expected);
    }
}
