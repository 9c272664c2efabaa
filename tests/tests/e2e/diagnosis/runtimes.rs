//! `regraft hang` on locks that are not glibc's.

use std::process::{Child, Stdio};

use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::process::Run;
use regraft_tests::scene::Scene;
use regraft_tests::{claims, sources};
use serde_json::{Value, json};

use super::{HANG, assert_calls, eventually, items, report};

claims![
    deadlocked_python_is_unknown,
    deadlocked_java_is_unknown,
    waits_that_may_be_for_ever_are_unknown: [
        "semaphores",
        "forgotten",
        "timed_words",
        "conditions",
        "barrier",
        "lone_semaphore",
    ],
    a_lock_wait_of_postgresql_blames_nobody,
    waits_for_different_ownerless_locks_stay_apart,
    a_stripped_ownerless_lock_is_not_called_healthy,
    frames_are_not_named_after_dropped_code,
];

/// A process that shares no descriptor with the tests. Dropping it sends it a signal.
struct Target(Child, i32);

impl Target {
    fn start(run: Run, end: i32) -> Self {
        let mut command = run.into_command();
        Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("it starts"), end)
    }

    fn ready(folder: &Folder, run: Run) -> Self {
        let this = Self::start(run, libc::SIGKILL);
        eventually("it was ready", || folder.path("ready").exists().then_some(()));
        this
    }

    /// The first report with a condition. Threads may still be on their way to their waits.
    fn hang(&self, folder: &Folder, is_settled: impl Fn(&Value) -> bool) -> Value {
        eventually("it settled", || Some(hang(folder, self.0.id())).filter(&is_settled))
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        // SAFETY: `kill` takes no pointers, and the child has not been reaped.
        unsafe { libc::kill(self.0.id() as i32, self.1) };
        _ = self.0.wait();
    }
}

fn hang(folder: &Folder, pid: u32) -> Value {
    report(folder.run(&format!("regraft {HANG} -p {pid}")))
}

fn deadlocked_python_is_unknown(folder: &Folder) {
    let script = "import threading, time\nlocks, both = [threading.Lock(), threading.Lock()], threading.Barrier(3)\n\
        def take(own):\n  with locks[own]: both.wait(); locks[1 - own].acquire()\n\
        for own in 0, 1: threading.Thread(target=take, args=[own]).start()\n\
        both.wait(); open('ready', 'w').close(); time.sleep(300)";
    let target = Target::ready(folder, folder.run("python3.11 -c").arg(script));
    let report = target.hang(folder, |report| items(&report["unclear"]).count() == 2);
    assert_eq!(report["verdict"], "unknown");
    let text = folder.run(&format!("regraft {HANG} --fail-on-finding -p {}", target.0.id())).text();
    assert!(text.starts_with("Unknown: threads"), "{text}");
    folder.run(&format!("regraft watch --on-hang 50ms --for 500ms --data caught -p {}", target.0.id())).succeed();
    assert!(folder.child("caught").files().is_empty());
}

fn deadlocked_java_is_unknown(folder: &Folder) {
    let java = folder.run("java -XX:-UsePerfData -XX:TieredStopAtLevel=1").arg(sources::program("subjects/Stuck.java"));
    let report = Target::ready(folder, java).hang(folder, |report| items(&report["runaway"]).count() == 0);
    let is_unclear = |thread: &&Value| items(&report["unclear"]).any(|tid| *tid == thread["tid"]);
    let names = Vec::from_iter(items(&report["threads"]).filter(is_unclear).map(|thread| thread["name"].to_string()));
    assert!(report["verdict"] == "unknown" && names.iter().any(|name| name.contains("Thread-")), "{names:?}");
}

fn waits_that_may_be_for_ever_are_unknown(folder: &Folder, name: &str) {
    let scene = Scene::of_threads(folder, name);
    let report = report(scene.regraft(HANG));
    assert_eq!((&report["verdict"], items(&report["unclear"]).count()), (&json!("unknown"), 2));
}

fn a_lock_wait_of_postgresql_blames_nobody(folder: &Folder) {
    folder.set_mode(".", 0o777);
    let as_nobody = |program| folder.run("setpriv --reuid 65534 --regid 65534 --clear-groups").arg(installed(program));
    as_nobody("initdb").args(["--no-sync", "--no-locale", "--auth=trust", "-U", "tester", "data"]).succeed();
    let settings = ["-D", "data", "-c", "listen_addresses=", "-c", "deadlock_timeout=1ms", "-k"];
    let server = Target::start(as_nobody("postgres").args(settings).arg(folder.root()), libc::SIGQUIT);
    let psql =
        |query: &str| folder.run("psql -XAt -p 5432 -U tester -d postgres -h").arg(folder.root()).args(["-c", query]);
    let backend = |is_granted: bool| {
        let query = format!("select pid from pg_locks where locktype = 'advisory' and granted = {is_granted}");
        eventually("a backend came", || psql(&query).attempt().text().trim().parse::<u32>().ok())
    };
    eventually("it started", || psql("select 1").attempt().status.success().then_some(()));
    let _holder = Target::start(psql("select pg_advisory_lock(1), pg_sleep(300)"), libc::SIGKILL);
    backend(true);
    let client = Target::start(psql("select pg_advisory_lock(1)"), libc::SIGKILL);
    let waiter = backend(false);

    let report = eventually("it settled", || Some(hang(folder, waiter)).filter(|it| it["unclear"] == json!([waiter])));
    assert_eq!((&report["verdict"], &report["chains"]), (&json!("unknown"), &json!([])));
    assert!(items(&report["coupled"]).all(|member| member["pid"] != server.0.id() || member["awaited"] == false));
    let report = hang(folder, client.0.id());
    assert_eq!(
        (&report["verdict"], &report["chains"][0]["threads"]),
        (&json!("unknown"), &json!([client.0.id(), waiter]))
    );
}

fn waits_for_different_ownerless_locks_stay_apart(folder: &Folder) {
    folder.compile("rustc -O", "subjects/held_up.rs");
    let waiters = |report: &Value| items(&report["chains"]).map(|it| 1 + items(&it["others"]).count()).sum::<usize>();
    let report = Target::ready(folder, folder.run("./program")).hang(folder, |report| waiters(report) == 4);
    let wait = |tid: &Value| &items(&report["threads"]).find(|thread| thread["tid"] == *tid).unwrap()["wait"];
    assert_eq!((&report["verdict"], items(&report["chains"]).count()), (&json!("blocked"), 2));
    for chain in items(&report["chains"]) {
        assert_eq!(wait(&chain["threads"][0]), wait(&chain["others"][0]));
        assert_eq!(wait(&chain["threads"][0])["kind"], "lock");
    }
}

fn a_stripped_ownerless_lock_is_not_called_healthy(folder: &Folder) {
    folder.compile("rustc -O -Cstrip=symbols", "subjects/stuck.rs");
    let target = Target::start(folder.run("./program"), libc::SIGKILL);
    assert_eq!(target.hang(folder, |report| items(&report["unclear"]).count() == 2)["verdict"], "unknown");
}

fn frames_are_not_named_after_dropped_code(folder: &Folder) {
    let source = format!(
        "#include <fcntl.h>\n#include <unistd.h>\nvolatile int sink;\n\
        static inline __attribute__((always_inline)) void rest(void) {{ pause(); }}\n\
        static inline __attribute__((always_inline)) void work(void) {{ sink += 3; }}\n\
        int main(void) {{ creat(\"ready\", 0666); rest(); }}\nvoid dropped(void) {{\n{}}}\n",
        "work();\n".repeat(1000)
    );
    folder.write("source.c", source);
    folder.run("gcc -g -ffunction-sections -Wl,--gc-sections source.c -o program").succeed();
    let target = Target::ready(folder, folder.run("./program"));
    let report = target.hang(folder, |report| report["threads"][0]["syscall"] == "pause");
    let stack = &report["threads"][0]["stack"];
    assert_calls(stack, "rest main");
    assert_eq!([&stack[1]["line"], &stack[2]["line"]], [4, 6]);
}
