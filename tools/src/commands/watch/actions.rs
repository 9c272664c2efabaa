//! What is done with each catch.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Error, Result, bail, ensure};
use regraft::diagnose::{Catch, Examiner};
use regraft::internal::cli::{console, units};
use regraft::internal::{PrivateFile, default_folder, queries};
use regraft::live::Process;
use regraft::reflect::{DumpOptions, Snapshot};

use super::super::heap_view;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Actions [default: --dump]")]
pub struct Arguments {
    /// Save a dump, with what `hang` says of it
    #[arg(long)]
    dump: bool,
    /// Save what `leaks` says
    #[arg(long)]
    leaks: bool,
    /// Keep the copy, until it is killed
    #[arg(long)]
    keep: bool,
    /// Run a shell command, with the copy's id in place of {} and in $REGRAFT_COPY
    #[arg(long, value_name = "COMMAND")]
    run: Option<String>,
    /// The folder to save in [default: $REGRAFT_DATA, else ./regraft.data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Compress dumps with zstd
    #[arg(long)]
    compress: bool,
    /// Save no dump that could leave less free than this
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = units::size)]
    min_free: u64,
    /// Look here for separate debug files, before /usr/lib/debug; may repeat
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

pub struct Actions<'a> {
    arguments: &'a Arguments,
    folder: PathBuf,
    /// In the name of the last files.
    number: u32,
}

impl Arguments {
    /// A folder that cannot be written should show now, and not when the process crashes.
    pub fn prepare(&self) -> Result<Actions<'_>> {
        let folder = self.data.clone().unwrap_or_else(default_folder);
        if self.dumps() || self.leaks {
            let writable = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder));
            writable.with_context(|| format!("cannot write in {}", folder.display()))?;
        }
        Ok(Actions { arguments: self, folder, number: 0 })
    }

    fn examiner(&self) -> Examiner {
        self.debug_dir.iter().fold(Examiner::new(), Examiner::debug_dir)
    }

    fn dumps(&self) -> bool {
        self.dump || !(self.leaks || self.keep || self.run.is_some())
    }
}

impl Actions<'_> {
    /// One that fails does not keep the others from being done.
    pub fn perform(&mut self, catch: Catch) -> Vec<Error> {
        let (arguments, stem) =
            (self.arguments, self.next_stem(catch.snapshot().pid(), &format!("{:?}", catch.cause())));
        catch.snapshot().warnings().iter().for_each(|warning| console::warn(warning));
        let mut outcomes = Vec::new();
        let core = stem.with_extension(if arguments.compress { "core.zst" } else { "core" });
        if arguments.dumps() {
            outcomes.push(self.dump(catch.snapshot(), &core));
            let diagnosis = catch.diagnose(&arguments.examiner());
            console::note(&diagnosis.summary);
            let report = format!("Caught: {}.\n{diagnosis}", catch.reason());
            outcomes.push(self.save(&stem.with_extension("hang.txt"), report.as_bytes()));
        }
        if arguments.leaks {
            outcomes.push(self.leaks(catch.snapshot(), &stem.with_extension("leaks.txt")));
        }
        if arguments.keep || arguments.run.is_some() {
            outcomes.push(self.use_copy(catch, Some(&*core).filter(|core| core.exists())));
        }
        outcomes.into_iter().filter_map(Result::err).collect()
    }

    /// A process with a thread that cannot be stopped cannot be copied, but it can be examined.
    pub fn perform_without_copy(&mut self, process: &Process, cause: regraft::Error) -> Vec<Error> {
        let path = self.next_stem(process.pid(), "busy").with_extension("hang.txt");
        let report = || {
            let diagnosis = self.arguments.examiner().diagnose(std::slice::from_ref(process))?;
            console::note(&diagnosis.summary);
            self.save(&path, diagnosis.to_string().as_bytes())
        };
        [cause.into()].into_iter().chain(self.arguments.dumps().then(report).and_then(Result::err)).collect()
    }

    /// Such as `4242-001-crash`, with a number that no file of this process has.
    fn next_stem(&mut self, pid: u32, cause: &str) -> PathBuf {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let prefix = format!("{pid}-");
        let numbers =
            entries.filter_map(|it| it.file_name().to_str()?.strip_prefix(&prefix)?.split('-').next()?.parse().ok());
        self.number = numbers.fold(self.number, u32::max).saturating_add(1);
        self.folder.join(format!("{prefix}{:03}-{}", self.number, cause.to_lowercase()))
    }

    fn dump(&self, snapshot: &Snapshot, path: &Path) -> Result<()> {
        let size = queries::dump_size(snapshot);
        let (free, spare) = (free_bytes(&self.folder), self.arguments.min_free);
        if let Some(free) = free.filter(|&free| free < size.saturating_add(spare)) {
            let [size, free, spare] = [size, free, spare].map(|bytes| bytes.div_ceil(1 << 20));
            bail!(
                "no dump is saved: it may take {size} MiB of the {free} MiB that are free, and --min-free is {spare} MiB"
            );
        }
        snapshot.dump(path, &DumpOptions::default().compress(self.arguments.compress))?;
        console::note(&format!("saved {}", path.display()));
        Ok(())
    }

    fn leaks(&self, snapshot: &Snapshot, path: &Path) -> Result<()> {
        let mut text = Vec::new();
        heap_view::write_text(&mut text, &snapshot.leaks()?, None)?;
        self.save(path, &text)
    }

    fn save(&self, path: &Path, text: &[u8]) -> Result<()> {
        let write = || {
            let mut output = PrivateFile::create(path)?;
            output.file.write_all(text)?;
            output.publish()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        console::note(&format!("saved {}", path.display()));
        Ok(())
    }

    fn use_copy(&self, catch: Catch, core: Option<&Path>) -> Result<()> {
        let (reason, pid) = (catch.reason().to_owned(), catch.snapshot().pid());
        // A process that is exiting has no copy, but the command may want its dump.
        let copy = catch.into_copy();
        let id = copy.as_ref().ok().and_then(Snapshot::copy_pid).map(|id| id.to_string()).unwrap_or_default();
        let ran = self.arguments.run.as_ref().map(|line| {
            let mut command = Command::new("/bin/sh");
            command.arg("-c").arg(line.replace("{}", &id)).stdin(Stdio::null());
            command.env("REGRAFT_COPY", &id).env("REGRAFT_PID", pid.to_string()).env("REGRAFT_REASON", reason);
            let status =
                command.env("REGRAFT_DUMP", core.unwrap_or(Path::new(""))).status().context("cannot run /bin/sh")?;
            ensure!(status.success(), "the command ended with {status}");
            Ok(())
        });
        if self.arguments.keep {
            console::note(&format!("kept the copy {}; kill it when you are done", copy?.keep()?));
        }
        ran.unwrap_or(Ok(()))
    }
}

fn free_bytes(folder: &Path) -> Option<u64> {
    use std::os::fd::AsRawFd;
    let folder = fs::File::open(folder).ok()?;
    // SAFETY: the structure is plain integers, and the call writes no more than it.
    let (result, space) = unsafe {
        let mut space: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(folder.as_raw_fd(), &raw mut space), space)
    };
    (result == 0).then(|| space.f_bavail.saturating_mul(space.f_frsize))
}
