//! `regraft watch`.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStderr, ChildStdout, ExitStatus, Stdio};

use regraft_tests::folder::Folder;
use regraft_tests::process::Run;
use regraft_tests::scene::Scene;
use regraft_tests::{claims, product};
use serde_json::json;

use super::{assert_calls, eventually, items, report};

claims![
    a_crash_is_caught_and_then_takes_its_course: ["fault", "abort", "overflow", "terminate"],
    signals_threads_and_children_pass_unnoticed,
    only_the_chosen_exit_status_is_caught,
    the_last_threads_own_exit_is_caught,
    a_killed_watcher_leaves_the_process_as_it_was,
    ctrl_z_does_not_hold_up_the_process,
    a_crash_is_still_caught_after_other_catches,
    an_end_during_a_copy_is_caught: ["copied=0 crash", "copied=7 exit"],
    a_child_keeps_nothing_of_a_watch_for_calls,
    a_hang_is_caught_once,
    a_hang_that_cannot_be_copied_is_still_reported,
    a_runaway_is_caught_with_its_report,
    idle_threads_fire_nothing,
    growth_is_caught: ["grow --on-memory 30M", "lose --on-leaks 500K:100ms"],
    a_series_is_one_flag_and_the_limit_ends_it,
    a_command_gets_a_copy_that_can_be_kept,
    no_dump_is_begun_without_room_for_it,
    wrong_flags_are_refused,
    a_launched_command_keeps_its_streams_and_its_status,
    a_call_is_caught_with_its_caller_and_its_arguments,
    only_the_chosen_result_is_caught: ["parse_order=-22 parse=-5", "parse_order=error parse=-5", "open=-1 open=none", "fopen=0 fopen=none"],
];

/// A child that is killed when this is dropped.
struct Owned(Child);

impl Owned {
    fn wait(&mut self) -> ExitStatus {
        eventually("it ended", || self.0.try_wait().expect("it is our child"))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

pub struct Watcher(Owned, BufReader<ChildStderr>);

impl Watcher {
    /// Returns once it is in place.
    pub fn start(run: Run) -> Self {
        let mut child = run
            .into_command()
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .expect("it starts");
        let log = BufReader::new(child.stderr.take().expect("it is piped"));
        let mut this = Self(Owned(child), log);
        this.await_line("attached");
        this
    }

    fn await_line(&mut self, start: &str) -> String {
        let mut earlier = Vec::new();
        let found = (&mut self.1)
            .lines()
            .map_while(Result::ok)
            .inspect(|line| earlier.push(line.clone()))
            .find(|it| it.starts_with(start));
        found.unwrap_or_else(|| panic!("no line starts with {start:?} in {earlier:?}"))
    }

    fn finish(mut self) {
        let (status, mut log) = (self.0.wait(), String::new());
        _ = self.1.read_to_string(&mut log);
        assert!(status.success(), "{status}: {log}");
    }
}

/// `subjects/watched.c`.
struct Subject(Owned, BufReader<ChildStdout>);

impl Subject {
    fn start(folder: &Folder) -> Self {
        folder.compile("gcc -O2 -g", "subjects/watched.c");
        let mut child = folder
            .run("./program")
            .into_command()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("it starts");
        let answers = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut this = Self(Owned(child), answers);
        this.tell("nothing");
        this
    }

    fn watch(&self, folder: &Folder, flags: &str) -> Watcher {
        Watcher::start(folder.run(&format!("regraft watch --data caught {flags} -p {}", self.0.0.id())))
    }

    /// Gives its answer, which is empty if it ends.
    fn tell(&mut self, order: &str) -> String {
        writeln!(self.0.0.stdin.as_ref().expect("it is piped"), "{order}").expect("it is listening");
        (&mut self.1).lines().map_while(Result::ok).next().unwrap_or_default()
    }
}

/// The files that end in this way, without the id that they start with.
fn caught(folder: &Folder, end: &str) -> Vec<String> {
    let names = folder.child("caught").files().into_iter().filter(|name| name.ends_with(end));
    names.filter_map(|name| Some(name.split_once('-')?.1.to_owned())).collect()
}

#[track_caller]
fn only_file(folder: &Folder, end: &str) -> String {
    let names: Vec<String> =
        folder.files().into_iter().filter(|name| name.starts_with("caught/") && name.ends_with(end)).collect();
    assert_eq!(names.len(), 1, "{:?}", folder.files());
    names.concat()
}

fn text_of(folder: &Folder, end: &str) -> String {
    String::from_utf8(folder.read(&only_file(folder, end))).expect("it is text")
}

fn a_crash_is_caught_and_then_takes_its_course(folder: &Folder, order: &str) {
    let (signal, name, calls) = match order {
        "fault" => (libc::SIGSEGV, "SIGSEGV", "fault"),
        "abort" => (libc::SIGABRT, "SIGABRT", "abort obey main"),
        "overflow" => (libc::SIGSEGV, "SIGSEGV", "overflow overflow overflow"),
        _ => (libc::SIGTERM, "SIGTERM", "obey main"),
    };
    let mut subject = Subject::start(folder);
    let watcher = subject.watch(folder, "--on-crash");
    subject.tell(order);
    assert_eq!(subject.0.wait().signal(), Some(signal));
    watcher.finish();
    let core = only_file(folder, "001-crash.core");
    let report = report(folder.run("regraft hang").arg(&core));
    assert_eq!((&report["verdict"], &report["threads"][0]["signal"]), (&json!("crash"), &json!(signal)));
    assert_calls(&report["threads"][0]["stack"], calls);
    assert!(
        items(&report["threads"]).count() > 1 && text_of(folder, "hang.txt").contains(&format!("was killed by {name}"))
    );
    assert!(folder.run("gdb -nx -batch -readnever program").arg(&core).text().contains(name));
}

fn signals_threads_and_children_pass_unnoticed(folder: &Folder) {
    let mut subject = Subject::start(folder);
    let watcher = subject.watch(folder, "--on-crash --on-exit 3");
    assert_eq!(subject.tell("stir"), "handled 51 disturbed 0");
    let pid = subject.0.0.id();
    let is_stopped = || std::fs::read_to_string(format!("/proc/{pid}/status")).expect("it is alive").contains("stop");
    for signal in [libc::SIGSTOP, libc::SIGCONT] {
        // SAFETY: `kill` takes no pointers, and the id is that of our own unreaped child.
        unsafe { libc::kill(pid as i32, signal) };
        eventually("job control worked", || (is_stopped() == (signal == libc::SIGSTOP)).then_some(()));
    }
    subject.tell("exit=4");
    assert_eq!(subject.0.wait().code(), Some(4));
    watcher.finish();
    assert_eq!(caught(folder, ""), [""; 0]);
}

fn only_the_chosen_exit_status_is_caught(folder: &Folder) {
    let mut subject = Subject::start(folder);
    let watcher = subject.watch(folder, "--on-exit nonzero --dump --leaks");
    subject.tell("lose");
    subject.tell("exit=7");
    assert_eq!(subject.0.wait().code(), Some(7));
    watcher.finish();
    assert_eq!(caught(folder, ""), ["001-exit.core", "001-exit.hang.txt", "001-exit.leaks.txt"]);
    let report = text_of(folder, "hang.txt");
    assert!(["status 7", " leave ", " obey ", " await_nothing "].iter().all(|word| report.contains(word)), "{report}");
}

fn the_last_threads_own_exit_is_caught(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/last_thread.c");
    let outcome = folder.run("regraft watch --data caught --on-exit nonzero -- ./program").attempt();
    assert!(outcome.status.code() == Some(4) && outcome.stderr.contains("exiting with status 4"), "{outcome}");
    assert_eq!(caught(folder, ".core"), ["001-exit.core"]);
}

fn ctrl_z_does_not_hold_up_the_process(folder: &Folder) {
    let mut subject = Subject::start(folder);
    let mut watcher = subject.watch(folder, "--on-crash");
    // SAFETY: `kill` takes no pointers, and the id is that of our own unreaped child.
    unsafe { libc::kill(watcher.0.0.id() as i32, libc::SIGTSTP) };
    watcher.await_line("warning: regraft cannot be suspended");
    assert_eq!(subject.tell("stir"), "handled 51 disturbed 0");
    subject.tell("exit=0");
    watcher.finish();
}

fn a_killed_watcher_leaves_the_process_as_it_was(folder: &Folder) {
    let mut subject = Subject::start(folder);
    drop(subject.watch(folder, "--on-crash --on-exit any"));
    assert_eq!(subject.tell("stir"), "handled 51 disturbed 0");
    subject.tell("fault");
    assert_eq!(subject.0.wait().signal(), Some(libc::SIGSEGV));
}

fn a_crash_is_still_caught_after_other_catches(folder: &Folder) {
    let mut subject = Subject::start(folder);
    let flags = format!("--on-crash --on-memory 1K --via env --remote-command {}", product::binary().display());
    let line = format!("regraft watch --data caught {flags} -p {}", subject.0.0.id());
    let mut watcher = Watcher::start(folder.run(&line).env("XDG_CACHE_HOME", folder.path("cache")));
    watcher.await_line("saved");
    assert_eq!(subject.tell("nothing"), "handled 0 disturbed 0");
    subject.tell("abort");
    assert_eq!(subject.0.wait().signal(), Some(libc::SIGABRT));
    watcher.finish();
    assert_eq!(caught(folder, ".core"), ["001-memory.core", "002-crash.core"]);
}

fn an_end_during_a_copy_is_caught(folder: &Folder, case: &str) {
    let (order, cause) = case.split_once(' ').expect("a case has both");
    let mut subject = Subject::start(folder);
    let watcher = subject.watch(folder, "--on-crash --on-exit 7 --every 300ms --limit 1000");
    subject.tell(order);
    subject.0.wait();
    watcher.finish();
    only_file(folder, &format!("-{cause}.core"));
}

fn a_child_keeps_nothing_of_a_watch_for_calls(folder: &Folder) {
    let mut subject = Subject::start(folder);
    let pid = subject.0.0.id().to_string();
    let read = |pid: &str, name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).expect("it is alive");
    let ranges =
        |pid: &str| Vec::from_iter(read(pid, "maps").lines().filter_map(|it| Some(it.split_once(' ')?.0.to_owned())));
    let watcher = subject.watch(folder, "--on-call parse_order --on-call fopen --limit 1");
    subject.tell("fork");
    subject.tell("fopen=program");
    watcher.finish();
    only_file(folder, "001-call.core");
    assert_eq!(ranges(read(&pid, &format!("task/{pid}/children")).trim()), ranges(&pid));
}

fn a_hang_is_caught_once(folder: &Folder) {
    let scene = Scene::of_processes(folder, "closed_circle");
    let mut watcher = Watcher::start(scene.regraft("watch --data caught --on-hang 200ms --every 2s --limit 2"));
    watcher.await_line("Deadlock");
    watcher.finish();
    assert_eq!(caught(folder, ".core"), ["001-hang.core", "002-timer.core"]);
    assert!(text_of(folder, "001-hang.hang.txt").contains("await_byte"));
}

fn a_hang_that_cannot_be_copied_is_still_reported(folder: &Folder) {
    let scene = Scene::of_processes(folder, "ring");
    let line = format!("regraft watch --data caught --on-hang 100ms --limit 1 -p {}", scene.cast.id("h"));
    folder.run(&line).attempt().assert_refused(1, &["cannot be interrupted"]);
    assert!(text_of(folder, "001-busy.hang.txt").starts_with("Deadlock"));
}

fn a_runaway_is_caught_with_its_report(folder: &Folder) {
    Scene::of_threads(folder, "runaway").regraft("watch --data caught --on-cpu 5%:200ms --limit 1").succeed();
    let report = text_of(folder, "001-cpu.hang.txt");
    assert!(report.contains("Runaway: ") && report.contains("churn"), "{report}");
}

fn idle_threads_fire_nothing(folder: &Folder) {
    let flags = "watch --data caught --on-hang 100ms --on-cpu 5%:100ms --on-memory 1G --on-crash --for 1s";
    Scene::of_threads(folder, "pool").regraft(flags).succeed();
    assert_eq!(caught(folder, ""), [""; 0]);
}

fn growth_is_caught(folder: &Folder, case: &str) {
    let (order, flags) = case.split_once(' ').expect("a case has both");
    let mut subject = Subject::start(folder);
    let watcher = subject.watch(folder, &format!("{flags} --limit 1 --leaks"));
    eventually("it grew enough", || {
        subject.tell(order);
        std::thread::sleep(std::time::Duration::from_millis(500));
        (!caught(folder, "leaks.txt").is_empty()).then_some(())
    });
    watcher.finish();
    assert_eq!(caught(folder, ""), [if order == "grow" { "001-memory.leaks.txt" } else { "001-leaks.leaks.txt" }]);
}

fn a_series_is_one_flag_and_the_limit_ends_it(folder: &Folder) {
    let scene = Scene::of_threads(folder, "pool");
    scene.regraft("watch --data caught --series 3:10ms").succeed();
    scene.regraft("watch --data caught --every 10ms --series 3:10ms --limit 2").succeed();
    assert_eq!(
        caught(folder, ".core"),
        ["001-start", "002-start", "003-start", "004-timer", "005-timer"].map(|it| format!("{it}.core"))
    );
}

fn a_command_gets_a_copy_that_can_be_kept(folder: &Folder) {
    let mut subject = Subject::start(folder);
    let command = "echo {} $REGRAFT_COPY $REGRAFT_PID >ids; cat /proc/{}/cmdline >name";
    let line = format!("regraft watch --on-crash --keep -p {} --run", subject.0.0.id());
    let mut watcher = Watcher::start(folder.run(&line).arg(command));
    subject.tell("terminate");
    let kept = watcher.await_line("kept");
    let ids: Vec<i32> = String::from_utf8_lossy(&folder.read("ids")).split_whitespace().flat_map(str::parse).collect();
    assert!(ids.len() == 3 && kept.contains(&format!(" {};", ids[0])), "{ids:?}: {kept}");
    watcher.finish();
    // SAFETY: `kill` takes no pointers, and the id is that of the copy that was kept for us.
    let was_alive = unsafe { libc::kill(ids[0], libc::SIGKILL) } == 0;
    assert!(was_alive && ids[0] == ids[1] && ids[2] as u32 == subject.0.0.id());
    assert!(folder.read("name").ends_with(b"program\0") && !folder.path("regraft.data").exists());
    assert_eq!(subject.0.wait().signal(), Some(libc::SIGTERM));
}

fn no_dump_is_begun_without_room_for_it(folder: &Folder) {
    let scene = Scene::of_threads(folder, "pool");
    scene.regraft("watch --data caught --on-start --min-free 100000T").attempt().assert_refused(1, &["--min-free"]);
    assert_eq!(caught(folder, ".core"), [""; 0]);
    scene.regraft("watch --data program").attempt().assert_refused(1, &["cannot write in program"]);
}

fn wrong_flags_are_refused(folder: &Folder) {
    for flags in
        ["--on-cpu 80%", "--on-cpu 0%:1s", "--every 0", "--on-exit 256", "--series 0:1s", "--limit 0", "--on-memory x"]
    {
        let name = flags.split(' ').next().unwrap_or(flags);
        folder.run(&format!("regraft watch {flags}")).attempt().assert_refused(2, &[name]);
    }
}

fn a_launched_command_keeps_its_streams_and_its_status(folder: &Folder) {
    folder.compile("gcc -O2", "subjects/watched.c");
    let outcome = folder
        .run("regraft watch --data caught --on-start --on-crash --limit 1 -- ./program")
        .input("stir exit=9")
        .attempt();
    assert!(outcome.status.code() == Some(9) && outcome.text() == "handled 51 disturbed 0\n", "{outcome}");
    assert_eq!(caught(folder, ".core"), ["001-start.core"]);
    assert_eq!(
        folder.run("regraft watch --data caught -- ./program fault").attempt().status.signal(),
        Some(libc::SIGSEGV)
    );
    assert!(text_of(folder, "crash.hang.txt").contains("in fault was killed by SIGSEGV"));
    folder.run("regraft watch -- ./missing").attempt().assert_refused(127, &["./missing"]);
    folder.run("regraft watch --on-call parse_orders -- ./program").attempt().assert_refused(125, &["parse_order"]);
}

fn a_call_is_caught_with_its_caller_and_its_arguments(folder: &Folder) {
    let mut subject = Subject::start(folder);
    let watcher = subject.watch(folder, "--on-call parse_order --on-crash --limit 1");
    subject.tell("stir");
    assert_eq!(subject.tell("parse=171"), "handled 51 disturbed 0");
    watcher.finish();
    let core = only_file(folder, "001-call.core");
    let report = report(folder.run("regraft threads").arg(&core));
    assert_eq!(super::procedures(&report["threads"][0]["stack"])[..3], ["parse_order", "obey", "main"]);
    folder.write("commands", "backtrace\n");
    assert!(folder.run("gdb -nx -batch -x commands program").arg(&core).text().contains("171) at"));
    // The patch is gone, or this would be refused.
    subject.watch(folder, "--on-call parse_order --for 1ms").finish();
}

/// `fopen` leaves its result to another procedure, and `open` is in a library that a new command has yet to load.
fn only_the_chosen_result_is_caught(folder: &Folder, case: &str) {
    let (wish, failing) = case.split_once(' ').expect("a case has both");
    folder.compile("gcc -O2", "subjects/watched.c");
    let line =
        format!("regraft watch --data caught --on-return {wish} -- ./program parse=5 open=program fopen=program");
    assert_eq!((folder.run(&line).text().as_str(), caught(folder, "").len()), ("done\n", 0));
    assert_eq!(folder.run(&line).arg(failing).text(), "done\n");
    let report = report(folder.run("regraft threads").arg(only_file(folder, "001-return.core")));
    let name = wish.split('=').next().unwrap_or(wish);
    assert_eq!(super::procedures(&report["threads"][0]["stack"])[..3], [name, "obey", "main"]);
    assert!(text_of(folder, "hang.txt").starts_with(&format!("Caught: {name} returned ")));
}
