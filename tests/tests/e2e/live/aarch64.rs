//! Live AArch64 processes, on a real kernel that enforces BTI and pointer authentication.

use regraft::live::{System, Transport};
use regraft_tests::architecture::Architecture;
use regraft_tests::document::Document;
use regraft_tests::emulator::Cpu;
use regraft_tests::folder::Folder;
use regraft_tests::{claims, product, sources, virtual_machine};

use super::library;

claims![regraft_attaches_and_launches_there, an_x86_64_host_works_on_processes_there];

fn compile(folder: &Folder, compiler: &str, source: &str, output: &str) {
    let compiler = Architecture::Aarch64(Cpu::Max).tool(&format!("{compiler} -mbranch-protection=standard"));
    folder.compiler(&compiler, source, output).succeed();
}

const SCRIPT: &str = r#"set -e
ask() { echo "$1" >&3; read -r answer <&4; echo "$answer"; }
start() { rm -f in out; mkfifo in out; "$@" <in >out & pid=$!; exec 3>in 4<out; ask harm; }
finish() { exec 3>&- 4<&-; wait $pid; rm in out; }

start ./service 8 busy spin
code=$(ask code)
ask park
regraft count -p $pid --keep --data attached 2>log
ask leave; ask 'tick 1234'; ask harm; ask park
regraft detach -p $pid --data attached 2>log
ask leave; ask harm
[ "$(ask code)" = "$code" ]
finish

start ./thrower
regraft count -p $pid --keep --data thrown 2>log
ask harm
regraft detach -p $pid --data thrown 2>log
ask harm
finish

regraft count --component libhelper.so --data launched -- ./late_loader 2>log

start ./service
echo 3 >/proc/sys/kernel/yama/ptrace_scope
regraft count -p $pid 2>refusal || finish
"#;

fn regraft_attaches_and_launches_there(folder: &Folder) {
    compile(folder, "gcc -O2", "live/service.c", "service");
    compile(folder, "g++ -O2", "live/thrower.cpp", "thrower");
    compile(folder, "gcc -O2", "live/late_loader.c", "late_loader");
    compile(folder, "gcc -O2 -shared -fPIC", "live/helper.c", "libhelper.so");
    folder.write("script", SCRIPT);
    let ending = &virtual_machine::run_with(&[product::aarch64_binary()], Cpu::Max, folder, &["sh script".into()])[0];
    let well = "wrong 0, interrupted 0\n";
    let expected =
        format!("{well}done\ndone\ndone\n{well}done\ndone\n{}10 11 12 13 14 10 11 12 13 14 0\n{well}", well.repeat(4));
    assert_eq!((ending.status, &ending.output), (0, &expected), "{}", String::from_utf8_lossy(&folder.read("log")));
    assert!(String::from_utf8_lossy(&folder.read("refusal")).contains("ptrace_scope is 3"));
    let report = |name: &str| -> Document { folder.run("regraft report").arg(name).json() };
    let attached = report("attached");
    assert!(
        attached.entries("tick") == 1234 && attached.procedure("spin").blocks.iter().any(|block| block.count > Some(0))
    );
    assert!(report("thrown").entries("relay") >= 19);
    assert_eq!(["prepare", "helper"].map(|name| report("launched").entries(name)), [2, 10]);
}

fn an_x86_64_host_works_on_processes_there(folder: &Folder) {
    compile(folder, library::PUPPET_FLAGS, "live/puppet.c", "puppet");
    let text = |path: std::path::PathBuf| path.to_str().unwrap().to_owned();
    let machine =
        [text(sources::workspace().join("scripts/arm64-vm")), "--install".into(), text(folder.path("puppet"))];
    let words = ["env".into(), format!("VM_CPU={}", Cpu::Max.option())].into_iter().chain(machine);
    let transport = Transport::command(words).remote_command(text(product::aarch64_binary().into()));
    library::exercise(&System::connect(&transport).unwrap(), "/bin/puppet");
}
