//! Releases of Debian, for their C libraries and for programs that Debian 12 lacks.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use crate::folder::Folder;
use crate::process::Run;
use crate::sources::workspace;

/// A release of Debian for x86-64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// Debian 12, which the tests run on, with glibc 2.36.
    Bookworm,
    /// Debian 13, with glibc 2.41.
    Trixie,
    /// The unstable branch, with glibc 2.43 or later.
    Sid,
}

impl Release {
    /// From the oldest to the newest.
    pub const ALL: [Self; 3] = [Self::Bookworm, Self::Trixie, Self::Sid];

    /// Debian's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
            Self::Sid => "sid",
        }
    }

    /// The release with this name.
    #[track_caller]
    pub fn named(name: &str) -> Self {
        Self::ALL.into_iter().find(|release| release.name() == name).unwrap_or_else(|| panic!("{name} is no release"))
    }

    /// Where its packages are unpacked. They are fetched on first use.
    #[track_caller]
    pub fn root(self) -> PathBuf {
        static UNPACKED: [OnceLock<bool>; Release::ALL.len()] = [const { OnceLock::new() }; Release::ALL.len()];
        if self == Self::Bookworm {
            return PathBuf::from("/");
        }
        let mut script = Command::new(workspace().join("scripts/debian-root"));
        let unpack = || script.arg(self.name()).status().is_ok_and(|end| end.success());
        assert!(*UNPACKED[self as usize].get_or_init(unpack), "{self} is missing: scripts/debian-root failed");
        workspace().join("target/releases").join(self.name()).join("root").canonicalize().expect("it was unpacked")
    }

    /// `command`, a C or C++ compiler with flags, changed so that its programs use this release's C library.
    /// [`Folder::run`] does this for a command that starts like `trixie:gcc`.
    #[track_caller]
    pub fn compiler(self, command: &str) -> String {
        let libraries = self.libraries();
        let libraries = libraries.display();
        if self == Self::Bookworm {
            command.to_owned()
        } else if command.split_whitespace().any(|flag| flag == "-static" || flag == "-static-pie") {
            format!("{command} -B{libraries} -L{libraries}")
        } else {
            // Unlike DT_RUNPATH, DT_RPATH also holds for what the program's libraries need.
            format!("{command} -Wl,--dynamic-linker={libraries}/{LOADER},--disable-new-dtags,-rpath,{libraries}")
        }
    }

    /// The command that runs one of this release's programs, such as `usr/bin/perl`, through its own loader.
    #[track_caller]
    pub fn run(self, folder: &Folder, program: &str) -> Run {
        let libraries = self.libraries();
        let loader = Run::new(&libraries.join(LOADER), folder.root());
        loader.arg("--library-path").arg(libraries).arg(self.root().join(program))
    }

    #[track_caller]
    fn libraries(self) -> PathBuf {
        self.root().join("usr/lib/x86_64-linux-gnu")
    }
}

const LOADER: &str = "ld-linux-x86-64.so.2";

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
