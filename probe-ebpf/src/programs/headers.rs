//! From the start of a segment's TCP and IP headers to an event.

use probe_ebpf::{Event, has};

use crate::options;

/// `len` counts from the TCP header on, and `load` gives the four bytes at an offset into that header.
#[inline(always)]
pub fn parse(
    event: &mut Event,
    tcp: [u8; 14],
    ip: [u8; 6],
    len: u32,
    load: impl Fn(u32) -> Option<[u8; 4]>,
) -> Option<()> {
    let [_, _, _, _, a, b, c, d, _, _, _, _, words, flags] = tcp;
    let header_len: u32 = u32::from(words >> 4) * 4;
    event.seq = u32::from_be_bytes([a, b, c, d]);
    event.len = len.checked_sub(header_len)?;
    event.tcp_flags = flags;
    if let Some(tsval) = options::tsval(header_len, load) {
        event.tsval = tsval;
        event.has |= has::TSVAL;
    }
    if ip[0] >> 4 == 4 {
        event.ip_tag = u16::from_be_bytes([ip[4], ip[5]]).into();
        event.has |= has::IPV4_ID;
    } else {
        event.ip_tag = u32::from_be_bytes([0, ip[1] & 0x0f, ip[2], ip[3]]);
        event.has |= has::FLOW_LABEL;
    }
    Some(())
}
