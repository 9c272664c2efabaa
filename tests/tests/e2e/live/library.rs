//! `System` and `Process`. The same checks run against every kind of agent.

use std::time::Duration;

use regraft::code::Operand;
use regraft::live::{ExitStatus, Launch, Process, Protection, System, Transport};
use regraft::{At, Code, ErrorKind, Instrument, ProcessAddress};
use regraft_tests::folder::Folder;
use regraft_tests::live::wait_until;
use regraft_tests::{claims, product};

use super::{AGENTS, Agent};

claims![a_process_can_be_controlled_and_changed: AGENTS, this_very_process_can_be_opened];

pub const PUPPET_FLAGS: &str = "gcc -O2 -rdynamic -fno-ipa-icf";

fn a_process_can_be_controlled_and_changed(folder: &Folder, agent: Agent) {
    folder.compile(PUPPET_FLAGS, "live/puppet.c");
    let transport = Transport::command(["env"]).remote_command(product::binary().to_str().unwrap());
    let system = if agent == Agent::Local { System::local() } else { System::connect(&transport).unwrap() };
    exercise(&system, folder.path("program").to_str().unwrap());
}

/// Ends its process if a check fails.
struct Puppet(Process);

impl Puppet {
    fn get(&self, name: &str) -> u64 {
        u64::from_le_bytes(self.0.read(self.0.export(name).unwrap(), 8).unwrap().try_into().unwrap())
    }

    fn call(&self, name: &str, arguments: &[u64]) -> u64 {
        self.0.call(self.0.export(name).unwrap(), arguments).unwrap()
    }

    fn await_change(&self, name: &str) {
        let before = self.get(name);
        wait_until(&format!("{name} changes"), || self.get(name) != before);
    }

    fn await_value(&self, name: &str, value: u64) {
        wait_until(&format!("{name} is {value}"), || self.get(name) == value);
    }
}

impl Drop for Puppet {
    fn drop(&mut self) {
        _ = self.0.terminate(1);
    }
}

/// `program` is the path of `puppet.c`'s build on that system.
pub fn exercise(system: &System, program: &str) {
    let puppet = &launch(system, program);
    memory(puppet);
    suspension(puppet);
    calls(puppet);
    patches(puppet);
    moving(puppet);
    puppet.0.terminate(17).unwrap();
    assert_eq!((puppet.0.wait().unwrap(), puppet.0.is_alive().unwrap()), (ExitStatus::Exited(17), false));
    assert_eq!(puppet.0.read(ProcessAddress(4096), 1).unwrap_err().kind(), ErrorKind::Gone);

    let puppet = launch(system, program);
    puppet.0.write(puppet.0.export("exit_status").unwrap(), &5u64.to_le_bytes()).unwrap();
    assert_eq!(puppet.0.wait().unwrap(), ExitStatus::Exited(5));
    assert_eq!(system.launch(&Launch::new(["/no/such/program"])).unwrap_err().kind(), ErrorKind::NotFound);
}

fn launch(system: &System, program: &str) -> Puppet {
    let mut processes = system.processes().unwrap();
    let puppet = Puppet(system.launch(&Launch::new([program])).unwrap());
    let is_puppet =
        |process: &regraft::live::ProcessInfo| process.pid() == puppet.0.pid() && process.arguments() == [program];
    assert!(!processes.iter().any(is_puppet));
    processes.refresh().unwrap();
    assert!(processes.iter().any(is_puppet));

    let has_libc = || puppet.0.components().unwrap().iter().any(|component| component.name() == "libc.so.6");
    assert_eq!(
        (puppet.0.wait_for(Duration::from_millis(20)).unwrap(), has_libc(), puppet.get("is_ready")),
        (None, false, 0)
    );
    assert_eq!(puppet.0.resume().unwrap(), 0);
    puppet.await_value("is_ready", 1);
    let main = &puppet.0.components().unwrap()[0];
    let holds = |address| (main.base()..main.base() + main.size()).contains(&address);
    assert!(has_libc() && main.is_main() && holds(main.entry().unwrap()) && holds(puppet.0.export("spins").unwrap()));
    assert_eq!(puppet.0.export("no_such_name").unwrap_err().kind(), ErrorKind::NotFound);
    puppet
}

fn memory(Puppet(process): &Puppet) {
    let near = process.export("answer").unwrap();
    // The nearest pages may touch the program's, but the next have a gap after them.
    let nearest = process.allocate_near(near, 1, Protection::Read).unwrap();
    let pages = process.allocate_near(near, 5000, Protection::ReadExecute).unwrap();
    let (start, end) = (pages.address(), pages.address() + pages.size());
    assert!(start.0.abs_diff(near.0) < 100 << 20 && pages.size() == 8192);
    process.write(start + 4090, b"across a page").unwrap();
    assert_eq!(process.read(start + 4089, 15).unwrap(), b"\0across a page\0");
    assert!(process.write(end.offset(-2), b"beyond").is_err());
    assert_eq!(process.read(end.offset(-2), 2).unwrap(), [0, 0]);
    [pages, nearest].into_iter().for_each(|pages| process.free(pages).unwrap());
    assert!(process.read(start, 1).is_err() && process.allocate(0, Protection::Read).is_err());
}

fn suspension(puppet: &Puppet) {
    assert_eq!([(); 2].map(|()| puppet.0.suspend().unwrap()), [1, 2]);
    let spins = puppet.get("spins");
    assert_eq!((puppet.0.resume().unwrap(), puppet.0.wait_for(Duration::from_millis(20)).unwrap()), (1, None));
    puppet.0.free(puppet.0.allocate(1, Protection::ReadWrite).unwrap()).unwrap();
    assert_eq!((puppet.get("spins"), puppet.0.resume().unwrap()), (spins, 0));
    puppet.await_change("spins");
    assert!(puppet.0.resume().is_err());
}

fn calls(puppet: &Puppet) {
    assert_eq!(puppet.call("weigh", &[1, 10, 100, 1000, 10_000, 100_000]), 654_321);
    let text = puppet.0.allocate(8, Protection::Read).unwrap();
    puppet.0.write(text.address(), b"four").unwrap();
    // An ifunc.
    assert_eq!(puppet.call("strlen", &[text.address().0]), 4);
    assert!(puppet.0.call(puppet.0.export("strlen").unwrap(), &[8]).unwrap_err().to_string().contains("signal 11"));
    puppet.0.start_thread(puppet.0.export("note").unwrap(), 77).unwrap();
    puppet.await_value("noted", 77);
    puppet.await_change("spins");
}

fn patches(puppet: &Puppet) {
    let (process, answer) = (&puppet.0, puppet.0.export("answer").unwrap());
    let original = process.read(answer, 16).unwrap();
    let program = process.program().unwrap();
    let mut instructions = program.procedure("answer").unwrap().instructions();
    let constant = instructions.find(|instruction| instruction.operands().contains(&Operand::Immediate(41))).unwrap();
    constant.set_operand_in_place(1, 42).unwrap();
    drop(instructions);
    let in_place = process.commit(program).unwrap();
    assert_eq!(in_place.procedure_address("answer"), None);
    puppet.await_value("last_answer", 42);
    drop(in_place);
    puppet.await_value("last_answer", 41);

    let program = process.program().unwrap();
    let (main, procedure) = (program.main_component(), program.procedure("answer").unwrap());
    let result = main.result_register();
    procedure.instructions().last().unwrap().insert_before(Code::new().add(result, 100)).unwrap();
    procedure.add_counter(At::Entry).unwrap();
    main.add_procedure("seven", Code::new().copy(result, 7).ret()).unwrap();
    let moved = process.commit(program).unwrap();
    puppet.await_value("last_answer", 141);
    let [new_answer, seven] = ["answer", "seven"].map(|name| moved.procedure_address(name).unwrap());
    assert!(moved.new_address(answer).is_some_and(|first| first - new_answer < 64));
    assert_eq!([new_answer, seven].map(|address| process.call_lock_free(address, &[]).unwrap() as u32), [141, 7]);
    assert!(moved.undo().unwrap().sites().next().unwrap().count() >= 2);
    puppet.await_value("last_answer", 41);
    assert!(process.read(answer, 16).unwrap() == original && process.read(seven, 1).is_err());

    let program = process.program().unwrap();
    program.count_blocks();
    let counted = process.commit(program).unwrap();
    puppet.call("answer", &[]);
    assert!(counted.undo().unwrap().sites().any(|site| site.procedure_name() == "answer" && site.count() != 0));
}

fn moving(puppet: &Puppet) {
    let [first, second] = ["first_wheel", "second_wheel"].map(|name| puppet.0.export(name).unwrap());
    puppet.0.start_thread(first, 0).unwrap();
    puppet.await_change("first_turns");
    assert_eq!(puppet.0.move_threads(first..first + second.0.abs_diff(first.0), second).unwrap(), 1);
    puppet.await_change("second_turns");
}

/// It suspends nothing, since the other tests' threads are in this process.
fn this_very_process_can_be_opened(_: &Folder) {
    static MARK: [u8; 4] = *b"mark";
    let process = Process::current().unwrap();
    assert_eq!(process.read(ProcessAddress(MARK.as_ptr().addr() as u64), 4).unwrap(), MARK);
    assert_eq!(process.export("getppid").unwrap().0, (libc::getppid as *const ()).addr() as u64);
    assert_eq!(process.components().unwrap()[0].path(), std::env::current_exe().unwrap());
}
