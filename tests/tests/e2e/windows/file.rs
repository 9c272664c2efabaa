//! What the loader and other tools find in an output.

use object::{LittleEndian as LE, pe};
use regraft_tests::folder::Folder;
use regraft_tests::pe::Pe;
use regraft_tests::{claims, sources, wine};

use super::{STRUCTURED, assert_same_behaviour, compile};

claims![
    a_payload_is_kept_and_a_signature_removed,
    an_appended_payload_is_found_in_every_way: ["gcc -O2", "gcc -O2 -s"],
    headers_grow_when_a_file_is_rewritten_again_and_again: ["msvc -O2", "clang -O2 -fms-extensions"],
    mingws_symbols_are_still_found,
    guard_tables_list_the_new_code,
    the_output_does_not_depend_on_the_number_of_threads,
];

fn a_payload_is_kept_and_a_signature_removed(folder: &Folder) {
    const PAYLOAD: &[u8] = b"a payload of 24 bytes...";
    compile(folder, "msvc -O2", STRUCTURED);
    let mut input = Pe::parse([folder.read("program.exe"), PAYLOAD.to_vec()].concat());
    input.set_directory(pe::IMAGE_DIRECTORY_ENTRY_SECURITY, input.bytes.len() as u32, 16);
    folder.write("signed.exe", [&input.bytes[..], b"\x10\0\0\0\0\x02\x02\0signatur"].concat());

    let outcome = folder.run("regraft count signed.exe -o counted.exe").succeed();
    assert!(outcome.stderr.contains("warning: counted.exe: its signature was removed"), "{outcome}");
    let output = Pe::parse(folder.read("counted.exe"));
    assert_eq!(&output.bytes[output.sections_end()..], PAYLOAD);
    assert!(output.has_right_checksum() && output.directory(pe::IMAGE_DIRECTORY_ENTRY_SECURITY).is_none());
    assert_same_behaviour(folder, "counted.exe");
}

/// The headers outgrow their room on the way, which moves the sections.
fn an_appended_payload_is_found_in_every_way(folder: &Folder, build: &str) {
    compile(folder, build, "subjects/payload.c");
    let program = folder.read("program.exe");
    folder.write("archive.exe", [program.clone(), crate::output_file::payload()].concat());
    let run = || wine::run(folder, &format!("archive.exe {}", program.len())).text();
    let size_of_headers = |name| Pe::parse(folder.read(name)).headers().optional_header.size_of_headers.get(LE);
    let expected = run();
    for tool in ["rewrite", "rewrite", "rewrite", "rewrite", "count"] {
        folder.run(&format!("regraft {tool} archive.exe -o archive.exe")).succeed();
        assert_eq!(run(), expected);
    }
    assert!(size_of_headers("archive.exe") > size_of_headers("program.exe"));
}

fn headers_grow_when_a_file_is_rewritten_again_and_again(folder: &Folder, build: &str) {
    compile(folder, build, STRUCTURED);
    let size_of_headers = |name| Pe::parse(folder.read(name)).headers().optional_header.size_of_headers.get(LE);
    folder.copy("program.exe", "again.exe");
    for tool in ["rewrite", "rewrite", "rewrite", "count --only fail", "count --only guarded"] {
        folder.run(&format!("regraft {tool} again.exe -o again.exe")).succeed();
    }
    assert!(size_of_headers("again.exe") > size_of_headers("program.exe"));
    assert_same_behaviour(folder, "again.exe");
    let (report, original) = (folder.report(), folder.run("regraft inspect program.exe").json());
    for name in ["fail", "guarded"] {
        assert_eq!((report.entries(name), report.procedure(name).address), (6, original.procedure(name).address));
    }
}

fn mingws_symbols_are_still_found(folder: &Folder) {
    compile(folder, "gcc -O2", "windows/compiled_code_unwinds_from_every_instruction.c");
    folder.run("regraft count program.exe -o counted.exe").succeed();
    let symbols = |file| folder.run("llvm-readobj-19 --symbols").arg(file).text().replace(file, "");
    assert!(symbols("program.exe").contains("Name: dispatch"));
    assert!(symbols("counted.exe") == symbols("program.exe"));
    let [input, output] = ["program.exe", "counted.exe"].map(|name| Pe::parse(folder.read(name)));
    let symbols = &input.bytes[input.sections_end()..];
    assert_eq!(output.bytes.windows(symbols.len()).filter(|&it| it == symbols).count(), 1, "they are no payload");
}

/// Wine does not enforce them, so they are read.
fn guard_tables_list_the_new_code(folder: &Folder) {
    let inputs = [sources::program("windows/long_jumps_and_large_frames_unwind.c"), wine::part("guard.S")];
    let flags = "-Xclang -cfguard -Xlinker /guard:cf,longjmp,ehcont";
    wine::compile(folder, &format!("msvc -O2 {flags}"), &inputs, "program.exe");
    folder.run("regraft count program.exe -o counted.exe").succeed();
    assert_same_behaviour(folder, "counted.exe");

    let output = Pe::parse(folder.read("counted.exe"));
    let base = output.headers().optional_header.image_base.get(LE);
    let table = |file: &str, name: &str| -> Vec<u32> {
        let listing = folder.run("llvm-readobj-19 --coff-load-config").arg(file).text();
        let entries = listing.lines().skip_while(|line| *line != format!("{name} [")).skip(1);
        let address = |line: &str| u64::from_str_radix(line.trim().strip_prefix("0x")?.split(' ').next()?, 16).ok();
        entries.map_while(address).map(|address| (address - base) as u32).collect()
    };
    let [procedures, long_jumps, continuations] = ["GuardFidTable", "GuardLJmpTable", "GuardEHContTable"].map(|name| {
        let (old, new) = (table("program.exe", name), table("counted.exe", name));
        assert!(!old.is_empty() && new.starts_with(&old) && new.is_sorted(), "{name}: {old:x?} became {new:x?}");
        assert!(new[old.len()..].iter().all(|address| output.section(".rgtext").contains(address)));
        new[old.len()..].to_vec()
    });
    assert_eq!(procedures, [output.headers().optional_header.address_of_entry_point.get(LE)]);
    assert_eq!(continuations.len(), 1);
    let [after_setjmp] = long_jumps[..] else { panic!("{long_jumps:x?}") };
    assert_eq!(output.bytes_at(after_setjmp - 5)[0], 0xe8, "it is a return address");
}

fn the_output_does_not_depend_on_the_number_of_threads(folder: &Folder) {
    compile(folder, "clang -O2 -fms-extensions", STRUCTURED);
    let outputs = ["1", "4"].map(|threads| {
        folder.run("regraft count program.exe -o counted.exe").env("RAYON_NUM_THREADS", threads).succeed();
        (folder.read("counted.exe"), folder.read("counted.pdb"))
    });
    assert!(outputs[0] == outputs[1]);
}
