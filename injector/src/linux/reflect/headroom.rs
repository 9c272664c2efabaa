//! How much more memory a process can be given before something is killed.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Pid;
use crate::error::{Result, failure};
use crate::linux::process::{self, Status};

const MIB: u64 = 1 << 20;

/// A memory cgroup's files with its limit and its usage, and the lines of its `memory.stat` that count memory which can
/// be taken back.
type Names = [&'static str; 4];
const FIRST_VERSION: Names =
    ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file ", "total_active_file "];
const SECOND_VERSION: Names = ["memory.max", "memory.current", "inactive_file ", "active_file "];

#[derive(Default)]
pub struct Headroom {
    names: Names,
    /// The cgroups with a limit that the process is in.
    groups: Vec<PathBuf>,
}

impl Headroom {
    pub fn of(pid: Pid) -> Self {
        let text = process::text(pid, "cgroup").unwrap_or_default();
        let path_after = |mark| text.lines().find_map(|line| line.split_once(mark)).map(|(_, path)| path);
        let (names, root, path) = match path_after(":memory:/") {
            Some(path) => (FIRST_VERSION, "/sys/fs/cgroup/memory", path),
            None => (SECOND_VERSION, "/sys/fs/cgroup", path_after("0::/").unwrap_or_default()),
        };
        let folders = Path::new(path).ancestors().map(|group| Path::new(root).join(group));
        let is_limited = |folder: &PathBuf| number(&folder.join(names[0])).is_some_and(|limit| limit < 1 << 62);
        Self { names, groups: folders.filter(is_limited).collect() }
    }

    /// What is left above a reserve, which must last until a copy has been ended.
    pub fn spare(&self) -> u64 {
        let reserve = |limit: u64| (limit / 16).clamp(16 * MIB, 256 * MIB);
        let machine = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let [total, available, swap] =
            ["MemTotal:", "MemAvailable:", "SwapFree:"].map(|key| field(&machine, key) << 10);
        let in_groups = self.groups.iter().filter_map(|group| {
            let [limit, usage, inactive, active] = self.names;
            let (limit, usage) = (number(&group.join(limit))?, number(&group.join(usage))?);
            let stat = fs::read_to_string(group.join("memory.stat")).unwrap_or_default();
            let cache = field(&stat, inactive) + field(&stat, active);
            Some((limit + cache.min(usage)).saturating_sub(usage + reserve(limit)))
        });
        let in_machine = (total != 0).then(|| (available + swap).saturating_sub(reserve(total)));
        in_groups.chain(in_machine).min().unwrap_or(u64::MAX)
    }

    /// Fails unless there is room for `bytes`.
    pub fn require(&self, bytes: u64, purpose: &str) -> Result<()> {
        let spare = self.spare();
        if bytes < spare {
            return Ok(());
        }
        let (needed, place) = (bytes.div_ceil(MIB), self.place());
        Err(failure!(Other, "{purpose} would take {needed} MiB, and {place} has {} MiB to spare", spare / MIB))
    }

    /// Fails if a copy of the process cannot even be made, and warns if it may not last.
    pub fn check_copy(&self, pid: Pid) -> Result<Option<String>> {
        let status = Status::of(pid)?;
        let [tables, private] = ["VmPTE", "RssAnon"].map(|key| status.bytes(key));
        self.require(tables, "a copy's page tables")?;
        let (spare, place) = (self.spare(), self.place());
        Ok((spare < private).then(|| {
            let (private, spare) = (private / MIB, spare / MIB);
            format!("the copy may grow to {private} MiB, and is ended when it has used the {spare} MiB that {place} can spare")
        }))
    }

    fn place(&self) -> &'static str {
        if self.groups.is_empty() { "the machine" } else { "its cgroup" }
    }
}

fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn field(text: &str, key: &str) -> u64 {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}
