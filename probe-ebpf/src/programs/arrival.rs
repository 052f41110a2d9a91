//! Times each arriving segment. As a socket filter it runs for the agent's sockets alone, before the
//! socket's backlog, and needs no kernel struct offsets.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::bpf_hdr_start_off::BPF_HDR_START_NET;
use aya_ebpf::helpers::{bpf_get_socket_cookie, bpf_skb_load_bytes_relative};
use aya_ebpf::macros::socket_filter;
use aya_ebpf::programs::SkBuffContext;
use aya_log_ebpf::warn;
use probe_ebpf::{Event, has, kind};

use crate::options;
use crate::output::Draft;

#[socket_filter]
fn arrival(ctx: SkBuffContext) -> i64 {
    // SAFETY: the argument is this program's own context.
    let socket: u64 = unsafe { bpf_get_socket_cookie(ctx.as_ptr()) };
    if let Some(mut draft) = Draft::begin(socket, kind::SEGMENT) {
        if read_headers(&ctx, &mut draft.event).is_some() {
            draft.submit();
        } else {
            warn!(&ctx, "socket {}: cannot read the headers of a {}-byte segment", socket, ctx.len());
            draft.lose();
        }
    }
    // A filter's result is the number of bytes to keep.
    ctx.len().into()
}

/// The filter sees the packet from its TCP header on.
#[inline(always)]
fn read_headers(ctx: &SkBuffContext, event: &mut Event) -> Option<()> {
    let [_, _, _, _, a, b, c, d, _, _, _, _, words, flags]: [u8; 14] = ctx.load(0).ok()?;
    let header_len: u32 = u32::from(words >> 4) * 4;
    event.seq = u32::from_be_bytes([a, b, c, d]);
    event.len = ctx.len().checked_sub(header_len)?;
    event.tcp_flags = flags;
    // SAFETY: the context of a socket filter is a valid `__sk_buff`.
    event.packets = unsafe { (*ctx.skb.skb).gso_segs } as u16;

    if let Some(tsval) = options::tsval(header_len, |offset| ctx.load(offset as usize).ok()) {
        event.tsval = tsval;
        event.has |= has::TSVAL;
    }

    let mut ip: [u8; 6] = [0; 6];
    // SAFETY: the helper writes at most the given length, which is that of `ip`.
    let status =
        unsafe { bpf_skb_load_bytes_relative(ctx.as_ptr(), 0, ip.as_mut_ptr().cast(), 6, BPF_HDR_START_NET) };
    if status != 0 {
        return None;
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
