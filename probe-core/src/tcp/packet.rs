//! One segment, and what became of it.

use crate::model::IpTag;

/// One arriving segment.
#[derive(Clone, Debug)]
pub struct Packet {
    /// When our kernel got it, in milliseconds since the flow's origin.
    pub arrived: f64,
    /// When it left, moved by the path's least delay onto the scale of `arrived`. Without a clock it equals `arrived`.
    pub sent: f64,
    /// The offset of its first byte in the peer's stream. It is negative for one from before the flow began.
    pub start: i64,
    /// The offset just past its last byte: `start` for a bare ACK.
    pub end: i64,
    /// Inferred from the order, timestamps and ids of the packets around it.
    pub fate: Fate,
    /// Packets that the peer sent just before this one and that never came.
    pub skipped: u32,
    /// Those of them that surely held data.
    pub lost: u32,
    /// A data segment that overtook, was overtaken or came twice: the sender may have cut its window.
    pub disturbed: bool,
    /// A packet from further on in the stream had come before it.
    pub is_overtaken: bool,
    /// How many of our bytes it acknowledges, or 0 if that is not known.
    pub acked: i64,
    /// The peer is slow to read them: its window has shrunk by over a fifth.
    pub is_backed_up: bool,
    /// It reports that some of them came twice.
    pub dsack: bool,
    /// `None` without both ends' timestamps.
    pub echo: Option<Echo>,
    /// When the sender last showed, by answering a keepalive, that it had sent nothing more.
    pub idle_until: Option<f64>,
    /// As on the wire, whether or not the ids count anything.
    pub ip: IpTag,
    pub(super) tick: Option<i64>,
    pub(super) tsecr: Option<i64>,
    pub(super) id: Option<i64>,
    pub(super) count: i64,
}

/// The latest packet that the sender had from us.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Echo {
    /// When we sent that, so that it covers what had arrived by then.
    pub acked_until: f64,
    /// How long the sender had had it.
    pub lag: f64,
}

/// Whether a segment is the first copy of its bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Nothing points to an earlier copy that was lost. Bare ACKs and duplicates are this too.
    First,
    /// An earlier copy was lost. It was not sent before `not_before`.
    Resent {
        /// On the scale of [`Packet::sent`]. Minus infinity if nothing bounds it.
        not_before: f64,
    },
    /// It follows signs of a timeout at the sender. So it had to wait, and may have been lost too.
    AfterTimeout,
    /// It follows a silence long enough to hide a lost copy, and nothing shows whether there was one.
    Unproven,
}

impl Packet {
    /// False for a bare ACK, such as the answer to a keepalive.
    pub fn has_data(&self) -> bool {
        self.end > self.start
    }

    /// Only where the loss is shown: [`Fate::Unproven`] does not count.
    pub fn is_resent(&self) -> bool {
        matches!(self.fate, Fate::Resent { .. })
    }

    /// How many packets crossed the network as this segment.
    pub fn count(&self) -> i64 {
        self.count
    }
}

/// The least that a full segment holds on any usual path, tunnels included.
pub(super) const FULL_BYTES: i64 = 1200;
/// Of payload, in an Ethernet frame.
pub(super) const LONGEST_PACKET_BYTES: i64 = 1460;
