//! What is known of a connection besides its segments.

use crate::model::{Offset, Seq, Time};

/// What the analysis must know besides the segments.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// The moment from which the flow's milliseconds count.
    pub origin: Time,
    /// The sequence number of offset 0.
    pub first_seq: Seq,
    /// The lowest round trip, or 0 if none was measured.
    pub rtt_ms: f64,
    /// We probe the peer after each second of silence.
    pub keepalive: bool,
    /// Before this offset we were sending too, so a missing packet may have been a mere ACK.
    pub one_way_from: Offset,
}

/// The longest that a sender usually waits for our ACK.
pub(super) fn ack_wait_ms(rtt_ms: f64) -> f64 {
    rtt_ms * 1.25 + DELAYED_ACK_MS
}

/// Linux's 40 ms, and a timer tick.
pub const DELAYED_ACK_MS: f64 = 45.0;
