//! Decides each packet's fate.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::journal::Journal;
use super::packet::TcpPacket;
use super::queue::{Bottleneck, Queue};

/// What a link does all the time. It applies toward the client, unless it says otherwise.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// Each way.
    pub delay: Duration,
    /// An even draw from zero to this is added to the delay.
    pub jitter: Duration,
    /// Whether jitter lets packets overtake each other.
    pub reorder: bool,
    /// The chance that a packet with data is lost.
    pub loss: f64,
    /// The chance that a bare ACK from the client is lost.
    pub ack_loss: f64,
    pub bottleneck: Option<Bottleneck>,
    /// The client's keepalive probes are lost, as to some firewalls.
    pub drops_keepalives: bool,
    /// Everything is lost, both ways, on a connection that has once been silent for this long, as at a NAT.
    pub forgets_after: Option<Duration>,
    /// A long write crosses as one merged segment, as it does through a virtio NIC. It cannot change later.
    pub merges: bool,
    /// Keeps a [`Journal`].
    pub journals: bool,
    /// Everything to and from the relay's ports in this range, both ends included, is lost.
    pub blocked_ports: Option<(u16, u16)>,
    pub zero_ids: bool,
    /// Makes the relay's TCP clock seem to run this many times as fast.
    pub clock_rate: Option<f64>,
    pub seed: u64,
}

impl Default for Conditions {
    fn default() -> Self {
        let (delay, jitter) = (Duration::from_millis(10), Duration::ZERO);
        Self {
            delay,
            jitter,
            reorder: false,
            loss: 0.0,
            ack_loss: 0.0,
            bottleneck: None,
            drops_keepalives: false,
            forgets_after: None,
            merges: false,
            journals: false,
            blocked_ports: None,
            zero_ids: false,
            clock_rate: None,
            seed: 1,
        }
    }
}

/// What a link does once.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Loses the client's next SYNs.
    LoseSyns(u32),
    /// Loses the next packets with data from the relay.
    LoseInbound(u32),
    /// Loses the client's next packet that starts with a TLS data record too long for a handshake's end.
    LoseRequest,
    /// Loses everything that goes one way, for this long from when such a packet is next sent.
    OutageAtRequest(Direction, Duration),
    /// Loses everything that goes one way, for this long.
    OneWayOutage(Direction, Duration),
    /// Loses everything, both ways, for this long.
    Outage(Duration),
    /// An outage with no end.
    BlackHole,
    Become(Conditions),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// From the client.
    Outbound,
    Inbound,
}

pub struct Impairer {
    pub dropped_inbound: u64,
    pub journal: Journal,
    conditions: Conditions,
    queue: Option<Queue>,
    rng: fastrand::Rng,
    syns_to_lose: u32,
    inbound_to_lose: u32,
    requests_to_lose: u32,
    at_request: Option<Fault>,
    /// For each direction.
    dark_until: [Instant; 2],
    /// The end of what the client has sent. A keepalive starts one byte before it.
    client_seq: u32,
    /// When the NAT last passed a packet, by the client's port.
    last_passed: HashMap<u16, Instant>,
    last_due: Instant,
    first_tsval: Option<u32>,
    /// Each rewritten timestamp's real value, for the client's echoes of it.
    real_tsvals: HashMap<u32, u32>,
}

impl Impairer {
    pub fn new(conditions: Conditions) -> Self {
        Self {
            dropped_inbound: 0,
            journal: Journal::default(),
            conditions,
            queue: conditions.bottleneck.map(|bottleneck| Queue::new(bottleneck, Instant::now())),
            rng: fastrand::Rng::with_seed(conditions.seed),
            syns_to_lose: 0,
            inbound_to_lose: 0,
            requests_to_lose: 0,
            at_request: None,
            dark_until: [Instant::now(); 2],
            client_seq: 0,
            last_passed: HashMap::new(),
            last_due: Instant::now(),
            first_tsval: None,
            real_tsvals: HashMap::new(),
        }
    }

    pub fn inject(&mut self, fault: Fault, now: Instant) {
        match fault {
            Fault::LoseSyns(count) => self.syns_to_lose += count,
            Fault::LoseInbound(count) => self.inbound_to_lose += count,
            Fault::LoseRequest => self.requests_to_lose += 1,
            Fault::OutageAtRequest(way, duration) => {
                self.at_request = Some(Fault::OneWayOutage(way, duration))
            }
            Fault::OneWayOutage(way, duration) => self.dark_until[way as usize] = now + duration,
            Fault::Outage(duration) => self.dark_until = [now + duration; 2],
            Fault::BlackHole => self.dark_until = [now + Duration::from_secs(u32::MAX.into()); 2],
            Fault::Become(conditions) => self.conditions = conditions,
        }
    }

    /// When to deliver the packet, if at all.
    pub fn admit(&mut self, bytes: &mut [u8], direction: Direction, now: Instant) -> Option<Instant> {
        let mut packet = TcpPacket::parse(bytes)?;
        let due = match direction {
            _ if self.is_forgotten(&packet, direction, now) => None,
            Direction::Outbound => self.outbound(&mut packet, now),
            Direction::Inbound => self.inbound(&mut packet, now),
        };
        if self.conditions.journals {
            let left = crate::now_ms() - now.elapsed().as_secs_f64() * 1e3;
            self.journal.note(
                &packet,
                direction,
                left,
                due.map(|due| left + (due - now).as_secs_f64() * 1e3),
            );
        }
        due
    }

    fn is_forgotten(&mut self, packet: &TcpPacket, direction: Direction, now: Instant) -> bool {
        let Some(limit) = self.conditions.forgets_after else { return false };
        let last = self.last_passed.entry(packet.port(direction == Direction::Inbound)).or_insert(now);
        let is_forgotten = now - *last > limit;
        *last = if is_forgotten { *last } else { now };
        is_forgotten
    }

    fn is_dark(&self, packet: &TcpPacket, direction: Direction, now: Instant) -> bool {
        let port = packet.port(direction == Direction::Outbound);
        now < self.dark_until[direction as usize]
            || self.conditions.blocked_ports.is_some_and(|(low, high)| (low..=high).contains(&port))
    }

    fn outbound(&mut self, packet: &mut TcpPacket, now: Instant) -> Option<Instant> {
        packet.map_tsecr(|echo| self.real_tsvals.get(&echo).copied().unwrap_or(echo));
        let is_request = matches!(packet.data(), data @ [23, 3, 3, ..] if data.len() > 200);
        if let Some(fault) = self.at_request.take_if(|_| is_request) {
            self.inject(fault, now);
        }
        let is_bare = !packet.has_data() && !packet.is_syn();
        let is_keepalive = is_bare && packet.seq().wrapping_add(1) == self.client_seq;
        let end = packet.seq().wrapping_add(packet.data().len() as u32 + u32::from(packet.is_syn()));
        if packet.is_syn() || end.wrapping_sub(self.client_seq) as i32 > 0 {
            self.client_seq = end;
        }
        let is_lost = (packet.is_syn() && take_one(&mut self.syns_to_lose))
            || (is_request && take_one(&mut self.requests_to_lose))
            || (is_keepalive && self.conditions.drops_keepalives)
            || (is_bare && self.conditions.ack_loss > 0.0 && self.rng.f64() < self.conditions.ack_loss);
        (!is_lost && !self.is_dark(packet, Direction::Outbound, now)).then_some(now + self.conditions.delay)
    }

    fn inbound(&mut self, packet: &mut TcpPacket, now: Instant) -> Option<Instant> {
        let queued = match &mut self.queue {
            Some(queue) => queue.pass(packet.wire_len(), now, &mut self.rng),
            None => Some(Duration::ZERO),
        };
        let dark = queued.is_none() || self.is_dark(packet, Direction::Inbound, now);
        if packet.has_data()
            && (dark || take_one(&mut self.inbound_to_lose) || self.rng.f64() < self.conditions.loss)
        {
            self.dropped_inbound += 1;
            return None;
        }
        if self.conditions.zero_ids {
            packet.zero_id();
        }
        if let Some(rate) = self.conditions.clock_rate {
            packet.map_tsval(|real| {
                let first = *self.first_tsval.get_or_insert(real);
                let shown = first.wrapping_add((f64::from(real.wrapping_sub(first)) * rate) as u64 as u32);
                self.real_tsvals.insert(shown, real);
                shown
            });
        }
        let due = now + self.conditions.delay + queued? + self.conditions.jitter.mul_f64(self.rng.f64());
        self.last_due = if self.conditions.reorder { due } else { due.max(self.last_due) };
        (!dark).then_some(self.last_due)
    }
}

fn take_one(count: &mut u32) -> bool {
    let had_one = *count > 0;
    *count -= u32::from(had_one);
    had_one
}
