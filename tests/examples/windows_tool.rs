//! The tools that the tests of Windows files apply, by `--case`.

use regraft::prelude::*;

regraft::shared!(static ARGUMENTS: Counter; static RETURN_ADDRESSES: Counter; static EVENTS: Counter);

#[regraft::probe]
fn on_mix(first: i32, second: f64, third: i32, fifth: i32, sixth: &mut i32) {
    ARGUMENTS.add((first + second as i32 + third + fifth) as u64);
    *sixth += 1;
}

/// The entry's return address and the exit's cancel out.
#[regraft::probe]
fn on_edge(return_address: u64, is_exit: bool) {
    RETURN_ADDRESSES.add(if is_exit { return_address.wrapping_neg() } else { return_address });
}

#[regraft::probe]
fn on_return(result: &mut i32) {
    assert!(*result < 1_000_000);
    *result = -*result;
}

#[regraft::probe]
fn on_event(weight: u64) {
    EVENTS.add(weight);
}

#[regraft::replacement]
fn swapping(mix: impl Fn(i32, f64, i32, f64, i32, i32) -> i32, a: i32, b: f64, c: i32, d: f64, e: i32, f: i32) -> i32 {
    mix(c, d, a, b, f, e)
}

#[regraft::replacement]
fn doubling(pick: impl Fn(i32, i32) -> i32, choice: i32, x: i32) -> i32 {
    2 * pick(choice, x)
}

fn probes(program: &Program) -> regraft::Result<()> {
    let mix = program.procedure("mix")?;
    mix.add_call(At::Entry, on_mix, (Argument(0), FloatArgument(1), Argument(2), Argument(4), Argument(5)))?;
    mix.add_call(At::Entry, on_edge, (ReturnAddress, false))?;
    mix.add_call(At::Exit, on_edge, (ReturnAddress, true))?;
    mix.add_call(At::Return, on_return, (ReturnValue,)).map(drop)
}

#[regraft::probe]
fn on_floats(fourth: f64, fifth: f64, sixth: f32) {
    ARGUMENTS.add((100.0 * fourth + 10.0 * fifth + f64::from(sixth)) as u64);
}

/// Changes two registers that only Windows preserves, between a push and a pop.
fn pushes(program: &Program) -> regraft::Result<()> {
    let all = program.main_component().general_registers();
    let [rsi, rdi] = [6, 7].map(|number| all.iter().find(|it| it.number() == number).expect("x86-64 has it"));
    let code = Code::new().push(rsi).push(rdi).copy(rsi, -1).copy(rdi, -1).pop(rdi).pop(rsi);
    program.procedure("leaf")?.entry().append(code)
}

fn replacements(program: &Program) -> regraft::Result<()> {
    program.procedure("mix")?.replace_with(swapping)?;
    program.main_component().import("pick")?.replace_with(doubling)
}

/// For `plugin.dll`, which gets exports that lead to `numbers.dll`.
fn linkage(program: &Program) -> regraft::Result<()> {
    let plugin = program.main_component();
    let (frame, result) = (plugin.frame_register(), plugin.result_register());
    let by_name = plugin.add_import("numbers.dll", "triple")?;
    let calling = Code::new().push(frame).call(by_name).pop(frame).add(result, 1).ret();
    plugin.add_export("plugin_triple", plugin.add_procedure("calling", calling)?)?;
    plugin.add_export("#40", plugin.add_import("numbers.dll", "#7")?)?;
    let pointer = plugin.add_data("pointer", &[0; 8]);
    pointer.set_pointer(0, plugin.add_constant("text", b"relocated\0"))?;
    plugin.add_export("plugin_text", pointer)?;
    plugin.export("plugin_work")?.redirect(by_name)?;
    plugin.add_call(At::Entry, on_event, (1u64,))?;
    plugin.add_call(At::Exit, on_event, (100u64,)).map(drop)
}

fn main() -> ExitCode {
    Tool::new(|program| match &*program.option::<String>("case")? {
        "probes" => probes(program),
        "floats" => {
            let values = (FloatArgument(3), FloatArgument(4), FloatArgument(5));
            program.procedure("floats")?.add_call(At::Entry, on_floats, values).map(drop)
        }
        "panic" => program.procedure("mix")?.add_call(At::Return, on_return, (ReturnValue,)),
        "pushes" => pushes(program),
        "replacements" => replacements(program),
        "linkage" => linkage(program),
        _ => program.main_component().add_export("twice", program.procedure("main")?),
    })
    .option("case", "NAME", "The tool to apply")
    .report(|results| {
        println!("{} {} {}", results.read(&ARGUMENTS), results.read(&RETURN_ADDRESSES), results.read(&EVENTS));
    })
    .main()
}
