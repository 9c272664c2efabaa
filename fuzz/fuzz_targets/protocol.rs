//! Neither side of a link panics on what the other sends, nor an agent on the record of a patch.

#![cfg_attr(fuzzing, no_main)]

use regraft_ir::stored::patch::Patch;

regraft_fuzz::target!(check);

fn check(content: &[u8]) {
    regraft_injector::check_input(content);
    if let Some(patch) = Patch::decode(content) {
        patch.edits.iter().for_each(|edit| _ = patch.onward(edit.address));
        assert_eq!(Patch::decode(&patch.encode()).map(|again| again.edits), Some(patch.edits));
    }
}
