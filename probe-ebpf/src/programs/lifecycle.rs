//! State changes, our own retransmits and resets, from the TCP tracepoints.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_get_socket_cookie;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use probe_ebpf::kind;

use crate::output::Draft;

#[btf_tracepoint(function = "inet_sock_set_state")]
fn state_change(ctx: BtfTracePointContext) -> i32 {
    report(&ctx, kind::STATE, ctx.arg::<i32>(2) as u8)
}

#[btf_tracepoint(function = "tcp_retransmit_skb")]
fn retransmit(ctx: BtfTracePointContext) -> i32 {
    report(&ctx, kind::RETRANSMIT, 0)
}

/// For kernels whose tracepoint also fires on a failed try, and says so in a third argument.
#[btf_tracepoint(function = "tcp_retransmit_skb")]
fn retransmit_sent(ctx: BtfTracePointContext) -> i32 {
    if ctx.arg::<i32>(2) == 0 { report(&ctx, kind::RETRANSMIT, 0) } else { 0 }
}

#[btf_tracepoint(function = "tcp_receive_reset")]
fn reset(ctx: BtfTracePointContext) -> i32 {
    report(&ctx, kind::RESET, 0)
}

#[inline(always)]
fn report(ctx: &BtfTracePointContext, kind: u8, state: u8) -> i32 {
    let sock: *const c_void = ctx.arg(0);
    // SAFETY: each of these tracepoints has a `struct sock *` first, which the verifier checks by BTF.
    let socket: u64 = unsafe { bpf_get_socket_cookie(sock.cast_mut()) };
    if let Some(mut draft) = Draft::begin(socket, kind) {
        draft.event.state = state;
        draft.submit();
    }
    0
}
