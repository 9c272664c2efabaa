use regraft_ir::text::Printer;
use regraft_ir::{
    Architecture, BinaryOperator, Builder, Component, Condition, Contents, Data, Id, Memory, Obstacle, Operation,
    ProcedureId, Target,
};

use crate::samples::*;

/// Names are in capitals, to show that each went through the caller's function.
fn text(component: &Component) -> String {
    Printer::new(component, ProcedureId::new(0), &str::to_uppercase).to_string()
}

#[test]
fn operations_show_symbolic_targets_and_unwind_rows_where_they_change() {
    let mut component = component([]);
    let data = component.data.push(Data { name: "total".into(), contents: Contents::Zeroed(16), alignment: 8 });
    let mut builder = Builder::new(Architecture::X86_64);
    builder.save(RBX);
    builder.address_of(RBX, Target::Data(data, 8));
    let again = builder.here();
    builder.update(RAX, BinaryOperator::Add, Memory::at(RBX, -8));
    builder.jump_if(RAX, Condition::BelowOrEqual, 4096, again);
    builder.restore(RBX);
    builder.emit(Operation::Jump, procedure(0));
    component.procedures.push(regraft_ir::Procedure::added("sum", builder.finish()));
    let expected = "\
procedure SUM, added
block0, entry 0:
            ; unwind cfa=rsp+8 return=[cfa-8]
            push rbx
            ; unwind cfa=rsp+16 rbx=[cfa-16] return=[cfa-8]
            rbx = address.64 data(TOTAL+8)
            next block1
block1:
            rax = add.64 rax, [rbx - 8] !clobber
            compare.64 rax, 0x1000
            branch block1 if below_or_equal
            next block2
block2:
            rbx = pop
            ; unwind cfa=rsp+8 return=[cfa-8]
            jump @SUM
";
    assert_eq!(text(&component), expected);
}

#[test]
fn a_native_instruction_shows_its_address_assembly_and_effects() {
    let mut component = component([]);
    let id = component.procedures.push(unlifted());
    component.procedures[id].aliases.push("identify".into());
    component.procedures[id].obstacle = Some(Obstacle::SignalReturn);
    let expected = "\
procedure SUB_1000 at 0x1000
  alias IDENTIFY
  skipped: signal return trampoline, which unwinders know by its address
block0 at 0x1000, size 7, entry 0 (by pointer):
  0x1000    branch_target
  0x1004    native `cpuid` reads(rax) writes(rax rbx)
  0x1006    return
";
    assert_eq!(text(&component), expected);
}

#[test]
fn tables_and_landing_pads_are_shown() {
    let mut body = body(&[(&[], None, None), (&[], None, None), RETURN]);
    jump_through_table(&mut body, 0, &[block(1), None]);
    call_with_landing_pad(&mut body, 1, 2);
    let expected = "\
procedure F0, added
block0, entry 0:
            jump rax -> table0
block1:
            call @F0, unwinds to block2
block2, landing pad:
            return
table0 at 0x2000, s32(entry) + 0x2000: block1, null
";
    assert_eq!(text(&component([body])), expected);
}
