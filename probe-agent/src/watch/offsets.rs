//! Finds struct fields in the running kernel's BTF, since Rust has no CO-RE.

use anyhow::{Context, Result};
use btf_rs::{Btf, Type};
use probe_ebpf::watch::Offsets;

pub fn find() -> Result<Offsets> {
    let bytes = std::fs::read("/sys/kernel/btf/vmlinux").context("cannot read the kernel's BTF")?;
    let btf = Btf::from_bytes(&bytes).context("cannot parse the kernel's BTF")?;
    let at = |path: &str| offset(&btf, path).with_context(|| format!("this kernel's BTF has no {path}"));
    Ok(Offsets {
        sock_port: at("sock.__sk_common.skc_dport")?,
        sock_family: at("sock.__sk_common.skc_family")?,
        sock_state: at("sock.__sk_common.skc_state")?,
        sock_ipv4: at("sock.__sk_common.skc_daddr")?,
        // A kernel without IPv6 has no such field, and no socket for which it would be read.
        sock_ipv6: at("sock.__sk_common.skc_v6_daddr").unwrap_or(0),
        sock_net: at("sock.__sk_common.skc_net.net")?,
        sock_protocol: at("sock.sk_protocol")?,
        sock_error: at("sock.sk_err")?,
        net_inode: at("net.ns.inum")?,
        tcp_unacknowledged: at("tcp_sock.snd_una")?,
        padding: 0,
        tcp_next_expected: at("tcp_sock.rcv_nxt")?,
        tcp_min_rtt: at("tcp_sock.rtt_min.s")? + at("minmax_sample.v")?,
        tcp_window: at("tcp_sock.rcv_wnd")?,
        tcp_window_start: at("tcp_sock.rcv_wup")?,
        skb_data: at("sk_buff.data")?,
        skb_len: at("sk_buff.len")?,
        skb_head: at("sk_buff.head")?,
        skb_end: at("sk_buff.end")?,
        skb_network_header: at("sk_buff.network_header")?,
        shinfo_packets: at("skb_shared_info.gso_segs")?,
        shinfo_packet_len: at("skb_shared_info.gso_size")?,
        sock_local_port: at("sock.__sk_common.skc_num")?,
    })
}

/// `path` is a struct's name and then fields, with dots between.
fn offset(btf: &Btf, path: &str) -> Option<u32> {
    let mut names = path.split('.');
    let start = btf
        .resolve_types_by_name(names.next()?)
        .ok()?
        .into_iter()
        .find(|found| matches!(found, Type::Struct(_)))?;
    let step = |(bits, outer): (u32, Type), name: &str| {
        member(btf, &outer, name).map(|(more, inner)| (bits + more, inner))
    };
    names.try_fold((0, start), step).map(|(bits, _)| bits / 8)
}

/// A member's offset in bits and its type, also where it lies in an unnamed struct or union.
fn member(btf: &Btf, outer: &Type, name: &str) -> Option<(u32, Type)> {
    let (Type::Struct(outer) | Type::Union(outer)) = outer else {
        return member(btf, &btf.resolve_chained_type(outer.as_btf_type()?).ok()?, name);
    };
    outer.members.iter().find_map(|field| {
        let inner = btf.resolve_chained_type(field).ok()?;
        match &btf.resolve_name(field).unwrap_or_default()[..] {
            "" => member(btf, &inner, name).map(|(bits, found)| (field.bit_offset() + bits, found)),
            found => (found == name).then(|| (field.bit_offset(), inner)),
        }
    })
}
