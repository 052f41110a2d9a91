//! One watched connection, from its first event to its last.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::arrival::Arrival;
use super::findings::Findings;
use super::requests::{RequestState, Requests, WatchedRequest};
use super::segment_window::SegmentWindow;
use crate::model::{Cause, Jitter, Seq, Stall, Tcp, TcpEnd, Time, round_ms};

/// What `watch` prints of one connection. Fields that a probe's record also has keep their names.
#[derive(Debug, Serialize)]
pub struct Summary {
    /// Of the whole connection.
    pub timing_ms: WatchTiming,
    /// Pooled over its responses, with frames guessed from segment sizes. `local` is never known.
    pub jitter_ms: Jitter,
    /// `None` until a response has had enough segments to measure.
    pub jitter_source: Option<Cause>,
    /// The longest, in their order. `after_frame` counts segments, less pings.
    pub stalls: Vec<TimedStall>,
    /// All of them, while `stalls` keeps at most 100.
    pub stall_count: u64,
    /// The latest 100.
    pub requests: Vec<WatchedRequest>,
    /// All of them.
    pub request_count: u64,
    /// TCP payload from the peer, with TLS framing and any duplicates.
    pub bytes: u64,
    /// Without `peer`, which only the caller knows.
    pub tcp: Tcp,
}

impl Summary {
    /// Of those that it keeps.
    pub fn longest_stall(&self) -> Option<&TimedStall> {
        self.stalls.iter().max_by(|a, b| a.stall.duration_ms.total_cmp(&b.stall.duration_ms))
    }
}

/// A stall, and when it began.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct TimedStall {
    /// By the wall clock.
    pub at: Timestamp,
    /// As in a record.
    #[serde(flatten)]
    pub stall: Stall,
}

/// The two times that a watched connection shows, in milliseconds.
#[derive(Debug, Serialize)]
pub struct WatchTiming {
    /// From its first SYN until it was established. `None` if either was not seen.
    pub connect: Option<f64>,
    /// How long it was watched.
    pub total: f64,
}

/// Finds the jitter and stalls of another program's connection. Its memory is bounded however long that lives.
///
/// ```
/// use probe_core::model::{Cause, IpTag, Segment, Seq, Tick, Time};
/// use probe_core::watch::{Arrival, WatchedConnection};
///
/// let mut connection = WatchedConnection::new(Time(0), false);
/// for n in 0..40 {
///     // A segment every 40 ms, but the sender's own clock shows a pause of 2 s before the last ten.
///     let ms = n * 40 + if n < 30 { 0 } else { 2000 };
///     let (at, seq) = (Time(0).plus_ms(ms.into()), Seq(n * 200));
///     let segment = Segment { seq, len: 200, tsval: Some(Tick(ms)), ip: IpTag::Id(n as u16), ..Segment::default() };
///     connection.on_event(at, Some(20.0));
///     connection.on_segment(Arrival { at, segment, expected: seq, window_end: Seq(65_535) });
/// }
/// let stall = connection.summary(jiff::Timestamp::UNIX_EPOCH, Time(0)).stalls[0].stall;
/// assert_eq!((stall.duration_ms, stall.cause), (2040.0, Cause::Generation));
/// ```
#[derive(Clone)]
pub struct WatchedConnection {
    started: Time,
    latest: Time,
    syn: Option<Time>,
    is_established: bool,
    bytes: u64,
    pub(super) window: SegmentWindow,
    requests: Requests,
    has_ended: bool,
    /// Not yet handed out by [`Self::take_news`].
    news: Vec<Findings>,
    /// Counts that have not yet gone into any findings.
    pending: Findings,
    total: Findings,
    stall_count: u64,
}

impl WatchedConnection {
    /// `syn` is whether it was seen from its first SYN on.
    pub fn new(at: Time, syn: bool) -> Self {
        let tcp = Tcp {
            syn_retransmits: syn.then_some(0),
            retransmits: Some(0),
            lost_events: Some(0),
            ..Tcp::default()
        };
        let (pending, total) = (Findings { tcp, ..Findings::default() }, Findings::default());
        let requests = Requests::new(syn);
        let (syn, is_established, window) = (syn.then_some(at), !syn, SegmentWindow::default());
        Self {
            started: at,
            latest: at,
            syn,
            is_established,
            bytes: 0,
            window,
            requests,
            has_ended: false,
            news: Vec::new(),
            pending,
            total,
            stall_count: 0,
        }
    }

    /// The handshake is over. That gives the connect time, and later retransmits are no longer of the SYN.
    pub fn on_established(&mut self, at: Time) {
        self.is_established = true;
        self.pending.connect_ms = self.syn.map(|syn| round_ms(at.ms_since(syn)));
    }

    /// The client sent a segment again.
    pub fn on_retransmit(&mut self) {
        if self.is_established {
            self.requests.on_retransmit(self.latest, self.rtt_ms());
        }
        let tcp = &mut self.pending.tcp;
        *if self.is_established { &mut tcp.retransmits } else { &mut tcp.syn_retransmits }
            .get_or_insert(0) += 1;
    }

    /// A missing event would pass for a lost packet or a stall, so nothing is claimed across the hole.
    pub fn on_lost_events(&mut self, count: u64) {
        self.settle();
        self.window.forget();
        *self.pending.tcp.lost_events.get_or_insert(0) += count;
    }

    /// Call this for every event, before the method for its kind. With no RTT, the last one known stays.
    pub fn on_event(&mut self, at: Time, min_rtt_ms: Option<f64>) {
        self.latest = at;
        self.total.tcp.rtt_ms = min_rtt_ms.or(self.total.tcp.rtt_ms);
    }

    /// Where the client's unacknowledged bytes began before a segment. Without it, the first request has no size.
    pub fn on_unacknowledged(&mut self, from: Seq) {
        self.window.ack.get_or_insert(from);
    }

    /// Takes them in the order of arrival. It holds them, and judges them when a response ends or many have gathered.
    pub fn on_segment(&mut self, arrival: Arrival) {
        self.bytes += u64::from(arrival.segment.len);
        if self.window.is_broken_by(arrival) {
            self.settle();
            self.window.forget();
        } else if self.window.is_full() {
            self.settle();
        }
        let (acked, new_bytes) = self.window.push(arrival);
        if acked > 0 {
            self.requests.on_ack(arrival.at, acked, self.rtt_ms());
        }
        if new_bytes > 0 {
            self.requests.on_data(arrival.at, new_bytes, self.rtt_ms());
        }
    }

    /// Call this now and then, so that a quiet connection holds no segments and its news is not late.
    pub fn on_tick(&mut self, now: Time) {
        if self.is_quiet(now) && self.window.has_news() {
            self.settle();
        }
    }

    /// Whether nothing has happened for a while.
    pub fn is_quiet(&self, now: Time) -> bool {
        now.ms_since(self.latest) > QUIET_MS
    }

    /// Whether its latest request seems to hang.
    pub fn is_hanging(&self, now: Time) -> bool {
        self.requests.state(now) == RequestState::Hanging
    }

    /// Of what has been judged so far.
    pub fn stall_count(&self) -> u64 {
        self.stall_count
    }

    /// Judges what it still holds. `end` is `None` if how the connection ended is not known.
    pub fn on_end(&mut self, end: Option<TcpEnd>) {
        (self.pending.tcp.end, self.pending.tcp.rtt_ms) = (end, self.total.tcp.rtt_ms);
        self.has_ended = true;
        self.settle();
    }

    /// What was judged since the last call, for counters. It piles up until it is taken.
    pub fn take_news(&mut self) -> Vec<Findings> {
        std::mem::take(&mut self.news)
    }

    /// All that it has shown so far. `started_at` is when it was first seen, by the wall clock.
    pub fn summary(&self, started_at: Timestamp, now: Time) -> Summary {
        let wall = |at: Time| {
            started_at.saturating_add(SignedDuration::from_nanos(at.0 - self.started.0)).unwrap_or(started_at)
        };
        let mut this = self.clone();
        this.settle();
        let (jitter_ms, jitter_source) = this.total.jitter();
        let Findings { connect_ms, mut tcp, stalls, .. } = this.total;
        tcp.rtt_ms = tcp.rtt_ms.map(round_ms);
        let timing_ms =
            WatchTiming { connect: connect_ms, total: round_ms(self.latest.ms_since(self.started)) };
        Summary {
            timing_ms,
            jitter_ms,
            jitter_source,
            stalls: stalls.into_iter().map(|(at, stall)| TimedStall { at: wall(at), stall }).collect(),
            requests: self.requests.rows(if self.has_ended { self.latest } else { now }, wall),
            request_count: self.requests.count,
            stall_count: this.stall_count,
            bytes: self.bytes,
            tcp,
        }
    }

    fn rtt_ms(&self) -> f64 {
        self.total.tcp.rtt_ms.unwrap_or(0.0)
    }

    fn settle(&mut self) {
        let mut findings = self.window.judge(self.rtt_ms());
        // One response's wait for its first token looks just like a stall of the other.
        if self.requests.overlap() {
            (findings.stalls, findings.guesses) = Default::default();
        }
        findings.add(&std::mem::take(&mut self.pending));
        self.stall_count += findings.stalls.len() as u64;
        self.total.add(&findings);
        while self.total.stalls.len() > MAX_STALLS {
            let stalls = &mut self.total.stalls;
            stalls.remove(
                (0..stalls.len())
                    .min_by(|&a, &b| stalls[a].1.duration_ms.total_cmp(&stalls[b].1.duration_ms))
                    .unwrap_or(0),
            );
        }
        self.news.push(findings);
    }
}

/// Longer than any gap that is not a stall already.
const QUIET_MS: f64 = 5000.0;
const MAX_STALLS: usize = 100;
