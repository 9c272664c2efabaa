//! The order of procedures: each follows its commonest caller, and the hottest groups come first.

/// A group stops growing at this many bytes, past which being near no longer helps.
const LARGEST_GROUP: u64 = 256 << 10;
/// A procedure does not join a group that is this many times hotter than the two would be together.
const WORST_DILUTION: f64 = 8.0;

#[derive(Clone, Copy)]
pub struct Node {
    /// The size of the blocks that ran.
    pub bytes: u64,
    pub instructions_run: f64,
    pub commonest_caller: Option<usize>,
}

#[derive(Default)]
struct Group {
    members: Vec<usize>,
    bytes: u64,
    instructions_run: f64,
}

fn heat(instructions_run: f64, bytes: u64) -> f64 {
    instructions_run / bytes.max(1) as f64
}

pub fn order(nodes: &[Node]) -> Vec<usize> {
    let alone =
        |(index, &Node { bytes, instructions_run, .. })| Group { members: vec![index], bytes, instructions_run };
    let mut groups: Vec<_> = nodes.iter().enumerate().map(alone).collect();
    let mut group_of = Vec::from_iter(0..nodes.len());
    let mut hottest_first = group_of.clone();
    let own_heat = |index: usize| heat(nodes[index].instructions_run, nodes[index].bytes);
    hottest_first.sort_by(|&a, &b| own_heat(b).total_cmp(&own_heat(a)));
    for callee in hottest_first {
        let Some(caller) = nodes[callee].commonest_caller else { continue };
        let Ok([first, second]) = groups.get_disjoint_mut([group_of[caller], group_of[callee]]) else { continue };
        let (bytes, instructions_run) = (first.bytes + second.bytes, first.instructions_run + second.instructions_run);
        let hotter = heat(first.instructions_run, first.bytes).max(heat(second.instructions_run, second.bytes));
        if bytes <= LARGEST_GROUP && heat(instructions_run, bytes) * WORST_DILUTION >= hotter {
            second.members.iter().for_each(|&member| group_of[member] = group_of[caller]);
            first.members.extend(std::mem::take(second).members);
            (first.bytes, first.instructions_run) = (bytes, instructions_run);
        }
    }
    groups.sort_by(|a, b| heat(b.instructions_run, b.bytes).total_cmp(&heat(a.instructions_run, a.bytes)));
    groups.into_iter().flat_map(|group| group.members).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(instructions_run: f64, commonest_caller: Option<usize>) -> Node {
        Node { bytes: 100, instructions_run, commonest_caller }
    }

    #[test]
    fn a_callee_follows_its_caller_and_the_hottest_group_leads() {
        let nodes = [node(10.0, None), node(900.0, Some(3)), node(20.0, Some(0)), node(500.0, Some(1))];
        assert_eq!(order(&nodes), [3, 1, 0, 2]);
    }
}
