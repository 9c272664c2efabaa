//! Builds Windows programs, and runs them under Wine. All tests share one prefix and one server.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{fs, iter};

use crate::folder::Folder;
use crate::packages::installed;
use crate::process::Run;
use crate::sources;

/// The server ends by itself this long after its last program.
const LINGERING: &str = "-p15";

/// A folder of `target/windows/`.
fn kept(name: &str) -> Folder {
    Folder::at(sources::workspace()).child(&format!("target/windows/{name}"))
}

fn with_wine(folder: &Folder, program: &str) -> Run {
    let libraries = [support().root(), installed("libgcc_s_seh-1.dll").parent().expect("a file has a folder")];
    (folder.run(program).env("WINEPREFIX", kept("prefix").root()).env("WINESERVER", installed("wineserver64")))
        .env("WINEPATH", libraries.map(|folder| folder.display().to_string()).join(";"))
        .env("WINEDEBUG", "-all")
        // No prompts to download .NET or a browser, no menu entries, and no debugger after a crash.
        .env("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=")
        .env("DISPLAY", "")
}

/// A command from words with spaces between them. The first is the path of a Windows program.
pub fn run(folder: &Folder, line: &str) -> Run {
    static STARTING: Mutex<()> = Mutex::new(());
    let _turn = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
    // The server and Wine's services are started apart, or they would hold a test's pipes open.
    let succeeds = |run: Run| {
        let status = run.into_command().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
        status.expect("Wine can be started").success()
    };
    let home = kept("prefix");
    if succeeds(with_wine(&home, "wineserver64").arg(LINGERING)) {
        assert!(succeeds(with_wine(&home, "wine64").arg("wineboot")), "Wine cannot make its prefix");
    }
    with_wine(folder, "wine64").args(line.split_whitespace())
}

/// A path below `programs/parts/windows/`.
pub fn part(name: &str) -> PathBuf {
    sources::program("parts/windows").join(name)
}

/// Import libraries, start-up code and `stepper.dll`. They are built again when their sources change.
fn support() -> &'static Folder {
    static SUPPORT: OnceLock<Folder> = OnceLock::new();
    SUPPORT.get_or_init(|| {
        let folder = kept("support");
        // Another run of the tests may be using them.
        let lock = fs::File::create(folder.path("lock")).expect("the folder is writable");
        lock.lock().expect("a file can be locked");
        let sources =
            ["imports.txt", "start.c", "stepper.c"].map(|name| fs::read(part(name)).expect("the part exists"));
        if fs::read(folder.path("sources")).is_ok_and(|built| built == sources.concat()) {
            return folder;
        }
        for line in fs::read_to_string(part("imports.txt")).expect("the list exists").lines() {
            let (library, names) = line.split_once(' ').expect("a library has names");
            let mut definition = format!("LIBRARY {library}.dll\nEXPORTS\n");
            names.split(' ').for_each(|name| _ = writeln!(definition, "{name}"));
            folder.write("library.def", definition);
            folder.run(&format!("llvm-dlltool-19 -m i386:x86-64 -d library.def -l {library}.lib")).succeed();
        }
        folder.run("clang-19 --target=x86_64-pc-windows-msvc -O2 -c -o start.obj").arg(part("start.c")).succeed();
        let stepper = "x86_64-w64-mingw32-gcc-win32 -O1 -shared -D__USE_MINGW_ANSI_STDIO=0 -o stepper.dll";
        folder.run(stepper).arg(part("stepper.c")).succeed();
        folder.write("sources", sources.concat());
        folder
    })
}

/// Compiles and links `output`, which may be a DLL. `build` is a toolchain and then its flags.
///
/// | Toolchain | ABI | Linker | Names |
/// |---|---|---|---|
/// | `gcc` | MinGW | GNU ld | COFF symbols |
/// | `clang` | MinGW | lld | A PDB |
/// | `msvc` | Microsoft's, by Clang | lld-link | A PDB |
#[track_caller]
pub fn compile(folder: &Folder, build: &str, inputs: &[PathBuf], output: &str) {
    let (toolchain, flags) = build.split_once(' ').unwrap_or((build, ""));
    let is_cpp = inputs.iter().any(|input| input.extension().is_some_and(|extension| extension == "cpp"));
    let pdb = Path::new(output).with_extension("pdb").display().to_string();
    let support = support();
    let run = match toolchain {
        "gcc" => folder.run(if is_cpp { "x86_64-w64-mingw32-g++-win32" } else { "x86_64-w64-mingw32-gcc-win32" }),
        "clang" => (folder.run(if is_cpp { "clang++-19" } else { "clang-19" }))
            .args([
                "--target=x86_64-w64-mingw32",
                "-fuse-ld=lld",
                "-g",
                "-gcodeview",
                "-s",
                &format!("-Wl,--pdb={pdb}"),
                "-L",
            ])
            .arg(installed("libgcc_s_seh-1.dll").parent().expect("a file has a folder")),
        "msvc" => {
            installed("lld-link-19");
            let libraries = support.files().into_iter().filter(|file| file.ends_with(".lib") && file != "stepper.lib");
            (folder.run("clang-19 --target=x86_64-pc-windows-msvc -fuse-ld=lld -nostdlib -g -gcodeview"))
                .args(iter::once("start.obj".to_owned()).chain(libraries).map(|file| support.path(&file)))
        }
        other => panic!("there is no toolchain {other}"),
    };
    let run = run.args(flags.split_whitespace()).arg("-I").arg(part("")).args(inputs).arg(support.path("stepper.lib"));
    run.args(output.ends_with(".dll").then_some("-shared")).args(["-o", output]).succeed();
}

/// The folder of a program that Microsoft's tools built. It is fetched on first use.
#[track_caller]
pub fn stock(name: &str) -> PathBuf {
    let fetched = Command::new(sources::workspace().join("scripts/windows-program")).arg(name).status();
    assert!(fetched.is_ok_and(|status| status.success()), "{name} is missing: scripts/windows-program failed");
    kept(name).root().to_owned()
}
