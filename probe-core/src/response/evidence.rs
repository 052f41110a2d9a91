//! One exchange with all that is needed to judge it.

use std::borrow::Cow;

use super::content::replay;
use crate::model::{Body, Connection, Exchange, Reading, Role, Span, Time};

/// An exchange, the connection that carried it, and what its body holds.
pub struct Evidence<'a> {
    /// Its packets, handshakes and path.
    pub connection: &'a Connection,
    /// One of that connection's.
    pub exchange: &'a Exchange,
    /// Decoded afresh if the body was kept whole.
    pub reading: Cow<'a, Reading>,
    /// An earlier exchange had used the connection, so its handshakes are no part of this one.
    pub is_reused: bool,
    index: usize,
}

impl<'a> Evidence<'a> {
    /// Of the exchange at this index. It panics if there is none.
    pub fn new(connection: &'a Connection, index: usize) -> Self {
        let exchange = &connection.exchanges[index];
        let reading = match &exchange.body {
            Body::Whole(recording) => Cow::Owned(replay(recording, exchange)),
            Body::Read { reading, .. } => Cow::Borrowed(&**reading),
        };
        Self {
            connection,
            exchange,
            reading,
            is_reused: index > 0 || connection.reused_after.is_some(),
            index,
        }
    }

    /// Of the last exchange, which is the one that a probe's record tells of.
    pub fn of_last(connection: &'a Connection) -> Self {
        Self::new(connection, connection.exchanges.len() - 1)
    }

    /// Of the exchange before this one in the same try, on this connection or the previous.
    pub fn earlier(&self) -> Option<Self> {
        match self.index.checked_sub(1) {
            Some(index) => Some(Self::new(self.connection, index)),
            None => self.connection.previous.as_deref().map(Self::of_last),
        }
    }

    /// The time for which the connection was left idle just before this request, on purpose or in a tapped client's pool.
    pub fn idle_before(&self) -> Option<Span> {
        let follows_warm_up = self.index == 1 && self.connection.exchanges[0].request.role == Role::WarmUp;
        self.connection
            .idle
            .filter(|_| follows_warm_up)
            .map(|idle| idle.span)
            .or(self.connection.reused_after)
    }

    /// What ends a stream in this API, such as `[DONE]`, if anything does.
    pub(crate) fn own_end_marker(&self) -> Option<&'static str> {
        self.exchange.request.api.dialect().facts().end_marker
    }

    /// When the request was written or, if it never was, when the connection was begun.
    pub fn asked_at(&self) -> Time {
        self.exchange.request.written.unwrap_or(self.connection.started)
    }

    /// From the start of the wait for this response, connecting included, until the agent stopped reading.
    pub fn span(&self) -> Span {
        let start = if self.is_reused { self.asked_at() } else { self.connection.started };
        Span { start, end: self.exchange.end.mark.read }
    }
}
