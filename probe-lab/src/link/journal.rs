//! What a link did with each packet of one connection: the truth that a measurement is held against.

use std::ops::Range;

use super::impair::Direction;
use super::packet::TcpPacket;

/// Of the latest connection. Times are milliseconds of `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// Packets that were dropped, in either direction and with or without data.
    pub dropped: u64,
    first_seqs: [u32; 2],
    crossings: [Vec<Crossing>; 2],
}

#[derive(Clone, Debug)]
struct Crossing {
    bytes: Range<u64>,
    left: f64,
    arrived: Option<f64>,
}

impl Journal {
    pub(super) fn note(&mut self, packet: &TcpPacket, direction: Direction, left: f64, arrived: Option<f64>) {
        let side = direction as usize;
        self.dropped += u64::from(arrived.is_none());
        if packet.is_syn() {
            (self.first_seqs[side], self.crossings[side]) = (packet.seq().wrapping_add(1), Vec::new());
        } else if packet.has_data() {
            let start = u64::from(packet.seq().wrapping_sub(self.first_seqs[side]));
            self.crossings[side].push(Crossing {
                bytes: start..start + packet.data().len() as u64,
                left,
                arrived,
            });
        }
    }

    /// When the byte at `offset` was first sent.
    pub fn left(&self, direction: Direction, offset: u64) -> Option<f64> {
        let crossings = self.crossings[direction as usize].iter();
        crossings.filter(|crossing| crossing.bytes.contains(&offset)).map(|crossing| crossing.left).next()
    }

    /// When the receiver had every byte before `end`.
    pub fn delivered(&self, direction: Direction, end: u64) -> Option<f64> {
        let (mut reached, mut at) = (0, f64::MIN);
        while reached < end {
            let copies =
                self.crossings[direction as usize].iter().filter(|copy| copy.bytes.contains(&reached));
            let arrivals = copies.filter_map(|copy| Some((copy.arrived?, copy.bytes.end)));
            let first = arrivals.min_by(|a, b| a.0.total_cmp(&b.0))?;
            (reached, at) = (first.1, at.max(first.0));
        }
        Some(at)
    }
}
