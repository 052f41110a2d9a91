//! The options that a probe's socket needs, and the counters that it offers.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use probe_core::progress::{Glance, KEEPALIVE};
use socket2::{Domain, Socket, TcpKeepalive, Type};

pub fn open(address: SocketAddr, keepalive: bool, deadline: Duration) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_nodelay(true)?;
    if keepalive {
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
    }
    // The kernel must not give up before we do: an outage that heals is a stall, not a drop.
    socket.set_tcp_user_timeout(Some((deadline + PAST_DEADLINE).min(LONGEST_USER_TIMEOUT)))?;
    Ok(socket)
}

/// The start of the kernel's `struct tcp_info`, which only ever grows at its end.
#[repr(C)]
#[derive(Default)]
pub struct Counters {
    states: [u8; 2],
    retransmits: u8,
    probes: u8,
    flags: [u8; 4],
    sizes: [u32; 11],
    last_data_received_ms: u32,
    last_ack_received_ms: u32,
    path: [u32; 2],
    rtt_us: u32,
    totals: [u32; 19],
    min_rtt_us: u32,
}

impl Counters {
    pub fn of(socket: &Socket) -> Option<Self> {
        let mut counters = Self::default();
        let mut len = size_of::<Self>() as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes, and any bytes make a valid `Counters`.
        let status = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut counters).cast(),
                &mut len,
            )
        };
        (status == 0 && len as usize == size_of::<Self>()).then_some(counters)
    }

    pub fn glance(&self) -> Glance {
        Glance {
            silence: Duration::from_millis(self.last_data_received_ms.min(self.last_ack_received_ms).into()),
            unanswered_probes: self.probes,
            unanswered_retransmits: self.retransmits,
            rtt: Duration::from_micros(self.rtt_us.into()),
        }
    }

    pub fn min_rtt_ms(&self) -> Option<f64> {
        (self.min_rtt_us != u32::MAX).then(|| f64::from(self.min_rtt_us) / 1e3)
    }
}

const PAST_DEADLINE: Duration = Duration::from_secs(10);
/// The option is a signed count of milliseconds.
const LONGEST_USER_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);
