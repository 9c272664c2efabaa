//! Reading and writing the memory of a process, whatever its protection.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use crate::error::{Error, Result, failure};
use crate::linux::process;
use crate::{Pid, ProcessAddress};

/// It stays with the address space that it was opened on, so it cannot harm the program after an `exec`.
pub struct Memory {
    file: File,
    thread: Pid,
}

impl Memory {
    pub(crate) fn open(thread: Pid) -> Result<Self> {
        let file = File::options().read(true).write(true).open(format!("/proc/{thread}/mem"));
        Ok(Self { file: file.map_err(|error| process::explain(thread, error))?, thread })
    }

    pub fn read(&self, address: ProcessAddress, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(bytes, address.0).map_err(|error| access_error("read", address, error))
    }

    pub fn bytes(&self, address: ProcessAddress, size: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    pub fn word(&self, address: ProcessAddress) -> Result<u64> {
        self.words(address).map(|[word]| word)
    }

    pub fn words<const N: usize>(&self, address: ProcessAddress) -> Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut()).map(|()| words.map(u64::from_ne_bytes))
    }

    /// Reads up to the first page that the process itself could not read, and says how far it got. It copies once
    /// where [`read`](Self::read) copies twice, and never touches a device.
    pub fn read_some(&self, address: ProcessAddress, bytes: &mut [u8]) -> usize {
        let far = [RemoteIoVec { base: address.0 as usize, len: bytes.len() }];
        match process_vm_readv(nix::unistd::Pid::from_raw(self.thread), &mut [IoSliceMut::new(bytes)], &far) {
            Ok(size) => size,
            Err(nix::errno::Errno::EFAULT) => 0,
            // The thread has ended, or a filter forbids us the call.
            Err(_) => self.file.read_at(bytes, address.0).unwrap_or(0),
        }
    }

    /// The kernel makes the caches coherent after a write to code.
    pub fn write(&self, address: ProcessAddress, bytes: &[u8]) -> Result<()> {
        self.file.write_all_at(bytes, address.0).map_err(|error| access_error("write", address, error))
    }
}

fn access_error(verb: &str, address: ProcessAddress, error: std::io::Error) -> Error {
    let failure = match error.raw_os_error() {
        None => failure!(Gone, "it has ended, or has started another program"),
        Some(_) => failure!(Other, "cannot {verb} its memory at {address}: nothing usable is mapped there"),
    };
    failure.caused_by(error)
}

pub fn bytes_of(words: &[u64]) -> Vec<u8> {
    object::bytes_of_slice(words).to_vec()
}
