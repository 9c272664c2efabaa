//! Edits do what they say, on both instruction sets, and wrong ones are refused.

use regraft::code::{Memory, Register};
use regraft::{Code, ErrorKind, Program};
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::{claims, workloads};

use super::{BOTH, architecture, assert_answer, change, example, usual_but};

claims![
    instructions_are_inserted_replaced_and_removed: BOTH,
    a_new_procedure_takes_over_and_calls_the_original: BOTH,
    added_data_points_at_code_and_data: ["gcc -O2", "gcc -O2 -no-pie", "gcc -O2 -static-pie", BOTH[1]],
    the_builder_serves_both_instruction_sets: BOTH,
    code_that_no_instruction_set_has_is_refused: BOTH,
    original_data_points_at_new_code: [
        "gcc -O2",
        "gcc -O2 -fno-pie -static",
        "gcc -O2 -static-pie",
        "gcc -O2 -Wl,-z,pack-relative-relocs",
        BOTH[1],
    ],
    a_replaced_import_is_reached_through_the_pointers_in_data: [BOTH[0], "clang-19 -O2 -fuse-ld=lld", BOTH[1]],
    a_process_keeps_a_pointer_that_it_has_changed_itself,
    an_import_comes_from_a_new_library: ["gcc -O2", "clang-19 -O2 -fuse-ld=lld", BOTH[1]],
    a_redirected_call_keeps_the_registers_that_its_caller_counted_on: BOTH,
    a_redirected_export_is_seen_only_from_outside,
    a_procedure_of_a_running_process_is_redirected_to_an_address,
    counters_flags_and_events_go_where_they_are_put: BOTH,
    a_live_patch_follows_the_order_of_procedures,
    a_second_tool_gets_the_first_ones_ir,
    blocks_can_be_split_reordered_and_moved_throughout_an_interpreter,
    exceptions_pass_through_reshaped_procedures: BOTH,
    a_wrong_edit_names_its_place_and_rule_and_writes_nothing,
];

fn instructions_are_inserted_replaced_and_removed(folder: &Folder, compiler: &str) {
    change(folder, compiler, "scenarios --do instructions");
    assert_answer(folder, compiler, "discount=120 quote=5");
}

fn a_new_procedure_takes_over_and_calls_the_original(folder: &Folder, compiler: &str) {
    change(folder, compiler, "scenarios --do procedure");
    assert_answer(folder, compiler, "price=7414 quote=1");
}

/// The output must also survive `strip`.
fn assert_answer_stripped_too(folder: &Folder, compiler: &str, changes: &str) {
    assert_answer(folder, compiler, changes);
    folder.run(&architecture(compiler).tool("strip changed")).succeed();
    assert_answer(folder, compiler, changes);
}

fn added_data_points_at_code_and_data(folder: &Folder, compiler: &str) {
    change(folder, compiler, "scenarios --do data");
    assert_answer_stripped_too(folder, compiler, "jello discount=42");
}

fn an_import_comes_from_a_new_library(folder: &Folder, compiler: &str) {
    change(folder, compiler, "scenarios --do import");
    let listing = folder.run("readelf --wide --dynamic --relocs --dyn-syms --version-info changed").succeed();
    assert!(listing.stderr.is_empty() && listing.text().contains("[libm.so.6]"), "{listing}");
    assert_answer_stripped_too(folder, compiler, "scale=2.0");
    // Only GNU ld leaves room in the dynamic section. Then nothing that the loader trusts becomes writable.
    let segments = folder.run("readelf --wide --segments changed").text();
    let ours = segments.lines().find(|line| line.contains(".regraft.data")).unwrap();
    assert!(!ours.contains(".dynsym") && ours.contains(".dynamic") == compiler.contains("lld"), "{segments}");
}

fn the_builder_serves_both_instruction_sets(folder: &Folder, compiler: &str) {
    change(folder, compiler, "scenarios --do builder");
    assert_answer(folder, compiler, "discount=77");
}

fn code_that_no_instruction_set_has_is_refused(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/arithmetic.c");
    let program = Program::open(folder.path("program")).unwrap();
    let (main, good) = (program.main_component(), program.main_component().result_register());
    let absent = (compiler == BOTH[0]).then_some(Register::general(20));
    for bad in [Register::CARRY, Register::vector(20)].into_iter().chain(absent) {
        let cases = [
            Code::new().add(bad, 1),
            Code::new().add(good, bad),
            Code::new().compare(bad, good),
            Code::new().copy(good, Memory::at(bad, 0)),
            Code::new().copy(good, Memory::at(good, 0).indexed(bad, 0)),
            Code::new().push(bad).pop(good),
            Code::new().copy(good, Memory::at(good, 0).indexed(good, 200)),
            Code::new().copy(7, good),
        ];
        for code in cases {
            let outcome = main.add_procedure("wrong", code.clone().ret());
            assert_eq!(outcome.map_err(|error| error.kind()), Err(ErrorKind::Invalid), "{code:?}");
        }
    }
}

fn original_data_points_at_new_code(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/detours.c");
    example(folder, "scenarios --do tables program -o changed").succeed();
    assert_eq!(architecture(compiler).run(folder, "changed").input("\n").text(), "tables=7277 allocated=110 same=1\n");
}

fn a_replaced_import_is_reached_through_the_pointers_in_data(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/detours.c");
    example(folder, "fail_malloc --nth 2 program -o changed").succeed();
    assert_eq!(architecture(compiler).run(folder, "changed").input("\n").text(), "tables=1211 allocated=100 same=1\n");
}

fn a_process_keeps_a_pointer_that_it_has_changed_itself(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/detours.c");
    assert_eq!(
        example(folder, "fail_malloc --nth 2 -- ./program").input("\n").text(),
        "tables=1211 allocated=100 same=1\n"
    );
    let mut program = folder.run("./program").start();
    let pid = program.ask("?");
    // The second attachment uses the pages that the first had to leave, and must count calls from 0 again.
    for _ in 0..2 {
        example(folder, &format!("fail_malloc --nth 1 --keep -p {pid}")).succeed();
        assert_eq!(program.ask(""), "tables=1211 allocated=010 same=1");
        example(folder, &format!("fail_malloc detach -p {pid}")).succeed();
        assert_eq!(program.ask(""), "tables=1211 allocated=110 same=1");
    }
}

fn a_redirected_call_keeps_the_registers_that_its_caller_counted_on(folder: &Folder, compiler: &str) {
    change(folder, compiler, "scenarios --do greedy");
    assert_answer(folder, compiler, "keeper=4603");
}

fn a_redirected_export_is_seen_only_from_outside(folder: &Folder) {
    folder.compile("gcc -O2 -fPIC -shared -Wl,-Bsymbolic -Dmain=unused", "subjects/arithmetic.c");
    example(folder, "scenarios --do export program -o libchanged.so").succeed();
    let user = "int printf(const char *, ...); long price(long), quote(long);
                int main(void) { printf(\"%ld %ld\", price(3), quote(0)); }";
    folder.write("user.c", user);
    folder.run("gcc user.c ./libchanged.so -o user").succeed();
    assert_eq!(folder.run("./user").text(), "2 1239");
}

fn a_procedure_of_a_running_process_is_redirected_to_an_address(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/arithmetic.c");
    let mut program = folder.run("./program").start();
    let answer = program.ask("?");
    let (pid, price) = answer.split_once(' ').unwrap();
    example(folder, &format!("scenarios --do address --keep -p {pid}")).input(price).succeed();
    assert_eq!(program.ask(""), usual_but("discount=12345"));
}

fn counters_flags_and_events_go_where_they_are_put(folder: &Folder, compiler: &str) {
    change(folder, compiler, "scenarios --do counters");
    assert_answer(folder, compiler, "");
    let last = if compiler == BOTH[0] { "_fini" } else { "__do_global_dtors_aux" };
    let events = format!("_start [1]\nprice [3707]\nquote [1]\nprice [1239]\n{last} [2]\n");
    assert_eq!(example(folder, "scenarios report").text(), format!("{events}fill x249\nfill x1\ntally [0, 0, 0, 0]\n"));
}

fn a_live_patch_follows_the_order_of_procedures(folder: &Folder) {
    let source = "int putchar(int); int one(void) { return 1; } int two(void) { return 2; }
                  void *both[] = {one, two};
                  char *jump_of(int n) { char *code = both[n]; return code + *(int *)(code + 1); }
                  int main(void) { putchar(jump_of(0) < jump_of(1) ? '<' : '>'); }";
    folder.run("gcc -xc - -o program").input(source).succeed();
    for (order, sign) in [("--of one --to two", '<'), ("--of two --to one", '>')] {
        assert!(example(folder, &format!("scenarios --do order {order} -- ./program")).text().starts_with(sign));
    }
}

fn a_second_tool_gets_the_first_ones_ir(folder: &Folder) {
    change(folder, "gcc -O2", "scenarios --do instructions --then shuffle");
    assert_answer(folder, "gcc", "discount=120 quote=5");
}

fn blocks_can_be_split_reordered_and_moved_throughout_an_interpreter(folder: &Folder) {
    let arguments = workloads::short("lua5.4", folder);
    folder.copy(installed("lua5.4"), "program");
    example(folder, "scenarios --do shuffle program -o changed").succeed();
    let [old, new] = ["./program", "./changed"].map(|program| folder.run(program).args(&arguments).attempt());
    new.assert_same_as(&old);
    assert!(folder.run("readelf --wide --syms changed").text().matches(".cold").count() > 300);
}

fn exceptions_pass_through_reshaped_procedures(folder: &Folder, compiler: &str) {
    folder.compile(&compiler.replace("gcc", "g++ -std=c++14"), "portable/exception_tables_keep_their_meaning.cpp");
    example(folder, "scenarios --do shuffle program -o changed").succeed();
    let [old, new] = ["program", "changed"].map(|program| architecture(compiler).run(folder, program).succeed());
    new.assert_same_as(&old);
}

fn a_wrong_edit_names_its_place_and_rule_and_writes_nothing(folder: &Folder) {
    folder.compile("gcc -O2 -static", "subjects/arithmetic.c");
    let cases: [(&str, &[&str]); 5] = [
        ("dangling", &["block", "fill", "a target block is code in the layout"]),
        ("unbalanced", &["block0 of 'price'", "leaves the stack"]),
        ("misplaced", &["'quote'", "tail call"]),
        ("address", &["running process"]),
        ("import", &["linked statically"]),
    ];
    for (scenario, words) in cases {
        example(folder, &format!("scenarios --do {scenario} program -o never")).attempt().assert_refused(1, words);
    }
    assert_eq!(folder.files(), ["program"]);
}
