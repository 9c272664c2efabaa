//! The time-outs of sockets, without which a copy would wait for ever where the original goes on.

use std::os::fd::AsFd;

use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::fstat;

use super::{Descriptor, Kind};
use crate::error::Result;
use crate::process::Process;
use crate::reflect::kernel;
use crate::reflect::puppet::Puppet;

/// A descriptor, one of its options, and that option's `timeval`.
#[derive(Default)]
pub struct TimeOuts(Vec<(i32, i32, [u64; 2])>);

impl TimeOuts {
    /// They are read from the original, since its clone has given up the sockets of epoll sets.
    pub fn of(original: &Process, descriptors: &[Descriptor], shared: &[i32]) -> Self {
        let Ok(handle) = kernel::process_handle(original.id.pid) else { return Self::default() };
        let is_replaced_socket = |it: &&Descriptor| {
            it.target.starts_with(b"socket:") && !matches!(it.kind, Kind::Duplicate(_)) && !shared.contains(&it.number)
        };
        let mut all = Vec::new();
        for descriptor in descriptors.iter().filter(is_replaced_socket) {
            let socket = kernel::duplicate_from(handle.as_fd(), descriptor.number).ok();
            let Some(socket) = socket.filter(|it| fstat(it).is_ok_and(|it| it.st_ino == descriptor.inode)) else {
                continue;
            };
            for (option, time) in [
                (libc::SO_RCVTIMEO, getsockopt(&socket, sockopt::ReceiveTimeout)),
                (libc::SO_SNDTIMEO, getsockopt(&socket, sockopt::SendTimeout)),
            ] {
                let time = time.map_or([0; 2], |time| [time.tv_sec() as u64, time.tv_usec() as u64]);
                all.extend((time != [0; 2]).then_some((descriptor.number, option, time)));
            }
        }
        Self(all)
    }

    /// A descriptor for which the copy had no room is no error.
    pub fn restore(&self, copy: &Puppet) -> Result<()> {
        self.0.iter().try_for_each(|&(number, option, time)| {
            let (place, size) = (copy.put_words(&time)?, size_of_val(&time) as u64);
            let arguments = [number as u64, libc::SOL_SOCKET as u64, option as u64, place, size];
            copy.try_call(libc::SYS_setsockopt, &arguments).map(drop)
        })
    }
}
