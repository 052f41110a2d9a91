//! Keeps each watched connection's state, from its events.

use std::collections::HashMap;
use std::net::{Ipv6Addr, SocketAddr};

use jiff::{SignedDuration, Timestamp};
use probe_core::model::{SCHEMA, Seq, TcpEnd, Time};
use probe_core::text::printable;
use probe_core::watch::{Arrival, Findings, Summary, WatchedConnection};
use probe_ebpf::watch::{Address, WatchEvent, owner};
use probe_ebpf::{kind, tcp_flag, tcp_state};
use serde::Serialize;

use crate::clock;
use crate::kernel::collector::segment;

/// One connection, for people and scripts.
#[derive(Serialize)]
pub struct Line {
    pub schema: u32,
    pub started_at: Timestamp,
    pub pid: Option<u32>,
    pub process: Option<String>,
    pub open: bool,
    #[serde(flatten)]
    pub summary: Summary,
}

#[derive(Default)]
pub struct News {
    pub findings: Vec<Findings>,
    pub finished: Vec<Line>,
    /// Connections with trouble that has not been told before, open or not.
    pub troubled: Vec<Line>,
    /// Connections whose latest request has just begun to hang.
    pub hangs: Vec<Line>,
    /// As things stand: the connections that are open, and those that hang.
    pub open: usize,
    pub hanging: usize,
    /// New connections for which the kernel's map had no room.
    pub unfit: u64,
}

pub struct Tracker {
    open: HashMap<u64, Open>,
    port: u16,
    clock_offset: i64,
    unfit: u64,
    news: News,
}

struct Open {
    connection: WatchedConnection,
    started_at: Timestamp,
    latest: probe_ebpf::watch::Connection,
    was_reset: bool,
    local_port: u16,
    is_hanging: bool,
    /// Of the connection's stalls, how many have been told as trouble.
    told_stalls: u64,
}

impl Tracker {
    pub fn new(port: u16) -> Self {
        Self {
            open: HashMap::new(),
            port,
            clock_offset: clock::namespace_offset(),
            unfit: 0,
            news: News::default(),
        }
    }

    pub fn on_event(&mut self, watched: &WatchEvent) {
        let (event, serial) = (&watched.event, watched.connection.serial);
        let at = Time(event.at as i64 + self.clock_offset);
        let due = self.open.get(&event.socket).map_or(0, |open| open.latest.serial.wrapping_add(1));
        let open = self.open.entry(event.socket).or_insert_with(|| Open {
            connection: WatchedConnection::new(
                at,
                (event.kind, event.state) == (kind::STATE, tcp_state::SYN_SENT),
            ),
            started_at: Timestamp::now() - SignedDuration::from_nanos(clock::now().0 - at.0),
            latest: watched.connection,
            was_reset: false,
            local_port: 0,
            is_hanging: false,
            told_stalls: 0,
        });
        open.latest = watched.connection;
        open.local_port = open.local_port.max(watched.local_port as u16);
        let connection = &mut open.connection;
        if serial != due {
            connection.on_lost_events(serial.wrapping_sub(due).into());
        }
        connection.on_event(
            at,
            (!matches!(watched.min_rtt_us, 0 | u32::MAX)).then(|| f64::from(watched.min_rtt_us) / 1e3),
        );

        match (event.kind, event.state) {
            (kind::SEGMENT, _) if event.tcp_flags & (tcp_flag::RST | tcp_flag::SYN) != 0 => {}
            (kind::SEGMENT, _) => {
                connection.on_unacknowledged(Seq(watched.unacknowledged));
                connection.on_segment(Arrival {
                    at,
                    segment: segment(event),
                    expected: Seq(watched.expected),
                    window_end: Seq(watched.window_end),
                });
            }
            (kind::RETRANSMIT, _) => connection.on_retransmit(),
            (kind::STATE, tcp_state::ESTABLISHED) => connection.on_established(at),
            (kind::STATE, state) if !tcp_state::is_open(state) => {
                let end = if open.was_reset { Some(TcpEnd::Rst) } else { end(state, watched.error) };
                return self.finish(event.socket, end);
            }
            (kind::RESET, _) => open.was_reset = true,
            _ => {}
        }
        self.news.findings.extend(connection.take_news());
    }

    /// The sockets that it takes for open.
    pub fn sockets(&self) -> impl Iterator<Item = u64> {
        self.open.keys().copied()
    }

    /// For a socket that will have no more events. If it had no owner yet, that has turned out to be the agent itself.
    pub fn abandon(&mut self, socket: u64) {
        match self.open.get(&socket) {
            Some(open) if open.latest.owner == owner::KNOWN => self.finish(socket, None),
            _ => drop(self.open.remove(&socket)),
        }
    }

    /// Its last news, which lists the open connections too.
    pub fn stop(mut self) -> News {
        self.news.finished.extend(self.newest(usize::MAX));
        self.news
    }

    pub fn take_news(&mut self) -> News {
        let now = clock::now();
        for open in self.open.values_mut() {
            open.connection.on_tick(now);
            self.news.findings.extend(open.connection.take_news());
            let is_hanging = open.connection.is_hanging(now);
            if !std::mem::replace(&mut open.is_hanging, is_hanging) && is_hanging {
                self.news.hangs.push(open.line(self.port));
            }
            // A pooled connection may stay open for hours after its trouble.
            if !is_hanging
                && open.connection.stall_count() > open.told_stalls
                && open.connection.is_quiet(now)
            {
                self.news.troubled.extend(open.untold_trouble(self.port));
            }
            self.news.hanging += usize::from(is_hanging);
        }
        self.news.open = self.open.len();
        std::mem::take(&mut self.news)
    }

    /// The kernel's count since the start.
    pub fn set_unfit(&mut self, count: u64) {
        self.news.unfit += count.saturating_sub(std::mem::replace(&mut self.unfit, count));
    }

    /// The newest of the open connections, as they stand.
    pub fn newest(&self, count: usize) -> Vec<Line> {
        let mut open: Vec<&Open> = self.open.values().collect();
        open.sort_by_key(|open| open.started_at);
        open[open.len().saturating_sub(count)..].iter().map(|open| open.line(self.port)).collect()
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn uses(&self, address: &Address) -> bool {
        self.open.values().any(|open| open.latest.peer == *address)
    }

    fn finish(&mut self, socket: u64, end: Option<TcpEnd>) {
        if let Some(mut open) = self.open.remove(&socket) {
            open.connection.on_end(end);
            self.news.findings.extend(open.connection.take_news());
            self.news
                .troubled
                .extend(open.untold_trouble(self.port).map(|line| Line { open: false, ..line }));
            self.news.finished.push(Line { open: false, ..open.line(self.port) });
        }
    }
}

impl Open {
    /// With only the stalls that are new.
    fn untold_trouble(&mut self, port: u16) -> Option<Line> {
        let mut line = self.line(port);
        let new =
            line.summary.stall_count - std::mem::replace(&mut self.told_stalls, line.summary.stall_count);
        let stalls = &mut line.summary.stalls;
        stalls.drain(..stalls.len().saturating_sub(new as usize));
        (new > 0 || line.failure().is_some()).then_some(line)
    }

    fn line(&self, port: u16) -> Line {
        let mut summary = self.connection.summary(self.started_at, clock::now());
        summary.tcp.local_port = Some(self.local_port).filter(|port| *port != 0);
        summary.tcp.peer =
            Some(SocketAddr::new(Ipv6Addr::from(self.latest.peer).to_canonical(), port).to_string());
        let name = self.latest.process.split(|byte| *byte == 0).next().filter(|name| !name.is_empty());
        let process = name.map(|name| printable(&String::from_utf8_lossy(name)));
        Line {
            schema: SCHEMA,
            started_at: self.started_at,
            pid: Some(self.latest.pid).filter(|pid| *pid != 0),
            process,
            open: true,
            summary,
        }
    }
}

/// How a connection ended, from the state that it closes into and the socket's pending error.
fn end(state: u8, error: u32) -> Option<TcpEnd> {
    match (state, error as i32) {
        (tcp_state::CLOSE_WAIT | tcp_state::LAST_ACK, _) => Some(TcpEnd::Fin),
        (_, libc::ECONNRESET | libc::ECONNREFUSED | libc::EPIPE) => Some(TcpEnd::Rst),
        // The kernel reports an ICMP error that it has had in place of a plain timeout.
        (_, libc::ETIMEDOUT | libc::EHOSTUNREACH | libc::ENETUNREACH) => Some(TcpEnd::Timeout),
        (_, 0 | libc::ECONNABORTED) => Some(TcpEnd::Local),
        _ => None,
    }
}
