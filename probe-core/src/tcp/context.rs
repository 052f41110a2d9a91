//! What is known of a connection besides its segments.

use crate::model::{Offset, Seq, Time};

/// What the analysis must know besides the segments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    /// The moment from which the flow's milliseconds count.
    pub origin: Time,
    /// The sequence number of offset 0.
    pub first_seq: Seq,
    /// The lowest round trip, or 0 if none was measured.
    pub rtt_ms: f64,
    /// We probe the peer after each second of silence.
    pub keepalive: bool,
    /// Before this, in the flow's milliseconds, the connection may have sat idle with none.
    pub keepalive_from: f64,
    /// They are known to get through, since one was answered.
    pub keepalives_pass: bool,
    /// Our own first sequence number, if the segments have their ACK numbers.
    pub own_first_seq: Option<Seq>,
    /// How often we sent a segment again. The peer answers each with an ACK, which may be lost.
    pub own_retransmits: u32,
    /// Before this offset we were sending too, so a missing packet may have been a mere ACK.
    pub one_way_from: Offset,
}

/// The longest that a sender usually waits for our ACK.
pub(super) fn ack_wait_ms(rtt_ms: f64) -> f64 {
    rtt_ms * 1.25 + DELAYED_ACK_MS
}

/// Linux's 40 ms, and two ticks of its timer.
pub const DELAYED_ACK_MS: f64 = 50.0;
/// The 200 ms of other stacks, and a margin.
pub(super) const LONGEST_ACK_DELAY_MS: f64 = 225.0;
