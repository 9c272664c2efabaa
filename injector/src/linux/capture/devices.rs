//! The device, driver and file system behind a file, and the kernel's modules.

use std::collections::HashMap;
use std::fs;

use crate::Pid;
use crate::linux::process;
use crate::requests::capture::{Device, Module};

/// It remembers its answers, since most files are on one device.
#[derive(Default)]
pub struct Devices {
    described: HashMap<(&'static str, (u32, u32)), Device>,
    /// By the id of a mount, which is the same for every process.
    file_systems: HashMap<String, Option<String>>,
}

impl Devices {
    /// `class` is `char` or `block`.
    pub fn describe(&mut self, class: &'static str, number: (u32, u32)) -> Device {
        let describe = || {
            let folder = format!("/sys/dev/{class}/{}:{}", number.0, number.1);
            let target = |link: &str| {
                Some(fs::read_link(format!("{folder}{link}")).ok()?.file_name()?.to_string_lossy().into_owned())
            };
            // A partition has its disk's driver.
            let driver = target("/device/driver").or_else(|| target("/../device/driver").filter(|_| class == "block"));
            Device { number, name: target(""), driver: driver.or_else(|| owner_of_major(class, number.0)) }
        };
        self.described.entry((class, number)).or_insert_with(describe).clone()
    }

    /// Its type, and its source if that says more: `nfs4 server:/export`.
    pub fn file_system(&mut self, thread: Pid, mount: &str) -> Option<String> {
        let find = || {
            let table = process::text(thread, "mountinfo").ok()?;
            let line = table.lines().find(|line| line.split(' ').next() == Some(mount))?;
            let mut words = line.split_once(" - ")?.1.split(' ');
            let (kind, source) = (words.next()?, words.next()?);
            Some(if source.contains(':') { format!("{kind} {source}") } else { kind.to_owned() })
        };
        self.file_systems.entry(mount.to_owned()).or_insert_with(find).clone()
    }
}

fn owner_of_major(class: &str, major: u32) -> Option<String> {
    let text = fs::read_to_string("/proc/devices").ok()?;
    let (characters, blocks) = text.split_once("Block devices:")?;
    let mut entries =
        if class == "char" { characters } else { blocks }.lines().filter_map(|it| it.trim().split_once(' '));
    entries.find(|(number, _)| number.parse() == Ok(major)).map(|(_, name)| name.to_owned())
}

/// The loaded kernel modules. A kernel without `/proc/modules` has none.
pub fn modules() -> Vec<Module> {
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        Some(Module { name: words.next()?.to_owned(), size: words.next()?.parse().ok()? })
    };
    fs::read_to_string("/proc/modules").unwrap_or_default().lines().filter_map(parse).collect()
}
