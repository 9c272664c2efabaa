//! A short account of the procedures that were left alone.

use regraft_ir::Address;

use super::names::{demangle_briefly, printable};
use super::numbers::grouped;

const EXAMPLES: usize = 3;
const LONGEST_EXAMPLE: usize = 40;

pub struct Skipped<'a> {
    pub symbol: Option<&'a str>,
    pub address: Address,
    pub reason: String,
}

impl Skipped<'_> {
    /// A reason ends with its particulars, in parentheses.
    fn kind(&self) -> &str {
        self.reason.split_once(" (").map_or(&self.reason, |(kind, _)| kind)
    }

    fn short_name(&self) -> String {
        let raw = regraft_ir::Procedure::name_from(self.symbol, self.address);
        let name = demangle_briefly(&raw);
        match name.char_indices().nth(LONGEST_EXAMPLE) {
            Some((end, _)) => format!("{}...", &name[..end]),
            None => name.into_owned(),
        }
    }
}

/// One line for each kind of reason, the commonest first.
pub fn lines(skipped: &[Skipped<'_>]) -> Vec<String> {
    let mut kinds: Vec<(&str, Vec<&Skipped<'_>>)> = Vec::new();
    for procedure in skipped {
        match kinds.binary_search_by_key(&procedure.kind(), |&(kind, _)| kind) {
            Ok(index) => kinds[index].1.push(procedure),
            Err(index) => kinds.insert(index, (procedure.kind(), vec![procedure])),
        }
    }
    kinds.sort_by_cached_key(|(_, procedures)| u64::MAX - procedures.len() as u64);
    let line = |(kind, procedures): (&str, Vec<&Skipped<'_>>)| {
        let examples: Vec<_> = procedures.iter().take(EXAMPLES).map(|procedure| procedure.short_name()).collect();
        let more = if procedures.len() > EXAMPLES { ", ..." } else { "" };
        printable(&format!("  skipped {}: {kind} ({}{more})", grouped(procedures.len() as u64), examples.join(", ")))
    };
    kinds.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use regraft_ir::Obstacle;

    use super::*;

    #[test]
    fn reasons_are_grouped_by_kind() {
        let no_room = (1..5).map(|n| (None, Address(n), Obstacle::NoRoom(Address(n))));
        let skipped: Vec<_> = std::iter::once((Some("_Z1fv"), Address(9), Obstacle::UnknownTargets(Address(9))))
            .chain(no_room)
            .map(|(symbol, address, obstacle)| Skipped { symbol, address, reason: obstacle.to_string() })
            .collect();
        let expected = [
            "  skipped 4: no room for a jump (sub_1, sub_2, sub_3, ...)",
            "  skipped 1: computed jump with unknown targets (f)",
        ];
        assert_eq!(lines(&skipped), expected);
    }
}
