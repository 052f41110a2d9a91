//! The relay whose connections are watched, and its addresses over time.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use aya::maps::{Array, MapData};
use probe_ebpf::watch::{Address, slot};

use crate::target::endpoint::{self, Hop};

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    host: String,
    pub port: u16,
}

impl FromStr for Peer {
    type Err = Error;

    /// `HOST`, `HOST:PORT`, or a URL. The port is 443 unless one is given.
    fn from_str(text: &str) -> Result<Self> {
        let url = match text.trim() {
            text if text.contains("://") => text.into(),
            text if text.parse::<Ipv6Addr>().is_ok() => format!("https://[{text}]"),
            text => format!("https://{text}"),
        };
        let Hop { host, port, .. } =
            Hop::to(&endpoint::parse(&url).context("expected HOST or HOST:PORT")?, &[])?;
        ensure!(port != 0, "the port cannot be 0");
        Ok(Self { host, port })
    }
}

impl std::fmt::Display for Peer {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(out, "[{host}]:{port}") } else { write!(out, "{host}:{port}") }
    }
}

impl Peer {
    /// This blocks.
    pub fn resolve(&self) -> Result<Vec<IpAddr>> {
        let found = (&self.host[..], self.port)
            .to_socket_addrs()
            .with_context(|| format!("cannot resolve {}", self.host))?;
        Ok(found.map(|address| address.ip()).collect())
    }
}

/// The addresses that the kernel's filter lets through.
pub struct Addresses {
    map: aya::maps::HashMap<MapData, Address, u8>,
    slots: Array<MapData, u8>,
    last_seen: HashMap<Address, Instant>,
}

impl Addresses {
    pub fn new(map: aya::maps::HashMap<MapData, Address, u8>, slots: Array<MapData, u8>) -> Self {
        Self { map, slots, last_seen: HashMap::new() }
    }

    pub fn add(&mut self, found: &[IpAddr]) {
        for ip in found {
            let address = match ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            };
            match self.map.insert(address, 1, 0).and_then(|()| self.slots.set(slot(address), 1, 0)) {
                Ok(()) => drop(self.last_seen.insert(address, Instant::now())),
                Err(error) => tracing::warn!(%error, "cannot watch one more address"),
            }
        }
    }

    /// Drops the addresses that DNS has long stopped giving, unless a connection still uses them.
    pub fn expire(&mut self, in_use: impl Fn(&Address) -> bool) {
        let old: Vec<(Address, Instant)> =
            self.last_seen.extract_if(|address, seen| seen.elapsed() > KEEP && !in_use(address)).collect();
        for (address, _) in old {
            let _ = self.map.remove(&address);
            if self.last_seen.keys().all(|kept| slot(*kept) != slot(address)) {
                let _ = self.slots.set(slot(address), 0, 0);
            }
        }
    }
}

/// Clients cache DNS too, and a name can give each resolver a different part of its addresses.
const KEEP: Duration = Duration::from_secs(600);
