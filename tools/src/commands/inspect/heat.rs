//! A procedure's counts, for showing beside its IR.

use regraft::numbers::quantity;
use regraft::profile::Profile;
use regraft_ir::{Arena, Block, BlockId, Procedure};

pub struct Heat {
    is_coverage: bool,
    counts: Arena<BlockId, Option<u64>>,
    highest: u64,
}

impl Heat {
    /// Without `recorded`, no block has a count.
    pub fn of(procedure: &Procedure, recorded: Option<&Profile>) -> Self {
        let own = recorded.and_then(|recorded| recorded.procedure_at(procedure.address));
        let count = |block: &Block| own?.count_at(block.address()?);
        let counts: Arena<_, _> = procedure.body().blocks.values().iter().map(count).collect();
        let highest = counts.values().iter().flatten().copied().max().unwrap_or(0);
        Self { is_coverage: recorded.is_some_and(|recorded| recorded.is_coverage), counts, highest }
    }

    pub fn remarks(&self) -> Arena<BlockId, Option<String>> {
        let remark = |count| match count {
            0 => "never ran".to_owned(),
            _ if self.is_coverage => "ran".to_owned(),
            _ => format!("ran {}", quantity(count as usize, "time")),
        };
        self.counts.values().iter().map(|count| count.map(remark)).collect()
    }

    /// Graphviz's attributes for a block: from pale yellow to red for the procedure's hottest, on a logarithmic
    /// scale, and faint if it never ran.
    pub fn style(&self, block: BlockId) -> String {
        match self.counts[block] {
            None => String::new(),
            Some(0) => ", color=gray70, fontcolor=gray50".to_owned(),
            Some(count) => {
                let heat = (count as f64).ln() / (self.highest.max(2) as f64).ln();
                format!(", style=filled, fillcolor=\"{:.3} {:.3} 1\"", 0.15 - 0.12 * heat, 0.15 + 0.45 * heat)
            }
        }
    }
}
