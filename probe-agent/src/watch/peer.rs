//! The relay whose connections are watched.

use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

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
