//! What each release stored stays readable, and what is newer than this one is refused. `samples/make` made the files.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use regraft_tests::folder::Folder;
use regraft_tests::process::Running;
use regraft_tests::{claims, product, sources, wine};
use serde_json::Value;

claims![
    every_answer_is_still_given: releases(),
    counts_are_those_of_the_source: releases(),
    a_windows_program_still_counts: releases(),
    a_patch_is_taken_out_and_its_counts_are_collected: releases(),
    a_dump_of_the_first_release_resumes_and_says_what_it_lacks,
    newer_versions_are_refused,
    this_release_has_samples,
];

/// The fields of JSON that are prose, which may be reworded.
const PROSE: [&str; 4] = ["summary", "description", "gaps", "skipped"];

fn samples() -> PathBuf {
    sources::workspace().join("tests/samples")
}

fn releases() -> Vec<String> {
    let entries = fs::read_dir(samples()).unwrap().flatten().filter(|entry| entry.path().is_dir());
    entries.map(|entry| entry.file_name().into_string().unwrap()).collect()
}

fn unpack(folder: &Folder, release: &str) {
    folder.run("tar --no-same-owner -xf").arg(samples().join(release).join("files.tar.xz")).succeed();
}

fn this_release_has_samples(_: &Folder) {
    assert!(releases().iter().any(|release| release == env!("CARGO_PKG_VERSION")), "run tests/samples/make");
}

fn every_answer_is_still_given(folder: &Folder, release: String) {
    unpack(folder, &release);
    let programs = [product::binary().to_owned(), product::example("bytes_written")];
    let path = std::env::join_paths(programs.iter().flat_map(|it| it.parent()).chain(["/usr/bin".as_ref()])).unwrap();
    let transcript = fs::read_to_string(samples().join(release).join("answers.txt")).unwrap();
    for exchange in transcript.strip_prefix("$ ").unwrap().split("\n$ ") {
        let (question, old) = exchange.split_once('\n').unwrap();
        let new = folder.run("bash -c").arg(question).env("PATH", &path).text();
        if question.contains("--format json") {
            assert_kept(&serde_json::from_str(old).unwrap(), &serde_json::from_str(&new).unwrap(), question);
        } else {
            assert_eq!(new.trim_end(), old.trim_end(), "{question}");
        }
    }
}

/// The new document may have more fields.
fn assert_kept(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (name, old) in old {
                let new = new.get(name).unwrap_or_else(|| panic!("{place} has lost the field {name}"));
                if PROSE.contains(&&**name) {
                    assert_eq!(std::mem::discriminant(old), std::mem::discriminant(new), "{place}.{name}");
                } else {
                    assert_kept(old, new, &format!("{place}.{name}"));
                }
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter().zip(new).for_each(|(old, new)| assert_kept(old, new, place));
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

fn counts_are_those_of_the_source(folder: &Folder, release: String) {
    unpack(folder, &release);
    let report = folder.run("regraft report data --only step").json();
    let found = report.components.iter().map(|it| (it.tool.as_deref().unwrap(), it.procedures[0].count.unwrap()));
    let mut found = Vec::from_iter(found);
    found.sort_unstable();
    assert_eq!(found, [("count", 10), ("count", 10), ("cover", 1), ("trace", 10)]);
}

fn a_windows_program_still_counts(folder: &Folder, release: String) {
    unpack(folder, &release);
    assert_eq!(wine::run(folder, "counted.exe").attempt().status.code(), Some(63));
    assert_eq!(folder.report().entries("step"), 10);
}

/// A process of the samples' program, with the pages that an earlier regraft left in one.
struct Patched {
    process: Running,
    memory: File,
}

impl Patched {
    fn start(folder: &Folder) -> Self {
        let mut process = folder.run("./program serve").start();
        process.ask("");
        let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", process.id())).unwrap();
        let (mut this, mut memfds) = (Self { process, memory }, HashMap::new());
        let maps = fs::read_to_string(folder.path("patch/maps")).unwrap();
        for line in maps.lines() {
            let fields = Vec::from_iter(line.split_whitespace());
            let (start, _) = fields[0].split_once('-').unwrap();
            let bytes = folder.read(&format!("patch/{start}"));
            let [start, offset] = [start, fields[2]].map(|number| i64::from_str_radix(number, 16).unwrap());
            let has = |letter, bit| if fields[1].contains(letter) { bit } else { 0 };
            let protection = libc::PROT_READ | has('w', libc::PROT_WRITE) | has('x', libc::PROT_EXEC);
            let flags = libc::MAP_FIXED | has('s', libc::MAP_SHARED) | has('p', libc::MAP_PRIVATE);
            let place = [start, bytes.len() as i64, protection.into()];
            match fields.get(5).map(|name| name.strip_prefix("/memfd:")) {
                Some(Some(name)) => {
                    let memfd = *memfds.entry(name).or_insert_with(|| this.memfd(name));
                    this.call(libc::SYS_ftruncate, &[memfd, offset + bytes.len() as i64]);
                    this.call(libc::SYS_mmap, &[&place[..], &[flags.into(), memfd, offset]].concat());
                }
                None => _ = this.call(libc::SYS_mmap, &[&place[..], &[(flags | libc::MAP_ANONYMOUS).into()]].concat()),
                Some(None) => {}
            }
            this.memory.write_all_at(&bytes, start as u64).unwrap();
        }
        memfds.into_values().for_each(|memfd| _ = this.call(libc::SYS_close, &[memfd]));
        this
    }

    fn call(&mut self, number: i64, arguments: &[i64]) -> i64 {
        let words = Vec::from_iter([number].iter().chain(arguments).map(i64::to_string));
        self.process.ask(&words.join(" ")).parse().expect("the system call succeeds")
    }

    fn memfd(&mut self, name: &str) -> i64 {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = self.call(libc::SYS_mmap, &[0, 4096, libc::PROT_READ.into(), flags.into()]);
        self.memory.write_all_at(name.as_bytes(), page as u64).unwrap();
        self.call(libc::SYS_memfd_create, &[page])
    }
}

fn a_patch_is_taken_out_and_its_counts_are_collected(folder: &Folder, release: String) {
    unpack(folder, &release);
    let Patched { mut process, .. } = Patched::start(folder);
    assert_eq!(process.ask(""), "63");
    folder.run(&format!("regraft detach -p {}", process.id())).succeed();
    assert_eq!(folder.report().entries("step"), 20);
    assert!(!fs::read_to_string(format!("/proc/{}/maps", process.id())).unwrap().contains("regraft-patch"));
    assert_eq!(process.ask(""), "63");
}

fn a_dump_of_the_first_release_resumes_and_says_what_it_lacks(folder: &Folder) {
    unpack(folder, "0.1.0");
    // Its vDSO of two pages was blanked. Any library does instead, and the program uses no extension of the processor.
    folder.run("gcc -shared -nostdlib -s -Wl,-N -xc /dev/null -o vdso").succeed();
    let (mut dump, vdso) = (folder.read("dump"), folder.read("vdso"));
    let blank = [&[0x80, 0x40][..], &[0; 8192]].concat();
    let place = dump.windows(blank.len()).position(|bytes| bytes == blank).unwrap() + 2;
    dump[place..][..vdso.len()].copy_from_slice(&vdso);
    let words = String::from_utf8_lossy(&dump).replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', " ");
    folder.write("cpuinfo", format!("flags: {words}"));
    folder.write("dump", dump);
    let setting = "mount -t tmpfs none /mnt; mkdir /mnt/sample; cp program /mnt/sample; mount -B cpuinfo /proc/cpuinfo";
    let line = format!("{setting}; {} resume dump --call 'work()'", product::binary().display());
    let outcome = folder.run("unshare --mount /bin/sh -ec").arg(line).succeed();
    assert!(outcome.text().contains("= 63") && outcome.stderr.contains("lacks guard pages"), "{outcome}");
}

fn newer_versions_are_refused(folder: &Folder) {
    unpack(folder, env!("CARGO_PKG_VERSION"));
    // Each version follows a mark.
    let raise = |file: &str, mark: &[u8]| {
        let mut bytes = folder.read(file);
        let Some(place) = bytes.windows(mark.len()).rposition(|window| window == mark) else { return };
        bytes[place + mark.len()] = if bytes[place + mark.len()].is_ascii_digit() { b'9' } else { 9 };
        folder.write(file, bytes);
    };
    let is_refused = |line: &str| folder.run(line).attempt().assert_refused(1, &["version 9", "newer regraft"]);
    for file in folder.files() {
        match file.split_once('/') {
            Some(("data", _)) => raise(&file, b"regraft counters"),
            Some(("patch", _)) => raise(&file, b"regraft patch\0\0\0"),
            _ => {}
        }
    }
    is_refused("regraft report data");
    is_refused("regraft reset data");
    let patched = Patched::start(folder);
    is_refused(&format!("regraft detach -p {}", patched.process.id()));
    for file in ["counted", "counted.exe"] {
        raise(file, b"regraft blockmap");
        is_refused(&format!("regraft inspect {file}"));
    }
    raise("dump", b"REGRAFT\0");
    is_refused("regraft resume dump");
    raise("requests", b"regraft protocol ");
    let server = folder.run("regraft serve").input(folder.read("requests")).attempt();
    assert!(server.status.code() == Some(1) && server.stderr.contains("version 9"), "{server}");
}
