//! The programs and libraries of one instruction set.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf;
use regraft_tests::architecture::Architecture;
use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::sources::workspace;

/// The endings of most files that packages have, which need not be opened.
const TEXT: [&str; 12] = ["gz", "h", "html", "js", "json", "mo", "pm", "png", "py", "pyc", "svg", "yaml"];

/// This machine, or unpacked packages of another.
pub struct System {
    pub architecture: Architecture,
    pub root: PathBuf,
    /// As the system itself names them, without symbolic links.
    pub files: Vec<PathBuf>,
    /// Where the sweep keeps what it made of them.
    pub folder: PathBuf,
}

impl System {
    pub fn of(architecture: Architecture) -> Self {
        let sweep = Folder::at(workspace()).child("target/sweep");
        let (root, machine, paths) = match architecture {
            Architecture::X86_64 => (PathBuf::from("/"), elf::EM_X86_64, installed()),
            Architecture::Aarch64(_) => {
                let unpack = Run::new(&workspace().join("scripts/arm64-sysroot"), workspace());
                unpack.arg("tests/sweep/packages-arm64.txt").arg(sweep.path("arm64")).succeed();
                let root = sweep.path("arm64/root");
                let paths = Run::new(Path::new("find"), &root).arg(&root).args(["-type", "f"]).text();
                (root, elf::EM_AARCH64, paths)
            }
        };
        let paths = paths.lines().map(Path::new).filter(|path| is_loadable(path, machine.0));
        let paths: BTreeSet<_> = paths.filter_map(|path| fs::canonicalize(path).ok()).collect();
        let mut seen = HashSet::new();
        let files = (paths.iter())
            .filter(|path| path.metadata().is_ok_and(|file| seen.insert((file.dev(), file.ino()))))
            .filter_map(|path| Some(Path::new("/").join(path.strip_prefix(&root).ok()?)))
            .collect();
        Self { architecture, root, files, folder: sweep.child(architecture.name()).root().to_owned() }
    }

    /// A tree like the system's own, of the rewritten files.
    pub fn layer(&self) -> PathBuf {
        self.folder.join("counted")
    }
}

/// Where `file` is in a tree that starts at `root`.
pub fn below(root: &Path, file: &Path) -> PathBuf {
    root.join(file.strip_prefix("/").unwrap_or(file))
}

/// A line for each path that a package owns.
fn installed() -> String {
    let query = || Run::new(Path::new("dpkg-query"), workspace());
    let packages = query().args(["--show", "--showformat=${binary:Package} ${db:Status-Status}\n"]).text();
    query().arg("--listfiles").args(packages.lines().filter_map(|line| line.strip_suffix(" installed"))).text()
}

/// Whether it is a 64-bit program or library for `machine`. A file of debug information only looks like one.
fn is_loadable(path: &Path, machine: u16) -> bool {
    let mut header = [0; 20];
    let half = |header: &[u8], at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
    !path.extension().is_some_and(|ending| TEXT.iter().any(|text| ending == *text))
        && path.symlink_metadata().is_ok_and(|file| file.is_file())
        && !path.starts_with("/usr/lib/debug")
        && File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && header.starts_with(b"\x7fELF\x02\x01")
        && [elf::ET_EXEC.0, elf::ET_DYN.0].contains(&half(&header, 16))
        && half(&header, 18) == machine
}
