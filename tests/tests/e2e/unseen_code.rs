//! What plug-ins, distant libraries and launchers do to a process harms no changed program, and loses no count.

use regraft_tests::architecture::Architecture;
use regraft_tests::claim::require_root;
use regraft_tests::claims;
use regraft_tests::folder::Folder;
use regraft_tests::sources::program;

claims![
    a_plugin_may_enter_a_sandbox: ["gcc -O2", "gcc -O2 -fno-plt", "gcc -O2 -fcf-protection -Wl,-z,ibtplt"],
    a_plugins_sandbox_spares_a_growing_trace,
    a_plugin_may_open_a_library_that_enters_a_sandbox,
    a_programs_own_instructions_may_enter_a_sandbox,
    a_filter_that_was_inherited_may_forbid_rare_calls: ["count", "count --atomic-counters", "trace", "cover"],
    a_plugin_may_lock_the_memory_of_a_traced_program: Architecture::ALL,
    a_harmless_plugin_leaves_each_thread_its_slot,
    a_distant_or_missing_library_may_enter_a_sandbox,
    a_library_may_clone_on_its_callers_stack,
    writable_code_may_be_forbidden_before_a_change_of_root: ["filter", "inherited", "own"],
    libraries_are_awaited_without_system_calls_under_a_filter,
];

const ENTERS_ON_LOAD: &str = "gcc -O2 -shared -fPIC -Wl,-init=enter_sandbox";

fn compile_with_opener(folder: &Folder, compiler: &str, source: &str) {
    folder.compiler(compiler, source, "program").arg(program("parts/opener.c")).succeed();
}

fn library(folder: &Folder, compiler: &str, name: &str, source: &str) {
    folder.run(&format!("{compiler} -shared -fPIC -D_GNU_SOURCE -xc - -o {name}")).input(source).succeed();
}

#[track_caller]
fn assert_ticks(folder: &Folder, command: &str, plugin: &str, ticks: u64) {
    let outcome = folder.run(command).env("PLUGIN", plugin).env("LD_LIBRARY_PATH", ".").succeed();
    assert!(outcome.text() == "done\n" && !outcome.stderr.contains("cannot"), "{outcome}");
    assert_eq!(folder.report().entries("tick"), ticks, "{command} {plugin}");
    std::fs::remove_dir_all(folder.path("regraft.data")).unwrap();
}

fn a_plugin_may_enter_a_sandbox(folder: &Folder, compiler: &str) {
    folder.compiler(ENTERS_ON_LOAD, "parts/neighbour.c", "plugin.so").succeed();
    compile_with_opener(folder, compiler, "subjects/crowded.c");
    for tool in ["count", "count --only tick"] {
        folder.run(&format!("regraft {tool} program -o changed")).succeed();
        assert_ticks(folder, "./changed", "./plugin.so", 601);
        assert_ticks(folder, "./changed", "plugin.so", 601);
        assert_ticks(folder, &format!("regraft {tool} -- ./program"), "./plugin.so", 601);
    }
}

fn a_plugins_sandbox_spares_a_growing_trace(folder: &Folder) {
    folder.compiler(ENTERS_ON_LOAD, "parts/neighbour.c", "plugin.so").succeed();
    compile_with_opener(folder, "gcc -O2 -DLIMITS", "subjects/surrounded.c");
    folder.run("regraft trace --only tick program -o changed").succeed();
    assert_ticks(folder, "./changed sandbox threads", "./plugin.so", 400_000);
}

fn a_plugin_may_open_a_library_that_enters_a_sandbox(folder: &Folder) {
    folder.compiler(ENTERS_ON_LOAD, "parts/neighbour.c", "libfar.so").succeed();
    let source = "#include <dlfcn.h>\n__attribute__((constructor)) void load() { dlopen(\"./libfar.so\", 2); }";
    library(folder, "gcc", "plugin.so", source);
    compile_with_opener(folder, "gcc -O2", "subjects/crowded.c");
    folder.run("regraft count program -o changed").succeed();
    assert_ticks(folder, "./changed", "./plugin.so", 601);
}

fn a_programs_own_instructions_may_enter_a_sandbox(folder: &Folder) {
    folder.compiler("gcc -O2 -DRAW", "subjects/crowded.c", "program").arg(program("parts/neighbour.c")).succeed();
    folder.run("regraft count program -o changed").succeed();
    assert_ticks(folder, "./changed", "", 601);
}

fn is_shared_slot_unused(folder: &Folder) -> bool {
    let file = folder.read(&format!("regraft.data/{}", folder.child("regraft.data").files()[0]));
    let word = |offset: usize| u64::from_le_bytes(file[offset..][..8].try_into().unwrap()) as usize;
    file[word(40) + word(48)..][..word(48)].iter().all(|&byte| byte == 0)
}

fn a_filter_that_was_inherited_may_forbid_rare_calls(folder: &Folder, tool: &str) {
    let source = "#include <sys/syscall.h>\n#include <unistd.h>
        void *seccomp_init(unsigned); int seccomp_rule_add(), seccomp_load();
        int main(int count, char **words) {
            void *filter = seccomp_init(0x7fff0000);
            int calls[] = {SYS_prctl, SYS_getcwd, SYS_get_robust_list, SYS_gettid};
            for (int i = 0; i < (count > 1 ? 4 : 1); i++) seccomp_rule_add(filter, 0x80000000, calls[i], 0);
            return seccomp_load(filter) || execl(\"changed\", \"changed\", NULL);
        }";
    folder.run("gcc -xc - -xnone -l:libseccomp.so.2 -o launcher").input(source).succeed();
    folder.run("gcc -xc - -o program").input("int main() { return 0; }").succeed();
    folder.run(&format!("regraft {tool} program -o changed")).succeed();
    folder.run(if tool == "count" { "./launcher" } else { "./launcher strict" }).succeed();
    assert_eq!(folder.report().entries("main"), 1);
}

/// An emulator's own memory would count too, so there the plug-in only could lock it.
fn a_plugin_may_lock_the_memory_of_a_traced_program(folder: &Folder, architecture: Architecture) {
    let is_native = matches!(architecture, Architecture::X86_64);
    let attribute = if is_native { "__attribute__((constructor))" } else { "" };
    let source =
        format!("#include <stdlib.h>\n#include <sys/mman.h>\n{attribute} void lock() {{ if (mlockall(1)) abort(); }}");
    library(folder, &architecture.tool("gcc"), "plugin.so", &source);
    let source = "#include <dlfcn.h>\nint sink; __attribute__((noipa)) void tick() { sink++; }
        int main() { tick(); if (!dlopen(\"./plugin.so\", RTLD_NOW)) return 1; for (int i = 0; i < 500000; i++) tick(); }";
    folder.run(&architecture.tool("gcc -O1 -xc - -o program")).input(source).succeed();
    folder.run("regraft trace --only tick program -o changed").succeed();
    let limited = || folder.run("setpriv --bounding-set=-ipc_lock prlimit --memlock=8388608 ./changed");
    if is_native { limited() } else { architecture.run(folder, "changed") }.succeed();
    let json = folder.report();
    let (calls, dropped) = (json.entries("tick"), json.components[0].dropped_events.unwrap());
    assert!(calls + dropped / 2 == 500_001 && calls > 10_000 && dropped > 0, "{calls} calls, {dropped} dropped");
}

fn a_harmless_plugin_leaves_each_thread_its_slot(folder: &Folder) {
    library(folder, "gcc", "plugin.so", "#include <stdio.h>\nvoid greet() { puts(\"hello\"); }");
    compile_with_opener(folder, "gcc -O2", "subjects/surrounded.c");
    for command in ["./changed", "./partly", "regraft count -- ./program"] {
        folder.run("regraft count program -o changed").succeed();
        folder.run("regraft count --only tick program -o partly").succeed();
        folder.run(&format!("{command} sandbox threads")).env("PLUGIN", "./plugin.so").succeed();
        assert!(is_shared_slot_unused(folder), "{command} shared a slot");
        assert_eq!(folder.report().entries("tick"), 400_000);
        std::fs::remove_dir_all(folder.path("regraft.data")).unwrap();
    }
}

fn a_distant_or_missing_library_may_enter_a_sandbox(folder: &Folder) {
    folder.compiler("gcc -O2 -shared -fPIC -Denter_sandbox=confine", "parts/neighbour.c", "libfar.so").succeed();
    let source = "void confine(); void enter_sandbox() { confine(); }";
    library(folder, "gcc -Wl,--no-as-needed,-rpath=$ORIGIN -L. -lfar", "near.so", source);
    folder.compiler("gcc -O2", "subjects/crowded.c", "program").arg(folder.path("near.so")).succeed();
    folder.run("regraft count program -o changed").succeed();
    assert_ticks(folder, "./changed", "", 601);

    std::fs::rename(folder.path("libfar.so"), folder.path("hidden")).unwrap();
    folder.run("regraft count program -o changed").succeed();
    std::fs::rename(folder.path("hidden"), folder.path("libfar.so")).unwrap();
    assert_ticks(folder, "./changed", "", 601);
}

fn a_library_may_clone_on_its_callers_stack(folder: &Folder) {
    let source = "#include <sched.h>\n#include <sys/wait.h>
        void twice(int (*task)(void *)) {
            char stack[1 << 16];
            clone(task, stack + sizeof stack, CLONE_VM | SIGCHLD, 0), task(0), wait(0);
        }";
    library(folder, "gcc", "cloner.so", source);
    let source =
        "#include <stdio.h>\nvoid twice(); _Atomic int ready; int sink; __attribute__((noipa)) void tick() { sink++; }
        int task() { for (ready++; ready < 2;) {} for (int i = 0; i < 5000000; i++) tick(); return 0; }
        int main() { twice(task), puts(\"done\"); }";
    folder.run("gcc -O1 -xc - -xnone -o program").arg(folder.path("cloner.so")).input(source).succeed();
    folder.run("regraft count program -o changed").succeed();
    assert_ticks(folder, "./changed", "", 10_000_000);
}

/// In the new root, the pool cannot grow and there is no `/proc`.
fn writable_code_may_be_forbidden_before_a_change_of_root(folder: &Folder, way: &str) {
    require_root();
    let forbid = if way == "own" { "prctl(65, 1, 0, 0, 0);" } else { "" };
    let headers = "#include <stdlib.h>\n#include <sys/prctl.h>\n#include <unistd.h>";
    folder.write("jail.c", format!("{headers}\nvoid enter_sandbox() {{ {forbid} if (chroot(\"jail\")) abort(); }}"));
    folder.child("jail");
    folder.compiler("gcc -O2", "subjects/crowded.c", "program").arg("jail.c").succeed();
    folder.compiler("gcc -O2", "subjects/no_writable_code.c", "launcher").succeed();
    folder.run("regraft count program -o changed").succeed();
    let launcher = if way == "own" { String::new() } else { format!("./launcher {way}") };
    assert_ticks(folder, format!("{launcher} ./changed").trim(), "", 601);
}

fn libraries_are_awaited_without_system_calls_under_a_filter(folder: &Folder) {
    let source = "#include <dlfcn.h>\n#include <linux/filter.h>\n#include <linux/seccomp.h>\n#include <sys/prctl.h>
        #include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
        struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_tkill, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
        int main() {
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            if (prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){4, rules})) return 1;
            fork(), fork();
            for (int round = 0; round < 5; round++) dlclose(dlopen(\"./libhelper.so\", RTLD_NOW));
            while (wait(0) > 0) {}
        }";
    folder.run("gcc -O2 -xc - -o program").input(source).succeed();
    folder.compiler("gcc -O2 -shared -fPIC", "live/helper.c", "libhelper.so").succeed();
    folder.run("regraft count --component libhelper.so -- ./program").succeed();
    assert_eq!(folder.report().entries("prepare"), 20);
    let refused = folder.run("regraft count --child program --component libhelper.so -- ./program").attempt();
    refused.assert_refused(125, &["seccomp"]);
    folder.run("regraft count --component program -- ./program").succeed();
    assert_eq!(folder.report().entries("main"), 1);
}
