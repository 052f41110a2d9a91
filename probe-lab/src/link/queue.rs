//! A bottleneck that other traffic shares.

use std::time::{Duration, Instant};

/// A drop-tail queue in front of a slow link. Cross traffic comes in bursts that exceed the link's rate.
#[derive(Clone, Copy, Debug)]
pub struct Bottleneck {
    pub bytes_per_second: f64,
    /// The longest wait that the queue has room for.
    pub room: Duration,
    /// The mean length of a burst. The rests between are three times as long.
    pub burst: Duration,
}

/// The cross traffic is a fluid: only the backlog that it makes is followed.
pub struct Queue {
    bottleneck: Bottleneck,
    /// In seconds.
    backlog: f64,
    now: Instant,
    is_bursting: bool,
    changes_at: Instant,
}

impl Queue {
    pub fn new(bottleneck: Bottleneck, now: Instant) -> Self {
        Self { bottleneck, backlog: 0.0, now, is_bursting: true, changes_at: now }
    }

    /// How long a packet takes to pass. `None` if there is no room for it.
    pub fn pass(&mut self, len: usize, now: Instant, rng: &mut fastrand::Rng) -> Option<Duration> {
        let room = self.bottleneck.room.as_secs_f64();
        while self.now < now {
            let until = self.changes_at.min(now);
            let growth = if self.is_bursting { OVERLOAD - 1.0 } else { -1.0 };
            self.backlog = (self.backlog + growth * (until - self.now).as_secs_f64()).clamp(0.0, room);
            self.now = until;
            if until == self.changes_at {
                self.is_bursting = !self.is_bursting;
                let mean = self.bottleneck.burst * if self.is_bursting { 1 } else { 3 };
                self.changes_at += mean.mul_f64(0.25 + 1.5 * rng.f64());
            }
        }
        // A full queue takes in only as much as leaves it.
        if self.backlog >= room && rng.f64() > 1.0 / OVERLOAD {
            return None;
        }
        self.backlog += len as f64 / self.bottleneck.bytes_per_second;
        Some(Duration::from_secs_f64(self.backlog))
    }
}

/// A burst's rate over the link's.
const OVERLOAD: f64 = 2.0;
