//! Finds or builds the `regraft` binary and the examples.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use serde::Deserialize;

use crate::sources::workspace;

/// A failed build is remembered, so that each test does not try it again.
type Built = OnceLock<Result<PathBuf, String>>;

/// The binary that `REGRAFT` names, relative to the workspace, or else a fresh build in this program's own profile.
pub fn binary() -> &'static Path {
    static BINARY: Built = OnceLock::new();
    once(&BINARY, || env::var_os("REGRAFT").map_or_else(build, |path| Ok(workspace().join(path))))
}

/// One of the example tools, from beside [`binary`].
#[track_caller]
pub fn example(name: &str) -> PathBuf {
    let path = binary().with_file_name("examples").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --examples`", path.display());
    path
}

/// The crate `regraft`, in this program's own profile. Its dependencies lie beside it.
pub fn library() -> &'static Path {
    static LIBRARY: Built = OnceLock::new();
    let is_library =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("libregraft-"));
    once(&LIBRARY, || artifacts()?.into_iter().find(is_library).ok_or_else(|| "cargo made no library".to_owned()))
}

/// The binary that `REGRAFT_AARCH64` names, or else a fresh build of regraft for AArch64 Linux.
/// That is optimised only if this program is.
pub fn aarch64_binary() -> &'static Path {
    static BINARY: Built = OnceLock::new();
    let profile = (!cfg!(debug_assertions)).then_some("--release");
    let build =
        || Ok(output_of(Command::new(workspace().join("scripts/cross-build")).args(profile))?.trim_end().into());
    once(&BINARY, || env::var_os("REGRAFT_AARCH64").map_or_else(build, |path| Ok(workspace().join(path))))
}

/// The same of the example `scenarios`, stripped, which lends its probes to AArch64 targets.
pub fn aarch64_scenarios() -> &'static Path {
    static TOOL: Built = OnceLock::new();
    once(&TOOL, || {
        let built = output_of(Command::new(workspace().join("scripts/cross-build")).arg("--example=scenarios"))?;
        built.lines().find(|path| path.ends_with("/scenarios")).map(PathBuf::from).ok_or("cargo made no example".into())
    })
}

fn once(built: &'static Built, build: impl FnOnce() -> Result<PathBuf, String>) -> &'static Path {
    built.get_or_init(build).as_ref().unwrap_or_else(|error| panic!("cannot build regraft: {error}"))
}

fn build() -> Result<PathBuf, String> {
    artifacts()?.into_iter().find(|path| path.ends_with("regraft")).ok_or_else(|| "cargo made no binary".to_owned())
}

fn artifacts() -> Result<Vec<PathBuf>, String> {
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }

    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--message-format=json-render-diagnostics"]);
    if cfg!(debug_assertions) {
        // Dependencies then have the features that `cargo test --workspace` built them with.
        cargo.args(["--workspace", "--bin=regraft", "--examples"]);
    } else {
        cargo.args(["--release", "--package=regraft", "--bin=regraft", "--examples"]);
    }
    let messages = output_of(&mut cargo)?;
    Ok(messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .flat_map(|it| it.filenames)
        .collect())
}

fn output_of(command: &mut Command) -> Result<String, String> {
    let output =
        command.current_dir(workspace()).stderr(Stdio::inherit()).output().map_err(|error| error.to_string())?;
    if !output.status.success() {
        return Err(format!("{} ended with {}", command.get_program().display(), output.status));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
