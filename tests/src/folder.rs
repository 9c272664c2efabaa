//! The folder that a test works in.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::claim::require_root;
use crate::document::Document;
use crate::elf::Elf;
use crate::packages::installed;
use crate::process::Run;
use crate::release::Release;
use crate::{product, sources};

/// A scratch folder. Names of files are relative to it, and commands run inside it.
pub struct Folder(PathBuf);

impl Folder {
    /// An existing folder.
    pub fn at(path: &Path) -> Self {
        Self(path.canonicalize().expect("the folder exists"))
    }

    /// A folder inside this one, made if need be.
    pub fn child(&self, name: &str) -> Self {
        let path = self.path(name);
        fs::create_dir_all(&path).expect("the scratch folder is writable");
        Self(path)
    }

    /// The absolute path of this folder.
    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The absolute path of `name`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// A command from words with spaces between them. The first is `regraft`, `rustc`, a path
    /// with a slash in it, or a program of `packages.txt`. A compiler may be written like `trixie:gcc`,
    /// to build for that release's C library.
    #[track_caller]
    pub fn run(&self, line: &str) -> Run {
        if let Some((release, compiler)) = line.split_once(':').filter(|(start, _)| !start.contains([' ', '/'])) {
            return self.run(&Release::named(release).compiler(compiler));
        }
        let mut words = line.split_whitespace();
        let program = match words.next().expect("a command has a program") {
            "regraft" => product::binary().to_owned(),
            "rustc" => PathBuf::from("rustc"),
            path if path.contains('/') => self.path(path.trim_start_matches("./")),
            name @ ("setpriv" | "unshare") => {
                require_root();
                installed(name).to_owned()
            }
            name => installed(name).to_owned(),
        };
        let run = Run::new(&program, &self.0).args(words);
        if line.starts_with("regraft") { run.env("XDG_CACHE_HOME", self.path("cache")) } else { run }
    }

    /// The command that compiles `source`, a path below `programs/`; `compiler` includes flags.
    #[track_caller]
    pub fn compiler(&self, compiler: &str, source: &str, output: &str) -> Run {
        if compiler.contains("-fuse-ld=lld") {
            installed("ld.lld-19");
        }
        let run = self.run(compiler).arg(sources::program(source)).args(["-o", output]);
        if compiler.starts_with("rustc") {
            run.args(["--edition=2024", "--crate-name=program"])
        } else {
            run.arg("-I").arg(sources::program("parts")).args(["-D_GNU_SOURCE", "-pthread"])
        }
    }

    /// Compiles `source`, a path below `programs/`, to `program`.
    #[track_caller]
    pub fn compile(&self, compiler: &str, source: &str) {
        self.compiler(compiler, source, "program").succeed();
    }

    /// Compiles `source` to `program`, and rewrites that to `counted` with counters.
    #[track_caller]
    pub fn compile_and_count(&self, compiler: &str, source: &str) {
        self.compile(compiler, source);
        self.run("regraft count program -o counted").succeed();
    }

    /// The report of the default data folder.
    #[track_caller]
    pub fn report(&self) -> Document {
        self.run("regraft report regraft.data").json()
    }

    /// Runs two programs with no arguments, and compares all that they do.
    #[track_caller]
    pub fn assert_same_behaviour(&self, original: &str, changed: &str) {
        let expected = self.run(original).attempt();
        assert!(!expected.stdout.is_empty(), "the original printed nothing: {expected}");
        self.run(changed).attempt().assert_same_as(&expected);
    }

    /// Copies a file to `name`. Another process does it: a descriptor that we held for writing
    /// would leak into other tests' children, and running the copy would fail with `ETXTBSY`.
    #[track_caller]
    pub fn copy(&self, from: impl AsRef<Path>, name: &str) {
        self.run("cp").arg(from.as_ref()).arg(name).succeed();
    }

    /// The content of a file.
    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// Writes a file that is not going to be run.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).expect("the scratch folder is writable");
    }

    /// Writes a file that can be run.
    pub fn write_program(&self, name: &str, content: &[u8]) {
        self.write("draft", content);
        self.copy("draft", name);
        self.remove("draft");
        self.set_mode(name, 0o755);
    }

    /// Deletes a file.
    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).expect("the file exists");
    }

    /// The permission bits of a file.
    pub fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).expect("the file exists").permissions().mode() & 0o7777
    }

    /// Sets the permission bits of a file.
    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).expect("the file is ours");
    }

    /// The tables of an ELF file.
    #[track_caller]
    pub fn elf(&self, name: &str) -> Elf {
        Elf::parse(&self.read(name))
    }

    /// The relative paths of all files at any depth, sorted.
    pub fn files(&self) -> Vec<String> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.0).expect("the folder exists") {
            let path = entry.expect("the folder can be read").path();
            let name = path.file_name().unwrap_or_default().display();
            if path.is_dir() {
                files.extend(Self::at(&path).files().iter().map(|file| format!("{name}/{file}")));
            } else {
                files.push(name.to_string());
            }
        }
        files.sort();
        files
    }
}
