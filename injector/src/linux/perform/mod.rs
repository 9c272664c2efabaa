//! What each request does on Linux. Those for copies, captures and watches are in the folders of that work.

mod families;
mod files;
mod filters;
mod launch;
mod logging;
mod memory;
mod patches;
mod processes;
mod threads;

use crate::error::Result;
use crate::linux::agent::Agent;
use crate::requests::*;
use crate::wire;

pub trait Perform: Request {
    fn perform(self, agent: &mut Agent) -> Result<Self::Reply>;
}

/// A request that an agent can perform. One whose answer is too long to hold at once gives it to `sink` in pieces.
pub trait Streaming: Request {
    fn stream(self, agent: &mut Agent, sink: Sink<'_>) -> Result<Self::Reply>;
}

impl<R: Perform> Streaming for R {
    fn stream(self, agent: &mut Agent, _: Sink<'_>) -> Result<Self::Reply> {
        self.perform(agent)
    }
}

/// Performs the request in a message, and encodes its reply.
pub fn dispatch(message: &[u8], agent: &mut Agent, sink: Sink<'_>) -> Result<Vec<u8>> {
    fn answer<R: Streaming>(fields: &[u8], agent: &mut Agent, sink: Sink<'_>) -> Result<Vec<u8>> {
        Ok(wire::encode(&wire::decode::<R>(fields)?.stream(agent, sink)?))
    }
    let (name, fields) = wire::split_request(message);
    macro_rules! choose {
        ($($request:ident -> $reply:ty,)*) => {
            match name {
                $($request::NAME => answer::<$request>(fields, agent, sink),)*
                _ => Err(wire::broken("the far regraft is too old for this; install this version there")),
            }
        };
    }
    with_all_requests!(choose)
}
