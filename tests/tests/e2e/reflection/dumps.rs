//! `dump`, `scan`, and reading core files.

use std::fs;
use std::os::unix::fs::MetadataExt;

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::process::Running;

use super::{list, query};

claims![
    debuggers_open_a_dump_that_is_sparse_and_private,
    a_scan_finds_the_same_in_a_process_and_in_each_kind_of_core,
    confidential_memory_is_dumped_only_on_request,
    a_failed_dump_leaves_no_file_and_no_copy,
    what_is_no_whole_core_is_refused,
    damaged_cores_cause_no_panic,
    a_core_is_inspected_as_a_program,
];

fn start(folder: &Folder) -> (Running, String) {
    folder.compile("gcc -O2 -g", "reflection/heavy.c");
    let mut target = folder.run("./program 4").start();
    let pid = target.ask("pid");
    (target, pid)
}

fn addresses(folder: &Folder, subject: &str, text: &str) -> Vec<String> {
    let document = query(folder, &format!("regraft scan {subject} --text {text}"));
    list(&document, "matches").iter().map(|found| found["address"].as_str().unwrap().to_owned()).collect()
}

fn debuggers_open_a_dump_that_is_sparse_and_private(folder: &Folder) {
    let (target, pid) = start(folder);
    folder.run(&format!("regraft dump -p {pid}")).succeed();
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().map(|task| task.unwrap().file_name());
    let threads: Vec<_> = threads.map(|id| format!("LWP {})", id.display())).collect();
    drop(target);

    let core = format!("program-{pid}.core");
    let file = fs::metadata(folder.path(&core)).unwrap();
    assert_eq!(folder.mode(&core), 0o600);
    assert!(file.len() < 32 << 20 && file.blocks() * 512 < 8 << 20, "{file:?}");
    let commands = [
        "print heap + (2 << 20)",
        "print desert + (3L << 30)",
        "print/d desert[1L << 30]",
        "print $mxcsr",
        "thread apply all bt",
    ];
    let gdb = folder
        .run(&format!("gdb -nx -batch program {core}"))
        .args(commands.into_iter().flat_map(|it| ["-ex", it]))
        .text();
    let expected = [&format!("needle-{pid}"), &format!("oasis-{pid}"), "$3 = 0", "$4 = [", " heartbeat (", " main ("];
    assert!(expected.into_iter().chain(threads.iter().map(String::as_str)).all(|part| gdb.contains(part)), "{gdb}");
    assert!(folder.run(&format!("eu-stack -e program --core {core}")).text().contains("heartbeat"));
}

fn a_scan_finds_the_same_in_a_process_and_in_each_kind_of_core(folder: &Folder) {
    let (_target, pid) = start(folder);
    folder.run(&format!("regraft dump -p {pid} -o plain")).succeed();
    folder.run(&format!("regraft dump -p {pid} -o packed --compress")).succeed();
    folder.run("zstd -d packed -o unpacked").succeed();
    folder.write("piped", folder.run(&format!("regraft dump -p {pid} -o /dev/stdout")).succeed().stdout);
    assert!(folder.read("packed").len() < 1 << 20);
    // The last is only in the C library's file.
    for text in [format!("needle-{pid}"), format!("oasis-{pid}"), format!("island-{pid}"), "GLIBC_PRIVATE".to_owned()] {
        let live = addresses(folder, &format!("-p {pid}"), &text);
        assert!(!live.is_empty(), "{text} was not found");
        ["plain", "packed", "unpacked", "piped"]
            .iter()
            .for_each(|core| assert_eq!(addresses(folder, core, &text), live, "{core}"));
    }
    let many = query(folder, "regraft scan plain --bytes 5a5A5a --limit 7");
    assert!(list(&many, "matches").len() == 7 && many["cut_short"] == true, "{many}");
    assert_eq!(folder.run("regraft scan plain --text needle --fail-on-finding").attempt().status.code(), Some(3));
}

fn confidential_memory_is_dumped_only_on_request(folder: &Folder) {
    let (_target, pid) = start(folder);
    folder.run(&format!("regraft dump -p {pid} -o usual")).succeed();
    folder.run(&format!("regraft dump -p {pid} -o all --all")).succeed();
    assert_eq!(["usual", "all"].map(|core| addresses(folder, core, &format!("secret-{pid}")).len()), [0, 1]);
    folder.run("regraft resume usual").attempt().assert_refused(1, &["--all"]);
    folder.run("regraft leaks usual").attempt().assert_refused(1, &["--all"]);
    folder.run("regraft resume all --for 0").succeed();
}

fn a_failed_dump_leaves_no_file_and_no_copy(folder: &Folder) {
    let (mut target, pid) = start(folder);
    folder.write("core", "old");
    let limited = folder.run("prlimit --fsize=1000000").arg(regraft_tests::product::binary());
    limited.args(["dump", "-p", &pid, "-o", "core"]).attempt().assert_refused(1, &["cannot write core", "too large"]);
    folder.run(&format!("regraft dump -p {pid} -o missing/core")).attempt().assert_refused(1, &["missing/core"]);
    assert_eq!((folder.files(), folder.read("core")), (vec!["core".to_owned(), "program".to_owned()], b"old".to_vec()));
    let runs_it =
        |entry: &fs::DirEntry| fs::read_link(entry.path().join("exe")).is_ok_and(|it| it == folder.path("program"));
    assert_eq!(fs::read_dir("/proc").unwrap().flatten().filter(runs_it).count(), 1);
    assert_eq!(target.ask("pid"), pid);
}

fn what_is_no_whole_core_is_refused(folder: &Folder) {
    let (_target, pid) = start(folder);
    folder.run(&format!("regraft dump -p {pid} -o core")).succeed();
    folder.run(&format!("regraft dump -p {pid} -o core.zst")).succeed();
    folder.write("short", &folder.read("core")[..100_000]);
    folder.write("short.zst", &folder.read("core.zst")[..2000]);
    folder.write("empty", "");
    let causes = [
        ("short", "cut short"),
        ("short.zst", "incomplete"),
        ("empty", "empty"),
        ("program", "not a core"),
        (".", "directory"),
        ("nothing", "No such file"),
    ];
    for (file, cause) in causes {
        for command in ["leaks", "resume", "scan --text x"] {
            folder.run(&format!("regraft {command} {file}")).attempt().assert_refused(1, &[file, cause]);
        }
    }
    for line in
        ["leaks", "leaks core -p 1", "leaks core --over 1s", "scan core", "scan core --bytes abc", "reflect", "dump"]
    {
        folder.run(&format!("regraft {line}")).attempt().assert_refused(2, &[]);
    }
}

fn damaged_cores_cause_no_panic(folder: &Folder) {
    folder.compile("g++ -O1", "reflection/leaky.cpp");
    let target = super::Started::until(folder.run("./program"), folder, "ready");
    folder.run(&format!("regraft dump -p {} -o core", target.pid())).succeed();
    let (core, mut random) = (folder.read("core"), fastrand::Rng::with_seed(6));
    let used: Vec<_> = (0..core.len()).filter(|&place| core[place] > 1).collect();
    for _ in 0..30 {
        let (mut damaged, reach) = (core.clone(), [1500, 12_000, used.len()][random.usize(..3)]);
        (0..reach / 300).for_each(|_| damaged[used[random.usize(..reach)]] = random.u8(..));
        folder.write("damaged", damaged);
        let outcome = folder.run("regraft leaks damaged").attempt();
        assert!(matches!(outcome.status.code(), Some(0 | 1)), "{outcome}");
    }
}

fn a_core_is_inspected_as_a_program(folder: &Folder) {
    let (target, pid) = start(folder);
    folder.run(&format!("regraft dump -p {pid} -o core")).succeed();
    drop(target);
    let procedures = |line| folder.run(line).json().components.remove(0).procedures;
    assert_eq!(procedures("regraft inspect core"), procedures("regraft inspect program"));
    assert_eq!(procedures("regraft inspect core --component libc.* --only getpid").len(), 1);
    folder.compile("gcc -O1", "reflection/heavy.c");
    folder.run("regraft inspect core").attempt().assert_refused(1, &["program", "no longer the file"]);
}
