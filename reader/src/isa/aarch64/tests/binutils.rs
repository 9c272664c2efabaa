//! Runs the cross assembler and disassembler.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, process};

use super::START;

/// A file that is removed when it is dropped.
struct Scratch(PathBuf);

impl Scratch {
    fn with(contents: &[u8]) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("regraft-aarch64-{}-{}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let path = env::temp_dir().join(name);
        fs::write(&path, contents).unwrap();
        Self(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

fn run(tool: &str, options: &[&str], files: &[&Path]) -> String {
    let tool = format!("aarch64-linux-gnu-{tool}");
    let output = Command::new(&tool).args(options).args(files).output();
    let output =
        output.unwrap_or_else(|error| panic!("cannot run {tool}: {error}; install binutils-aarch64-linux-gnu"));
    assert!(output.status.success(), "{tool} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn code_of(file: &Path) -> Vec<u8> {
    use object::{Object, ObjectSection, SectionKind};
    let bytes = fs::read(file).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
    code.flat_map(|section| section.data().unwrap()).copied().collect()
}

/// One word for each line.
pub fn assemble<'a>(lines: impl IntoIterator<Item = &'a str>) -> Vec<u8> {
    let lines: Vec<_> = lines.into_iter().collect();
    let (source, object) = (Scratch::with((lines.join("\n") + "\n").as_bytes()), Scratch::with(&[]));
    run("as", &["-march=armv8.8-a+sve2+memtag+rng", "-o"], &[&object.0, &source.0]);
    let code = code_of(&object.0);
    assert_eq!(code.len(), 4 * lines.len());
    code
}

/// One line for each word, as if the code were at [`START`], with no aliases and no comments.
pub fn disassemble(code: &[u8]) -> Vec<String> {
    let start = format!("--adjust-vma={START}");
    let options = ["-Dz", "-bbinary", "-maarch64", "-Mno-aliases", "--no-show-raw-insn", &start];
    let listing = run("objdump", &options, &[&Scratch::with(code).0]);
    let lines = listing.lines().filter_map(|line| line.split_once(":\t")?.1.split("//").next());
    let lines: Vec<_> = lines.map(|line| line.trim().replace('\t', " ")).collect();
    assert_eq!(code.len(), 4 * lines.len());
    lines
}
