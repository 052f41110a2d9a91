//! Watches other processes' connections to one peer.

mod offsets;
mod owners;
mod peer;
mod tracker;

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use aya::maps::{HashMap, MapData, RingBuf};
use aya::{Btf, Ebpf, EbpfLoader};
use probe_ebpf::watch::{Connection, Settings, WatchEvent, owner};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::owners::OwnerSearch;
use self::peer::Addresses;
pub use self::peer::Peer;
pub use self::tracker::{Line, News, Tracker};
use crate::kernel;

#[derive(Clone, PartialEq, clap::Args)]
pub struct Filter {
    /// The relay. The port is 443 unless one is given
    #[arg(long, value_name = "HOST[:PORT]")]
    pub peer: Peer,
    /// Only this process
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    pub pid: Option<u32>,
    /// Only processes in or under this cgroup, such as /sys/fs/cgroup/system.slice/app.service
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
    /// Every network namespace, containers included, rather than the agent's own
    #[arg(long)]
    pub all_namespaces: bool,
}

/// The programs detach when this is dropped.
pub struct Watcher {
    pub tracker: Tracker,
    ebpf: Ebpf,
    peer: Peer,
    ring: RingBuf<MapData>,
    connections: HashMap<MapData, u64, [u8; size_of::<Connection>()]>,
    addresses: Addresses,
    owners: OwnerSearch,
    resolved: Option<Receiver<Vec<IpAddr>>>,
    swept: Instant,
}

impl Watcher {
    /// This needs privileges, and starts no thread. Nothing is seen until the peer has an address.
    pub fn attach(filter: &Filter) -> Result<Self> {
        let settings = settings(filter)?;
        let (mut ebpf, owners) = kernel::naming_the_fix(|| load(&settings))?;
        kernel::release_memory();
        let mut map = |name: &str| ebpf.take_map(name).with_context(|| format!("no {name} map"));
        let (ring, connections) = (map("EVENTS")?.try_into()?, map("CONNECTIONS")?.try_into()?);
        let addresses = Addresses::new(map("ADDRESSES")?.try_into()?, map("SLOTS_IN_USE")?.try_into()?);
        let (tracker, peer) = (Tracker::new(filter.peer.port), filter.peer.clone());
        Ok(Self {
            tracker,
            ebpf,
            peer,
            ring,
            connections,
            addresses,
            owners,
            resolved: None,
            swept: Instant::now(),
        })
    }

    pub fn resolve(&mut self) -> Result<Vec<IpAddr>> {
        self.peer.resolve().inspect(|found| self.addresses.add(found))
    }

    /// Keeps resolving the peer, on a thread of its own.
    pub fn follow_dns(&mut self) -> Result<()> {
        let ((found, resolved), peer) = (channel(), self.peer.clone());
        self.resolved = Some(resolved);
        std::thread::Builder::new().name("watch-dns".into()).spawn(move || {
            while found.send(peer.resolve().unwrap_or_default()).is_ok() {
                std::thread::sleep(RESOLVE_EVERY);
            }
        })?;
        Ok(())
    }

    /// Waits a moment, or less if the ring fills, and takes in what has happened.
    pub fn turn(&mut self) -> News {
        // A ring with anything in it polls as ready, so a busy one needs this pause for us to sleep at all.
        std::thread::sleep(LEAST_TURN);
        let _ = poll(
            &mut [PollFd::from_borrowed_fd(self.ring.as_fd(), PollFlags::IN)],
            Timespec::try_from(LONGEST_TURN).ok().as_ref(),
        );
        self.resolved.iter().flat_map(Receiver::try_iter).for_each(|found| self.addresses.add(&found));

        let live = |socket: u64| {
            let connection: Connection =
                bytemuck::pod_read_unaligned(&self.connections.get(&socket, 0).ok()?);
            Some(connection).filter(|connection| connection.is_muted == 0)
        };
        self.owners.review(|socket| live(socket).is_some_and(|connection| connection.owner != owner::KNOWN));

        // A connection whose last event was lost would stay for ever. The kernel is asked first and the ring read after,
        // so that one which has only just ended is still reported with its end.
        let is_over = |socket: &u64| live(*socket).is_none();
        let is_due = self.swept.elapsed() > SWEEP_EVERY;
        let over: Vec<u64> =
            if is_due { self.tracker.sockets().into_iter().filter(is_over).collect() } else { Vec::new() };
        self.drain();
        over.into_iter().for_each(|socket| self.tracker.finish(socket, None));
        if is_due {
            self.addresses.expire(|address| self.tracker.uses(address));
            self.swept = Instant::now();
        }
        self.tracker.take_news()
    }

    /// Reports the connections that are still open.
    pub fn stop(mut self) -> News {
        self.drain();
        self.tracker.sockets().into_iter().for_each(|socket| self.tracker.finish(socket, None));
        self.tracker.take_news()
    }

    /// Takes at most a ring's worth, so that a flood cannot keep a turn from ending.
    fn drain(&mut self) {
        for _ in 0..probe_ebpf::watch::RING_BYTES as usize / size_of::<WatchEvent>() {
            let Some(item) = self.ring.next() else { break };
            if let Ok(event) = bytemuck::try_pod_read_unaligned::<WatchEvent>(&item) {
                self.tracker.on_event(&event);
            } else if let Ok(socket) = bytemuck::try_pod_read_unaligned::<u64>(&item)
                && let Err(error) = self.owners.seek(&mut self.ebpf, socket)
            {
                tracing::warn!(error = format!("{error:#}"), "cannot find the process of an open connection");
            }
        }
    }
}

fn settings(filter: &Filter) -> Result<Settings> {
    let namespace =
        |kind: &str| std::fs::metadata(format!("/proc/thread-self/ns/{kind}")).context("cannot read /proc");
    let pids = namespace("pid")?;
    if let Some(pid) = filter.pid {
        let process = rustix::process::Pid::from_raw(pid as i32).map(rustix::process::test_kill_process);
        ensure!(
            process.is_some_and(|found| found != Err(rustix::io::Errno::SRCH)),
            "no process has the id {pid}"
        );
    }
    Ok(Settings {
        cgroup: filter.cgroup.as_deref().map_or(Ok(0), cgroup_id)?,
        // The kernel keeps a device's major number above 20 bits of minor.
        pid_namespace_device: u64::from(rustix::fs::major(pids.dev())) << 20
            | u64::from(rustix::fs::minor(pids.dev())),
        pid_namespace_inode: pids.ino(),
        net_namespace: if filter.all_namespaces { 0 } else { namespace("net")?.ino() as u32 },
        pid: filter.pid.unwrap_or(0),
        own_pid: std::process::id(),
        port: filter.peer.port.to_be(),
        sees_all_pids: (pids.ino() == HOST_PID_NAMESPACE).into(),
        offsets: kernel::naming_the_fix(offsets::find)?,
    })
}

/// A path may also be given as `/proc/PID/cgroup` shows it.
pub fn cgroup_id(path: &Path) -> Result<u64> {
    let candidates =
        [path.to_owned(), Path::new("/sys/fs/cgroup").join(path.strip_prefix("/").unwrap_or(path))];
    let cgroup = candidates.iter().find(|folder| folder.join("cgroup.controllers").exists());
    Ok(cgroup.with_context(|| format!("{} is not a cgroup v2 folder", path.display()))?.metadata()?.ino())
}

fn load(settings: &Settings) -> Result<(Ebpf, OwnerSearch)> {
    let object = aya::include_bytes_aligned!("../../../probe-ebpf/objects/watch.o");
    let mut loader = EbpfLoader::new();
    let mut ebpf =
        loader.btf(None).override_global("SETTINGS", bytemuck::bytes_of(settings), true).load(object)?;
    let btf = Btf::from_sys_fs().context("cannot read the kernel's BTF")?;
    kernel::trace_lifecycle(&mut ebpf, &btf)?;
    let owners = OwnerSearch::load(&mut ebpf, &btf)?;
    kernel::trace(&mut ebpf, &btf, "arrival", "tcp_probe")?;
    Ok((ebpf, owners))
}

/// A fixed inode number, since Linux 3.8.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
const RESOLVE_EVERY: Duration = Duration::from_secs(5);
const SWEEP_EVERY: Duration = Duration::from_secs(10);
const LEAST_TURN: Duration = Duration::from_millis(10);
const LONGEST_TURN: Duration = Duration::from_millis(200);
