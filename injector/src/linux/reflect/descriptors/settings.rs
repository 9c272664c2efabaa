//! What has been set on sockets and pipes. Without it, a copy would wait for ever where the original goes on.

use std::collections::HashSet;
use std::os::fd::{AsFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use nix::sys::stat::fstat;

use super::Survey;
use crate::error::Result;
use crate::linux::kernel;
use crate::linux::process::Process;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::{Descriptor, DescriptorKind, Inheritance, Setting, State};

impl Inheritance {
    /// They are read from the original, since its clone has given up the files of epoll sets.
    pub fn read_descriptor_settings(&mut self, original: &Process, state: &State, survey: &Survey, shared: &[i32]) {
        let (handle, mut watched) = (kernel::process_handle(original.id.pid).ok(), HashSet::new());
        for descriptor in &state.descriptors {
            if let DescriptorKind::Epoll(entries) = &descriptor.kind {
                watched.extend(entries.iter().map(|entry| entry.0));
            }
        }
        for Descriptor { number, flags, target, inode, kind } in &state.descriptors {
            if shared.contains(number) {
                continue;
            }
            let capacity = survey.pipes.get(number).and_then(|pipe| pipe.capacity);
            self.settings.extend(capacity.map(|size| (*number, Setting::PipeSize(size))));
            // Our duplicate would keep it in its set for a moment, and an event loop's files never wait.
            let is_in_loop = flags & libc::O_NONBLOCK != 0 && watched.contains(number);
            if !target.starts_with(b"socket:") || is_in_loop || matches!(kind, DescriptorKind::Duplicate(_)) {
                continue;
            }
            match handle.as_ref().map(|handle| kernel::duplicate_from(handle.as_fd(), *number)) {
                Some(Ok(file)) if fstat(&file).is_ok_and(|it| it.st_ino == *inode) => {
                    self.settings.extend(read(&file, kind).into_iter().map(|setting| (*number, setting)));
                }
                // It has been closed since the pause.
                Some(Ok(_)) => {}
                Some(Err(error)) if error.raw_os_error() == Some(libc::EBADF) => {}
                _ => self.add_lack("listeners, socket pairs and sockets' time-outs, if any, as `pidfd_getfd` failed"),
            }
        }
    }

    /// A descriptor for which the copy had no room is no error.
    pub fn restore_descriptor_settings(&self, copy: &CopyThread) -> Result<()> {
        self.settings.iter().try_for_each(|&(number, setting)| {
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
