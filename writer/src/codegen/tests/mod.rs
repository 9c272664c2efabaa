//! The builder's output, as printed code, and what the verifier refuses.

mod text;

use regraft_ir::{Architecture, Body, Operation, Register, RegisterSet, Width};

use super::{Builder, Code, Convention};

const X86_64: Architecture = Architecture::X86_64;
const AARCH64: Architecture = Architecture::Aarch64;

fn code(architecture: Architecture, parameters: usize, build: impl FnOnce(&Builder)) -> Code {
    let builder = Builder::new(Convention::system_v(architecture), parameters);
    build(&builder);
    let mut code = builder.into_code();
    code.sweep();
    code
}

#[track_caller]
fn assert_prints(code: &Code, expected: &str) {
    code.verify().unwrap();
    let lines = |text: &str| Vec::from_iter(text.trim().lines().map(|line| line.trim().to_owned()));
    assert_eq!(lines(&code.to_string()), lines(expected), "it printed:\n{code}");
}

fn operations(body: &Body) -> Vec<Operation> {
    let instructions = body.code_blocks().flat_map(|block| body.instructions(block));
    instructions
        .filter_map(|&id| if let regraft_ir::Form::Made(&it) = body.form(id) { Some(it) } else { None })
        .collect()
}

#[test]
fn only_a_variable_that_a_loop_changes_becomes_a_parameter() {
    let length = code(X86_64, 1, |code| {
        let (start, end) = (code.variable(code.parameter(0)), code.variable(code.parameter(0)));
        code.repeat_while(|| end.at(0).load_low(Width::W8).differs_from(0), || end.advance(1));
        code.return_value(end - start);
    });
    assert_prints(
        &length,
        "block0:
           v0:rdi = entry
           jump block1(v0)
         block1(v1):
           v2 = extend(u8).32 [v1+0]
           compare v2, 0
           branch(equal) block3 block4
         block3:
           jump block2
         block4:
           v3 = add v1, 1
           jump block1(v3)
         block2:
           v6:=0 = subtract v1, v0
           return v6:rax",
    );
}

#[test]
fn each_instruction_set_gets_its_own_forms_and_registers() {
    let build = |code: &Builder| {
        let size = code.parameter(0).minus_word_at(code.parameter(1).at(8)) << code.parameter(1);
        code.return_value(code.system_call(1, &[&size], None));
    };
    assert_prints(
        &code(X86_64, 2, build),
        "block0:
           v0:rdi, v1:rsi = entry
           v2:=0 = subtract v0, [v1+8]
           v3:=0 = shift(left) v2, v1:rcx
           v4 = move 1
           v5:rax = systemcall v3:rdi, v4:rax
           return v5:rax",
    );
    assert_prints(
        &code(AARCH64, 2, build),
        "block0:
           v0:x0, v1:x1 = entry
           v2 = move [v1+8]
           v3 = subtract v0, v2
           v4 = shift(left) v3, v1
           v5 = move 1
           v6:x0 = systemcall v4:x0, v5:x8
           return v6:x0",
    );
}

#[test]
fn a_procedure_that_keeps_all_saves_what_its_system_call_changes() {
    let code = Builder::new(Convention::keeping_all(X86_64), 0);
    code.system_call(39, &[], None);
    let pushed = |operation| if let Operation::Push(from) = operation { Some(from.registers()) } else { None };
    let saved = operations(&code.finish()).into_iter().filter_map(pushed).fold(RegisterSet::NONE, RegisterSet::union);
    assert_eq!(saved, RegisterSet::of(&[0, 1, 11].map(Register::general)));
}

#[test]
fn the_verifier_refuses_a_word_that_some_path_does_not_compute() {
    let faulty = code(AARCH64, 1, |code| {
        let mut sum = code.word(0);
        code.when(code.parameter(0).equals(0), || sum = code.parameter(0) + 1);
        code.return_value(sum);
    });
    assert!(faulty.into_body().is_err_and(|error| error.starts_with("SSA(VReg(vreg = 1,")));
}

#[test]
fn the_verifier_refuses_a_branch_without_its_comparison() {
    let mut faulty = code(X86_64, 1, |code| code.when(code.parameter(0).equals(0), || code.trap()));
    faulty.blocks[0].instructions.remove(1);
    assert_eq!(faulty.verify().unwrap_err(), "block0 reads flags that the instruction before did not set");
}
