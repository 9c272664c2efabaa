//! Windows files: CPython's DLL under Wine, beside Debian's build of the same Python.

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::pe::Pe;
use regraft_tests::{wine, workloads};

use crate::measure::best;
use crate::table::Table;

pub fn rows(table: &mut Table) {
    for tool in ["rewrite", "count"] {
        table.row(&format!("windows: {tool} python311.dll"), |folder| run_time(folder, tool));
    }
    table.row("windows: rewriting, beside ELF", rewriting);
}

/// The workload is that of `run time: count python3.11`. The time that Wine and Python take to start is left out.
fn run_time(folder: &Folder, tool: &str) -> String {
    for copy in ["old", "new"] {
        folder.run("cp -r").arg(wine::stock("python")).arg(copy).succeed();
    }
    folder.run(&format!("regraft {tool} old/python311.dll -o new/python311.dll")).succeed();
    let arguments = workloads::long("python3.11", folder);
    let commands = ["old/python.exe", "new/python.exe", "old/python.exe -S -c pass", "new/python.exe -S -c pass"];
    let [old, new, old_start, new_start] = best(7, commands, |line| {
        wine::run(folder, line).args(arguments.iter().filter(|_| !line.contains("-c"))).env("PYTHONHASHSEED", "0")
    })
    .map(|cost| cost.cpu_seconds);
    assert!(tool == "rewrite" || folder.report().executed_blocks() > 500, "the probes recorded too little");
    format!("{:.3}x of {:.2} s", (new - new_start) / (old - old_start), old - old_start)
}

/// Reading a PDB and writing one are included.
fn rewriting(folder: &Folder) -> String {
    let files = [wine::stock("python").join("python311.dll"), installed("python3.11").to_owned()];
    let [windows, linux] = files.each_ref().map(|file| file.to_str().expect("the path is text"));
    let [pe, elf] = best(7, [windows, linux], |file| folder.run("regraft count -o output").arg(file));
    let pe_size = Pe::parse(folder.read(windows)).section(".text").len() as f64;
    let text = folder.elf(linux).text.expect("the file has a .text section");
    let ratio = (pe.wall_seconds / pe_size) / (elf.wall_seconds / (text.end - text.start) as f64);
    format!("{ratio:.2}x of the time for a MiB of Python's code ({:.2} s, {:.2} s)", pe.wall_seconds, elf.wall_seconds)
}
