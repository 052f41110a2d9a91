//! The segments of one connection, put in the order in which they were sent.

use super::context::{Context, ack_wait_ms};
use super::coverage::Coverage;
use super::packet::{Fate, Packet};
use super::{clock, ids, loss};
use crate::model::{Offset, Segment, Time};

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
    arrivals: Coverage,
    sends: Coverage,
}

/// Indexes into [`Flow::packets`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Carriers {
    /// The packet with the last byte, which says when the bytes were sent.
    pub last: usize,
    /// The packet that says most of what befell them. Bytes that span packets can be resent in their first alone.
    pub lead: usize,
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
        }

        let mut by_arrival: Vec<usize> = (0..packets.len()).collect();
        by_arrival.sort_by(|&a, &b| packets[a].arrived.total_cmp(&packets[b].arrived));
        let arrivals = Coverage::new(&packets, by_arrival.iter().copied());
        let sends = Coverage::new(&packets, 0..packets.len());
        loss::mark_disturbed(&mut packets, &by_arrival);

        let sender = loss::Sender { sends: &sends, ids_count, has_clock: tick_ms.is_some(), context };
        let losses = sender.find_losses(&mut packets);
        Self { packets, tick_ms, ids_count, rtt_ms: context.rtt_ms, losses, arrivals, sends }
    }

    /// When the last missing byte before `end` arrived. `None` if one never did.
    pub fn ready(&self, end: Offset) -> Option<f64> {
        self.arrivals.before(end).map(|piece| piece.ready)
    }

    /// The earliest-sent packets that carried these bytes.
    pub fn carriers(&self, bytes: std::ops::Range<Offset>) -> Option<Carriers> {
        let last = self.sends.before(bytes.end)?.packet;
        let pieces = self.sends.pieces();
        let from = pieces.partition_point(|piece| piece.end <= bytes.start.0 as i64);
        let within = pieces[from..]
            .iter()
            .take_while(|piece| piece.start < bytes.end.0 as i64)
            .map(|piece| piece.packet);
        let telling = |packet: &usize| {
            self.packets[*packet].fate != Fate::First || self.packets[*packet].idle_until.is_some()
        };
        let lead = within
            .clone()
            .find(|&packet| self.packets[packet].is_resent())
            .or_else(|| within.clone().find(telling));
        Some(Carriers { last, lead: lead.unwrap_or(last) })
    }

    /// The longest that the sender usually waits for our ACK.
    pub fn ack_wait_ms(&self) -> f64 {
        ack_wait_ms(self.rtt_ms)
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
    let mut last_tick = None;
    let mut packets = Vec::new();
    for (at, segment) in segments {
        let step = segment.seq.distance_from(seq);
        if step.abs() > MAX_WINDOW {
            continue;
        }
        (seq, offset) = (segment.seq, offset + step);
        let tick = segment.tsval.map(|tsval| {
            let tick = last_tick.map_or(0, |(before, tick)| tick + tsval.distance_from(before));
            last_tick = Some((tsval, tick));
            tick
        });
        let arrived = at.ms_since(context.origin);
        packets.push(Packet {
            arrived,
            sent: arrived,
            start: offset,
            end: offset + i64::from(segment.len),
            fate: Fate::First,
            skipped: 0,
            lost: 0,
            disturbed: false,
            idle_until: None,
            tick,
            ip: segment.ip,
            id: None,
            count: segment.packets.max(1).into(),
        });
    }
    packets
}

/// TCP's largest window. A segment further off than this is not part of the stream.
const MAX_WINDOW: i64 = 1 << 30;
