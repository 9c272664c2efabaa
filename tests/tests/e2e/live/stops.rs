//! A thread does not notice that it was stopped or borrowed, whatever the kernel and the C library. Most claims are
//! scenes of `programs/live/stops.sh`.

use std::os::unix::fs::symlink;

use regraft_tests::architecture::Architecture;
use regraft_tests::claim::require_root;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::live::Service;
use regraft_tests::packages::installed;
use regraft_tests::process::Run;
use regraft_tests::release::Release;
use regraft_tests::{claims, product, sources, virtual_machine};

use super::AS_NOBODY;

claims![
    here: SCENES,
    here_alone: [
        "ignored_signals_cut_no_watched_write_short",
        "a_fibers_stalled_write_is_not_cut_short",
        "fibers_on_local_arrays_go_on",
        "fibers_in_a_huge_mapping_go_on_or_are_refused",
        "fibers_in_shared_memory_are_refused",
        "threads_wakes_no_sleeper",
        "count_starves_no_wait_on_linux_5_4",
        "a_read_with_control_data_is_left_alone",
        "a_read_up_to_a_low_water_mark_is_left_alone",
        "a_read_of_several_keys_is_left_alone",
        "a_lingering_close_is_left_alone",
        "an_undo_passes_over_a_thread_that_is_left_alone",
        "our_own_tracer_is_not_stopped",
        "stalled_writes_leave_one_stub",
        "a_handler_returns_through_a_stub",
        "a_stalled_write_under_a_filter_is_not_cut_short",
        "a_write_that_a_filter_would_leave_short_is_refused",
    ],
    with_cancellation: [
        "a_cancelled_writer_runs_its_cleanups",
        "undoing_stays_with_a_writer_that_may_be_cancelled",
        "signals_wait_until_no_thread_is_held",
        "ignored_signals_cut_no_cancellable_write_short",
    ],
    a_static_programs_fibers_on_local_arrays_go_on,
    with_a_newer_c_library: [Release::Trixie, Release::Sid],
    on_linux_6_1,
    on_aarch64,
    without_root: [
        "another_filter_is_not_taken_for_ours",
        "our_own_mild_filter_is_trusted",
        "our_own_deadly_filter_is_found",
    ],
    no_jump_lies_across_two_pages,
    a_service_with_a_newer_c_library_is_counted_and_restored: [Release::Trixie, Release::Sid],
];

const SCENES: [&str; 8] = [
    "threads_starves_no_wait",
    "count_starves_no_wait",
    "dump_starves_no_wait",
    "waits_survive_a_filter_that_kills_at_restarts",
    "transfers_stay_whole",
    "a_stalled_write_is_not_cut_short",
    "preempted_fibers_go_on",
    "a_fiber_lends_no_stack",
];

fn prepare(folder: &Folder, compiler: &str) {
    folder.compiler(&format!("{compiler} -O2"), "live/stopped.c", "stopped").succeed();
    folder.copy(sources::program("live/stops.sh"), "stops.sh");
}

/// The script names each scene that ends well.
fn assert_played(output: &str, scenes: &[&str]) {
    assert_eq!(output.lines().collect::<Vec<_>>(), scenes);
}

/// `shell` finds regraft in the folder.
fn play(folder: &Folder, shell: &str, scenes: &[&str]) {
    let run = folder.run(shell).env("PATH", format!("{}:/usr/bin:/bin", folder.root().display()));
    let outcome = run.env("XDG_CACHE_HOME", folder.path("cache")).arg("stops.sh").args(scenes).attempt();
    assert_played(&outcome.text(), scenes);
}

fn play_here(folder: &Folder, compiler: &str, scenes: &[&str]) {
    if scenes.iter().any(|scene| scene.contains("filter") || scene.contains("on_linux")) {
        require_root();
    }
    prepare(folder, compiler);
    symlink(product::binary(), folder.path("regraft")).unwrap();
    play(folder, "/bin/sh", scenes);
}

fn here(folder: &Folder, scene: &str) {
    play_here(folder, "gcc", &[scene]);
}

fn here_alone(folder: &Folder, scene: &str) {
    here(folder, scene);
}

fn with_cancellation(folder: &Folder, scene: &str) {
    play_here(folder, "gcc -DCANCELS -fexceptions", &[scene]);
}

fn a_static_programs_fibers_on_local_arrays_go_on(folder: &Folder) {
    play_here(folder, "gcc -static", &["fibers_on_local_arrays_go_on"]);
}

fn with_a_newer_c_library(folder: &Folder, release: Release) {
    play_here(folder, &format!("{release}:gcc"), &SCENES);
}

fn on_linux_6_1(folder: &Folder) {
    installed("qemu-system-x86_64");
    prepare(folder, "gcc");
    folder.run("strip -o regraft").arg(product::binary()).succeed();
    let machine = Run::new(&sources::workspace().join("scripts/amd64-vm"), folder.root()).env("VM_TIMEOUT", "580");
    let machine = machine.args("--install regraft --install stopped --copy stopped --copy stops.sh".split(' '));
    assert_played(
        &machine.args(["/bin/busybox", "env", "WAIT=5", "sh", "stops.sh"]).args(SCENES).attempt().text(),
        &SCENES,
    );
}

fn on_aarch64(folder: &Folder) {
    prepare(folder, &Architecture::Aarch64(Cpu::Max).tool("gcc"));
    let scenes = [&SCENES[..], &["scalable_vectors_are_kept"]].concat();
    let command = format!("env WAIT=10 sh stops.sh {}", scenes.join(" "));
    assert_played(
        &virtual_machine::run_with(&[product::aarch64_binary()], Cpu::Max, folder, &[command])[0].output,
        &scenes,
    );
}

fn without_root(folder: &Folder, scene: &str) {
    prepare(folder, "gcc");
    folder.set_mode("", 0o777);
    folder.run("strip -o regraft").arg(product::binary()).succeed();
    let filter = match scene {
        "our_own_mild_filter_is_trusted" => "./stopped forbid acct exec",
        "our_own_deadly_filter_is_found" => "./stopped forbid memfd exec",
        _ => "",
    };
    play(folder, &format!("{AS_NOBODY} {filter} /bin/sh"), &[scene]);
}

fn no_jump_lies_across_two_pages(folder: &Folder) {
    prepare(folder, "gcc");
    let target = Service::start(folder.run("./stopped edge"));
    folder.run(&format!("regraft count -p {} --for 1ms", target.pid)).succeed();
    let report = folder.report();
    assert_eq!(["across_pages", "between_pages"].map(|name| report.procedure(name).count), [None, Some(0)]);
}

fn a_service_with_a_newer_c_library_is_counted_and_restored(folder: &Folder, release: Release) {
    folder.compile(&format!("{release}:gcc -O2"), "live/service.c");
    let mut service = Service::start(folder.run("./program 8 busy spin"));
    let (code, pid) = (service.ask("code"), service.pid);
    folder.run(&format!("regraft count -p {pid} --keep --component program --component libc.so*")).succeed();
    service.ask("tick 1234");
    service.assert_unharmed();
    folder.run(&format!("regraft detach -p {pid}")).succeed();
    service.assert_unharmed();
    assert_eq!((service.ask("code"), folder.report().entries("tick")), (code, 1234));
}
