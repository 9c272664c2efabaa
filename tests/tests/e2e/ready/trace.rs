//! What `trace` records.

use std::collections::BTreeSet;

use regraft_tests::architecture::Architecture::{self, X86_64};
use regraft_tests::claims;
use regraft_tests::folder::Folder;

use super::{prepare, report};

claims![
    calls_nest_however_they_end: Architecture::ALL,
    calls_nest_when_the_catcher_is_not_traced,
    calls_nest_after_a_jump_that_has_no_landing,
    a_handler_that_leaves_by_an_unseen_jump_has_an_unknown_caller,
    a_handler_has_an_unknown_caller_if_nothing_shows_that_the_interrupted_call_goes_on,
    a_report_has_doubts_if_a_jump_may_land_in_a_skipped_procedure,
    signals_may_interrupt_any_probe: Architecture::ALL,
    no_call_is_lost_by_threads_and_forks: ["gcc -O2", "gcc -O2 -static"],
    calls_nest_across_components,
    calls_nest_through_retpolines: [
        "gcc -O2 -fcf-protection=none -mindirect-branch=thunk -mfunction-return=thunk",
        "gcc -O2 -fcf-protection=none -mindirect-branch=thunk-inline -mfunction-return=thunk-inline",
        "gcc -O2 -fcf-protection=none -mindirect-branch=thunk -DFRAMELESS",
        "clang-19 -O2 -mretpoline",
    ],
    times_are_those_of_the_clock: Architecture::ALL,
    past_its_limit_a_trace_says_how_much_it_dropped,
    a_program_that_cannot_record_runs_on,
    a_trace_is_reset_only_when_nothing_records_in_it,
];

pub(super) const NESTING: (&str, &str) = ("g++ -O2", "subjects/nesting.cpp");
const NAMED: &str = "--only main --only leaf --only inner --only outer --only after --only roomy --only catcher \
                     --only jumper --only tail_caller --only *handler --only raiser --only signals --only worker \
                     --only spawner";

const UNSEEN: &str = "no probe saw the end";

const ESCAPED: &[&str] = &["main;signals;after", "main;signals;raiser;escaping_handler"];
/// For each way, the stacks that are not the start of another.
const STACKS: [(&str, &[&str]); 17] = [
    ("throw", &["main;catcher;outer;inner", "main;catcher;roomy;after"]),
    ("longjmp", &["main;jumper;outer;inner", "main;jumper;roomy;after"]),
    ("tail-call", &["main;after", "main;leaf", "main;tail_caller"]),
    ("signal", &["main;signals;after", "main;signals;raiser;after", "main;signals;raiser;handler;leaf"]),
    ("signal-below", &["main;signals;after", "main;signals;raiser;after", "main;signals;raiser;handler;leaf"]),
    ("signal-above", &["main;signals;after", "main;signals;raiser;after", "main;signals;raiser;handler;leaf"]),
    ("signal-escape", ESCAPED),
    ("escape-from-far-up", ESCAPED),
    ("escape-from-far-down", ESCAPED),
    ("escape-from-own-frame", ESCAPED),
    ("escape-in-thread", &["main", "signals;after", "signals;raiser;escaping_handler"]),
    ("escape-late", &["main;signals;after", "main;signals;raiser;long_handler;leaf"]),
    ("end-in-handler", &["[unknown caller];ending_handler", "main;signals;raiser"]),
    ("thread-exit", &["main", "worker;outer;inner"]),
    ("fork", &["leaf", "main;spawner;after"]),
    ("vfork", &["main;spawner;after", "main;spawner;leaf"]),
    ("crash", &["main;outer;inner"]),
];

fn longest_stacks(folder: &Folder, words: &str) -> Vec<String> {
    let folded = report(folder, &format!("{words} --format folded"));
    let all: BTreeSet<_> = folded.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    let is_longest = |stack: &&&str| !all.iter().any(|other| other.starts_with(&format!("{stack};")));
    all.iter().filter(is_longest).map(ToString::to_string).collect()
}

fn calls_nest_however_they_end(folder: &Folder, architecture: Architecture) {
    prepare(architecture, folder, NESTING, "trace");
    for (way, expected) in STACKS {
        let run = |program| architecture.run(folder, program).arg(way).env("REGRAFT_DATA", way).attempt();
        run("changed").assert_same_as(&run("program"));
        assert_eq!(longest_stacks(folder, &format!("{way} {NAMED}")), expected, "{way}");
        let warnings = folder.run("regraft report").arg(way).succeed().stderr;
        assert!(!warnings.contains(UNSEEN), "{way}: {warnings}");
    }
}

fn calls_nest_when_the_catcher_is_not_traced(folder: &Folder) {
    prepare(X86_64, folder, NESTING, "trace --only outer --only inner --only after");
    for way in ["throw", "longjmp"] {
        folder.run("./changed").arg(way).env("REGRAFT_DATA", way).succeed();
        assert_eq!(longest_stacks(folder, way), ["after", "outer;inner"], "{way}");
    }
}

/// The signal stack is in `main`'s frame, so it lies above the thread's.
fn calls_nest_after_a_jump_that_has_no_landing(folder: &Folder) {
    let source = "#include <pthread.h>\n#include <signal.h>\n#define APART __attribute__((noipa))
        void *place[5]; volatile int sink;
        APART void handler(int signal) { __builtin_longjmp(place, 1); }
        APART void raiser(void) { raise(SIGUSR1), sink++; }
        APART void after(void) { sink++; }
        APART void jumper(void) { if (!__builtin_setjmp(place)) raiser(); after(), sink++; }
        APART void *worker(void *room) {
            sigaltstack(&(stack_t){.ss_sp = room, .ss_size = 1 << 16}, 0), jumper(), jumper();
            return 0;
        }
        int main(void) {
            char room[1 << 16]; pthread_t thread;
            sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_NODEFER}, 0);
            return pthread_create(&thread, 0, worker, room) || pthread_join(thread, 0);
        }";
    folder.run("gcc -O2 -xc - -o program").input(source).succeed();
    folder.run("regraft trace program -o changed").succeed();
    folder.run("./changed").env("REGRAFT_DATA", "jumps").succeed();
    let expected = ["main", "worker;jumper;after", "worker;jumper;raiser;handler"];
    assert_eq!(
        longest_stacks(
            folder,
            "jumps --only main --only worker --only jumper --only after --only raiser --only handler"
        ),
        expected
    );
}

/// The signal stack is in the frame that the jump lands in, so the handler seems to be called from there.
fn a_handler_that_leaves_by_an_unseen_jump_has_an_unknown_caller(folder: &Folder) {
    let source = "#include <signal.h>\n#define APART __attribute__((noipa))
        void *place[5]; volatile int sink;
        APART void leaf(void) { sink++; }
        APART void handler(int signal) { leaf(), __builtin_longjmp(place, 1); }
        APART void inner(void) { raise(SIGUSR1), sink++; }
        APART void outer(void) { inner(), sink++; }
        APART void after(void) { leaf(), sink++; }
        int main(void) {
            char room[30000];
            sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, 0);
            sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK | SA_NODEFER}, 0);
            for (volatile int round = 0; round < 3; round++) {
                if (!__builtin_setjmp(place)) outer();
                after();
            }
        }";
    folder.run("gcc -O2 -xc - -o program").input(source).succeed();
    let callees = "--only leaf --only handler --only inner --only outer --only after";
    for (data, main, root) in [("with-main", "--only main", "main;"), ("without-main", "", "")] {
        folder.run(&format!("regraft trace program -o changed {callees} {main}")).succeed();
        folder.run("./changed").env("REGRAFT_DATA", data).succeed();
        let known = ["after;leaf", "outer;inner"].map(|stack| format!("{root}{stack}"));
        let expected = [&["[unknown caller];handler;leaf".to_owned()][..], &known].concat();
        assert_eq!(longest_stacks(folder, data), expected);
        for format in ["text", "chrome"] {
            let report = folder.run("regraft report --top 0 --format").arg(format).arg(data).succeed();
            assert!(report.text().contains("[unknown caller]") && report.stderr.contains(UNSEEN), "{report}");
        }
    }
}

/// The events are the same as if `waiter` had jumped out to `main`, and that had called `handler`.
fn a_handler_has_an_unknown_caller_if_nothing_shows_that_the_interrupted_call_goes_on(folder: &Folder) {
    let source = "#include <signal.h>\n#include <unistd.h>\n#define APART __attribute__((noipa))
        volatile int sink;
        APART void handler(int signal) { sink++; }
        APART void waiter(void) { raise(SIGUSR1), _exit(0); }
        int main(void) {
            char room[30000];
            sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, 0);
            sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
            waiter(), sink++;
        }";
    folder.run("gcc -O2 -xc - -o program").input(source).succeed();
    folder.run("regraft trace program -o changed --only main --only waiter --only handler").succeed();
    folder.run("./changed").succeed();
    assert_eq!(longest_stacks(folder, ""), ["[unknown caller];handler", "main;waiter"]);
    assert_eq!(folder.report().entries("handler"), 1);
}

/// `after` is deeper in the stack than `jumper`, and no event follows it, so nothing shows that there was a jump.
fn a_report_has_doubts_if_a_jump_may_land_in_a_skipped_procedure(folder: &Folder) {
    let source = r#"#include <setjmp.h>
        #define APART __attribute__((noipa))
        jmp_buf place; volatile int sink;
        APART void jumper(void) { longjmp(place, 1); }
        APART void after(void) { sink++; }
        APART void roomy(void) { volatile char room[999]; room[0] = 1, after(), sink++; }
        int main(void) {
            if (!setjmp(place)) jumper();
            if (sink) __asm__ volatile(".byte " BYTE);
            roomy(), sink++;
        }"#;
    // x86-64 has no instruction 6, so a procedure with that byte is skipped.
    for (byte, is_skipped) in [("0x90", false), ("6", true)] {
        folder.run("gcc -O2 -xc - -o program").input(format!("#define BYTE \"{byte}\"\n{source}")).succeed();
        folder.run("regraft trace program -o changed --only jumper --only after").succeed();
        folder.run("./changed").env("REGRAFT_DATA", byte).succeed();
        let warnings = folder.run("regraft report").arg(byte).succeed().stderr;
        assert_eq!(warnings.contains(UNSEEN), is_skipped, "{warnings}");
        assert!(is_skipped || longest_stacks(folder, byte) == ["after", "jumper"]);
    }
}

fn signals_may_interrupt_any_probe(folder: &Folder, architecture: Architecture) {
    prepare(architecture, folder, NESTING, "trace --only storm --only after --only handler --only leaf");
    let printed = architecture.run(folder, "changed").arg("storm").text();
    let json = folder.report();
    assert_eq!(printed, format!("{} {}\ndone\n", json.entries("after"), json.entries("leaf")));
    let stacks = longest_stacks(folder, "");
    let is_sound =
        |stack: &String| ["storm;after", "storm;after;handler;leaf", "storm;handler;leaf"].contains(&&**stack);
    assert!(stacks.iter().all(is_sound), "{stacks:?}");
}

fn no_call_is_lost_by_threads_and_forks(folder: &Folder, compiler: &str) {
    prepare(X86_64, folder, (compiler, "subjects/lifestyle.c"), "trace --only tick");
    for lifestyle in ["thread-churn", "thread-crowd", "fork-churn", "fork-in-thread", "exec-self"] {
        let run = |program| folder.run(program).arg(lifestyle).env("REGRAFT_DATA", lifestyle).attempt();
        run("./changed").assert_same_as(&run("./program"));
        assert_eq!(folder.run("regraft report").arg(lifestyle).json().entries("tick"), 600_000, "{lifestyle}");
    }
}

fn calls_nest_through_retpolines(folder: &Folder, compiler: &str) {
    let source = "#define KEPT __attribute__((noinline))\nvolatile int step;
        #ifdef FRAMELESS\n#define CALLEE leaf\n#else\n#define CALLEE pointer\n#endif
        KEPT int leaf() { return ++step; }
        KEPT int last() { return 4242 + step; }
        int (*volatile pointer)() = leaf;
        KEPT int dispatcher() {
            static void *volatile labels[] = {&&again, &&again, &&done};
            goto *labels[0];
            again: CALLEE();
            goto *labels[step];
            done: return last() + 1;
        }
        int main() { return dispatcher() != 4245; }";
    folder.run(&format!("{compiler} -xc - -o program")).input(source).succeed();
    folder.run("regraft trace --results --only main --only dispatcher --only l* -- ./program").succeed();
    assert_eq!(longest_stacks(folder, ""), ["main;dispatcher;last", "main;dispatcher;leaf"]);
    assert!(report(folder, "--format chrome").contains("0x1095"), "the dispatcher's result is missing");
}

fn calls_nest_across_components(folder: &Folder) {
    folder.compile("gcc -O2 -fno-builtin", "subjects/ticks.c");
    let libc = regraft_tests::packages::installed("libc.so.6");
    folder.run("regraft trace --only main --only tock --only printf -o new program").arg(libc).succeed();
    folder.run("new/program 20").env("LD_LIBRARY_PATH", "new").succeed();
    let stacks = longest_stacks(folder, "");
    assert!(matches!(&stacks[..], [a, b] if a.starts_with("main;") && b.starts_with("main;")), "{stacks:?}");
}

fn times_are_those_of_the_clock(folder: &Folder, architecture: Architecture) {
    prepare(architecture, folder, NESTING, "trace --only main --only sleeper --only after");
    let began = std::time::Instant::now();
    architecture.run(folder, "changed").arg("sleep").succeed();
    let (elapsed, json) = (began.elapsed().as_nanos() as u64, folder.report());
    let [main, sleeper, after] =
        ["main", "sleeper", "after"].map(|name| json.procedure(name).total_nanoseconds.unwrap());
    assert!((45_000_000..elapsed + elapsed / 10).contains(&sleeper), "{sleeper} of {elapsed}");
    assert_eq!(json.procedure("main").self_nanoseconds, Some(main - sleeper - after));
}

fn past_its_limit_a_trace_says_how_much_it_dropped(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O2", "subjects/ticks.c"), "trace --only tick --size-limit 1M");
    folder.assert_same_behaviour("./program 200000", "./changed 200000");
    let json = folder.report();
    let (calls, dropped) = (json.entries("tick"), json.components[0].dropped_events.unwrap());
    // The last call may have lost only its end.
    assert!(calls > 20_000 && dropped / 2 + calls == 200_000, "{calls} calls and {dropped} dropped events");
    assert!(folder.run("regraft report").succeed().stderr.contains("dropped"));
    folder.run("regraft trace program -o changed --size-limit 2G").attempt().assert_refused(2, &["1 GiB"]);
}

fn a_program_that_cannot_record_runs_on(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O2", "subjects/ticks.c"), "trace");
    let outcome = folder.run("./changed 5000").env("REGRAFT_DATA", "program/data").succeed();
    assert!(outcome.text() == folder.run("./program 5000").text() && outcome.stderr.lines().count() == 1, "{outcome}");
}

fn a_trace_is_reset_only_when_nothing_records_in_it(folder: &Folder) {
    prepare(X86_64, folder, ("gcc -O2", "subjects/server.c"), "trace");
    let mut server = folder.run("./changed").start();
    server.ask("500");
    folder.run("regraft reset").attempt().assert_refused(1, &["still recording"]);
    assert_eq!(folder.report().entries("tick"), 1000);
    drop(server);
    folder.run("regraft reset").succeed();
    folder.run("./changed").input("21\n").succeed();
    assert_eq!(folder.report().entries("tick"), 42);
}
