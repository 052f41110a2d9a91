//! The segments of one connection, put in the order in which they were sent.

use super::context::{Context, ack_wait_ms};
use super::coverage::Coverage;
use super::packet::{FULL_BYTES, Fate, LONGEST_PACKET_BYTES, Packet};
use super::{clock, echo, ids, loss};
use crate::model::{Offset, Segment, Tick, Time};

/// Times inside a flow are milliseconds since its origin.
pub struct Flow {
    /// In the order in which the peer sent them, as far as that shows.
    pub packets: Vec<Packet>,
    /// The length of one tick of the sender's clock, if it has one that fits.
    pub tick_ms: Option<f64>,
    /// Whether IPv4 ids count the peer's packets, so that a skip shows a loss.
    pub ids_count: bool,
    /// As the [`Context`] gave it: the lowest round trip, or 0.
    pub rtt_ms: f64,
    /// A lower bound.
    pub losses: u64,
    /// What the path adds to a gap, as a standard deviation, where PINGs measured that throughout the stream: without
    /// their outliers, and with them.
    pub path_jitter_ms: Option<(f64, f64)>,
    keepalive: bool,
    /// The payload of a full segment, or 0 if none came.
    segment_bytes: i64,
    arrivals: Coverage,
    sends: Coverage,
}

/// Indexes into [`Flow::packets`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Carriers {
    /// The first packet of the write that ends in `last`, if TCP cut that into segments. It says when the bytes were sent.
    pub first: usize,
    /// The packet with the last byte.
    pub last: usize,
    /// The packet that says most of what befell them. Bytes that span packets can be resent in their first alone.
    pub lead: usize,
}

/// When TCP was first given some bytes that it then had to hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// The peer's last packet before the trouble.
    pub earliest: f64,
    /// Earlier than `latest` where timeouts were lost too. In an outage of a few seconds, it is before the first keepalive
    /// that went unanswered: from then on the bytes could not have got through in any case.
    pub likely_latest: f64,
    /// The peer's first packet that speaks of them.
    pub latest: f64,
}

impl Flow {
    /// `segments` are in the order of arrival.
    pub fn new(segments: impl IntoIterator<Item = (Time, Segment)>, context: Context) -> Self {
        let mut packets = unwrap(segments, context);
        let tick_ms = clock::fit(&mut packets);
        let ids_count = ids::number(&mut packets, context.rtt_ms);
        if ids_count {
            packets.sort_by_key(|packet| packet.id);
        } else if tick_ms.is_some() {
            packets.sort_by_key(|packet| (packet.tick, packet.start));
        }
        if tick_ms.is_some() {
            clock::keep_order(&mut packets);
            echo::place(&mut packets, context.rtt_ms);
        }

        let mut by_arrival: Vec<usize> = (0..packets.len()).collect();
        by_arrival.sort_by(|&a, &b| packets[a].arrived.total_cmp(&packets[b].arrived));
        let arrivals = Coverage::new(&packets, by_arrival.iter().copied());
        let sends = Coverage::new(&packets, 0..packets.len());
        loss::mark_disturbed(&mut packets, &by_arrival);

        let sender = loss::Sender { sends: &sends, ids_count, has_clock: tick_ms.is_some(), context };
        let losses = sender.find_losses(&mut packets);
        let Context { rtt_ms, keepalive, .. } = context;
        let whole = packets.iter().filter(|packet| (packet.end - packet.start) % packet.count == 0);
        let longest = whole.map(|packet| (packet.end - packet.start) / packet.count).max();
        let segment_bytes =
            longest.filter(|bytes| (FULL_BYTES..=LONGEST_PACKET_BYTES).contains(bytes)).unwrap_or(0);
        Self {
            packets,
            tick_ms,
            ids_count,
            rtt_ms,
            losses,
            path_jitter_ms: None,
            keepalive,
            segment_bytes,
            arrivals,
            sends,
        }
    }

    /// How far off a time may be that rests on both ends' clocks.
    pub fn slack_ms(&self) -> f64 {
        self.tick_ms.unwrap_or(0.0) + OWN_TICK_MS
    }

    /// Whether a packet left just as one of ours reached the sender, and so may have been waiting for it.
    pub fn is_prompted(&self, packet: &Packet) -> bool {
        packet.echo.is_some_and(|echo| echo.lag <= self.slack_ms())
    }

    /// For the bytes of a packet that was held or sent again, from the packets around it.
    pub fn first_sent_between(&self, packet: usize) -> Bounds {
        let is_troubled = |packet: &Packet| {
            let is_ahead =
                packet.end > 0 && self.ready(Offset(packet.end as u64)).is_none_or(|at| at > packet.arrived);
            is_ahead
                || packet.disturbed
                || packet.skipped > 0
                || matches!(packet.fate, Fate::Resent { .. } | Fate::AfterTimeout)
        };
        let is_calm = |&n: &usize| {
            let recent = self.packets[..=n].iter().rev().take(RECOVERY_PACKETS);
            !recent
                .take_while(|before| self.packets[n].sent - before.sent < self.ack_wait_ms())
                .any(is_troubled)
        };
        let calm = (0..packet).rfind(is_calm).unwrap_or(0);
        let signs = self.packets[calm..=packet].iter().filter(|sign| sign.end > self.packets[packet].start);
        let first_tries = signs.map(|sign| {
            sign.sent
                - if sign.fate == Fate::First || sign.fate == Fate::AfterTimeout { 0.0 } else { self.rtt_ms }
        });
        let earliest = self.packets[calm].sent;
        let latest = first_tries.fold(f64::INFINITY, f64::min).max(earliest);
        let missing: u32 = self.packets[calm..=packet].iter().map(|packet| packet.skipped).sum();
        // A longer silence may well be a model that thinks, behind a firewall that drops keepalives.
        let is_brief_outage = self.keepalive
            && latest - earliest <= BRIEF_OUTAGE_MS
            && (!self.ids_count || missing >= FEWEST_LOST_IN_OUTAGE);
        let likely_latest = if is_brief_outage { latest.min(earliest + loss::KEEPALIVE_MS) } else { latest };
        // More ids are missing than a first window holds, so timeouts were lost too, each twice as long as the last.
        let ladder = (1..=missing.saturating_sub(INITIAL_WINDOW).min(MOST_TIMEOUTS)).map(|timeouts| {
            self.packets[packet].sent - (loss::MIN_RECOVERY_MS + self.rtt_ms) * f64::from((1 << timeouts) - 1)
        });
        let likely_latest = ladder.filter(|at| *at >= earliest).fold(likely_latest, f64::min);
        Bounds { earliest, likely_latest, latest }
    }

    /// Whether a packet after a silence starts the way that a timeout does: one segment that is filled with what was
    /// waiting, and two more once that is acknowledged. A buffer that lets go sends its first ten at once.
    pub fn starts_slowly(&self, packet: usize) -> bool {
        let first = &self.packets[packet];
        let mut later =
            self.packets[packet + 1..].iter().take(RECOVERY_PACKETS).filter(|packet| packet.has_data());
        let Some(second) = later.next() else { return false };
        let is_pair = second.count() > 1
            || later.next().is_some_and(|third| third.sent - second.sent < self.rtt_ms / 2.0);
        let waited = (0.8 * self.rtt_ms..self.ack_wait_ms()).contains(&(second.sent - first.sent))
            && (second.echo.is_none() || self.is_prompted(second));
        let is_filled = first.count() == 1 && first.end - first.start >= FILLED_BYTES;
        first.fate == Fate::Unproven && is_filled && waited && is_pair && self.rtt_ms >= LEAST_TELLING_RTT_MS
    }

    /// When the last missing byte before `end` arrived. `None` if one never did.
    pub fn ready(&self, end: Offset) -> Option<f64> {
        self.arrivals.before(end).map(|piece| piece.ready)
    }

    /// The earliest-sent packets that carried these bytes. Where it is not known where they start, give an empty range at their end.
    pub fn carriers(&self, bytes: std::ops::Range<Offset>) -> Option<Carriers> {
        let is_opening = bytes.is_empty();
        let last = self.sends.before(bytes.end)?.packet;
        let pieces = self.sends.pieces();
        let to = pieces.partition_point(|piece| piece.start < bytes.end.0 as i64);
        let from = pieces.partition_point(|piece| piece.end <= bytes.start.0 as i64).min(to - 1);
        let earlier =
            pieces[..to - 1].iter().rev().take_while(|piece| is_opening || piece.end > bytes.start.0 as i64);
        let first =
            earlier.map(|piece| piece.packet).take_while(|packet| self.is_cut(*packet)).enumerate().last();
        let within = pieces[from.min(first.map_or(from, |(back, _)| to - 2 - back))..to]
            .iter()
            .map(|piece| piece.packet);
        let telling = |packet: &usize| {
            self.packets[*packet].fate != Fate::First || self.packets[*packet].idle_until.is_some()
        };
        let lead = within
            .clone()
            .find(|&packet| self.packets[packet].is_resent())
            .or_else(|| within.clone().find(telling));
        Some(Carriers { first: first.map_or(last, |(_, packet)| packet), last, lead: lead.unwrap_or(last) })
    }

    /// Whether a packet is made of full segments, so that TCP had more to send behind it.
    pub fn is_cut(&self, packet: usize) -> bool {
        let packet = &self.packets[packet];
        packet.end - packet.start == packet.count * self.segment_bytes
    }

    /// The longest that the sender usually waits for our ACK.
    pub fn ack_wait_ms(&self) -> f64 {
        ack_wait_ms(self.rtt_ms)
    }

    /// Whether the peer lost packets, or timed out on our ACKs.
    pub fn shows_an_outage(&self) -> bool {
        self.losses > 0
            || self.packets.iter().any(|packet| packet.is_overtaken || packet.fate == Fate::AfterTimeout)
    }

    /// Bytes that the peer is known to have sent and that cannot be read, for want of those before them.
    pub fn undelivered(&self) -> u64 {
        let sent = self.packets.iter().map(|packet| packet.end).max().unwrap_or(0);
        u64::try_from(sent - self.arrivals.contiguous()).unwrap_or(0)
    }
}

/// Turns sequence numbers and timestamps, which wrap, into counts that do not.
fn unwrap(segments: impl IntoIterator<Item = (Time, Segment)>, context: Context) -> Vec<Packet> {
    let (mut seq, mut offset) = (context.first_seq, 0);
    let (mut last_tick, mut last_echo) = (None, None);
    let count_on = |last: &mut Option<(Tick, i64)>, stamp: Tick| {
        last.insert((stamp, last.map_or(0, |(before, count)| count + stamp.distance_from(before)))).1
    };
    let (mut packets, mut widest_window) = (Vec::new(), 1);
    for (at, segment) in segments {
        let step = segment.seq.distance_from(seq);
        if step.abs() > MAX_WINDOW {
            continue;
        }
        (seq, offset) = (segment.seq, offset + step);
        let arrived = at.ms_since(context.origin);
        widest_window = segment.window.max(widest_window);
        packets.push(Packet {
            arrived,
            sent: arrived,
            start: offset,
            end: offset + i64::from(segment.len),
            fate: Fate::First,
            skipped: 0,
            lost: 0,
            disturbed: false,
            is_overtaken: false,
            acked: context.own_first_seq.map_or(0, |first| segment.ack.distance_from(first)),
            is_backed_up: context.own_first_seq.is_some()
                && segment.window < widest_window - widest_window / 5,
            dsack: segment.dsack,
            echo: None,
            idle_until: None,
            tick: segment.tsval.map(|stamp| count_on(&mut last_tick, stamp)),
            tsecr: segment.tsecr.map(|stamp| count_on(&mut last_echo, stamp)),
            ip: segment.ip,
            id: None,
            count: segment.packets.max(1).into(),
        });
    }
    packets
}

/// TCP's largest window. A segment further off than this is not part of the stream.
const MAX_WINDOW: i64 = 1 << 30;
const OWN_TICK_MS: f64 = 1.0;
/// How many packets are looked through for the first steps of a recovery.
const RECOVERY_PACKETS: usize = 8;
/// Linux joins whole writes, so a retransmission can fall short of a full segment by one frame.
const FILLED_BYTES: i64 = 1000;
/// On a shorter path, two writes in a row can be a round trip apart.
const LEAST_TELLING_RTT_MS: f64 = 0.9;
/// In packets.
const INITIAL_WINDOW: u32 = 10;
const MOST_TIMEOUTS: u32 = 10;
/// Up to the answer to the fourth keepalive.
const BRIEF_OUTAGE_MS: f64 = 4500.0;
/// A packet, and the two timeouts that pass within a second.
const FEWEST_LOST_IN_OUTAGE: u32 = 3;
