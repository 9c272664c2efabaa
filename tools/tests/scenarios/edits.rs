//! Scenarios that need no probe in Rust. Most are for `subjects/arithmetic.c`.

use regraft::code::{BinaryOperator, Condition, Extension, Memory, Operand, Operation, Shift, UnaryOperator, Width};
use regraft::prelude::*;
use regraft::{ProcessAddress, Result};

use crate::Scenario;

pub const SCENARIOS: &[Scenario] = &[
    ("instructions", instructions),
    ("procedure", procedure),
    ("builder", builder),
    ("data", data),
    ("tables", tables),
    ("import", import),
    ("address", address),
    ("greedy", greedy),
    ("export", export),
    ("shuffle", shuffle),
    ("counters", counters),
    ("dangling", dangling),
    ("unbalanced", unbalanced),
    ("misplaced", misplaced),
];

fn return_of(procedure: Procedure<'_>) -> Instruction<'_> {
    procedure.instructions().find(|it| it.operation() == Operation::Return).expect("it returns")
}

/// `discount` gives twice its argument plus 100, and `quote` loses its `+ 1`.
fn instructions(program: &Program) -> Result<()> {
    let main = program.main_component();
    let (result, first) = (main.result_register(), main.argument_registers()[0]);
    let discount = program.procedure("discount")?;
    discount
        .instructions()
        .next()
        .expect("it has code")
        .replace(Code::new().copy(result, first).add(result, result))?;
    return_of(discount).insert_before(Code::new().push(result).pop(result).add(result, 100))?;
    let mut quote = program.procedure("quote")?.instructions();
    quote.find(|it| it.operands().last() == Some(&Operand::Immediate(1))).expect("it adds 1").remove()
}

/// `price` gives 1 for 1, and else twice what it did.
fn procedure(program: &Program) -> Result<()> {
    let main = program.main_component();
    let (result, first, frame) = (main.result_register(), main.argument_registers()[0], main.frame_register());
    let wrapper = main.add_procedure("wrapper", Code::new())?;
    let original = program.procedure("price")?.redirect(wrapper)?;
    let one = wrapper.entry().add_block()?;
    one.replace(Code::new().copy(result, 1).ret())?;
    let code = Code::new().compare(first, 1).jump_if(Condition::Equal, one).push(frame).call(original).pop(frame);
    wrapper.entry().append(code.add(result, result).ret())
}

/// `discount` jumps through a table to a procedure that gives 42 from other data, and the greeting changes.
fn data(program: &Program) -> Result<()> {
    let main = program.main_component();
    let (result, spare) = (main.result_register(), main.argument_registers()[1]);
    let (table, answer) = (main.add_data("table", &[0; 16]), main.add_constant("answer", &42u64.to_le_bytes()));
    let load =
        Code::new().address_of(spare, table).copy(result, Memory::at(spare, 8)).copy(result, Memory::at(result, 0));
    table.set_pointer(0, main.add_procedure("load", load.ret())?)?;
    table.set_pointer(8, answer)?;
    let jump = Code::new().address_of(spare, table).copy(spare, Memory::at(spare, 0));
    program.procedure("discount")?.entry().replace(jump.operation(Operation::IndirectJump(spare.into())))?;
    let variables = main.data(".data")?;
    let offset = variables.bytes().windows(6).position(|text| text == b"hello\0").expect("it has the greeting");
    variables.write(offset, b"ja")?;
    variables.write(offset + 1, b"el")
}

/// `discount` gives 77 for 10, by way of most that the builder has.
fn builder(program: &Program) -> Result<()> {
    let (main, entry) = (program.main_component(), program.procedure("discount")?.entry());
    let (result, first) = (main.result_register(), main.argument_registers()[0]);
    let others = main.general_registers() - result - first;
    let [a, b] = others.iter().take(2).collect::<Vec<_>>()[..] else { panic!("there are more") };
    let code = Code::new().push(a).push(b).address_of(a, main.add_constant("bytes", &[0xfd; 11]));
    let code = code.extend(a, Memory::at(a, 0).indexed(first, 0), Extension::Sign(Width::W8)); // -3
    let code = code.apply(a, UnaryOperator::Negate).update(a, BinaryOperator::Shift(Shift::Left), 4); // 48
    let code = code.copy(b, -1).width(Width::W32).add(b, 20).width(Width::W64); // 19
    let code = code.compare(b, 19).address(b, Memory::at(b, 0).indexed(first, 0)); // 29, and still equal
    entry.replace(code.copy(result, 0).copy_if(Condition::Equal, result, a).add(result, b).pop(b).pop(a).ret())
}

/// For `subjects/detours.c`. The pointers to `one` lead to a new procedure, which gives 7.
fn tables(program: &Program) -> Result<()> {
    let (main, one) = (program.main_component(), program.procedure("one")?);
    let seven = main.add_procedure("seven", Code::new().copy(main.result_register(), 7).ret())?;
    let fixed = one.address().expect("it is original").0.to_le_bytes();
    for data in main.data_blocks().filter(|data| data.name().contains("data")) {
        let relocated = data.pointers().into_iter().filter(|&(_, to)| to == one.into()).map(|(offset, _)| offset);
        let bytes = data.bytes();
        let plain = bytes.chunks(8).enumerate().filter(|&(_, word)| word == fixed).map(|(index, _)| 8 * index);
        relocated.chain(plain).try_for_each(|offset| data.set_pointer(offset, seven))?;
    }
    Ok(())
}

/// `scale` becomes `floor`, from a library that the program did not need.
fn import(program: &Program) -> Result<()> {
    program.procedure("scale")?.redirect(program.main_component().add_import("libm.so.6", "floor")?).map(drop)
}

/// `discount` goes to the address on standard input.
fn address(program: &Program) -> Result<()> {
    let address = std::io::read_to_string(std::io::stdin())?.trim().parse().unwrap_or(0);
    program.procedure("discount")?.redirect(ProcessAddress(address)).map(drop)
}

fn greedy(program: &Program) -> Result<()> {
    program.procedure("lean")?.redirect(program.procedure("hungry")?).map(drop)
}

fn export(program: &Program) -> Result<()> {
    program.main_component().export("price")?.redirect(program.procedure("discount")?).map(drop)
}

/// Changes the shape of every procedure, and what none does.
fn shuffle(program: &Program) -> Result<()> {
    program.move_procedures();
    for procedure in program.procedures().filter(|procedure| procedure.obstacle().is_none()) {
        for block in procedure.blocks().step_by(3) {
            block.instructions().nth(2).map(|third| block.split_before(third)).transpose()?;
        }
        procedure.order_blocks(procedure.blocks().rev())?;
        let entries = procedure.entries();
        let leaving = procedure.blocks().step_by(2).filter(|block| block.is_movable() && !entries.contains(block));
        let leaving: Vec<_> = leaving.collect();
        if !leaving.is_empty() {
            procedure.split_off(&format!("{}.cold", procedure.name()), &leaving)?;
        }
    }
    Ok(())
}

fn counters(program: &Program) -> Result<()> {
    let (main, quote, fill) = (program.main_component(), program.procedure("quote")?, program.procedure("fill")?);
    main.add_event(At::Entry, (1u64,))?;
    main.add_event(At::Exit, (2u64,))?;
    quote.add_event(At::TailCall, (Argument(0),))?;
    quote.add_counter(At::Return)?;
    program.procedure("price")?.add_event(At::Exit, (ReturnValue,))?;
    let header = fill.loops()[0].header();
    for edge in header.edges().into_iter().filter(|edge| edge.to() == Some(header)) {
        edge.add_counter(At::Before)?;
    }
    header.add_flag(At::Before).map(drop)
}

fn dangling(program: &Program) -> Result<()> {
    program.procedure("fill")?.loops()[0].header().remove()
}

fn unbalanced(program: &Program) -> Result<()> {
    return_of(program.procedure("price")?).insert_before(Code::new().push(program.main_component().result_register()))
}

fn misplaced(program: &Program) -> Result<()> {
    program.procedure("quote")?.add_event(At::Exit, (ReturnValue,)).map(drop)
}
