//! Decides in the kernel which watches a socket belongs to. Every TCP socket on the host passes through here.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use probe_ebpf::watch::{ADDRESSES_PER_WATCH, Address, PeerKey, SLOTS, slot};

use crate::settings::{field, offset, read, scope, setting};

#[map]
static ADDRESSES: HashMap<PeerKey, u8> = HashMap::with_max_entries(ADDRESSES_PER_WATCH, 0);

/// Not zero in the slot of each of the [`ADDRESSES`]. The kernel inlines a lookup in an array, but not in a hash map.
#[map]
static SLOTS_IN_USE: Array<u8> = Array::with_max_entries(SLOTS, 0);

/// Calls `then` for each watch of this socket's peer and namespace. Nearly every other socket is turned away before the
/// first function call, at one cost however many watches there are.
#[inline(always)]
pub fn each_watch(sock: *const u8, then: impl Fn(PeerKey)) {
    let address: Address = peer(sock);
    if SLOTS_IN_USE.get(slot(address)).is_none_or(|in_use| *in_use == 0) {
        return;
    }
    for watch in 0..setting!(watches) {
        let peer = PeerKey { address, watch };
        if field::<u16>(sock, offset!(sock_port)) == scope!(watch, port)
            && ADDRESSES.get_ptr(peer).is_some()
            && is_in_scope(sock, watch) == Some(true)
        {
            then(peer);
        }
    }
}

#[inline(always)]
fn peer(sock: *const u8) -> Address {
    bytemuck::cast(match field::<u16>(sock, offset!(sock_family)) {
        AF_INET => [0, 0, u32::from_ne_bytes([0, 0, 0xff, 0xff]), field(sock, offset!(sock_ipv4))],
        _ => {
            let at = offset!(sock_ipv6);
            [field(sock, at), field(sock, at + 4), field(sock, at + 8), field(sock, at + 12)]
        }
    })
}

#[inline(always)]
fn is_in_scope(sock: *const u8, watch: u32) -> Option<bool> {
    let namespace: u32 = read(read(sock, offset!(sock_net))?, offset!(net_inode))?;
    let is_tcp: bool = read::<u16>(sock, offset!(sock_protocol))? == IPPROTO_TCP;
    let wanted: u32 = scope!(watch, net_namespace);
    Some(is_tcp && (wanted == 0 || namespace == wanted))
}

const AF_INET: u16 = 2;
const IPPROTO_TCP: u16 = 6;
