//! A network namespace that lives only as long as something holds it.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

pub struct Namespace(File);

impl Namespace {
    /// A new namespace with only its loopback device.
    pub fn new() -> Result<Self> {
        on_own_thread(|| {
            // SAFETY: only unsharing the descriptor table can break Rust's assumptions, and that is not asked for.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.context("cannot make a network namespace")?;
            loopback_up().context("cannot bring up the loopback device")?;
            Ok(Self(File::open("/proc/thread-self/ns/net")?))
        })
    }

    /// Runs `work` on a thread inside. The sockets, threads and processes that it makes stay there.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))
                .context("cannot enter a network namespace")?;
            work()
        })
    }

    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        self.run(|| {
            command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))
        })
    }

    /// Sets a value under `/proc/sys/net`.
    pub fn sysctl(&self, name: &str, value: &str) -> Result<()> {
        let path = format!("/proc/sys/net/{name}");
        self.run(|| std::fs::write(&path, value).with_context(|| format!("cannot set {path}")))
    }
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn loopback_up() -> std::io::Result<()> {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    (ifr_name[0], ifr_name[1]) = (b'l' as libc::c_char, b'o' as libc::c_char);
    let mut ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_slave: [0; libc::IFNAMSIZ] };
    ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, and `request` is one that outlives the call.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}
