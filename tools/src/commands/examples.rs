//! The examples that end each `--help`.

use clap::Command;

/// The command whose help has it, what it is for, and the command line.
const EXAMPLES: &[(&str, &str, &str)] = &[
    ("regraft", "See where a command spends its instructions", "regraft count -- gzip -k notes.txt && regraft report"),
    ("regraft", "See why a process is stuck", "regraft hang -p 4242"),
    ("regraft", "See a command's flags, and more examples", "regraft count --help"),
    ("inspect", "List a procedure's IR", "regraft inspect ./server --only main"),
    ("inspect", "Draw its control flow", "regraft inspect ./server --only main --format dot | dot -Tsvg > main.svg"),
    ("inspect", "Look into a loaded library", "regraft inspect -p 4242 --component 'libc.so*' --only malloc"),
    ("rewrite", "Move every procedure", "regraft rewrite ./server -o moved"),
    ("rewrite", "Also list each, and why any was skipped", "regraft rewrite ./server -o moved --format json"),
    ("count", "A command", "regraft count -- gzip -k notes.txt && regraft report"),
    ("count", "A file, which then counts whenever it runs", "regraft count ./server -o counted"),
    ("count", "Some procedures of a running process", "regraft count -p 4242 --only 'handle_*' --for 10s"),
    ("cover", "A program that a command runs", "regraft cover --child solver -- make test && regraft report"),
    ("cover", "A copy of a running process", "regraft cover -p 4242 --reflect --for 10s"),
    ("trace", "A command, as a picture", "regraft trace -- ls && regraft report --format flamegraph > calls.svg"),
    ("trace", "Calls with their values", "regraft trace -p 4242 --only 'handle_*' --arguments 2 --results --for 10s"),
    ("optimize", "First count a typical run", "regraft count ./solver -o counted && ./counted"),
    ("optimize", "Then lay the original out", "regraft optimize ./solver -o faster"),
    ("report", "The hottest procedures, with their blocks", "regraft report --top 5 --blocks"),
    ("report", "What only the newer run reached", "regraft report new --minus old"),
    ("report", "Coverage for CI", "regraft report --format lcov --fail-under 80% > coverage.info"),
    ("reset", "Leave out a server's start-up", "regraft reset regraft.data"),
    ("detach", "Leave counters in a process", "regraft count -p 4242 --keep"),
    ("detach", "Take them out later", "regraft detach -p 4242 && regraft report"),
    ("translate", "One procedure", "regraft translate ./solver --only score --to aarch64 -o score.o"),
    ("ps", "This machine", "regraft ps"),
    ("ps", "Another one", "regraft ps --host ops@web1 --format json"),
    ("reflect", "A copy that takes requests on a port of its own", "regraft reflect -p 4242 --listen"),
    ("reflect", "A call that cannot harm the original", "regraft reflect -p 4242 --call 'getenv(\"HOME\")'"),
    ("dump", "A core for gdb, or for `resume`", "regraft dump -p 4242 -o server.core"),
    ("dump", "A compressed one, from another machine", "regraft dump --host ops@web1 -p 4242 -o server.core.zst"),
    ("resume", "Bring a server back, on a port of its own", "regraft resume server.core --listen"),
    ("leaks", "What is lost, and what grows", "regraft leaks -p 4242 --over 30s"),
    ("leaks", "A dump, for CI", "regraft leaks server.core --fail-on-finding"),
    ("scan", "Text in a process", "regraft scan -p 4242 --text 'Authorization:'"),
    ("scan", "Bytes in a dump", "regraft scan server.core --bytes 'de ad be ef'"),
    ("threads", "Threads, grouped by their stacks", "regraft threads -p 4242"),
    ("threads", "Each thread of a dump, with its registers", "regraft threads server.core --full"),
    ("hang", "A process, and those that it waits for", "regraft hang -p 4242"),
    ("hang", "The waits as a picture", "regraft hang -p 4242 --format dot | dot -Tsvg > waits.svg"),
    ("watch", "Dump it if it crashes or hangs", "regraft watch -p 4242 --on-crash --on-hang 5s"),
    ("watch", "Search a command for leaks when it ends", "regraft watch --on-exit any --leaks -- ./solver"),
    ("serve", "Run `regraft serve` on web1, as its client", "regraft ps --host ops@web1"),
    ("completions", "For this shell, if it is bash", "regraft completions bash > regraft.bash && source regraft.bash"),
    ("completions", "For zsh, to put in a folder of $fpath", "regraft completions zsh > _regraft"),
];

pub fn add(command: Command) -> Command {
    let own = EXAMPLES.iter().filter(|(name, ..)| *name == command.get_name());
    let text = String::from_iter(own.map(|(_, purpose, line)| format!("\n  # {purpose}\n  {line}")));
    command.after_help(format!("Examples:{text}")).mut_subcommands(add)
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    #[test]
    fn every_command_has_an_example() {
        for command in super::super::command().get_subcommands() {
            assert!(
                command.get_after_help().is_some_and(|help| help.to_string().contains("# ")),
                "{}",
                command.get_name()
            );
        }
    }

    #[test]
    fn every_example_is_correct_usage() {
        for (.., line) in EXAMPLES {
            let words = shlex::split(line).unwrap();
            for command in words.split(|word| ["&&", "|", ">"].contains(&&**word)).filter(|it| it[0] == "regraft") {
                let error = super::super::command().try_get_matches_from(command).err();
                assert!(error.as_ref().is_none_or(|it| it.kind() == ErrorKind::DisplayHelp), "{line}: {error:?}");
            }
        }
    }
}
