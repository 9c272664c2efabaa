//! What has been set on sockets and pipes. Without it, a copy would wait for ever where the original goes on.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::fstat;

use super::Positions;
use crate::error::Result;
use crate::linux::kernel;
use crate::linux::process::Process;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::inheritance::{Setting, Settings};
use crate::requests::reflect::{Descriptor, DescriptorKind};

impl Settings {
    /// They are read from the original, since its clone has given up the files of epoll sets.
    pub fn of(original: &Process, descriptors: &[Descriptor], positions: &Positions, shared: &[i32]) -> Self {
        let capacity = |it: &Descriptor| Some((it.number, Setting::PipeSize(positions.pipe_capacity(it.number)?)));
        let mut all: Vec<_> =
            descriptors.iter().filter(|it| !shared.contains(&it.number)).filter_map(capacity).collect();
        let Ok(handle) = kernel::process_handle(original.id.pid) else { return Self(all) };
        let sets = descriptors
            .iter()
            .filter_map(|it| if let DescriptorKind::Epoll(set) = &it.kind { Some(set) } else { None });
        let watched: HashSet<_> = sets.flatten().map(|&(number, ..)| number).collect();
        let may_have_any = |it: &&Descriptor| match it.kind {
            _ if shared.contains(&it.number) => false,
            DescriptorKind::Duplicate(_) => false,
            // Our duplicate would keep it in its set for a moment, and an event loop's files never wait.
            _ if it.flags & libc::O_NONBLOCK != 0 && watched.contains(&it.number) => false,
            _ => it.target.starts_with(b"socket:"),
        };
        for descriptor in descriptors.iter().filter(may_have_any) {
            let file = kernel::duplicate_from(handle.as_fd(), descriptor.number).ok();
            let file = file.filter(|it| fstat(it).is_ok_and(|it| it.st_ino == descriptor.inode));
            all.extend(file.iter().flat_map(|file| read(file, &descriptor.kind)).map(|it| (descriptor.number, it)));
        }
        Self(all)
    }

    /// A descriptor for which the copy had no room is no error.
    pub fn restore(&self, copy: &CopyThread) -> Result<()> {
        self.0.iter().try_for_each(|&(number, setting)| {
            let (call, arguments) = match setting {
                Setting::SocketOption(option, value) => {
                    (libc::SYS_setsockopt, vec![libc::SOL_SOCKET as u64, option as u64, copy.put_words(&value)?, 16])
                }
                Setting::ShutForReading => (libc::SYS_shutdown, vec![libc::SHUT_RD as u64]),
                Setting::PipeSize(size) => (libc::SYS_fcntl, vec![libc::F_SETPIPE_SZ as u64, size]),
            };
            copy.try_call(call, &[&[number as u64], &arguments[..]].concat()).map(drop)
        })
    }
}

fn read(file: &OwnedFd, kind: &DescriptorKind) -> Vec<Setting> {
    let mut all = Vec::new();
    for (option, time) in [
        (libc::SO_RCVTIMEO, getsockopt(file, sockopt::ReceiveTimeout)),
        (libc::SO_SNDTIMEO, getsockopt(file, sockopt::SendTimeout)),
    ] {
        let time = time.map_or([0; 2], |time| [time.tv_sec() as u64, time.tv_usec() as u64]);
        all.extend((time != [0; 2]).then_some(Setting::SocketOption(option, time)));
    }
    if let DescriptorKind::InnerSocket { .. } = kind {
        let has_ended = PollFlags::from_bits_retain(libc::POLLRDHUP);
        let is_shut = poll(&mut [PollFd::new(file.as_fd(), has_ended)], PollTimeout::ZERO) == Ok(1);
        let tells_sender = getsockopt(file, sockopt::PassCred) == Ok(true);
        all.extend(is_shut.then_some(Setting::ShutForReading));
        all.extend(tells_sender.then_some(Setting::SocketOption(libc::SO_PASSCRED, [1, 0])));
    }
    all
}
