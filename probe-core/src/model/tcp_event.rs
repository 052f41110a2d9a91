//! What the kernel programs saw of one connection.

use serde::{Deserialize, Serialize};

use super::units::{Seq, Tick, Time};

/// One socket's events. It is used for timing only if none was lost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelLog {
    /// As they were collected, which across CPUs need not be the order of time.
    pub events: Vec<KernelEvent>,
    /// Events that happened and are not in the list.
    pub lost: u64,
    /// The sequence number of our first byte, from which the peer's ACKs count. `None` if the log has no ACK numbers.
    #[serde(default)]
    pub own_first_seq: Option<Seq>,
    /// The sequence number of the peer's byte at offset 0, in a log that begins after the handshake.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_seq: Option<Seq>,
}

/// Something that befell a socket, timed in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelEvent {
    /// When the hook ran, however late the agent collected it.
    pub at: Time,
    /// Headers and states only: no payload leaves the kernel.
    pub what: TcpEvent,
}

/// What the hooks report.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TcpEvent {
    /// Our first SYN. Later ones show as `Retransmit`.
    SynSent,
    /// With the peer's initial sequence number.
    SynAck(Seq),
    /// Our side has finished the TCP handshake.
    Established,
    /// One arrived from the peer, with or without data.
    Segment(Segment),
    /// We sent a segment again.
    Retransmit,
    /// The peer's FIN, once every byte before it had come.
    Fin,
    /// An RST from the peer, or from a middlebox in its name.
    Reset,
    /// The header of an RST, whether or not TCP then accepted it.
    ResetSegment(Segment),
}

/// The header fields of one arriving TCP segment. A trace of format 1 lacks those from `ack` on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Segment {
    /// Of its first byte, as on the wire.
    pub seq: Seq,
    /// Bytes of payload: 0 for a bare ACK.
    pub len: u32,
    /// The sender's clock when it left. `None` without the TCP timestamp option.
    pub tsval: Option<Tick>,
    /// A skip or a change in it can show a loss that left no hole.
    pub ip: IpTag,
    /// Packets that the kernel merged into this segment. 0 counts as 1.
    pub packets: u16,
    /// The next of our bytes that the peer expects.
    pub ack: Seq,
    /// The room that it has for more, not scaled. 0 tells us to stop.
    pub window: u16,
    /// Our own clock in the latest packet that the peer had from us.
    pub tsecr: Option<Tick>,
    /// It reports bytes of ours that came twice.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dsack: bool,
    /// It ends the peer's stream.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fin: bool,
    /// The hops that it had left, or 0. Another sender on the path seldom has the same.
    pub ttl: u8,
}

/// The part of the IP header that betrays an unseen retransmission.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IpTag {
    /// IPv4's identification field, which many senders count up with each packet.
    Id(u16),
    /// IPv6's. Linux picks another after a retransmission timeout.
    FlowLabel(u32),
    /// The kernel program could read neither.
    #[default]
    Unknown,
}
