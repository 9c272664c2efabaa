//! A machine whose processes we work on.

use std::process::Command;
use std::sync::Mutex;

use crate::Request;
use crate::error::Result;
use crate::linux::agent::Agent;
use crate::linux::perform::Streaming;
use crate::linux::threading::lock;
use crate::linux::transport::Link;
use crate::requests::Sink;

/// Requests are performed one at a time, so none may wait for long.
pub struct System(Mutex<Place>);

enum Place {
    Here(Agent),
    Far(Link),
}

impl System {
    pub fn local() -> Self {
        Self(Mutex::new(Place::Here(Agent::default())))
    }

    /// The system of a server that `transport` starts. Errors call it by `name`.
    pub fn through(transport: Command, name: &str) -> Result<Self> {
        Link::start(transport, name).map(|link| Self(Mutex::new(Place::Far(link))))
    }

    /// This machine, through a helper process: no process may trace its own threads.
    pub fn for_own_process() -> Result<Self> {
        Link::to_helper().map(|link| Self(Mutex::new(Place::Far(link))))
    }

    pub fn ask<R: Streaming>(&self, request: R) -> Result<R::Reply> {
        self.stream(request, &mut |_| Ok(()))
    }

    /// Gives `sink` the pieces that come before the reply. It must not use this system.
    pub fn stream<R: Streaming>(&self, request: R, sink: Sink<'_>) -> Result<R::Reply> {
        match &mut *lock(&self.0) {
            Place::Here(agent) => request.stream(agent, sink),
            Place::Far(link) => link.send(R::NAME, &request.encode()).and_then(|()| receive::<R>(link, sink)),
        }
    }

    /// For the last request, if the far side may not know it. The system is of no use afterwards.
    pub fn ask_last<R: Streaming>(&self, request: R) -> Result<R::Reply> {
        if let Place::Far(link) = &mut *lock(&self.0) {
            link.send(R::NAME, &request.encode())?;
            link.end_requests();
            return receive::<R>(link, &mut |_| Ok(()));
        }
        self.ask(request)
    }

    /// Asks for all in one round trip.
    pub fn ask_all<R: Streaming>(&self, requests: impl IntoIterator<Item = R>) -> Vec<Result<R::Reply>> {
        let requests = requests.into_iter();
        match &mut *lock(&self.0) {
            Place::Here(agent) => requests.map(|request| request.perform(agent)).collect(),
            Place::Far(link) => {
                let (mut requests, mut replies) = (requests.peekable(), Vec::new());
                while requests.peek().is_some() {
                    let window = requests.by_ref().take(Link::WINDOW);
                    for sent in Vec::from_iter(window.map(|request| link.send(R::NAME, &request.encode()))) {
                        replies.push(sent.and_then(|()| receive::<R>(link, &mut |_| Ok(()))));
                    }
                }
                replies
            }
        }
    }
}

fn receive<R: Request>(link: &mut Link, sink: Sink<'_>) -> Result<R::Reply> {
    let mut reply = None;
    link.receive(sink, &mut |bytes| R::decode_reply(bytes).map(|decoded| reply = Some(decoded)))?;
    Ok(reply.expect("receiving succeeds only with a reply"))
}
