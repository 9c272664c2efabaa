//! The sets of programs and libraries that are swept.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::release::Release;
use regraft_tests::sources::workspace;

use crate::matrix;

/// The endings of most files that packages have, which need not be opened.
const TEXT: [&str; 12] = ["gz", "h", "html", "js", "json", "mo", "pm", "png", "py", "pyc", "svg", "yaml"];

/// Where a system's files come from.
#[derive(Clone, Copy)]
pub enum Kind {
    /// This machine.
    Host,
    /// Unpacked arm64 packages, which run under qemu-user.
    Arm64,
    /// Unpacked packages of a newer release, which run through their own loader.
    Newer(Release),
    /// Programs that the sweep builds with musl, and that library.
    Musl,
    /// Programs that it builds with many compilers, linkers and flags.
    Matrix,
}

impl Kind {
    pub const ALL: [Self; 6] =
        [Self::Host, Self::Arm64, Self::Newer(Release::Trixie), Self::Newer(Release::Sid), Self::Musl, Self::Matrix];

    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "x86_64",
            Self::Arm64 => "aarch64",
            Self::Newer(release) => release.name(),
            Self::Musl => "musl",
            Self::Matrix => "matrix",
        }
    }

    /// The command that runs one of its programs in a trial, where its root is `/run/system`.
    pub fn runner(self, program: &Path) -> String {
        const LIBRARIES: &str = "/run/system/usr/lib/x86_64-linux-gnu";
        let inside = below(Path::new("/run/system"), program);
        let inside = inside.display();
        match self {
            Self::Host => program.display().to_string(),
            Self::Arm64 => format!("qemu-aarch64 -cpu {} -L /run/system {inside}", Cpu::CortexA53),
            Self::Newer(_) => format!("{LIBRARIES}/ld-linux-x86-64.so.2 --library-path {LIBRARIES} {inside}"),
            Self::Musl => format!("/run/system/{} {inside}", matrix::MUSL),
            Self::Matrix => inside.to_string(),
        }
    }

    /// How its programs name one of its files in a trial.
    pub fn path_in_trial(self, file: &Path) -> PathBuf {
        if matches!(self, Self::Host | Self::Arm64) { file.to_owned() } else { below(Path::new("/run/system"), file) }
    }

    /// The command that runs its dynamic loader.
    pub fn loader(self) -> String {
        match self {
            Self::Newer(_) => self.runner(Path::new("/")).trim_end_matches("/run/system/").to_owned(),
            Self::Host | Self::Arm64 | Self::Musl | Self::Matrix => self.runner(Path::new("/usr/bin/ld.so")),
        }
    }
}

/// A set of programs and libraries that run together.
pub struct System {
    pub kind: Kind,
    pub root: PathBuf,
    /// As the system itself names them, without symbolic links.
    pub files: Vec<PathBuf>,
    /// Where the sweep keeps what it made of them.
    pub folder: PathBuf,
}

impl System {
    pub fn of(kind: Kind) -> Self {
        let sweep = Folder::at(workspace()).child("target/sweep");
        let folder = sweep.child(kind.name());
        let script = |name: &str| Run::new(&workspace().join("scripts").join(name), workspace());
        let root = match kind {
            Kind::Host => PathBuf::from("/"),
            Kind::Arm64 => {
                script("arm64-sysroot").arg("tests/sweep/packages-arm64.txt").arg(sweep.path("arm64")).succeed();
                sweep.path("arm64/root")
            }
            Kind::Newer(release) => {
                let unpack = script("debian-root").args(["--list", "tests/sweep/packages-newer.txt"]);
                unpack.arg(sweep.root()).arg(release.name()).succeed();
                folder.path("root")
            }
            Kind::Musl => matrix::build_with_musl(&folder.child("root")),
            Kind::Matrix => matrix::build(&folder.child("root")),
        };
        let paths = match kind {
            Kind::Host => installed(),
            _ => Run::new(Path::new("find"), &root).arg(&root).args(["-type", "f"]).text(),
        };
        let machine = if matches!(kind, Kind::Arm64) { elf::EM_AARCH64 } else { elf::EM_X86_64 };
        let paths = paths.lines().map(Path::new).filter(|path| is_loadable(path, machine.0));
        let paths: BTreeSet<_> = paths.filter_map(|path| fs::canonicalize(path).ok()).collect();
        let mut seen = HashSet::new();
        let files = (paths.iter())
            .filter(|path| path.metadata().is_ok_and(|file| seen.insert((file.dev(), file.ino()))))
            .filter_map(|path| Some(Path::new("/").join(path.strip_prefix(&root).ok()?)))
            .collect();
        Self { kind, root, files, folder: folder.root().to_owned() }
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
