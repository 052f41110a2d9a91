//! From the start of a segment's TCP and IP headers to an event.

use probe_ebpf::{Event, has};

use crate::options;

/// `len` counts from the TCP header on, and `load` gives the four bytes at an offset into that header.
#[inline(always)]
pub fn parse(
    event: &mut Event,
    tcp: [u8; 16],
    ip: [u8; 9],
    len: u32,
    load: impl Fn(u32) -> Option<[u8; 4]>,
) -> Option<()> {
    let [_, _, _, _, a, b, c, d, e, f, g, h, words, flags, high, low] = tcp;
    let header_len: u32 = u32::from(words >> 4) * 4;
    event.seq = u32::from_be_bytes([a, b, c, d]);
    event.ack = u32::from_be_bytes([e, f, g, h]);
    event.window = u16::from_be_bytes([high, low]);
    event.len = len.checked_sub(header_len)?;
    event.tcp_flags = flags;
    if let Some(at) = options::timestamps_at(header_len, &load) {
        (event.tsval, event.tsecr) = (u32::from_be_bytes(load(at)?), u32::from_be_bytes(load(at + 4)?));
        event.has |= has::TSVAL;
    }
    if options::has_dsack(header_len, event.ack, &load) {
        event.has |= has::DSACK;
    }
    if ip[0] >> 4 == 4 {
        event.ip_tag = u16::from_be_bytes([ip[4], ip[5]]).into();
        event.has |= has::IPV4_ID;
        event.ttl = ip[8];
    } else {
        event.ip_tag = u32::from_be_bytes([0, ip[1] & 0x0f, ip[2], ip[3]]);
        event.has |= has::FLOW_LABEL;
        event.ttl = ip[7];
    }
    Some(())
}
