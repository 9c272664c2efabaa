//! What a running copy inherits and what it has for itself, whether it comes from a process or from a dump.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use regraft_tests::folder::Folder;
use regraft_tests::release::Release;
use regraft_tests::{claims, product};

use super::{Started, listen};

claims![
    a_copy_is_whole_and_draws_its_own_numbers: Release::ALL,
    an_ordinary_users_copy_has_its_own_proc_and_opens_in_gdb,
    a_copy_finds_itself_in_a_proc_that_is_partly_hidden,
    a_dump_needs_no_confidential_memory_that_a_copy_would_lose,
    a_dump_that_lacks_a_deleted_file_is_not_resumed,
    a_dump_without_the_second_note_still_resumes,
    a_running_copy_is_dumped_but_not_reflected,
    a_copy_has_the_state_of_sockets_and_pipes: ["read_nothing", "use_the_rest"],
    a_copy_has_what_a_clone_would_lack: ["seals", "subreaper_flag", "nice_values", "affinities", "signal_stacks", "policies", "pending_signals"],
    what_a_copy_lacks_is_named,
    a_locked_file_is_closed_in_the_pause_and_still_copied,
    a_socket_that_is_added_to_an_epoll_set_after_the_pause_leaves_it_when_closed,
    a_copy_can_remove_its_scratch_file,
    a_process_that_is_told_of_its_forks_is_refused,
    a_hung_up_pipe_is_dumped_where_it_cannot_be_duplicated,
    all_views_of_a_file_show_what_the_copy_writes,
    a_process_whose_children_start_in_a_new_namespace_is_refused,
    a_containers_process_1_gets_no_strange_child: ["dump -o core", "reflect --for 10ms"],
    a_copy_can_grow_its_mapping_of_a_file,
    a_locked_pipe_does_not_keep_the_original_stopped,
    a_call_in_a_copy_reaches_the_clone_that_the_program_uses,
    memory_that_is_not_as_it_was_in_the_pause_is_named,
    apparmors_limit_on_namespaces_is_named,
    a_limit_on_namespaces_is_named: ["user", "pid", "mnt"],
];

const PROC: &str = "by id: renamed, already open: renamed\nthread: leaver renamed\nlisted: 1, mounts: 1, folder: 1\n";
const MEMORY: &str = "wiped: '' '', kept: old old\nguards: 1 1, sealed: 1\nkeyed: 1, child: 0, its own numbers: 1\n";
const SETTINGS: &str = "umask 27, limit 1000 2000, personality 40000, deleted: still here\n";
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

fn start(folder: &Folder, command: &str) -> Started {
    folder.compile("gcc -O1", "reflection/heir.c");
    Started::until(folder.run(command), folder, "ready")
}

fn ask(socket: impl AsRef<Path>, word: &str) -> String {
    let (mut stream, mut answer) = (UnixStream::connect(socket).unwrap(), String::new());
    stream.write_all(word.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[track_caller]
fn assert_whole(twin: &str) {
    let answers = ["proc", "waits", "memory", "settings", "join"].map(|word| ask(twin, word));
    assert_eq!(answers, [PROC, "woken: 0\n", MEMORY, SETTINGS, "joined: 2\n"]);
}

fn dump(folder: &Folder, original: &Started) {
    folder.run(&format!("regraft dump -p {} -o core", original.pid())).succeed();
}

/// Each procedure of `subjects/growing.c` and `reflection/attributes.c` gives this number if all is well.
#[track_caller]
fn assert_works(folder: &Folder, command: &str, procedure: &str) {
    let result = folder.run(&format!("regraft {command} --call {procedure}()")).text();
    assert!(result.contains("424242"), "{result}");
}

fn a_call_in_a_copy_reaches_the_clone_that_the_program_uses(folder: &Folder) {
    let source = r#"#include <stdio.h>
        #include <unistd.h>
        __attribute__((target_clones("avx2", "default"))) long cloned(void) { return 424242; }
        int main(void) { fprintf(fopen("ready", "w"), "%ld", cloned()); for (;;) pause(); }"#;
    folder.run("gcc -O1 -xc - -o program").input(source).succeed();
    let original = Started::until(folder.run("./program"), folder, "ready");
    assert_works(folder, &format!("reflect -p {}", original.pid()), "cloned");
}

fn a_copy_has_the_state_of_sockets_and_pipes(folder: &Folder, procedure: &str) {
    folder.compile("gcc -O1", "subjects/growing.c");
    let original = Started::until(folder.run("./program"), folder, "ready");
    assert_works(folder, &format!("reflect -p {}", original.pid()), procedure);
    dump(folder, &original);
    assert_works(folder, "resume core", procedure);
}

fn a_copy_has_what_a_clone_would_lack(folder: &Folder, attribute: &str) {
    folder.compile("gcc -O1", "reflection/attributes.c");
    let (original, procedure) = (Started::until(folder.run("./program"), folder, "ready"), format!("has_{attribute}"));
    assert_works(folder, &format!("reflect -p {}", original.pid()), &procedure);
    dump(folder, &original);
    assert_works(folder, "resume core", &procedure);
}

/// Starts a program that makes the file `ready` after `setup`, and has a procedure `check`.
fn start_source(folder: &Folder, setup: &str, check: &str) -> Started {
    let headers =
        "fcntl linux/userfaultfd sched string sys/file sys/inotify sys/ioctl sys/mman sys/socket sys/syscall unistd";
    let headers = String::from_iter(headers.split(' ').map(|name| format!("#include <{name}.h>\n")));
    let source = format!(
        r#"{headers} int ends[2]; char bytes[9], *map;
        long check(void) {{ return ({check}) ? 424242 : 0; }}
        int main(void) {{ {setup}; close(creat("ready", 0600)); for (;;) pause(); }}"#
    );
    folder.run("gcc -w -D_GNU_SOURCE -xc - -o program").input(&*source).succeed();
    Started::until(folder.run("./program"), folder, "ready")
}

/// The original locks the file anew as soon as it learns that regraft has opened it.
fn a_locked_file_is_closed_in_the_pause_and_still_copied(folder: &Folder) {
    folder.write("locked", "abc");
    let setup = r#"dup2(ends[0] = open("locked", O_RDONLY), 77); close(ends[0]); flock(77, LOCK_EX); lseek(77, 1, 0);
        inotify_add_watch(ends[0] = inotify_init(), "locked", IN_OPEN); close(creat("ready", 0600));
        read(ends[0], (char[99]){}, 99); close(77);
        if (flock(open("locked", O_RDONLY), LOCK_EX | LOCK_NB)) creat("refused", 0600);
        creat("done", 0600)"#;
    let original = start_source(folder, setup, r#"read(77, bytes, 9) == 2 && !strcmp(bytes, "bc")"#);
    assert_works(folder, &format!("reflect -p {}", original.pid()), "check");
    super::await_file(folder, "done");
    assert!(!folder.path("refused").exists());
}

/// regraft opens the original's many files after the pause, and the original adds its socket at the first of them.
fn a_socket_that_is_added_to_an_epoll_set_after_the_pause_leaves_it_when_closed(folder: &Folder) {
    folder.write("read", "abc");
    let setup = r#"int set = epoll_create1(0), events[3] = {4}, notices = inotify_init(); socketpair(AF_UNIX, 1, 0, ends);
        for (int count = 0; count < 500; count++) open("read", O_RDONLY);
        inotify_add_watch(notices, "read", IN_OPEN); close(creat("ready", 0600)); read(notices, (char[99]){}, 99);
        epoll_ctl(set, 1, ends[0], events); close(ends[0]);
        creat(epoll_wait(set, events, 1, 0) ? "stale" : "closed", 0600); creat("done", 0600)"#;
    let original = start_source(folder, setup, "write(ends[0], bytes, 1) == read(ends[1], bytes, 9)");
    assert_works(folder, &format!("reflect -p {}", original.pid()), "check");
    super::await_file(folder, "done");
    assert!(folder.path("closed").exists());
}

fn a_copy_can_remove_its_scratch_file(folder: &Folder) {
    let check = r#"open("journal", O_RDWR | O_CREAT, 0600) >= 0 && !unlink("journal") && unlink("ready") < 0"#;
    let original = start_source(folder, "", check);
    assert_works(folder, &format!("reflect -p {}", original.pid()), "check");
}

fn a_process_that_is_told_of_its_forks_is_refused(folder: &Folder) {
    regraft_tests::claim::require_root();
    let setup =
        "ioctl(syscall(SYS_userfaultfd, 0), UFFDIO_API, &(struct uffdio_api){UFFD_API, UFFD_FEATURE_EVENT_FORK})";
    let original = start_source(folder, setup, "1");
    folder.run(&format!("regraft dump -o core -p {}", original.pid())).attempt().assert_refused(1, &["userfaultfd"]);
}

fn what_a_copy_lacks_is_named(folder: &Folder) {
    let setup = r#"inotify_init(); socketpair(AF_UNIX, SOCK_STREAM, 0, ends); write(ends[0], "x", 1);
        if (!fork()) _exit(0)"#;
    let original = start_source(folder, setup, "1");
    dump(folder, &original);
    for command in [&format!("reflect -p {}", original.pid()), "resume core"] {
        let log = folder.run(&format!("regraft {command} --for 0")).succeed().stderr;
        let lacks = Vec::from_iter(log.lines().filter_map(|line| Some(line.split_once("lacks the original's ")?.1)));
        assert_eq!(lacks, ["child processes", "unread data in pairs of sockets", "watches on files"], "{log}");
    }
}

fn a_hung_up_pipe_is_dumped_where_it_cannot_be_duplicated(folder: &Folder) {
    folder.compile("gcc -O1", "reflection/confine.c");
    fs::rename(folder.path("program"), folder.path("confine")).unwrap();
    let setup = r#"pipe2(ends, O_NONBLOCK); write(ends[1], "abc", 3); close(ends[1])"#;
    let original = start_source(folder, setup, "read(ends[0], bytes, 9) == 3 && read(ends[0], bytes, 9) == 0");
    let pid = original.pid().to_string();
    folder.run("./confine container").arg(product::binary()).args(["dump", "-o", "core", "-p", &pid]).succeed();
    assert_works(folder, "resume core", "check");
}

fn all_views_of_a_file_show_what_the_copy_writes(folder: &Folder) {
    folder.write("database", "old");
    let setup = r#"ends[0] = open("database", O_RDONLY), ends[1] = open("database", O_RDWR);
        map = mmap(0, 1 << 30, PROT_READ, MAP_SHARED, ends[0], 0)"#;
    let check = r#"write(ends[1], "g", 1) == 1 && !strcmp(map, "gld") && read(ends[0], bytes, 9) == 3
        && !strcmp(bytes, "gld") && write(ends[0], "x", 1) < 0"#;
    let original = start_source(folder, setup, check);
    assert_works(folder, &format!("reflect -p {}", original.pid()), "check");
    dump(folder, &original);
    assert_works(folder, "resume core", "check");
    assert_eq!(folder.read("database"), b"old");
}

/// Process 1 ends the container as soon as any child has ended, as a minimal entry point does.
fn a_containers_process_1_gets_no_strange_child(folder: &Folder, command: &str) {
    regraft_tests::claim::require_root();
    let setup = "unshare(CLONE_NEWPID); if (fork()) _exit(!wait(0)); prctl(1, 9); if (fork()) _exit(!wait(0))";
    let outer = start_source(folder, setup, "1");
    let children =
        |pid: &str| fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().to_owned();
    let first = children(&outer.pid().to_string());
    let original = children(&first);
    folder.run(&format!("regraft {command} -p {original}")).succeed();
    folder.run(&format!("regraft dump -o again -p {original}")).succeed();
    assert_eq!([children(&first), children(&original)], [original, String::new()]);
}

/// The clone would be that namespace's first process, after whose end no other can start there.
fn a_process_whose_children_start_in_a_new_namespace_is_refused(folder: &Folder) {
    let setup = r#"unshare(CLONE_NEWUSER | CLONE_NEWPID); close(creat("ready", 0600));
        while (access("go", F_OK)) usleep(1000);
        switch (fork()) { case 0: _exit(0); default: creat("forked", 0600); case -1: creat("done", 0600); }"#;
    let original = start_source(folder, setup, "1");
    let refusal = folder.run(&format!("regraft dump -o core -p {}", original.pid())).attempt();
    refusal.assert_refused(1, &["another pid namespace"]);
    folder.write("go", "");
    super::await_file(folder, "done");
    assert!(folder.path("forked").exists());
}

fn a_copy_can_grow_its_mapping_of_a_file(folder: &Folder) {
    folder.compile("gcc -O1", "subjects/growing.c");
    let original = Started::until(folder.run("./program"), folder, "ready");
    assert_works(folder, &format!("reflect -p {}", original.pid()), "grow_mapping");
    dump(folder, &original);
    assert_works(folder, "resume core", "grow_mapping");
    assert!(folder.read("mapped").iter().all(|&byte| byte <= 1));
}

/// Only the original can end the `splice`, and regraft cannot exit before that.
fn a_locked_pipe_does_not_keep_the_original_stopped(folder: &Folder) {
    folder.compile("gcc -O1", "subjects/locked_pipe.c");
    let original = Started::until(folder.run("./program"), folder, "ready");
    let script = "$2 dump -o core -p $1 2>log & until [ -s log ]; do sleep 0.1; done; touch release; wait $!; echo $?";
    folder.write("dump.sh", script);
    let outcome = folder.run(&format!("bash dump.sh {}", original.pid())).arg(product::binary()).succeed();
    assert_eq!(outcome.stdout, b"1\n");
    assert!(String::from_utf8(folder.read("log")).unwrap().contains("pipes locked"));
    dump(folder, &original);
}

fn memory_that_is_not_as_it_was_in_the_pause_is_named(folder: &Folder) {
    folder.compile("gcc -O1", "subjects/growing.c");
    let original = Started::until(folder.run("./program"), folder, "ready");
    let log = |command: &str| folder.run(&format!("regraft {command} -p {}", original.pid())).succeed().stderr;
    assert!(log("dump -o core").contains("newer than the rest"));
    assert!(!log("reflect --for 0").contains("zeros"));
    fs::File::options().write(true).open(folder.path("mapped")).unwrap().set_len(65 << 20).unwrap();
    assert!(log("reflect --for 0").contains("zeros beyond what is mapped"));
}

/// regraft sees Ubuntu's setting, and a target whose user has no id may make no namespace.
fn apparmors_limit_on_namespaces_is_named(folder: &Folder) {
    let original = start(folder, "unshare --user ./program");
    let (pid, regraft) = (original.pid(), product::binary().display());
    let setting = "apparmor_restrict_unprivileged_userns";
    let pretend = format!("mount -t tmpfs none /proc/sys/kernel && echo 1 >/proc/sys/kernel/{setting}");
    let refusal =
        folder.run("unshare --mount /bin/sh -c").arg(format!("{pretend} && {regraft} reflect -p {pid} --for 0"));
    refusal.attempt().assert_refused(1, &["AppArmor", &format!("{setting}=0")]);
}

fn a_copy_is_whole_and_draws_its_own_numbers(folder: &Folder, release: Release) {
    folder.compile(&release.compiler("gcc -O1"), "reflection/heir.c");
    let original = Started::until(folder.run("./program"), folder, "ready");
    // After the first stop, the kernel no longer says which calls the waiting threads are in.
    dump(folder, &original);
    ask(folder.path("heir.sock"), "waits");
    dump(folder, &original);
    folder.run("regraft leaks core").succeed();
    let mut numbers = HashSet::new();
    for command in ["regraft resume core", "regraft resume core", &format!("regraft reflect -p {}", original.pid())] {
        let (_tool, _, twin) = listen(folder, folder.run(command));
        assert!(numbers.insert(ask(&twin, "draw")), "{command} repeats a random number");
        assert_whole(&twin);
    }
    assert!(numbers.insert(ask(folder.path("heir.sock"), "draw")), "a copy knew the original's next random number");
    assert!(ask(folder.path("heir.sock"), "memory").starts_with("wiped: 'old' 'old'"));
}

fn an_ordinary_users_copy_has_its_own_proc_and_opens_in_gdb(folder: &Folder) {
    folder.set_mode("", 0o777);
    folder.copy(product::binary(), "regraft");
    let original = start(folder, &format!("{AS_NOBODY} ./program"));
    let (_tool, copy, twin) =
        listen(folder, folder.run(&format!("{AS_NOBODY} ./regraft reflect -p {}", original.pid())));
    let gdb = folder.run(&format!("{AS_NOBODY} /usr/bin/gdb -nx -batch -p {copy} -ex bt -ex print(long)marker")).text();
    assert!(gdb.contains("= 424242") && gdb.contains("accept"), "{gdb}");
    assert_whole(&twin);
}

/// The kernel then mounts no new one in a user namespace.
fn a_copy_finds_itself_in_a_proc_that_is_partly_hidden(folder: &Folder) {
    folder.set_mode("", 0o777);
    folder.write("hide", format!("mount --bind /dev/null /proc/cmdline && exec {AS_NOBODY} ./program"));
    let original = start(folder, "unshare --mount /bin/sh hide");
    let mounts = || fs::read_to_string(format!("/proc/{}/mounts", original.pid())).unwrap().matches(" /proc").count();
    let before = mounts();
    let (_tool, _, twin) = listen(folder, folder.run(&format!("regraft reflect -p {}", original.pid())));
    assert!(ask(&twin, "proc").starts_with("by id: renamed, already open: renamed\n"));
    assert_eq!(mounts(), before);
}

fn a_dump_needs_no_confidential_memory_that_a_copy_would_lose(folder: &Folder) {
    dump(folder, &start(folder, "env SECRET=1 ./program"));
    folder.run("regraft leaks core").attempt().assert_refused(1, &["--all"]);
    let (_tool, _, twin) = listen(folder, folder.run("regraft resume core"));
    assert_whole(&twin);
}

fn a_dump_that_lacks_a_deleted_file_is_not_resumed(folder: &Folder) {
    dump(folder, &start(folder, "./program 10000000"));
    folder.run("regraft resume core --for 0").attempt().assert_refused(1, &["deleted file", "10000000 bytes"]);
}

fn a_dump_without_the_second_note_still_resumes(folder: &Folder) {
    const NAME: &[u8] = b"REGRAFT.INHERITANCE\0";
    dump(folder, &start(folder, "./program"));
    let mut core = folder.read("core");
    let name = core.windows(NAME.len()).position(|bytes| bytes == NAME).unwrap();
    core[name + NAME.len()] = 9;
    folder.write("core", &core);
    folder.run("regraft resume core --for 0").attempt().assert_refused(1, &["version 9", "newer regraft"]);
    core[name] = b'X';
    folder.write("core", core);
    assert!(folder.run("regraft resume core --for 0").succeed().stderr.contains("lacks guard pages"));
    let (_tool, _, twin) = listen(folder, folder.run("regraft resume core"));
    assert_eq!([ask(&twin, "proc"), ask(&twin, "join")], [PROC, "joined: 2\n"]);
}

fn a_running_copy_is_dumped_but_not_reflected(folder: &Folder) {
    let original = start(folder, "./program");
    let (_tool, copy, _) = listen(folder, folder.run(&format!("regraft reflect -p {}", original.pid())));
    folder.run(&format!("regraft reflect -p {copy}")).attempt().assert_refused(1, &["is a running copy", "resume"]);
    folder.run(&format!("regraft dump -p {copy} -o core")).succeed();
    let (_tool, _, twin) = listen(folder, folder.run("regraft resume core"));
    assert_whole(&twin);
}

/// The limit is that of a user namespace which the test makes.
fn a_limit_on_namespaces_is_named(folder: &Folder, kind: &str) {
    let limit = format!("max_{kind}_namespaces");
    folder
        .write("limit", format!("echo 0 >/proc/sys/user/{limit} && exec setpriv --bounding-set -sys_admin ./program"));
    let original = start(folder, "unshare --user --map-root-user /bin/sh limit");
    let refusal = folder.run(&format!("regraft reflect -p {} --for 0", original.pid())).attempt();
    refusal.assert_refused(1, &[&format!("sysctl user.{limit}")]);
}
