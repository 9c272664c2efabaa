//! Our own threads and channels.
//!
//! The standard library's are generic, and each further type of message or closure costs thousands of lines for the
//! compiler to optimise, in the first build of every tool. These box what they carry, and so are compiled once.

use std::any::Any;
use std::io;
use std::marker::PhantomData;
use std::sync::mpsc::{self, RecvTimeoutError, SendError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::error::{Error, Result};

type Message = Box<dyn Any + Send>;

pub struct Sender<T>(mpsc::Sender<Message>, PhantomData<fn(T)>);
pub struct Receiver<T>(mpsc::Receiver<Message>, PhantomData<fn() -> T>);

pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = mpsc::channel();
    (Sender(sender, PhantomData), Receiver(receiver, PhantomData))
}

impl<T: Send + 'static> Sender<T> {
    /// If nobody receives any more, the error owns the value.
    pub fn send(&self, value: T) -> Result<(), SendError<Message>> {
        self.0.send(Box::new(value))
    }
}

impl<T: 'static> Receiver<T> {
    /// A sender is dropped early only when the process that its thread works on has ended.
    pub fn recv(&self) -> Result<T> {
        self.0.recv().map(Self::unbox).map_err(|_| Error::gone())
    }

    pub fn recv_timeout(&self, limit: Duration) -> Result<T, RecvTimeoutError> {
        self.0.recv_timeout(limit).map(Self::unbox)
    }

    fn unbox(message: Message) -> T {
        *message.downcast().expect("the sender has the same type")
    }
}

/// Starts a thread that nobody joins.
pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let work: Box<dyn FnOnce() + Send> = Box::new(work);
    std::thread::Builder::new().spawn(work).map(drop)
}

/// Runs `work` on a new thread, and waits for that to end.
pub fn join<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    fn run(work: Box<dyn FnOnce() + Send + '_>) -> io::Result<()> {
        std::thread::scope(|scope| {
            let ended = std::thread::Builder::new().spawn_scoped(scope, work)?.join();
            ended.map_err(|panic| std::panic::resume_unwind(panic))
        })
    }
    let mut result = None;
    run(Box::new(|| result = Some(work())))?;
    Ok(result.expect("the thread has run"))
}

/// Locks a mutex even if its last holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
