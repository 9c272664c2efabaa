//! What has been set on sockets and pipes. Without it, a copy would wait for ever where the original goes on.

use std::os::fd::{AsFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};

use super::Survey;
use crate::error::Result;
use crate::linux::kernel;
use crate::linux::reflect::copy_thread::CopyThread;
use crate::linux::trace::RemoteCalls;
use crate::requests::reflect::{Descriptor, DescriptorKind, Inheritance, Setting, State};

impl Survey {
    /// Records a socket's settings, and gives a duplicate of it. That would keep it in its epoll set for a moment, so
    /// `process` is the handle of one that does not run.
    pub(super) fn read_socket(&mut self, process: Option<&OwnedFd>, number: i32) -> Option<OwnedFd> {
        let socket = process.and_then(|process| kernel::duplicate_from(process.as_fd(), number).ok());
        self.lacks_sockets |= socket.is_none();
        self.settings.extend(read(socket.as_ref()?).into_iter().map(|setting| (number, setting)));
        socket
    }
}

impl Inheritance {
    pub fn read_descriptor_settings(&mut self, state: &State, survey: &Survey, shared: &[i32]) {
        let is_inner = |number| {
            let found = state.descriptors.binary_search_by_key(&number, |it| it.number);
            found.is_ok_and(|index| matches!(state.descriptors[index].kind, DescriptorKind::InnerSocket { .. }))
        };
        let applies = |&(number, setting): &(i32, Setting)| {
            matches!(setting, Setting::SocketOption(libc::SO_RCVTIMEO | libc::SO_SNDTIMEO, _)) || is_inner(number)
        };
        let size = |it: &Descriptor| Some((it.number, Setting::PipeSize(survey.pipes.get(&it.number)?.capacity?)));
        let all = state.descriptors.iter().filter_map(size).chain(survey.settings.iter().copied().filter(applies));
        self.settings.extend(all.filter(|(number, _)| !shared.contains(number)));
        if survey.lacks_sockets {
            self.add_lack("listeners, socket pairs and sockets' time-outs, if any, as `pidfd_getfd` failed");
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

fn read(file: &OwnedFd) -> Vec<Setting> {
    let mut all = Vec::new();
    for (option, time) in [
        (libc::SO_RCVTIMEO, getsockopt(file, sockopt::ReceiveTimeout)),
        (libc::SO_SNDTIMEO, getsockopt(file, sockopt::SendTimeout)),
    ] {
        let time = time.map_or([0; 2], |time| [time.tv_sec() as u64, time.tv_usec() as u64]);
        all.extend((time != [0; 2]).then_some(Setting::SocketOption(option, time)));
    }
    let has_ended = PollFlags::from_bits_retain(libc::POLLRDHUP);
    let is_shut = poll(&mut [PollFd::new(file.as_fd(), has_ended)], PollTimeout::ZERO) == Ok(1);
    let tells_sender = getsockopt(file, sockopt::PassCred) == Ok(true);
    all.extend(is_shut.then_some(Setting::ShutForReading));
    all.extend(tells_sender.then_some(Setting::SocketOption(libc::SO_PASSCRED, [1, 0])));
    all
}
