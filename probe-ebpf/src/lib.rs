//! The types that cross from the kernel programs to the agent. None holds a payload byte.
#![no_std]

pub mod watch;

use bytemuck::{Pod, Zeroable};

/// One thing that happened to a marked socket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Event {
    /// The socket's cookie.
    pub socket: u64,
    /// `CLOCK_MONOTONIC` of the initial time namespace, in nanoseconds.
    pub at: u64,
    pub seq: u32,
    pub ack: u32,
    /// Payload bytes of a segment.
    pub len: u32,
    pub tsval: u32,
    pub tsecr: u32,
    /// The IPv4 id, or the IPv6 flow label.
    pub ip_tag: u32,
    /// How many packets the kernel merged into this segment; 0 means one.
    pub packets: u16,
    /// The payload of each of them. Virtual NICs give only this, and not their number.
    pub packet_len: u16,
    /// As on the wire, so not yet scaled.
    pub window: u16,
    /// The IPv4 TTL, or the IPv6 hop limit.
    pub ttl: u8,
    /// One of [`kind`].
    pub kind: u8,
    pub tcp_flags: u8,
    /// Bits of [`has`].
    pub has: u8,
    /// The new TCP state of a [`kind::STATE`] event.
    pub state: u8,
    pub padding: [u8; 5],
}

/// Per-socket counts, which let the agent prove that it holds every event.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Tally {
    pub submitted: u64,
    pub lost: u64,
}

pub mod kind {
    pub const SEGMENT: u8 = 1;
    pub const STATE: u8 = 2;
    pub const RETRANSMIT: u8 = 3;
    pub const RESET: u8 = 4;
}

pub mod has {
    pub const TSVAL: u8 = 1;
    pub const IPV4_ID: u8 = 2;
    pub const FLOW_LABEL: u8 = 4;
    pub const DSACK: u8 = 8;
}

pub mod tcp_flag {
    pub const FIN: u8 = 1;
    pub const SYN: u8 = 2;
    pub const RST: u8 = 4;
}

/// The kernel's numbers for TCP states.
pub mod tcp_state {
    pub const ESTABLISHED: u8 = 1;
    pub const SYN_SENT: u8 = 2;
    pub const CLOSE: u8 = 7;
    pub const CLOSE_WAIT: u8 = 8;
    pub const LAST_ACK: u8 = 9;

    /// Neither end has begun to close.
    #[inline(always)]
    pub fn is_open(state: u8) -> bool {
        matches!(state, ESTABLISHED | SYN_SENT)
    }
}

/// Sockets that can be marked at one time.
pub const MAX_SOCKETS: u32 = 16_384;

/// Size of the event ring: about 1.3 s of 2,000 streams at 25 frames a second.
pub const RING_BYTES: u32 = 4 << 20;
