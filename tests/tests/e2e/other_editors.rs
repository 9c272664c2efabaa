//! Files go through patchelf, BOLT and packagers' scripts, before regraft or after it.

use regraft_tests::claims;
use regraft_tests::folder::Folder;

claims![
    patchelf_and_regraft_work_in_either_order: [
        "g++ -O1", "g++ -O1 -no-pie", "g++ -O1 -fuse-ld=gold", "g++ -O1 -fuse-ld=mold", "clang++-19 -O1 -fuse-ld=lld",
    ],
    fixed_address_programs_survive_chains_of_editors: [
        "g++ -O2 -no-pie", "g++ -O2 -no-pie -fuse-ld=gold", "g++ -O2 -no-pie -fuse-ld=mold",
        "clang++-19 -O2 -no-pie -fuse-ld=lld",
    ],
    patchelf_works_on_a_rewritten_python,
    a_library_goes_through_patchelf_in_either_order,
    exceptions_pass_through_what_bolt_split: ["g++ -O2", "g++ -O2 -no-pie -fno-pie"],
    packed_symbols_name_procedures,
    damaged_packed_symbols_only_cause_a_warning,
];

const THROWING: &str = "portable/landing_pads_may_lie_in_other_parts.cpp";

fn patchelf_and_regraft_work_in_either_order(folder: &Folder, compiler: &str) {
    folder.compile_and_count(compiler, THROWING);
    let edits = [
        "--set-rpath /opt/app/lib".to_owned(),
        format!("--set-rpath /opt/{}", "long".repeat(2000)),
        "--add-needed libz.so.1".to_owned(),
        "--set-interpreter /usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2".to_owned(),
    ];
    for edit in &edits {
        folder.run(&format!("patchelf {edit} counted --output after")).succeed();
        folder.run(&format!("patchelf {edit} program --output edited")).succeed();
        folder.run("regraft count edited -o before").succeed();
        for output in ["after", "before"] {
            folder.set_mode(output, 0o755);
            let data = tempfile::tempdir_in(folder.root()).unwrap();
            let outcome = folder.run(&format!("./{output}")).env("REGRAFT_DATA", data.path()).attempt();
            outcome.assert_same_as(&folder.run("./program").succeed());
            assert_eq!(folder.run("regraft report").arg(data.path()).json().entries("raise_it"), 60);
        }
    }
}

fn fixed_address_programs_survive_chains_of_editors(folder: &Folder, compiler: &str) {
    const COUNT: &str = "regraft count edited -o next";
    const REWRITE: &str = "regraft rewrite edited -o next";
    const PATCHELF: &str = "patchelf --add-needed libz.so.1 edited --output next";
    const STRIP: &str = "strip edited -o next";
    folder.compile(&format!("{compiler} -fPIC -rdynamic"), THROWING);
    let expected = folder.run("./program").succeed();
    let mut chains = vec![vec![COUNT, PATCHELF], vec![REWRITE, PATCHELF], vec![COUNT, STRIP, PATCHELF]];
    chains.push(vec![REWRITE, COUNT, PATCHELF]);
    // With other linkers, `strip` can break patchelf's own output.
    chains.extend(compiler.contains("mold").then(|| vec![PATCHELF, COUNT, STRIP]));
    for chain in chains {
        folder.run("cp program edited").succeed();
        for step in chain {
            folder.run(step).succeed();
            folder.run("cp next edited").succeed();
            folder.set_mode("edited", 0o755);
            folder.run("./edited").attempt().assert_same_as(&expected);
        }
    }
}

/// Its hash table, which makes way for the program headers, is far larger than `.dynamic`.
fn patchelf_works_on_a_rewritten_python(folder: &Folder) {
    folder.run("regraft rewrite /usr/bin/python3.11 --only Py_Main -o python").succeed();
    folder.run("patchelf --set-rpath /opt/app/lib python").succeed();
    folder.assert_same_behaviour("/usr/bin/python3.11 --version", "./python --version");
}

fn a_library_goes_through_patchelf_in_either_order(folder: &Folder) {
    folder.compiler("g++ -O2 -shared -fPIC", "parts/thrower.cpp", "libthrower.so").succeed();
    let program = folder.compiler("g++ -O2", "portable/exceptions_cross_rewritten_libraries.cpp", "program");
    program.args(["libthrower.so", "-Wl,-rpath,$ORIGIN"]).succeed();
    let expected = folder.run("./program").succeed();
    for step in [
        "patchelf --set-soname libthrower-0123456789abcdef.so --set-rpath /opt/app/lib libthrower.so",
        "regraft rewrite libthrower.so -o next",
        "cp next libthrower.so",
        "patchelf --add-needed libz.so.1 libthrower.so",
        "regraft count libthrower.so -o next",
        "cp next libthrower.so",
    ] {
        folder.run(step).succeed();
        folder.run("./program").attempt().assert_same_as(&expected);
    }
    assert_eq!(folder.report().entries("throw_from_library"), 8);
}

fn exceptions_pass_through_what_bolt_split(folder: &Folder, compiler: &str) {
    folder.compile(&format!("{compiler} -Wl,--emit-relocs"), THROWING);
    let bolt = "llvm-bolt-19 program -o split --split-functions --split-strategy=random2 --split-eh --bolt-seed=7";
    folder.run(bolt).succeed();
    let summary = folder.run("regraft count split -o counted").json();
    let mut reasons = summary.procedures().filter_map(|procedure| procedure.skipped.as_deref());
    assert_eq!(reasons.find(|reason| reason.contains("unwind")), None);
    folder.assert_same_behaviour("./split", "./counted");
    assert_eq!(folder.report().entries("raise_it"), 60);
}

/// Strips `program`, and packs its symbols into it as Fedora does.
fn pack_symbols(folder: &Folder, change: impl FnOnce(&mut Vec<u8>)) {
    folder.compile("g++ -O2", THROWING);
    folder.run("objcopy --only-keep-debug program symbols").succeed();
    let mut packed = folder.run("xz --stdout symbols").succeed().stdout;
    change(&mut packed);
    folder.write("packed", packed);
    folder.run("objcopy --strip-all --add-section .gnu_debugdata=packed program").succeed();
}

fn packed_symbols_name_procedures(folder: &Folder) {
    pack_symbols(folder, |_| {});
    folder.run("regraft count program --only raise_it -o counted").succeed();
    folder.run("./counted").succeed();
    assert_eq!(folder.report().entries("raise_it"), 60);
}

fn damaged_packed_symbols_only_cause_a_warning(folder: &Folder) {
    pack_symbols(folder, |packed| packed.truncate(packed.len() / 2));
    let outcome = folder.run("regraft count program -o counted").succeed();
    assert!(outcome.stderr.contains(".gnu_debugdata"), "{outcome}");
    folder.assert_same_behaviour("./program", "./counted");
}
