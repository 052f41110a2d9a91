//! The peers' addresses that the kernel's filter lets through.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use aya::maps::{Array, MapData};
use probe_ebpf::watch::{ADDRESSES_PER_WATCH, PeerKey, slot};

pub struct Addresses {
    map: aya::maps::HashMap<MapData, [u8; size_of::<PeerKey>()], u8>,
    slots: Array<MapData, u8>,
    last_seen: HashMap<PeerKey, Instant>,
}

impl Addresses {
    pub fn new(map: aya::maps::Map, slots: aya::maps::Map) -> anyhow::Result<Self> {
        Ok(Self { map: map.try_into()?, slots: slots.try_into()?, last_seen: HashMap::new() })
    }

    pub fn add(&mut self, watch: usize, found: &[IpAddr]) {
        for ip in found {
            let address = match ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            };
            if let Err(error) = self.insert(PeerKey { address, watch: watch as u32 }) {
                tracing::warn!(%error, "cannot watch one more address");
            }
        }
    }

    /// Drops and returns the addresses that DNS has long stopped giving, unless a connection still uses them.
    pub fn expire(&mut self, in_use: impl Fn(&PeerKey) -> bool) -> Vec<PeerKey> {
        let old = self.last_seen.extract_if(|peer, seen| seen.elapsed() > KEEP && !in_use(peer));
        let old: Vec<PeerKey> = old.map(|(peer, _)| peer).collect();
        for peer in &old {
            let _ = self.map.remove(&bytemuck::cast(*peer));
            if self.last_seen.keys().all(|kept| slot(kept.address) != slot(peer.address)) {
                let _ = self.slots.set(slot(peer.address), 0, 0);
            }
        }
        old
    }

    /// The map is shared, so one peer's DNS must not be able to fill it.
    fn insert(&mut self, peer: PeerKey) -> anyhow::Result<()> {
        if !self.last_seen.contains_key(&peer) {
            let held = self.last_seen.keys().filter(|kept| kept.watch == peer.watch).count();
            anyhow::ensure!(held < ADDRESSES_PER_WATCH as usize, "the peer has {held} already");
            self.map.insert(bytemuck::cast::<_, [u8; _]>(peer), 1, 0)?;
            self.slots.set(slot(peer.address), 1, 0)?;
        }
        self.last_seen.insert(peer, Instant::now());
        Ok(())
    }
}

/// Clients cache DNS too, and a name can give each resolver a different part of its addresses.
const KEEP: Duration = Duration::from_secs(600);
