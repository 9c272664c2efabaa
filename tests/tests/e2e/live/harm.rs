//! Whatever a target is doing, and whenever regraft dies, the target goes on as before.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::Instant;

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::live::{Attached, Service, signal, wait_until};

claims![
    attachments_leave_no_trace: ["64 busy", "spin", "churn", "forks", "loads", "busy main-leaves"],
    no_signal_is_lost_or_repeated,
    a_loop_without_calls_is_counted,
    a_handler_may_return_into_code_that_has_changed,
    the_pages_go_once_a_handler_has_left_them: ["soon", "late"],
    exceptions_and_backtraces_pass_through: ["g++ -O0", "g++ -O2", "g++ -O2 -static"],
    the_unwinder_knows_each_patch_whichever_goes_first,
    the_target_survives_our_death_at_any_instant,
    a_target_may_exec_or_end_at_any_instant,
    an_interpreter_computes_the_same_while_it_is_patched_and_restored,
];

fn attach_briefly(folder: &Folder, pid: u32) {
    folder.run(&format!("regraft count -p {pid} --for 2ms")).succeed();
}

fn attachments_leave_no_trace(folder: &Folder, habits: &str) {
    let mut service = Service::with(folder, habits);
    let code = service.ask("code");
    (0..10).for_each(|_| attach_briefly(folder, service.pid));
    service.assert_unharmed();
    assert_eq!(service.ask("code"), code);
    assert!(!service.proc_file("maps").contains("regraft-patch"));
    assert!(folder.report().executed_blocks() > 0);
}

fn no_signal_is_lost_or_repeated(folder: &Folder) {
    let mut service = Service::with(folder, "8");
    let (mut sent, footprint) = (0, service.footprint());
    for _ in 0..10 {
        let mut tool = folder.run(&format!("regraft count -p {} --for 1ms", service.pid)).into_command();
        let mut tool = tool.stderr(Stdio::null()).spawn().unwrap();
        while tool.try_wait().unwrap().inspect(|status| assert!(status.success())).is_none() {
            signal(service.pid, libc::SIGRTMIN());
            sent += 1;
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
    }
    assert_eq!((service.ask("signals"), service.footprint()), (sent.to_string(), footprint));
    service.assert_unharmed();
}

fn a_loop_without_calls_is_counted(folder: &Folder) {
    let mut service = Service::with(folder, "spin");
    let tool = Attached::start(folder.run(&format!("regraft count -p {} --only spin", service.pid)));
    service.assert_unharmed();
    tool.stop();
    assert!(folder.report().procedure("spin").blocks.iter().any(|block| block.count >= Some(99)));
}

fn a_handler_may_return_into_code_that_has_changed(folder: &Folder) {
    let mut service = Service::with(folder, "spin");
    for _ in 0..5 {
        service.ask("park");
        let tool = Attached::start(folder.run(&format!("regraft count -p {}", service.pid)));
        service.ask("leave");
        service.assert_unharmed();
        service.ask("park");
        tool.stop();
        service.ask("leave");
        service.assert_unharmed();
    }
    // The pages had to stay, and each attachment used them again.
    assert_eq!(service.proc_file("maps").matches("regraft-data").count(), 1);
    assert!(folder.report().procedure("spin").blocks.iter().any(|block| block.count >= Some(5 * 99)));
}

fn the_pages_go_once_a_handler_has_left_them(folder: &Folder, when: &str) {
    let mut service = Service::with(folder, "spin");
    let tool = Attached::start(folder.run(&format!("regraft count -p {}", service.pid)));
    service.ask("park");
    if when == "soon" {
        let maps = service.proc_file("maps");
        let start = maps.lines().find(|line| line.contains("regraft-patch")).unwrap().split_once('-').unwrap().0;
        let (memory, mut state) = (File::open(format!("/proc/{}/mem", service.pid)).unwrap(), [0]);
        signal(tool.pid(), libc::SIGINT);
        wait_until("the edits are out", || {
            memory.read_exact_at(&mut state, u64::from_str_radix(start, 16).unwrap() + 24).unwrap();
            state == [2]
        });
        service.ask("leave");
        assert_eq!(tool.wait().0, Some(0));
    } else {
        let (status, log) = tool.interrupt();
        assert!(status == Some(0) && log.contains("still using regraft's pages"), "{log}");
        service.ask("leave");
        folder.run(&format!("regraft detach -p {}", service.pid)).succeed();
    }
    assert!(!service.proc_file("maps").contains("regraft-patch"));
    service.assert_unharmed();
}

fn exceptions_and_backtraces_pass_through(folder: &Folder, compiler: &str) {
    folder.compile(compiler, "live/thrower.cpp");
    let mut service = Service::start(folder.run("./program"));
    for flags in ["--only forever* --only relay* --only innermost*", ""] {
        let tool = Attached::start(folder.run(&format!("regraft count -p {} {flags}", service.pid)));
        service.assert_unharmed();
        tool.stop();
        service.assert_unharmed();
    }
    assert!(folder.report().entries("relay") >= 38);
}

fn the_unwinder_knows_each_patch_whichever_goes_first(folder: &Folder) {
    let mut service = Service::with(folder, "spin");
    let (depth, footprint) = (service.ask("depth"), service.footprint());
    let attach = |name: &str| Attached::start(folder.run(&format!("regraft count -p {} --only {name}", service.pid)));
    let [first, second, third] = ["tick", "spin", "mix"].map(attach);
    assert_eq!(service.ask("depth"), depth);
    for tool in [first, third, second] {
        tool.stop();
        assert_eq!(service.ask("depth"), depth);
    }
    assert!(depth.parse::<u32>().unwrap() >= 4 && service.footprint() == footprint);
}

fn the_target_survives_our_death_at_any_instant(folder: &Folder) {
    let mut service = Service::with(folder, "16 busy");
    let (code, footprint, pid) = (service.ask("code"), service.footprint(), service.pid);
    let began = Instant::now();
    attach_briefly(folder, pid);
    let (lifetime, mut chance) = (began.elapsed(), fastrand::Rng::with_seed(1));
    for round in 0..40 {
        let mut tool = folder.run(&format!("regraft count -p {pid} --for 2ms")).into_command();
        let mut tool = tool.stderr(Stdio::null()).spawn().unwrap();
        if round % 2 == 0 {
            std::thread::sleep(lifetime.mul_f64(chance.f64()));
        } else {
            // The delicate moments are short, so half the rounds wait for one.
            let mut moments = chance.u32(1..6);
            while moments > 0 && tool.try_wait().unwrap().is_none() {
                moments -= u32::from(!service.proc_file("status").contains("TracerPid:\t0\n"));
            }
        }
        _ = tool.kill();
        tool.wait().unwrap();
        assert!(service.ask("harm").starts_with("wrong 0,"));
        folder.run(&format!("regraft detach -p {pid}")).succeed();
        assert_eq!((&service.ask("code"), service.footprint()), (&code, footprint), "round {round}");
    }
}

fn a_target_may_exec_or_end_at_any_instant(folder: &Folder) {
    folder.compile("gcc -O2", "live/service.c");
    for round in 0..12 {
        let mut service = Service::start(folder.run("./program 8 busy"));
        let mut tool = folder.run(&format!("regraft count -p {} --for 2ms", service.pid)).into_command();
        let mut tool = tool.stderr(Stdio::null()).spawn().unwrap();
        while tool.try_wait().unwrap().is_none() && service.proc_file("status").contains("TracerPid:\t0\n") {}
        if round % 2 == 0 {
            service.ask("exec");
            service.assert_unharmed();
        } else {
            drop(service);
        }
        wait_until("regraft has ended", || tool.try_wait().unwrap().is_some());
        assert!(matches!(tool.wait().unwrap().code(), Some(0 | 1)));
    }
}

fn an_interpreter_computes_the_same_while_it_is_patched_and_restored(folder: &Folder) {
    let script = "local function work() local t = {} for i = 1, 300 do t[i] = select(2, pcall(error, ('%x'):format(i * i))) end \
        table.sort(t) return table.concat(t):gsub('[a-c]', string.upper) end \
        local expected = work() io.read() print('wrong 0, interrupted 0') io.flush() \
        while not io.open('enough') do assert(work() == expected) end io.read() print('wrong 0, interrupted 0')";
    let mut lua = Service::start(folder.run("lua5.4 -e").arg(script));
    (0..6).for_each(|_| attach_briefly(folder, lua.pid));
    folder.write("enough", "");
    lua.assert_unharmed();
    assert!(folder.report().executed_blocks() > 200);
}
