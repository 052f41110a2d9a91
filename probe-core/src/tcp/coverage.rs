//! Which packet first brought each byte.

use std::collections::BTreeMap;

use super::packet::Packet;
use crate::model::Offset;

/// The stream from offset 0 to its first hole.
pub struct Coverage {
    pieces: Vec<Piece>,
}

/// A run of the stream's bytes that one packet was the first to bring.
pub struct Piece {
    /// The offset of its first byte.
    pub start: i64,
    /// The offset just past its last.
    pub end: i64,
    /// An index into [`Flow::packets`](super::Flow::packets).
    pub packet: usize,
    /// The latest arrival among this piece and all before it.
    pub ready: f64,
}

impl Coverage {
    /// Where packets overlap, the one earlier in `order` wins.
    pub fn new(packets: &[Packet], order: impl Iterator<Item = usize>) -> Self {
        // The holes, each as end → start. The last has no end.
        let mut holes = BTreeMap::from([(i64::MAX, 0)]);
        let mut pieces = Vec::with_capacity(packets.len());
        for index in order.filter(|&index| packets[index].has_data()) {
            let packet = &packets[index];
            while let Some((&hole_end, &hole_start)) = holes.range(packet.start + 1..).next()
                && hole_start < packet.end
            {
                let (start, end) = (hole_start.max(packet.start), hole_end.min(packet.end));
                pieces.push(Piece { start, end, packet: index, ready: packet.arrived });
                if end < hole_end {
                    holes.insert(hole_end, end);
                } else {
                    holes.remove(&hole_end);
                }
                if hole_start < start {
                    holes.insert(start, hole_start);
                }
            }
        }

        let first_hole = holes.first_key_value().map_or(0, |(_, &start)| start);
        pieces.retain(|piece| piece.end <= first_hole);
        pieces.sort_by_key(|piece| piece.start);
        let mut ready = f64::NEG_INFINITY;
        for piece in &mut pieces {
            ready = ready.max(piece.ready);
            piece.ready = ready;
        }
        Self { pieces }
    }

    /// The piece that holds the byte before `end`.
    pub fn before(&self, end: Offset) -> Option<&Piece> {
        let end = i64::try_from(end.0).ok().filter(|end| *end > 0)?;
        self.pieces.get(self.pieces.partition_point(|piece| piece.end < end))
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub fn contiguous(&self) -> i64 {
        self.pieces.last().map_or(0, |piece| piece.end)
    }
}
