//! The requests on a watched connection. Each begins when the peer acknowledges more than a control frame's bytes.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::Serialize;

use super::frames::{CONTROL_BYTES, FIRST_SEGMENTS, is_keepalive, usual_bytes};
use super::sends::Sends;
use crate::model::{STALL_MS, Time, round_ms};
use crate::verdict::is_hang;

/// One request, as its segments show it. Bytes are TCP's, with TLS and HTTP framing.
#[derive(Clone, Debug, Serialize)]
pub struct WatchedRequest {
    /// One round trip before the peer first acknowledged it.
    pub started_at: Timestamp,
    /// That the peer acknowledged. 0 with a response means that it was under way when the watch began.
    pub sent_bytes: u64,
    /// To the response's head, as a rule. `None` if nothing came.
    pub first_byte_ms: Option<f64>,
    /// To its last byte, and then the silence before the end, unless it may have ended before that.
    pub duration_ms: f64,
    /// Of the response.
    pub bytes: u64,
    /// From its last bytes, pings aside, until the connection ended or until now. 0 if the response was seen to end.
    pub silence_before_end_ms: f64,
    /// How it stands, or stood when the connection ended.
    pub state: RequestState,
    /// It began while another response was under way, so the bytes may be of either.
    pub overlaps: bool,
}

/// How far a request has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RequestState {
    /// Nothing has come yet.
    Waiting,
    /// Its latest writes are like tokens.
    Flowing,
    /// One of those two, and silent for too long.
    Hanging,
    /// Another request followed, or its last writes are like those that close a stream.
    Ended,
    /// It is too short or too uneven to tell.
    Unknown,
}

#[derive(Clone, Default)]
pub struct Requests {
    rows: VecDeque<Row>,
    /// Of the latest.
    sends: Sends,
    /// The sizes of its first segments.
    first_sizes: Vec<i64>,
    /// How many more brief exchanges may yet be a handshake's.
    handshakes_left: u32,
    pub count: u64,
}

#[derive(Clone)]
struct Row {
    started: Time,
    /// When the peer last acknowledged some of it.
    acked: Time,
    sent_bytes: u64,
    first_byte: Option<Time>,
    last_content: Option<Time>,
    bytes: u64,
    overlaps: bool,
    /// The segments that may yet be TLS session tickets.
    tickets_left: u32,
}

impl Requests {
    /// `syn` is whether the connection is seen from its start.
    pub fn new(syn: bool) -> Self {
        Self { handshakes_left: if syn { HANDSHAKES } else { 0 }, ..Self::default() }
    }

    /// The peer has acknowledged so many more bytes.
    pub fn on_ack(&mut self, at: Time, bytes: i64, rtt_ms: f64) {
        let is_soon = |since: Time| at.ms_since(since) < 3.0 * rtt_ms + SOON_MS;
        match self.rows.back_mut() {
            Some(row)
                if row.bytes == 0 && (row.sent_bytes == 0 || at.ms_since(row.acked) < STALL_MS + rtt_ms) =>
            {
                (row.sent_bytes, row.acked) = (row.sent_bytes + bytes as u64, at);
            }
            _ if bytes <= CONTROL_BYTES => {}
            Some(row) if self.handshakes_left > 0 && is_soon(row.started) && row.bytes < HANDSHAKE_BYTES => {
                // TLS 1.3 has one round trip, and its server then sends tickets whenever it likes.
                let tickets_left = if self.handshakes_left == HANDSHAKES && row.last_content.is_some() {
                    TICKETS
                } else {
                    0
                };
                *row = Row { tickets_left, ..Row::new(at, bytes, rtt_ms) };
                (self.handshakes_left, self.sends, self.first_sizes) =
                    (self.handshakes_left - 1, Sends::default(), Vec::new());
            }
            _ => self.begin(Row::new(at, bytes, rtt_ms)),
        }
    }

    /// A request that is never acknowledged shows only in its retransmits.
    pub fn on_retransmit(&mut self, at: Time, rtt_ms: f64) {
        let last = self.rows.back();
        let is_between = last.is_none_or(|row| {
            row.last_content.is_some_and(|last| at.ms_since(last) > STALL_MS) && !self.sends.look_open()
        });
        if is_between {
            self.begin(Row::new(at, 0, rtt_ms + LEAST_TIMEOUT_MS));
        }
    }

    /// So many new bytes have come.
    pub fn on_data(&mut self, at: Time, bytes: i64, rtt_ms: f64) {
        if self.rows.is_empty() && bytes > ALERT_BYTES {
            self.begin(Row::new(at, 0, 0.0));
        }
        let Some(row) = self.rows.back_mut() else { return };
        if row.tickets_left > 0 && bytes <= TICKET_BYTES && at.ms_since(row.acked) < rtt_ms / 2.0 + TICKET_MS
        {
            return row.tickets_left -= if bytes > TICKET_BYTES / 2 { row.tickets_left } else { 1 };
        }
        (row.bytes, row.first_byte, row.tickets_left) =
            (row.bytes + bytes as u64, row.first_byte.or(Some(at)), 0);
        let is_lone = row.last_content.is_some_and(|last| at.ms_since(last) > STALL_MS);
        if !(is_lone
            && (bytes <= ALERT_BYTES || is_keepalive(bytes, usual_bytes(self.first_sizes.iter().copied()))))
        {
            row.last_content = Some(at);
            self.sends.add(at.ms_since(row.started), bytes);
            self.first_sizes.extend((self.first_sizes.len() < FIRST_SEGMENTS).then_some(bytes));
        }
    }

    /// Whether the latest request shares the connection with an earlier one.
    pub fn overlap(&self) -> bool {
        self.rows.back().is_some_and(|row| row.overlaps)
    }

    /// Of the latest request.
    pub fn state(&self, now: Time) -> RequestState {
        let Some(row) = self.rows.back() else { return RequestState::Unknown };
        let hangs =
            is_hang(row.last_content.is_some(), now.ms_since(row.last_content.unwrap_or(row.started)));
        match row.last_content {
            Some(_) if self.sends.look_closed() => RequestState::Ended,
            Some(_) if !self.sends.look_open() => RequestState::Unknown,
            _ if hangs => RequestState::Hanging,
            Some(_) => RequestState::Flowing,
            None => RequestState::Waiting,
        }
    }

    /// The latest ones, as they stand at `end`.
    pub fn rows(&self, end: Time, wall: impl Fn(Time) -> Timestamp) -> Vec<WatchedRequest> {
        let row = |(index, row): (usize, &Row)| {
            let state = match self.rows.get(index + 1) {
                None => self.state(end),
                Some(next) if next.overlaps => RequestState::Unknown,
                Some(_) => RequestState::Ended,
            };
            let (last, is_last) = (row.last_content.unwrap_or(row.started), index + 1 == self.rows.len());
            let silence =
                if is_last && state != RequestState::Ended { end.ms_since(last).max(0.0) } else { 0.0 };
            WatchedRequest {
                started_at: wall(row.started),
                sent_bytes: row.sent_bytes,
                first_byte_ms: row
                    .first_byte
                    .filter(|_| row.sent_bytes > 0)
                    .map(|at| round_ms(at.ms_since(row.started))),
                duration_ms: round_ms(
                    last.ms_since(row.started) + if state == RequestState::Unknown { 0.0 } else { silence },
                ),
                bytes: row.bytes,
                silence_before_end_ms: round_ms(silence),
                state,
                overlaps: row.overlaps,
            }
        };
        self.rows.iter().enumerate().map(row).collect()
    }

    fn begin(&mut self, row: Row) {
        let is_under_way = |earlier: &Row| earlier.last_content.is_none() || self.sends.look_open();
        let overlaps = self.rows.back().is_some_and(is_under_way);
        self.handshakes_left *= u32::from(self.rows.is_empty());
        self.rows.push_back(Row { overlaps, ..row });
        self.rows.drain(..self.rows.len().saturating_sub(MOST_ROWS));
        (self.count, self.sends, self.first_sizes) = (self.count + 1, Sends::default(), Vec::new());
    }
}

impl Row {
    fn new(acked: Time, bytes: i64, rtt_ms: f64) -> Self {
        Self {
            started: acked.plus_ms(-rtt_ms),
            acked,
            sent_bytes: bytes as u64,
            first_byte: None,
            last_content: None,
            bytes: 0,
            overlaps: false,
            tickets_left: 0,
        }
    }
}

const MOST_ROWS: usize = 100;
/// TLS 1.2 has two round trips, and HTTP/2's settings can make a third.
const HANDSHAKES: u32 = 3;
/// A long chain of certificates.
const HANDSHAKE_BYTES: u64 = 16 << 10;
/// For both ends to do their part of a handshake.
const SOON_MS: f64 = 100.0;
const TICKETS: u32 = 2;
const TICKET_BYTES: i64 = 700;
const TICKET_MS: f64 = 10.0;
/// A TLS close_notify, or an HTTP/2 PING.
const ALERT_BYTES: i64 = 39;
const LEAST_TIMEOUT_MS: f64 = 200.0;
