//! Only the command line prints. The rest returns text, or logs it.

use crate::source::{self, File, is, starts_with};

const MAY_PRINT: [&str; 3] = ["tools/src/cli/", "tools/src/commands/", "tools/src/main.rs"];

fn faults(file: &File) -> Vec<String> {
    let mut faults = Vec::new();
    for run in file.runs().iter().filter(|_| !MAY_PRINT.iter().any(|start| file.path.starts_with(start))) {
        for (at, token) in run.all.iter().enumerate() {
            let is_one_of = |words: &[&str]| words.iter().any(|word| is(token, word));
            let next = run.all.get(at + 1);
            let is_macro = next.is_some_and(|next| is(next, "!"));
            // `.stdout(…)` and `.stderr` are those of a child process.
            let is_function = run.all[..at].last().is_none_or(|last| !is(last, "."))
                && (next.is_some_and(|next| next.to_string() == "()")
                    || starts_with(&run.all[at.saturating_sub(2)..], "::"));
            if is_macro && is_one_of(&["print", "println", "eprint", "eprintln", "dbg"])
                || is_function && is_one_of(&["stdout", "stderr"])
            {
                faults.push(file.fault(token, &format!("`{token}` is for the command line alone; use `log`")));
            }
        }
    }
    faults
}

#[test]
fn only_the_command_line_prints() {
    source::assert_none(source::product().iter().flat_map(faults));
}

#[test]
fn every_way_to_print_is_found() {
    for text in
        ["eprintln!(\"x\")", "dbg!(x)", "writeln!(io::stderr(), \"x\")", "stdout().lock()", "use std::io::stderr;"]
    {
        assert_eq!(faults(&File::new("writer/src/link.rs", text)).len(), 1, "{text}");
        assert!(faults(&File::new("tools/src/cli/console.rs", text)).is_empty(), "{text}");
    }
    let quiet = "log::warn!(\"println!\"); command.stdout(Stdio::null()); let stderr = child.stderr.take();";
    assert!(faults(&File::new("writer/src/link.rs", quiet)).is_empty());
}
