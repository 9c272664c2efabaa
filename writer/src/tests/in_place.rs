//! A replacement of the same size is patched where it stands, and a larger one moves its procedure.

use regraft_ir::{Component, Flow, Operand, Operation, Target, Width};
use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;

use super::{in_scratch_folder, read};

/// Edits `subjects/answer.c`. Gives what it then prints, and where the output differs unless it has grown.
fn edited(
    architecture: Architecture,
    folder: &Folder,
    edit: impl FnOnce(&mut Component),
) -> (String, Option<Vec<u64>>) {
    folder.compile(&architecture.tool("gcc -O1 -Wl,--build-id=none"), "subjects/answer.c");
    assert_eq!(architecture.run(folder, "program").text(), "41\n");
    let mut input = read(&folder.path("program"));
    edit(&mut input.component);
    let output = crate::write(&input.component, &input.bytes).unwrap().into_bytes();
    folder.write_program("output", &output);
    let changed = (0..output.len()).filter(|&offset| input.bytes.get(offset) != Some(&output[offset]));
    let changed = (output.len() == input.bytes.len()).then(|| changed.map(|offset| offset as u64).collect());
    (architecture.run(folder, "output").text(), changed)
}

fn answer_with(component: &mut Component, value: i64) {
    let id = component.procedure_named("answer").unwrap();
    let to = component.architecture.convention().results[0].into();
    let procedure = &mut component.procedures[id];
    let first = procedure.body().instructions(procedure.body().entries[0])[0];
    assert!(matches!(procedure.operation(first), Operation::Move { from: Operand::Immediate(41), .. }));
    procedure.replace(first, Operation::Move { width: Width::W64, to, from: value.into() }, None).unwrap();
}

#[test]
fn a_constant_of_the_same_size_changes_only_its_instruction() {
    for architecture in Architecture::ALL {
        in_scratch_folder(|folder| {
            let (text, changed) = edited(architecture, folder, |component| answer_with(component, 42));
            assert_eq!(text, "42\n");
            let (changed, start) = (changed.expect("nothing was added"), folder.elf("program").address_of("answer"));
            assert!(changed.iter().all(|offset| (start..start + 4).contains(offset)), "{changed:x?}");
        });
    }
}

#[test]
fn a_call_is_redirected_where_it_stands() {
    let redirect = |component: &mut Component| {
        let [main, answer, other] = ["main", "answer", "other"].map(|name| component.procedure_named(name).unwrap());
        let body = component.procedures[main].body();
        let calls = body.code_blocks().filter(|&block| body.flow(block) == Flow::Call);
        let mut calls = calls.filter_map(|block| body.terminator(block));
        let call = calls.find(|&call| body.target(call) == Some(Target::Procedure(answer, 0))).unwrap();
        drop(calls);
        component.procedures[main].replace(call, Operation::Call, Some(Target::Procedure(other, 0))).unwrap();
    };
    for architecture in Architecture::ALL {
        in_scratch_folder(|folder| {
            let (text, changed) = edited(architecture, folder, redirect);
            assert_eq!(text, "7\n");
            assert!(changed.as_ref().is_some_and(|changed| changed.len() <= 4), "{changed:x?}");
        });
    }
}

#[test]
fn a_larger_replacement_moves_its_procedure() {
    for architecture in Architecture::ALL {
        in_scratch_folder(|folder| {
            let result = edited(architecture, folder, |component| answer_with(component, 1_234_567_890_123));
            assert_eq!(result, ("1234567890123\n".to_owned(), None));
        });
    }
}
