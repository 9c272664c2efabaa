//! Added code harms no program and loses no count, wherever the program runs and whatever it does to itself.

use std::os::unix::fs::{MetadataExt, chown, symlink};

use regraft_tests::claim::require_root;
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::process::Run;
use regraft_tests::release::Release;
use regraft_tests::{claims, product};

claims![
    a_library_may_enter_a_sandbox: ["count", "count --only tick", "trace", "trace --only tick", "cover"],
    a_librarys_sandbox_may_have_other_stacks_and_many_threads,
    a_program_that_may_stop_its_clock_is_not_traced: ["gcc -O2", "gcc -O2 -static -s", "musl-gcc -O2 -static"],
    a_log_that_cannot_grow_under_qemu_is_mapped_whole,
    a_running_process_keeps_its_memory: ["--as=200000000", "--memlock=8388608"],
    a_program_may_enter_a_sandbox: ["gcc -O2", "gcc -O2 -static", "musl-gcc -O2", "trixie:gcc -O2", "sid:gcc -O2"],
    a_launched_command_may_enter_a_sandbox: ["gcc -O2", "gcc -O2 -static"],
    a_program_may_change_its_root_and_its_user: TOOLS,
    a_library_may_take_the_gs_base: TOOLS,
    a_library_may_make_bare_clones: TOOLS,
    a_library_may_fork_and_jump_to_a_callback: ["gcc -O2", "gcc -O2 -no-pie"],
    procedures_that_were_put_first_fall_back_too,
    a_counted_program_that_was_moved_again_falls_back_too,
    newer_c_libraries_get_a_slot_for_each_thread: Release::ALL,
    nothing_is_lost_on_an_overlay: TOOLS,
    nothing_is_lost_under_qemu: TOOLS,
    nothing_is_lost_under_gvisor: TOOLS,
    a_reset_on_an_overlay_spares_a_traced_program,
    a_traced_program_keeps_its_memory: ["limited", "lower", "lock"],
    a_full_disk_kills_no_program: TOOLS,
    a_set_uid_program_without_a_fixed_folder_records_nothing: TOOLS,
    a_set_uid_program_follows_no_link_and_keeps_its_files_private: TOOLS,
];

const TOOLS: [&str; 2] = ["count", "trace"];
const TICKS: u64 = 400_000;
const OVERLAY: &str =
    "mkdir low up work top && mount -t overlay none -o lowerdir=low,upperdir=up,workdir=work top && cd top";

/// Makes `program`, whose surroundings are changed by a library that no tool sees.
fn compile_with_library(folder: &Folder, compiler: &str) {
    folder.compiler("gcc -O2 -shared -fPIC -DMEDDLES", "parts/neighbour.c", "neighbour.so").succeed();
    folder.compiler(compiler, "subjects/surrounded.c", "program").arg(folder.path("neighbour.so")).succeed();
}

fn compile_with_confining_library(folder: &Folder, source: &str) {
    folder.compiler("gcc -O2 -shared -fPIC", "parts/neighbour.c", "neighbour.so").succeed();
    folder.compiler("gcc -O2", source, "program").arg(folder.path("neighbour.so")).succeed();
}

fn compile_whole(folder: &Folder, compiler: &str) {
    let part = regraft_tests::sources::program("parts/neighbour.c");
    let headers = ["-idirafter", "/usr/include", "-idirafter", "/usr/include/x86_64-linux-gnu"];
    folder.compiler(compiler, "subjects/surrounded.c", "program").arg(part).args(headers).succeed();
}

fn prepare(folder: &Folder, tool: &str) {
    compile_with_library(folder, "gcc -O2");
    folder.run(&format!("regraft {tool} program -o changed")).succeed();
}

/// `command` gets the change and each way of spreading the work as its last arguments.
#[track_caller]
fn assert_exact(folder: &Folder, command: impl Fn() -> Run, change: &str, spreads: &[&str], ticks: u64) {
    for spread in spreads {
        let outcome = command().args([change, spread]).succeed();
        assert!(outcome.text() == "done\n" && !outcome.stderr.contains("cannot"), "{outcome}");
        assert_eq!(folder.report().entries("tick"), ticks, "{change} {spread}");
        std::fs::remove_dir_all(folder.path("regraft.data")).unwrap();
    }
}

/// The tool finds another library in its place, so it cannot know of the sandbox.
fn a_library_may_enter_a_sandbox(folder: &Folder, tool: &str) {
    compile_with_confining_library(folder, "subjects/surrounded.c");
    std::fs::rename(folder.path("neighbour.so"), folder.path("hidden")).unwrap();
    folder.run("gcc -shared -xc /dev/null -o neighbour.so").succeed();
    folder.run(&format!("regraft {tool} program -o changed")).succeed();
    std::fs::rename(folder.path("hidden"), folder.path("neighbour.so")).unwrap();
    let ticks = if tool == "cover" { 1 } else { TICKS };
    assert_exact(folder, || folder.run("./changed"), "sandbox", &["threads", "forks"], ticks);
}

fn a_librarys_sandbox_may_have_other_stacks_and_many_threads(folder: &Folder) {
    compile_with_confining_library(folder, "subjects/crowded.c");
    folder.run("regraft count program -o changed").succeed();
    folder.assert_same_behaviour("./program", "./changed");
    assert_eq!(folder.report().entries("tick"), 601);
}

fn a_program_that_may_stop_its_clock_is_not_traced(folder: &Folder, compiler: &str) {
    let stopping = ["prctl(22, 1)", "prctl(26, 2)", "syscall(157, 26, 2)", "syscall(317, 0, 0, 0)"];
    for call in stopping.into_iter().chain(["prctl(22, 2, 0)", "syscall(317, 0, 1, 0)"]) {
        let source = format!("#include <sys/prctl.h>\n#include <unistd.h>\nint main(void) {{ return {call} + 1; }}");
        folder.run(&format!("{compiler} -xc - -o program")).input(source).succeed();
        let trace = folder.run("regraft trace program -o changed");
        if stopping.contains(&call) {
            trace.attempt().assert_refused(1, &["clock"]);
        } else {
            trace.succeed();
        }
    }
}

fn a_log_that_cannot_grow_under_qemu_is_mapped_whole(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/frugal.c");
    folder.run("regraft trace --only tick program -o changed").succeed();
    folder.run("qemu-x86_64 changed none").succeed();
    assert_eq!(folder.report().entries("tick"), 200_000);
}

fn a_running_process_keeps_its_memory(folder: &Folder, limit: &str) {
    folder.compile("gcc -O2", "subjects/frugal.c");
    let way = if limit.contains("lock") { "lock" } else { "limited" };
    let command = format!("setpriv --bounding-set=-ipc_lock prlimit {limit} ./program {way} later");
    let mut process = folder.run(&command).start();
    assert_eq!(process.ask(""), "ready");
    folder.run(&format!("regraft trace --only tick --keep -p {}", process.id())).succeed();
    assert_eq!(process.ask(""), "done");
    folder.run(&format!("regraft detach -p {}", process.id())).succeed();
    let json = folder.report();
    assert_eq!(json.entries("tick") + json.components[0].dropped_events.unwrap() / 2, 200_000);
}

fn a_program_may_enter_a_sandbox(folder: &Folder, compiler: &str) {
    compile_whole(folder, compiler);
    for tool in ["count", "count --only tick", "trace --only tick"] {
        folder.run(&format!("regraft {tool} program -o changed")).succeed();
        // musl's own `fork` asks for the child's id.
        let spreads = if compiler.starts_with("musl") { &["threads"][..] } else { &["threads", "forks"] };
        assert_exact(folder, || folder.run("./changed"), "sandbox", spreads, TICKS);
    }
}

/// The first probe runs only in the sandbox.
fn a_launched_command_may_enter_a_sandbox(folder: &Folder, compiler: &str) {
    if compiler.contains("static") {
        compile_whole(folder, compiler)
    } else {
        compile_with_confining_library(folder, "subjects/surrounded.c")
    }
    for tool in TOOLS {
        let command = || folder.run(&format!("regraft {tool} --only tick -- ./program"));
        assert_exact(folder, command, "sandbox", &["threads", "forks"], TICKS);
    }
}

fn a_program_may_change_its_root_and_its_user(folder: &Folder, tool: &str) {
    require_root();
    prepare(folder, &format!("{tool} --only tick"));
    let jail = folder.child("jail");
    assert_exact(folder, || folder.run("./changed"), "jail", &["threads", "forks"], TICKS);
    assert!(jail.files().is_empty());
}

fn a_library_may_take_the_gs_base(folder: &Folder, tool: &str) {
    prepare(folder, tool);
    assert_exact(folder, || folder.run("./changed"), "gs", &["threads", "forks"], TICKS);
}

fn a_library_may_make_bare_clones(folder: &Folder, tool: &str) {
    prepare(folder, tool);
    assert_exact(folder, || folder.run("./changed"), "none", &["clones"], TICKS);
}

/// The callback then has the return address and the stack pointer of a call from moved code, but needs its check.
fn a_library_may_fork_and_jump_to_a_callback(folder: &Folder, compiler: &str) {
    let library = "#include <unistd.h>
        long base() { long it; asm volatile(\"rdgsbase %0\" : \"=r\"(it)); return it; }
        int split(int (*next)(int)) { return next(fork()); }";
    folder.run("gcc -O2 -shared -fPIC -xc - -o split.so").input(library).succeed();
    let source = "#include <stdlib.h>\n#include <sys/wait.h>\nlong base(), parents; int split(), failed;
        int compare(int pid) { if (!pid) exit(base() == parents); if (pid > 0) wait(&pid), failed |= pid; return 0; }
        int (*volatile pointers[])() = {compare, split};
        __attribute__((noipa)) int jump(int (*next)(int)) { return pointers[1](next); }
        int main() {
            parents = base();
            pointers[0](-1), split(compare), pointers[0](-1), pointers[1](compare), pointers[0](-1), jump(compare);
            return failed || !parents;
        }";
    folder.run(&format!("{compiler} -xc - -xnone -o program")).arg(folder.path("split.so")).input(source).succeed();
    folder.run("regraft count program -o changed").succeed();
    folder.run("./changed").succeed();
    assert_eq!(folder.report().entries("compare"), 9);
}

fn procedures_that_were_put_first_fall_back_too(folder: &Folder) {
    compile_with_library(folder, "gcc -O2");
    let program = regraft::Program::open(folder.path("program")).unwrap();
    program.count_blocks();
    program.main_component().order_procedures([program.procedure("tick").unwrap()]).unwrap();
    program.write(folder.path("draft")).unwrap();
    folder.copy("draft", "changed");
    assert_exact(folder, || folder.run("./changed"), "gs", &["threads"], TICKS);
}

fn a_counted_program_that_was_moved_again_falls_back_too(folder: &Folder) {
    prepare(folder, "count");
    let moved = folder.run("regraft rewrite changed -o again").json();
    assert!(moved.procedure("tick").skipped.is_none());
    assert_exact(folder, || folder.run("./again"), "gs", &["threads"], TICKS);
}

/// Falling back would be exact too, but slow. It leaves no pool in the file.
fn newer_c_libraries_get_a_slot_for_each_thread(folder: &Folder, release: Release) {
    compile_with_library(folder, &release.compiler("gcc -O2"));
    folder.run("regraft count program -o changed").succeed();
    folder.run("./changed none threads").succeed();
    let file = folder.read(&format!("regraft.data/{}", folder.child("regraft.data").files()[0]));
    let word = |offset: usize| u64::from_le_bytes(file[offset..][..8].try_into().unwrap()) as usize;
    let is_used: Vec<_> = file[word(40)..].chunks(word(48)).map(|slot| slot.iter().any(|&byte| byte != 0)).collect();
    assert_eq!(is_used[..4], [false, false, true, true], "the baseline, the shared slot and the pool");
    assert_eq!(folder.report().entries("tick"), TICKS);
}

fn nothing_is_lost_on_an_overlay(folder: &Folder, tool: &str) {
    prepare(folder, tool);
    let script = format!("{OVERLAY} && ../changed \"$@\" && mv regraft.data ..");
    assert_exact(folder, || folder.run("unshare -m sh -c").args([&script, "sh"]), "none", &["forks"], TICKS);
}

fn nothing_is_lost_under_qemu(folder: &Folder, tool: &str) {
    prepare(folder, tool);
    assert_exact(folder, || folder.run("qemu-x86_64 changed"), "none", &["threads", "forks"], TICKS);
}

fn nothing_is_lost_under_gvisor(folder: &Folder, tool: &str) {
    require_root();
    prepare(folder, tool);
    let command = || {
        Run::new(&Release::Trixie.root().join("usr/bin/runsc"), folder.root())
            .args("--root state --network=none --ignore-cgroups --overlay2=none do --force-overlay=false".split(' '))
            .arg(format!("--cwd={}", folder.root().display()))
            .arg(folder.path("changed"))
    };
    assert_exact(folder, command, "none", &["threads", "forks"], TICKS);
}

fn a_reset_on_an_overlay_spares_a_traced_program(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/server.c");
    folder.run("regraft trace program -o changed").succeed();
    let script = format!(
        "{OVERLAY} && coproc ../changed
         ask() {{ echo $1 >&${{COPROC[1]}} && read -r <&${{COPROC[0]}}; }}
         ask 500 && ! \"$0\" reset && ask 5000 && \"$0\" report --only tick --format json >../before || exit 1
         exec {{COPROC[1]}}>&-
         wait $COPROC_PID && \"$0\" reset && echo 21 | ../changed && mv regraft.data .."
    );
    let outcome = folder.run("unshare -m bash -c").arg(script).arg(product::binary()).succeed();
    assert!(outcome.stderr.contains("still recording"), "{outcome}");
    assert_eq!(regraft_tests::document::Document::parse(&folder.read("before")).entries("tick"), 11_000);
    assert_eq!(folder.report().entries("tick"), 42);
}

fn a_traced_program_keeps_its_memory(folder: &Folder, way: &str) {
    folder.compile("gcc -O2", "subjects/frugal.c");
    folder.run("regraft trace --only tick program -o changed").succeed();
    let command = match way {
        // Root may lock any amount.
        "lock" => folder.run("setpriv --bounding-set=-ipc_lock prlimit --memlock=8388608"),
        "limited" => folder.run("prlimit --as=100000000"),
        _ => folder.run("env"),
    };
    let outcome = command.args(["./changed", way]).succeed();
    assert!(outcome.text() == "done\n" && outcome.stderr.is_empty(), "{outcome}");
    let json = folder.report();
    let (calls, dropped) = (json.entries("tick"), json.components[0].dropped_events.unwrap());
    assert!(calls + dropped / 2 == 200_000 && (dropped == 0 || way == "lock"), "{calls} calls, {dropped} dropped");
}

/// A store to a page that the disk cannot hold raises `SIGBUS`.
fn a_full_disk_kills_no_program(folder: &Folder, tool: &str) {
    prepare(folder, tool);
    folder.child("small");
    for size in ["4k", "16k", "64k", "1m"] {
        let script = format!("mount -t tmpfs -o size={size} none small && cd small && ../changed none threads");
        assert_eq!(folder.run("unshare -m sh -c").arg(script).text(), "done\n", "{size}");
    }
}

/// Makes `changed`, which belongs to user 1, and gives a command that runs it as another with no umask.
fn prepare_set_uid(folder: &Folder, tool: &str) -> impl Fn() -> Run + use<> {
    require_root();
    folder.compile("gcc -O2", "subjects/privileged.c");
    folder.run(&format!("regraft {tool} program -o changed")).succeed();
    for (name, mode) in [(".", 0o777), ("private", 0o700), ("changed", 0o4755)] {
        folder.child("private");
        chown(folder.path(name), Some(1), None).unwrap();
        folder.set_mode(name, mode);
    }
    let (setpriv, root) = (installed("setpriv"), folder.root().to_owned());
    move || {
        let words = ["--reuid=65534", "--regid=65534", "--clear-groups", "sh", "-c", "umask 0 && exec ./changed"];
        Run::new(setpriv, &root).args(words)
    }
}

fn a_set_uid_program_without_a_fixed_folder_records_nothing(folder: &Folder, tool: &str) {
    let outcome = prepare_set_uid(folder, tool)().succeed();
    assert!(outcome.text() == "secure 1\n" && outcome.stderr.contains("--data"), "{outcome}");
    assert_eq!(folder.files(), ["changed", "program"]);
}

fn a_set_uid_program_follows_no_link_and_keeps_its_files_private(folder: &Folder, tool: &str) {
    let command = prepare_set_uid(folder, &format!("{tool} --data fixed/results"));
    symlink("private", folder.path("fixed")).unwrap();
    assert_eq!(command().succeed().stderr.lines().count(), 1);
    assert!(folder.path("private").read_dir().unwrap().next().is_none());

    folder.remove("fixed");
    assert_eq!(command().succeed().stderr, "");
    let file = folder.path("fixed/results").join(&folder.child("fixed/results").files()[0]).metadata().unwrap();
    assert_eq!((file.uid(), file.mode() & 0o777, folder.mode("fixed")), (1, 0o600, 0o700));
    assert_eq!(folder.run("regraft report fixed/results").json().entries("main"), 1);
}
