//! A service that survives its own crash with its state, and writes nothing to disk.
//!
//! It adds up the numbers on its standard input, and the line `crash` makes it fault. It then keeps a held copy of
//! itself and restarts, and the new program reads the numbers back from the copy.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Mutex;

use regraft::ProcessAddress;
use regraft::live::{Process, System};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

static LEDGER: Mutex<Vec<u64>> = Mutex::new(Vec::new());

fn main() -> Result<()> {
    let numbers: Vec<u64> = std::env::args().skip(1).map(|text| text.parse()).collect::<std::result::Result<_, _>>()?;
    if let [copy, address, length] = numbers[..] {
        *LEDGER.lock()? = recover(copy as u32, ProcessAddress(address), length as usize)?;
        println!("recovered {length} entries");
    }
    // SAFETY: the structure is plain integers. The handler allocates, so it cannot help with a fault inside `malloc`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) =
            (on_crash as *const () as usize, libc::SA_NODEFER | libc::SA_RESETHAND);
        libc::sigaction(libc::SIGSEGV, &raw const action, std::ptr::null_mut());
    }
    for line in std::io::stdin().lines() {
        match line?.as_str() {
            // SAFETY: raising a signal touches no memory.
            "crash" => _ = unsafe { libc::raise(libc::SIGSEGV) },
            number => {
                let mut ledger = LEDGER.lock()?;
                ledger.push(number.parse()?);
                println!("{}", ledger.iter().sum::<u64>());
            }
        }
    }
    Ok(())
}

extern "C" fn on_crash(_: i32) {
    let Err(error) = restart();
    eprintln!("cannot recover: {error}");
    std::process::abort();
}

fn restart() -> Result<std::convert::Infallible> {
    // A ledger that was being changed is not to be trusted.
    let ledger = LEDGER.try_lock()?;
    let copy = Process::current()?.snapshot()?.keep()?;
    let place = [copy as usize, ledger.as_ptr().addr(), ledger.len()];
    Err(Command::new("/proc/self/exe").args(place.map(|number| number.to_string())).exec().into())
}

fn recover(copy: u32, address: ProcessAddress, length: usize) -> Result<Vec<u64>> {
    let copy = System::local().open(copy)?;
    let bytes = copy.read(address, 8 * length)?;
    copy.terminate(0)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
}
