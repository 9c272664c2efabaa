//! The far end of a link.

use std::io::BufReader;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::stream::{Sender, Stream};
use crate::error::Result;
use crate::linux::agent::Agent;
use crate::linux::perform::dispatch;
use crate::linux::threading;
use crate::wire::frame::{self, Kind};
use crate::wire::{LONGEST_SILENCE, broken, encode};

/// Requests that may wait for their turn. A client sends no more before it reads a reply.
pub(crate) const LONGEST_QUEUE: usize = 4096;

/// Answers requests until the input ends, then takes out what was not meant to stay.
pub fn serve(input: OwnedFd, output: OwnedFd) -> Result<()> {
    serve_until_silent(input, output, LONGEST_SILENCE)
}

/// The client counts as lost once it has sent nothing for `limit`.
pub(crate) fn serve_until_silent(input: OwnedFd, output: OwnedFd, limit: Duration) -> Result<()> {
    let mut input = Stream::new(input);
    input.time_limit = limit;
    // An idle client reads nothing, so heartbeats for it would fill the stream.
    let is_working = Arc::new(AtomicBool::new(false));
    let is_due = Arc::clone(&is_working);
    let sender = Sender::greet(Stream::new(output)).with_heartbeat(move || is_due.load(Ordering::Relaxed))?;
    let (queue, requests) = mpsc::sync_channel(LONGEST_QUEUE);
    // Reading goes on while we write, or two full streams would wait for each other.
    threading::spawn(move || _ = read_requests(&mut BufReader::new(input), &queue).map_err(|it| queue.send(Err(it))))?;
    let mut agent = Agent::default();
    for request in requests {
        is_working.store(true, Ordering::Relaxed);
        match dispatch(&request?, &mut agent, &mut |piece| sender.send(Kind::Piece, piece)) {
            Ok(reply) => sender.send(Kind::Reply, &reply)?,
            Err(error) => sender.send(Kind::Failure, &encode(&error))?,
        }
        is_working.store(false, Ordering::Relaxed);
    }
    Ok(())
}

fn read_requests(input: &mut BufReader<Stream>, queue: &mpsc::SyncSender<Result<Vec<u8>>>) -> Result<()> {
    frame::read_greeting(input)?;
    while let Some((kind, request)) = frame::read(input)? {
        if kind != Kind::Request {
            return Err(broken("it sent an answer where a request belongs"));
        }
        queue.send(Ok(request)).map_err(|_| broken("the server has ended"))?;
    }
    Ok(())
}
