//! Finds or builds the `regraft` binary.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use serde::Deserialize;

use crate::sources::workspace;

/// The binary that `REGRAFT` names, relative to the workspace, or else a fresh release build.
pub fn binary() -> &'static Path {
    static BINARY: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let found = BINARY.get_or_init(|| match env::var_os("REGRAFT") {
        Some(path) => Ok(workspace().join(path)),
        None => build(),
    });
    found.as_ref().unwrap_or_else(|error| panic!("cannot build regraft: {error}"))
}

fn build() -> Result<PathBuf, String> {
    #[derive(Deserialize)]
    struct Artifact {
        executable: PathBuf,
    }

    let output = Command::new(env!("CARGO"))
        .args(["build", "--release", "--package=regraft", "--bin=regraft"])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(workspace())
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| error.to_string())?;
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .find_map(|line| serde_json::from_str::<Artifact>(line).ok())
        .map(|artifact| artifact.executable)
        .ok_or_else(|| format!("cargo made no binary ({})", output.status))
}
