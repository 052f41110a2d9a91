//! What the echoes of our own timestamps show of the sender: which ACK it had, and whether it had been waiting for that.

use super::packet::{Echo, Packet};

/// Sets each packet's `echo`. The packets must have their `sent` times.
///
/// Our clock ticks once a millisecond, from a start that we do not know. But some packet answers one of ours at once, in
/// the handshake if nowhere else, and that one lies a round trip after its echo.
pub fn place(packets: &mut [Packet], rtt_ms: f64) {
    let age = |packet: &Packet| Some(packet.sent - packet.tsecr? as f64);
    let youngest = packets.iter().filter_map(age).fold(f64::INFINITY, f64::min);
    for packet in packets {
        packet.echo = age(packet).map(|age| {
            let lag = age - youngest;
            Echo { acked_until: packet.sent - lag - rtt_ms, lag }
        });
    }
}
