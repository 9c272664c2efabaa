//! Rewritten dynamic loaders and C libraries.

use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::packages::installed;
use regraft_tests::process::Run;
use regraft_tests::release::Release;
use regraft_tests::sources::workspace;

claims![
    a_rewritten_loader_is_an_interpreter_on_linux_6_1,
    a_rewritten_glibc_cancels_a_blocked_thread: [Release::Trixie, Release::Sid],
    a_rewritten_musl_cancels_a_blocked_thread,
];

const CANCELLING: &str = "portable/blocked_threads_can_be_cancelled.c";

/// That kernel zeroes only the last `.bss` of an interpreter.
fn a_rewritten_loader_is_an_interpreter_on_linux_6_1(folder: &Folder) {
    for (name, compiler, loader) in
        [("glibc", "gcc", "ld-linux-x86-64.so.2"), ("musl", "musl-gcc", "ld-musl-x86_64.so.1")]
    {
        folder.run("regraft count").arg(installed(loader)).args(["-o", &format!("{name}.so")]).succeed();
        folder.compile(&format!("{compiler} -O2"), CANCELLING);
        folder.run(&format!("patchelf --set-interpreter ./{name}.so program")).succeed();
        folder.copy("program", name);
    }
    installed("qemu-system-x86_64");
    let output = Run::new(&workspace().join("scripts/amd64-vm"), folder.root())
        .args(["--copy", ".", "--install"])
        .arg(installed("sed"))
        .args(["--install"])
        .arg(installed("libgcc_s.so.1"))
        .arg(installed("busybox"))
        .args(["sh", "-c", "LD_LIBRARY_PATH=/bin ./glibc && ./musl && ls regraft.data | wc -l"])
        .text();
    assert_eq!(output, "cancelled\ncancelled\n2\n");
}

fn a_rewritten_glibc_cancels_a_blocked_thread(folder: &Folder, release: Release) {
    let libraries = release.root().join("usr/lib/x86_64-linux-gnu");
    folder.run("regraft count").arg(libraries.join("libc.so.6")).args(["-o", "libc.so.6"]).succeed();
    folder.compile("gcc -O2", CANCELLING);
    let loader = Run::new(&libraries.join("ld-linux-x86-64.so.2"), folder.root());
    assert_eq!(loader.args(["--library-path", ".", "./program"]).text(), "cancelled\n");
    assert_eq!(folder.report().entries("pthread_cancel"), 1);
}

fn a_rewritten_musl_cancels_a_blocked_thread(folder: &Folder) {
    folder.run("regraft count").arg(installed("ld-musl-x86_64.so.1")).args(["-o", "libc.so"]).succeed();
    folder.compile("musl-gcc -O2", CANCELLING);
    assert_eq!(folder.run("./libc.so ./program").text(), "cancelled\n");
    assert_eq!(folder.report().entries("pthread_cancel"), 1);
}
