//! The examples that end each `--help`.

use clap::Command;

/// What it is for, and the command line.
type Example = (&'static str, &'static str);

const FIRST_STEPS: &[Example] = &[
    ("See where a command spends its instructions", "regraft count -- gzip -k notes.txt && regraft report"),
    ("See why a process is stuck", "regraft hang -p 4242"),
    ("See a command's flags, and more examples", "regraft count --help"),
];

const BY_COMMAND: &[(&str, &[Example])] = &[
    (
        "inspect",
        &[
            ("List a procedure's IR", "regraft inspect ./server --only main"),
            ("Draw its control flow", "regraft inspect ./server --only main --format dot | dot -Tsvg > main.svg"),
            ("Look into a loaded library", "regraft inspect -p 4242 --component 'libc.so*' --only malloc"),
        ],
    ),
    (
        "rewrite",
        &[
            ("Move every procedure", "regraft rewrite ./server -o moved"),
            ("Also list each, and why any was skipped", "regraft rewrite ./server -o moved --format json"),
        ],
    ),
    (
        "count",
        &[
            ("A command", "regraft count -- gzip -k notes.txt && regraft report"),
            ("A file, which then counts whenever it runs", "regraft count ./server -o counted"),
            ("Some procedures of a running process", "regraft count -p 4242 --only 'handle_*' --for 10s"),
        ],
    ),
    (
        "cover",
        &[
            ("A program that a command runs", "regraft cover --child solver -- make test && regraft report"),
            ("A copy of a running process", "regraft cover -p 4242 --reflect --for 10s"),
        ],
    ),
    (
        "trace",
        &[
            ("A command, as a picture", "regraft trace -- ls && regraft report --format flamegraph > calls.svg"),
            ("Calls with their values", "regraft trace -p 4242 --only 'handle_*' --arguments 2 --results --for 10s"),
        ],
    ),
    (
        "optimize",
        &[
            ("First count a typical run", "regraft count ./solver -o counted && ./counted"),
            ("Then lay the original out", "regraft optimize ./solver -o faster"),
        ],
    ),
    (
        "report",
        &[
            ("The hottest procedures, with their blocks", "regraft report --top 5 --blocks"),
            ("What only the newer run reached", "regraft report new --minus old"),
            ("Coverage for CI", "regraft report --format lcov --fail-under 80% > coverage.info"),
        ],
    ),
    ("reset", &[("Leave out a server's start-up", "regraft reset regraft.data")]),
    (
        "detach",
        &[
            ("Leave counters in a process", "regraft count -p 4242 --keep"),
            ("Take them out later", "regraft detach -p 4242 && regraft report"),
        ],
    ),
    ("translate", &[("One procedure", "regraft translate ./solver --only score --to aarch64 -o score.o")]),
    ("ps", &[("This machine", "regraft ps"), ("Another one", "regraft ps --host ops@web1 --format json")]),
    (
        "reflect",
        &[
            ("A copy that takes requests on a port of its own", "regraft reflect -p 4242 --listen"),
            ("A call that cannot harm the original", "regraft reflect -p 4242 --call 'getenv(\"HOME\")'"),
        ],
    ),
    (
        "dump",
        &[
            ("A core for gdb, or for `resume`", "regraft dump -p 4242 -o server.core"),
            ("A compressed one, from another machine", "regraft dump --host ops@web1 -p 4242 -o server.core.zst"),
        ],
    ),
    ("resume", &[("Bring a server back, on a port of its own", "regraft resume server.core --listen")]),
    (
        "leaks",
        &[
            ("What is lost, and what grows", "regraft leaks -p 4242 --over 30s"),
            ("A dump, for CI", "regraft leaks server.core --fail-on-finding"),
        ],
    ),
    (
        "scan",
        &[
            ("Text in a process", "regraft scan -p 4242 --text 'Authorization:'"),
            ("Bytes in a dump", "regraft scan server.core --bytes 'de ad be ef'"),
        ],
    ),
    (
        "threads",
        &[
            ("Threads, grouped by their stacks", "regraft threads -p 4242"),
            ("Each thread of a dump, with its registers", "regraft threads server.core --full"),
        ],
    ),
    (
        "hang",
        &[
            ("A process, and those that it waits for", "regraft hang -p 4242"),
            ("The waits as a picture", "regraft hang -p 4242 --format dot | dot -Tsvg > waits.svg"),
        ],
    ),
    (
        "watch",
        &[
            ("Dump it if it crashes or hangs", "regraft watch -p 4242 --on-crash --on-hang 5s"),
            ("Search a command for leaks when it ends", "regraft watch --on-exit any --leaks -- ./solver"),
        ],
    ),
    ("serve", &[("Run `regraft serve` on web1, as its client", "regraft ps --host ops@web1")]),
    (
        "completions",
        &[
            ("For this shell, if it is bash", "regraft completions bash > regraft.bash && source regraft.bash"),
            ("For zsh, to put in a folder of $fpath", "regraft completions zsh > _regraft"),
        ],
    ),
];

pub fn add(regraft: Command) -> Command {
    BY_COMMAND.iter().fold(regraft.after_help(text(FIRST_STEPS)), |regraft, (name, examples)| {
        regraft.mut_subcommands(|it| if it.get_name() == *name { it.after_help(text(examples)) } else { it })
    })
}

fn text(examples: &[Example]) -> String {
    let examples = examples.iter().map(|(purpose, line)| format!("  # {purpose}\n  {line}"));
    format!("Examples:\n{}", Vec::from_iter(examples).join("\n"))
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    #[test]
    fn every_command_has_an_example() {
        for command in super::super::command().get_subcommands() {
            assert!(command.get_after_help().is_some(), "{}", command.get_name());
        }
    }

    #[test]
    fn every_example_is_correct_usage() {
        for (_, line) in BY_COMMAND.iter().flat_map(|(_, examples)| *examples).chain(FIRST_STEPS) {
            let words = shlex::split(line).unwrap();
            for command in words.split(|word| ["&&", "|", ">"].contains(&&**word)).filter(|it| it[0] == "regraft") {
                let error = super::super::command().try_get_matches_from(command).err();
                assert!(error.as_ref().is_none_or(|it| it.kind() == ErrorKind::DisplayHelp), "{line}: {error:?}");
            }
        }
    }
}
