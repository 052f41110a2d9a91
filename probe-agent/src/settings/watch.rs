//! What a user asks to watch.

use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

use super::endpoint::{self, Hop};

#[derive(Clone, PartialEq, clap::Args)]
pub struct Filter {
    /// The relay. The port is 443 unless one is given
    #[arg(long, value_name = "HOST[:PORT]")]
    pub peer: Peer,
    /// Only this process
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub pid: Option<u32>,
    /// Only processes in or under this cgroup, such as /sys/fs/cgroup/system.slice/app.service (needs Linux 5.14)
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Every network namespace, containers included, rather than the agent's own
    #[arg(long)]
    pub all_namespaces: bool,
}

/// The relay whose connections are watched.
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

/// A path may also be given as `/proc/PID/cgroup` shows it.
pub fn cgroup_id(path: &Path) -> Result<u64> {
    let candidates =
        [path.to_owned(), Path::new("/sys/fs/cgroup").join(path.strip_prefix("/").unwrap_or(path))];
    let cgroup = candidates.iter().find(|folder| folder.join("cgroup.controllers").exists());
    Ok(cgroup.with_context(|| format!("{} is not a cgroup v2 folder", path.display()))?.metadata()?.ino())
}
