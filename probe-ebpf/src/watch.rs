//! The types of `watch`, which observes other programs' sockets.

use bytemuck::{Pod, Zeroable};

use crate::Event;

/// An IPv6 address, or an IPv4 address mapped into one.
pub type Address = [u8; 16];

/// An address's place among the [`SLOTS`].
#[inline(always)]
pub fn slot(address: Address) -> u32 {
    let [a, b, c, d]: [u32; 4] = bytemuck::cast(address);
    // Fibonacci hashing, so that neighbouring addresses fall far apart.
    (a ^ b ^ c ^ d).wrapping_mul(0x9e37_79b1) >> (u32::BITS - SLOTS.ilog2())
}

/// Fixed when the programs load.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Settings {
    pub scopes: [Scope; MAX_WATCHES],
    /// The agent's own pid namespace, in which process ids are given.
    pub pid_namespace_device: u64,
    pub pid_namespace_inode: u64,
    /// How many of the scopes are in use.
    pub watches: u32,
    pub own_pid: u32,
    /// The agent's pid namespace is the host's, so it can name every process.
    pub sees_all_pids: u32,
    pub offsets: Offsets,
}

/// Which of its peer's connections one watch wants. A zero turns a filter off.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Scope {
    pub net_namespace: u32,
    pub pid: u32,
    /// The cgroup's id can change, so it is in a map.
    pub has_cgroup: u16,
    /// In network byte order.
    pub port: u16,
}

/// An address of one watch's peer.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct PeerKey {
    pub address: Address,
    pub watch: u32,
}

/// A socket of one watch. Several watches can have the same socket, each with a [`Connection`] of its own.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SocketKey {
    /// The socket's cookie.
    pub socket: u64,
    pub watch: u32,
    padding: u32,
}

impl SocketKey {
    #[inline(always)]
    pub fn new(socket: u64, watch: u32) -> Self {
        Self { socket, watch, padding: 0 }
    }
}

/// Where fields lie in the running kernel's structs.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Offsets {
    pub sock_port: u32,
    pub sock_family: u32,
    pub sock_state: u32,
    pub sock_ipv4: u32,
    pub sock_ipv6: u32,
    pub sock_net: u32,
    pub sock_protocol: u32,
    pub sock_error: u32,
    pub net_inode: u32,
    pub tcp_next_expected: u32,
    pub tcp_min_rtt: u32,
    pub tcp_window: u32,
    pub tcp_window_start: u32,
    pub skb_data: u32,
    pub skb_len: u32,
    pub skb_head: u32,
    pub skb_end: u32,
    pub skb_network_header: u32,
    pub shinfo_packets: u32,
    pub shinfo_packet_len: u32,
    pub sock_local_port: u32,
    pub tcp_unacknowledged: u32,
    pub padding: u32,
}

/// What the kernel keeps for each connection to the peer, and sends with each of its events.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Connection {
    pub peer: Address,
    pub process: [u8; 16],
    /// 0 until the owner has connected or read.
    pub pid: u32,
    /// How many events it has had before this one, delivered or not.
    pub serial: u32,
    /// A filter on processes has ruled it out.
    pub is_unwanted: u32,
    /// One of [`owner`].
    pub owner: u32,
}

/// How far the search for a connection's process has come.
pub mod owner {
    pub const UNKNOWN: u32 = 0;
    /// The agent has been asked to find it, by a ring entry that holds a [`SocketKey`](super::SocketKey) alone.
    pub const SOUGHT: u32 = 1;
    /// Its id can still be 0, in a pid namespace that the agent cannot see into.
    pub const KNOWN: u32 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct WatchEvent {
    pub event: Event,
    pub connection: Connection,
    /// Of a segment: the sequence number that we expected.
    pub expected: u32,
    /// The sequence number at which our receive window ends.
    pub window_end: u32,
    pub watch: u32,
    /// `u32::MAX` before the first sample.
    pub min_rtt_us: u32,
    /// The socket's pending error number.
    pub error: u32,
    /// 0 until the socket has been given one.
    pub local_port: u32,
    /// Of a segment: the first of our own bytes that had not been acknowledged before it.
    pub unacknowledged: u32,
    pub padding: u32,
}

/// The verifier walks each program once for each watch, which slows the start.
pub const MAX_WATCHES: usize = 8;
pub const CONNECTIONS_PER_WATCH: u32 = 32_768;
pub const ADDRESSES_PER_WATCH: u32 = 1024;
/// A peer has a few addresses, so about one other address in a thousand shares a slot with them.
pub const SLOTS: u32 = 4096;
/// For each watch.
pub const RING_BYTES: u32 = 2 << 20;
