//! The options that a probe's socket needs, and the counters that it offers.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use probe_core::probing::{KEEPALIVE, TcpInfo};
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

/// The kernel's `TCP_INFO` for one socket.
pub struct Counters(libc::tcp_info);

impl Counters {
    pub fn of(socket: &Socket) -> Option<Self> {
        // SAFETY: the struct holds only integers, so any bytes make a valid one.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        let mut len = size_of_val(&info) as libc::socklen_t;
        // SAFETY: the kernel writes at most `len` bytes, which is the struct's size.
        let status = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut len,
            )
        };
        // An older kernel fills in less of it.
        (status == 0 && len as usize > std::mem::offset_of!(libc::tcp_info, tcpi_min_rtt))
            .then_some(Self(info))
    }

    pub fn tcp_info(&self) -> TcpInfo {
        TcpInfo {
            silence: Duration::from_millis(self.0.tcpi_last_data_recv.min(self.0.tcpi_last_ack_recv).into()),
            unanswered_probes: self.0.tcpi_probes,
            unanswered_retransmits: self.0.tcpi_retransmits,
            rtt: Duration::from_micros(self.0.tcpi_rtt.into()),
        }
    }

    /// Whether both ends agreed on TCP timestamps.
    pub fn has_timestamps(&self) -> bool {
        self.0.tcpi_options & TCPI_OPT_TIMESTAMPS != 0
    }

    /// Whether all that we wrote has been acknowledged.
    pub fn is_drained(&self) -> bool {
        self.0.tcpi_unacked == 0 && self.0.tcpi_notsent_bytes == 0
    }

    /// Whether it has all left, at least.
    pub fn is_sent(&self) -> bool {
        self.0.tcpi_notsent_bytes == 0
    }

    pub fn min_rtt_ms(&self) -> Option<f64> {
        (self.0.tcpi_min_rtt != u32::MAX).then(|| f64::from(self.0.tcpi_min_rtt) / 1e3)
    }
}

const TCPI_OPT_TIMESTAMPS: u8 = 1;
const PAST_DEADLINE: Duration = Duration::from_secs(10);
/// The option is a signed count of milliseconds.
const LONGEST_USER_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);
