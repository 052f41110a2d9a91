//! Times the path with HTTP/2 PINGs, where the peer sends no TCP timestamps to time it by.

use std::task::{Context, Poll};
use std::time::Duration;

use h2::{Ping, PingPong};
use probe_core::model::limits::MOST_PINGS;
use probe_core::model::{Flight, Time};

use super::wire::Wire;
use crate::clock;

/// One PING at a time, and only while the response flows, so that no server takes them for a flood.
pub struct Pinger {
    handle: PingPong,
    /// When the latest was sent, if it has not been answered.
    waiting: Option<Time>,
    pub answered: Vec<Flight>,
}

impl Pinger {
    pub fn new(handle: PingPong) -> Self {
        Self { handle, waiting: None, answered: Vec::new() }
    }

    /// Queues a PING if one is due. It leaves when the connection is next polled.
    pub fn ping(&mut self) {
        let now = clock::now();
        let is_due = self.answered.last().is_none_or(|last| now >= last.written + INTERVAL);
        if is_due && self.waiting.is_none() && self.answered.len() < MOST_PINGS {
            self.waiting = self.handle.send_ping(Ping::opaque()).ok().map(|()| now);
        }
    }

    /// Notes the answer, if the wire's latest record brought it.
    pub fn poll(&mut self, cx: &mut Context, wire: &Wire) {
        if let Some(written) = self.waiting
            && let Poll::Ready(Ok(_)) = self.handle.poll_pong(cx)
        {
            self.answered.push(Flight { written, answer: wire.mark() });
            self.waiting = None;
        }
    }
}

const INTERVAL: Duration = Duration::from_millis(100);
