//! Gives one file to `regraft count`.

use std::fs;
use std::path::{Path, PathBuf};

use regraft_tests::document::Document;
use regraft_tests::process::Run;
use regraft_tests::product;
use serde::{Deserialize, Serialize};

use crate::system::{System, below};

/// Words of the refusals that `docs/limits.md` promises. Any other is a fault.
const REFUSALS: [&str; 1] = ["Go program"];

/// What became of a file. It is kept as JSON, and stands until regraft or the file changes.
#[derive(Default, Deserialize, Serialize)]
pub struct Rewrite {
    pub file: PathBuf,
    pub bytes: u64,
    pub procedures: usize,
    pub skipped: Vec<Skipped>,
    pub refusal: Option<String>,
    pub fault: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Skipped {
    pub name: String,
    pub reason: String,
}

impl Rewrite {
    pub fn of(system: &System, file: &Path) -> Self {
        let input = below(&system.root, file);
        let record = below(&system.folder.join("results"), file).with_added_extension("json");
        let rewrite = Self::recall(&record, &[&input, product::binary()]).unwrap_or_else(|| {
            let rewrite = Self::attempt(file, &input, &below(&system.layer(), file));
            make_room_for(&record);
            fs::write(&record, serde_json::to_vec(&rewrite).expect("paths are text")).expect("the folder is writable");
            rewrite
        });
        rewrite.fault.iter().for_each(|fault| println!("FAULT {fault}"));
        rewrite
    }

    fn recall(record: &Path, sources: &[&Path]) -> Option<Self> {
        let time = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let is_fresh = sources.iter().all(|source| time(source) < time(record));
        serde_json::from_slice(&fs::read(record).ok().filter(|_| is_fresh)?).ok()
    }

    fn attempt(file: &Path, input: &Path, output: &Path) -> Self {
        make_room_for(output);
        let count = Run::new(product::binary(), Path::new("/")).args(["count", "--format=json", "--data=/run/counts"]);
        let outcome = count.arg(input).arg("-o").arg(output).attempt();
        let mut rewrite = Self { file: file.to_owned(), ..Self::default() };
        if outcome.status.success() && !outcome.stderr.contains("panicked") {
            rewrite.bytes = input.metadata().map_or(0, |file| file.len());
            for procedure in Document::parse(&outcome.stdout).components.remove(0).procedures {
                rewrite.procedures += 1;
                rewrite.skipped.extend(procedure.skipped.map(|reason| Skipped { name: procedure.name, reason }));
            }
        } else if let Some(words) = REFUSALS.iter().find(|words| outcome.stderr.contains(*words)) {
            rewrite.refusal = Some(words.to_string());
        } else {
            rewrite.fault = Some(outcome.to_string());
        }
        rewrite
    }
}

fn make_room_for(path: &Path) {
    fs::create_dir_all(path.parent().expect("it is in a folder")).expect("the folder is writable");
    _ = fs::remove_file(path);
}
