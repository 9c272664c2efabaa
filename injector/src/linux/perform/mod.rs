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

/// Implements [`Streaming`] for a request that sends no pieces. The closure gets the request and the agent.
macro_rules! perform {
    ($name:ident, |$request:pat_param, $agent:pat_param| $body:expr) => {
        impl $crate::linux::perform::Streaming for $name {
            fn stream(self, $agent: &mut $crate::Agent, _: $crate::requests::Sink<'_>) -> $crate::Result<Self::Reply> {
                let $request = self;
                $body
            }
        }
    };
}
pub(super) use perform;

/// A request that an agent can perform. One whose answer is too long to hold at once gives it to `sink` in pieces.
pub trait Streaming: Request {
    fn stream(self, agent: &mut Agent, sink: Sink<'_>) -> Result<Self::Reply>;

    /// Drops the pieces, if there are any.
    fn perform(self, agent: &mut Agent) -> Result<Self::Reply> {
        self.stream(agent, &mut |_| Ok(()))
    }
}

/// Performs the request in a message, and encodes its reply.
pub fn dispatch(message: &[u8], agent: &mut Agent, sink: Sink<'_>) -> Result<Vec<u8>> {
    fn answer<R: Streaming>(fields: &[u8], agent: &mut Agent, sink: Sink<'_>) -> Result<Vec<u8>> {
        Ok(wire::encode(&wire::decode::<R>(fields)?.stream(agent, sink)?))
    }
    let (name, fields) = wire::split_request(message);
    macro_rules! choose {
        ($($request:ident)*) => {
            match name {
                $($request::NAME => answer::<$request>(fields, agent, sink),)*
                _ => Err(wire::broken("the far regraft is too old for this; install this version there")),
            }
        };
    }
    with_all_requests!(choose)
}
