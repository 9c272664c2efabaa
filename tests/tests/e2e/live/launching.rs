//! The target `-- COMMAND`. Each x86-64 hazard is launched too.

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::{claims, product, workloads};

use super::{AGENTS, Agent, regraft_as_nobody};

claims![
    streams_and_status_pass_through: AGENTS,
    a_fatal_signal_passes_through: AGENTS,
    our_own_failures_have_the_statuses_of_env: AGENTS,
    descendants_are_probed: AGENTS,
    a_child_is_found_behind_its_loader: AGENTS,
    a_launch_that_changes_nothing_is_a_failure: ["--child absent", "--child true --only absent"],
    a_child_that_cannot_be_probed_is_a_failure,
    a_descendant_that_is_built_anew_is_read_anew: ["gcc -O2", "gcc -O2 -Wl,--build-id=none"],
    a_library_is_probed_each_time_it_is_loaded: AGENTS,
    a_stock_program_behaves_the_same: ["lua5.4", "bash", "perl", "rg"],
    the_commands_signal_dispositions_are_its_own,
    a_32_bit_command_is_refused_before_it_runs: AGENTS,
    leak_sanitizer_works_in_a_followed_command: ["gcc -O1 -fsanitize=address", "gcc -O1 -fsanitize=address -static-libasan"],
    a_set_uid_program_keeps_its_privileges_or_is_refused,
    a_set_uid_descendant_gets_its_privileges: ["script", "descriptor", "32-bit"],
    a_descendant_that_may_have_lost_privileges_is_a_failure,
    a_watched_command_gets_its_privileges,
    a_followed_command_may_trace_its_children,
    any_thread_may_start_a_program,
    a_static_program_throws_from_a_handler: ["g++ -static", "g++ -static-pie -s"],
    faults_that_throw_are_spared_where_the_unwinder_cannot_be_told,
];

fn a_32_bit_command_is_refused_before_it_runs(folder: &Folder, agent: Agent) {
    // It writes four bytes, and exits with 1.
    let write = "mov $4, %eax; mov $1, %ebx; mov $_start, %ecx; mov $4, %edx; int $0x80";
    folder.write("small.s", format!(".globl _start; _start: {write}; mov $1, %eax; int $0x80\n"));
    folder.run("gcc -m32 -nostdlib -static small.s -o small").succeed();
    let refused = agent.regraft(folder, "count -- ./small").attempt();
    assert!(refused.stdout.is_empty());
    refused.assert_refused(125, &["./small", "32-bit"]);
    let (plain, child) = (folder.run("./small").attempt(), agent.regraft(folder, "count --child small -- env ./small"));
    let child = child.attempt();
    assert!((child.status.code(), &child.stdout) == (Some(125), &plain.stdout), "{child}");
    assert!(child.stderr.contains("small is a 32-bit program"), "{child}");
}

fn leak_sanitizer_works_in_a_followed_command(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "live/leaker.c");
    folder.run("regraft count --child program --only main -- ./program").succeed();
    let script = "./program leak; ./program; echo $?";
    let outcome = folder.run("regraft count --child program --only main -- /bin/sh -c").arg(script).succeed();
    assert!(outcome.text() == "0\n" && outcome.stderr.contains("77 byte(s) leaked"), "{outcome}");
    assert_eq!(folder.report().entries("main"), 3);
}

fn make_set_uid_program(folder: &Folder) {
    regraft_tests::claim::require_root();
    let show = r#"int main(int n, char **all) { printf("%d %s %s", geteuid(), all[n - 1], getenv("WORD")); }"#;
    folder.write("show.c", format!("#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n{show}"));
    folder.run("gcc show.c -o show").succeed();
    folder.set_mode("show", 0o4755);
}

fn a_set_uid_program_keeps_its_privileges_or_is_refused(folder: &Folder) {
    make_set_uid_program(folder);
    regraft_as_nobody(folder, "count -- ./show").attempt().assert_refused(125, &["set-uid", "as root"]);
    let outcome = regraft_as_nobody(folder, "count --child env -- env WORD=two ./show one").succeed();
    assert!(outcome.text() == "0 one two" && outcome.stderr.contains("show needs privileges"), "{outcome}");
    let chosen = regraft_as_nobody(folder, "count --child env --child show -- env WORD=two ./show one").attempt();
    assert!(chosen.text() == "0 one two" && chosen.status.code() == Some(125), "{chosen}");
}

fn a_set_uid_descendant_gets_its_privileges(folder: &Folder, way: &str) {
    make_set_uid_program(folder);
    folder.write_program("script", b"#!./show first\n");
    folder.write("by.c", r#"int main(int n, char **all, char **e) { fexecve(open("show", 02000000), all, e); }"#);
    folder.run("gcc -w -std=gnu89 by.c -o descriptor").succeed();
    // It exits with its effective user id, plus the number of its arguments.
    let exit = "mov $201, %eax; int $0x80; mov %eax, %ebx; add (%esp), %ebx; mov $1, %eax; int $0x80";
    folder.write("small.s", format!(".globl _start; _start: {exit}\n"));
    folder.run("gcc -m32 -nostdlib -static small.s -o 32-bit").succeed();
    folder.set_mode("32-bit", 0o4755);
    let outcome = regraft_as_nobody(folder, &format!("count --child env -- env WORD=two ./{way} one")).attempt();
    let expected = if way == "32-bit" { (Some(2), "") } else { (Some(0), "0 one two") };
    assert_eq!((outcome.status.code(), &*outcome.text()), expected, "{outcome}");
}

fn a_descendant_that_may_have_lost_privileges_is_a_failure(folder: &Folder) {
    make_set_uid_program(folder);
    folder.set_mode("show", 0o4711);
    let outcome = regraft_as_nobody(folder, "count --child env -- env ./show").attempt();
    assert!(outcome.status.code() == Some(125) && outcome.stderr.contains("show could not be read"), "{outcome}");
}

fn a_watched_command_gets_its_privileges(folder: &Folder) {
    make_set_uid_program(folder);
    let outcome = regraft_as_nobody(folder, "watch --on-crash -- env WORD=two ./show one").attempt();
    assert!(outcome.text() == "0 one two" && outcome.stderr.contains("needs privileges"), "{outcome}");
    assert_eq!(outcome.status.code(), Some(125));
}

fn a_followed_command_may_trace_its_children(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/ticks.c");
    folder.compiler("gcc -O2", "live/self_tracer.c", "tracer").succeed();
    let outcome = folder.run("regraft count --child program -- ./tracer ./program 12").succeed();
    assert!(outcome.text().starts_with("0 0\n") && outcome.stderr.contains("got another tracer"), "{outcome}");
    assert_eq!(folder.report().entries("tick"), 12);
}

fn any_thread_may_start_a_program(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/ticks.c");
    let source = "#include <pthread.h>\n#include <unistd.h>
        void *start(void *words) { execv(*(char **)words, words), _exit(1); }
        int main(int count, char **words) { pthread_create(&(pthread_t){0}, 0, start, words + 1), pause(); }";
    folder.run("gcc -O2 -pthread -xc - -o starter").input(source).succeed();
    folder.run("regraft count --child program -- ./starter ./program 12").succeed();
    assert_eq!(folder.report().entries("tick"), 12);
    let watched = folder.run("regraft watch --on-crash -- ./starter /bin/echo started").succeed();
    assert_eq!(watched.text(), "started\n");
}

const THROWING_FAULTS: &str = "portable/faulting_instructions_can_throw.cpp";

fn a_static_program_throws_from_a_handler(folder: &Folder, compiler: &str) {
    folder.compile(&format!("{compiler} -O2 -fnon-call-exceptions"), THROWING_FAULTS);
    assert_eq!(folder.run("regraft count -- ./program").text(), folder.run("./program").text());
    assert!(folder.report().executed_blocks() > 100);
    if !compiler.ends_with("-s") {
        assert_eq!(folder.run("regraft count --only guarded_load -- ./program").text(), "11 -11 -66\n");
    }
}

fn faults_that_throw_are_spared_where_the_unwinder_cannot_be_told(folder: &Folder) {
    folder.compile("g++ -static -O2 -fnon-call-exceptions", THROWING_FAULTS);
    // As in a C library that has no such procedure, another gets its name.
    folder.run("objcopy --redefine-sym _dl_find_object=other --redefine-sym main=_dl_find_object program").succeed();
    let outcome = folder.run("regraft count --only guarded_load -- ./program").succeed();
    assert!(outcome.text() == "11 -11 -66\n" && outcome.stderr.contains("its faults may throw"), "{outcome}");
}

fn streams_and_status_pass_through(folder: &Folder, agent: Agent) {
    let (script, input) =
        ("{ print length($0) } END { print \"oops\" > \"/dev/stderr\"; exit 7 }", "abc\n".repeat(100_000));
    let expected = folder.run("mawk").arg(script).input(input.clone()).attempt();
    let outcome = agent.regraft(folder, "count --").arg(installed("mawk")).arg(script).input(input).attempt();
    assert!(
        outcome.status.code() == Some(7) && outcome.stdout == expected.stdout && outcome.stderr.ends_with("\noops\n"),
        "{outcome}"
    );
    assert!(folder.report().executed_blocks() > 100);
}

fn a_fatal_signal_passes_through(folder: &Folder, agent: Agent) {
    let outcome = agent.regraft(folder, "count -- /bin/sh -c").arg("kill -USR1 $$").attempt();
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&outcome.status), Some(libc::SIGUSR1));
    assert!(folder.report().executed_blocks() > 100);
}

fn our_own_failures_have_the_statuses_of_env(folder: &Folder, agent: Agent) {
    folder.write("plain", "");
    agent.regraft(folder, "count -- ./absent").attempt().assert_refused(127, &["./absent"]);
    agent.regraft(folder, "count -- ./plain").attempt().assert_refused(126, &["./plain"]);
    agent
        .regraft(folder, "count --only nothing_such -- /bin/echo ran")
        .attempt()
        .assert_refused(125, &["nothing_such"]);
    let flags = "--component libc.so.6 --only nothing_such";
    agent.regraft(folder, &format!("count {flags} -- /bin/echo ran")).attempt().assert_refused(125, &["nothing_such"]);
}

fn descendants_are_probed(folder: &Folder, agent: Agent) {
    folder.compile("gcc -O2", "subjects/ticks.c");
    let script = "for n in 1 20; do env -i ./program $n; done; ./program 300 & ./program 4000 & wait";
    let outcome = agent.regraft(folder, "count --child prog* -- /bin/sh -c").arg(script).succeed();
    assert_eq!(outcome.stderr.matches("program: moved").count(), 1, "{outcome}");
    let report = folder.report();
    assert_eq!((report.components.len(), report.entries("tick"), report.entries("main")), (1, 4321, 4));
}

fn a_child_is_found_behind_its_loader(folder: &Folder, agent: Agent) {
    const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
    folder.compile("gcc -O2", "subjects/ticks.c");
    let script = format!("{LOADER} ./program 1; {LOADER} --argv0 other ./program 20; {LOADER} /bin/echo program");
    agent.regraft(folder, "count --child program -- /bin/sh -c").arg(script).succeed();
    agent.regraft(folder, &format!("count --child program -- {LOADER} ./program 300")).succeed();
    let report = folder.report();
    assert_eq!((report.components.len(), report.entries("tick")), (1, 321));
}

fn a_launch_that_changes_nothing_is_a_failure(folder: &Folder, flags: &str) {
    let outcome = folder.run(&format!("regraft count {flags} -- /bin/true")).attempt();
    outcome.assert_refused(125, &["nothing in the command was changed", "absent"]);
}

fn a_child_that_cannot_be_probed_is_a_failure(folder: &Folder) {
    let source = "#include <linux/filter.h>\n#include <linux/seccomp.h>\n#include <sys/prctl.h>\n#include <unistd.h>
        #include <sys/syscall.h>
        struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_memfd_create, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
        int main(int count, char **words) {
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            return prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){4, rules}) || execv(words[1], words + 1);
        }";
    folder.run("gcc -O2 -xc - -o sandbox").input(source).succeed();
    folder.compile("gcc -O2", "subjects/ticks.c");
    let (script, shell) = ("./program 1; ./sandbox ./program 20 && echo ran", "regraft count --child program -- sh -c");
    let outcome = folder.run(shell).arg(script).attempt();
    assert!(outcome.status.code() == Some(125) && outcome.stderr.contains("cannot attach"), "{outcome}");
    assert!(outcome.text().ends_with("ran\n"), "{outcome}");
    assert_eq!(folder.report().entries("tick"), 1);
}

fn a_descendant_that_is_built_anew_is_read_anew(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "subjects/ticks.c");
    folder.compiler(&format!("{compiler} -O0"), "subjects/ticks.c", "other").succeed();
    folder
        .run("regraft count --child program -- /bin/sh -c")
        .arg("./program 1; cat other >program; ./program 20")
        .succeed();
    let report = folder.report();
    let ticks =
        report.procedures().filter(|procedure| procedure.name == "tick").filter_map(|procedure| procedure.count);
    assert_eq!((report.components.len(), ticks.sum::<u64>()), (2, 21));
}

fn a_library_is_probed_each_time_it_is_loaded(folder: &Folder, agent: Agent) {
    folder.compile("gcc -O2", "live/late_loader.c");
    folder.compiler("gcc -O2 -shared -fPIC", "live/helper.c", "libhelper.so").succeed();
    let outcome = agent.regraft(folder, "count --component libhelper.so --component program -- ./program").succeed();
    assert_eq!(outcome.text(), folder.run("./program").text());
    let report = folder.report();
    assert_eq!(["main", "prepare", "helper"].map(|name| report.entries(name)), [1, 2, 10]);
}

fn a_stock_program_behaves_the_same(folder: &Folder, program: &str) {
    let arguments = workloads::short(program, folder);
    let expected = folder.run(program).args(&arguments).attempt();
    let outcome = folder.run("regraft count --").arg(installed(program)).args(&arguments).attempt();
    assert!((outcome.status, &outcome.stdout) == (expected.status, &expected.stdout), "{outcome}");
    let report = folder.report();
    let skipped = report.procedures().filter(|procedure| procedure.skipped.is_some()).count();
    assert!(skipped * 50 < report.procedures().count() && report.executed_blocks() > 500, "{}", outcome.stderr);
}

fn the_commands_signal_dispositions_are_its_own(folder: &Folder) {
    // The C library keeps the next two signals for itself.
    let script = ["-nE", r"s/^(Sig[BI]).*(.{8})$/\1 \2/p", "/proc/self/status"];
    let ignoring = || folder.run("env --ignore-signal=INT,HUP --default-signal=TERM");
    let launched = ignoring().arg(product::binary()).args(["count", "--"]).arg(installed("sed")).args(script).text();
    assert_eq!(launched, ignoring().arg(installed("sed")).args(script).text());
}
