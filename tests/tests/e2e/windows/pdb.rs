//! The PDB that is read, and the one that is written.

use regraft_tests::folder::Folder;
use regraft_tests::pe::Pe;
use regraft_tests::{claims, wine};

use super::{STRUCTURED, compile};

claims![
    the_pdb_of_another_build_is_reported_and_ignored,
    a_pdb_is_found_in_a_symbol_store,
    exports_name_procedures_without_a_pdb,
    the_new_pdb_has_moved_added_and_unmoved_procedures,
    dbghelp_names_the_frames_of_moved_code,
    a_pdb_that_regraft_did_not_write_is_never_replaced,
];

fn names(folder: &Folder, arguments: &str) -> Vec<String> {
    folder.run(&format!("regraft inspect {arguments}")).json().names().into_iter().map(str::to_owned).collect()
}

fn the_pdb_of_another_build_is_reported_and_ignored(folder: &Folder) {
    compile(&folder.child("other"), "msvc -O0", STRUCTURED);
    compile(folder, "msvc -O2", STRUCTURED);
    assert!(names(folder, "program.exe").contains(&"guarded".to_owned()));
    folder.copy("other/program.pdb", "program.pdb");
    let outcome = folder.run("regraft inspect program.exe").succeed();
    assert!(outcome.stderr.contains("program.pdb belongs to another build"), "{outcome}");
    assert!(names(folder, "program.exe").iter().all(|name| name.starts_with("sub_")));
}

fn a_pdb_is_found_in_a_symbol_store(folder: &Folder) {
    compile(folder, "msvc -O2", STRUCTURED);
    let (expected, summary) =
        (names(folder, "program.exe"), folder.run("llvm-pdbutil-19 dump --summary program.pdb").text());
    let guid = summary.split(['{', '}']).nth(1).expect("the summary has a GUID").replace('-', "");
    folder.child(&format!("store/program.pdb/{guid}1")).copy(folder.path("program.pdb"), "program.pdb");
    folder.remove("program.pdb");
    assert_ne!(names(folder, "program.exe"), expected);
    assert_eq!(names(folder, "program.exe --debug-dir store"), expected);
}

fn exports_name_procedures_without_a_pdb(folder: &Folder) {
    wine::compile(folder, "msvc -O2", &[wine::part("plugin.c")], "plugin.dll");
    folder.remove("plugin.pdb");
    let named: Vec<_> = names(folder, "plugin.dll").into_iter().filter(|name| !name.starts_with("sub_")).collect();
    assert_eq!(named, ["plugin_sum", "plugin_work"]);
}

fn the_new_pdb_has_moved_added_and_unmoved_procedures(folder: &Folder) {
    compile(folder, "msvc -O2", STRUCTURED);
    folder.run("regraft count program.exe --skip fail -o counted.exe").succeed();
    let dump = folder.run("llvm-pdbutil-19 dump --all counted.pdb").succeed();
    assert_eq!(dump.stderr, "");
    let sections = folder.run("llvm-readobj-19 --sections counted.exe").text();
    let names = sections.lines().filter_map(|line| line.trim().strip_prefix("Name: ")?.split(' ').next());
    let names: Vec<_> = names.collect();
    let section_of = |procedure: &str| {
        let text = dump.text();
        let mut records = text.split("S_GPROC32").skip(1);
        let record = records.find(|record| record.split('`').nth(1) == Some(procedure));
        let address = record.and_then(|record| record.split("addr = ").nth(1));
        names[address.unwrap_or_else(|| panic!("the PDB lacks {procedure}"))[..4].parse::<usize>().expect("a number")
            - 1]
    };
    assert_eq!(["guarded", "regraft_attach", "fail"].map(section_of), [".rgtext", ".rgtext", ".text"]);
    let by_hash = folder.run("llvm-pdbutil-19 dump --globals --global-name=guarded counted.pdb").text();
    assert!(by_hash.contains("S_PROCREF"), "{by_hash}");
    assert!(Pe::parse(folder.read("counted.exe")).has_right_checksum());
}

fn dbghelp_names_the_frames_of_moved_code(folder: &Folder) {
    compile(folder, "msvc -O2", "subjects/windows/backtrace.c");
    folder.child("elsewhere").run("regraft count ../program.exe -o counted.exe").succeed();
    let names = wine::run(&folder.child("elsewhere"), "counted.exe").text();
    assert_eq!(names.lines().collect::<Vec<_>>(), ["inner", "outer", "main"]);
}

fn a_pdb_that_regraft_did_not_write_is_never_replaced(folder: &Folder) {
    compile(folder, "msvc -O2", STRUCTURED);
    let (original, expected) = (folder.read("program.pdb"), names(folder, "program.exe"));
    for output in ["copy.exe", "copy.exe", "copy.dll", "program.exe"] {
        folder.run(&format!("regraft rewrite program.exe --only main -o {output}")).succeed();
        assert_eq!(names(folder, output), expected);
    }
    let written: Vec<_> = folder.files().into_iter().filter(|file| file.ends_with(".pdb")).collect();
    assert_eq!(written, ["copy.dll.regraft.pdb", "copy.pdb", "program.exe.regraft.pdb", "program.pdb"]);
    assert!(folder.read("program.pdb") == original);
}
