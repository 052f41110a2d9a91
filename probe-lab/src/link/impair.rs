//! Decides each packet's fate.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::packet::TcpPacket;

/// What a link does all the time. Everything but `delay` applies toward the client.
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
    /// Loses everything, both ways, for this long.
    Outage(Duration),
    /// An outage with no end.
    BlackHole,
    Become(Conditions),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Outbound,
    Inbound,
}

pub struct Impairer {
    pub dropped_inbound: u64,
    conditions: Conditions,
    rng: fastrand::Rng,
    syns_to_lose: u32,
    inbound_to_lose: u32,
    requests_to_lose: u32,
    dark_until: Instant,
    last_due: Instant,
    first_tsval: Option<u32>,
    /// Each rewritten timestamp's real value, for the client's echoes of it.
    real_tsvals: HashMap<u32, u32>,
}

impl Impairer {
    pub fn new(conditions: Conditions) -> Self {
        Self {
            dropped_inbound: 0,
            conditions,
            rng: fastrand::Rng::with_seed(conditions.seed),
            syns_to_lose: 0,
            inbound_to_lose: 0,
            requests_to_lose: 0,
            dark_until: Instant::now(),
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
            Fault::Outage(duration) => self.dark_until = now + duration,
            Fault::BlackHole => self.dark_until = now + Duration::from_secs(u32::MAX.into()),
            Fault::Become(conditions) => self.conditions = conditions,
        }
    }

    /// When to deliver the packet, if at all.
    pub fn admit(&mut self, bytes: &mut [u8], direction: Direction, now: Instant) -> Option<Instant> {
        let mut packet = TcpPacket::parse(bytes)?;
        let port = packet.port(direction == Direction::Outbound);
        let dark = now < self.dark_until
            || self.conditions.blocked_ports.is_some_and(|(low, high)| (low..=high).contains(&port));
        let due = now + self.conditions.delay;
        if direction == Direction::Outbound {
            packet.map_tsecr(|echo| self.real_tsvals.get(&echo).copied().unwrap_or(echo));
            let lost = (packet.is_syn() && take_one(&mut self.syns_to_lose))
                || (matches!(packet.data(), data @ [23, 3, 3, ..] if data.len() > 200)
                    && take_one(&mut self.requests_to_lose));
            return (!dark && !lost).then_some(due);
        }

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
        let due = due + self.conditions.jitter.mul_f64(self.rng.f64());
        self.last_due = if self.conditions.reorder { due } else { due.max(self.last_due) };
        (!dark).then_some(self.last_due)
    }
}

fn take_one(count: &mut u32) -> bool {
    let had_one = *count > 0;
    *count -= u32::from(had_one);
    had_one
}
