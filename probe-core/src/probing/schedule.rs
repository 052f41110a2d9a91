//! Clock-aligned slots. Agents that have never met agree on them, because they follow from the clock and a name.

use std::time::Duration;

use jiff::Timestamp;

/// The moments at which one target's probes are due: one in each interval, at a fixed offset into it.
#[derive(Clone, Copy, Debug)]
pub struct Slots {
    interval_ms: i64,
    offset_ms: i64,
}

impl Slots {
    /// `hash` is of the target's name, and spreads targets over the interval.
    pub fn new(interval: Duration, hash: u64) -> Self {
        let interval_ms = i64::try_from(interval.as_millis()).unwrap_or(i64::MAX).max(1);
        Self { interval_ms, offset_ms: (hash % interval_ms as u64) as i64 }
    }

    /// The first slot after `time`.
    pub fn after(self, time: Timestamp) -> Timestamp {
        let passed = (time.as_millisecond() - self.offset_ms).div_euclid(self.interval_ms);
        Timestamp::from_millisecond((passed + 1) * self.interval_ms + self.offset_ms)
            .unwrap_or(Timestamp::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_that_start_at_different_times_meet_in_the_same_slot() {
        let slots = Slots::new(Duration::from_secs(60), 7 * 60_000 + 12_500);
        let after = |time: &str| slots.after(time.parse().unwrap()).to_string();
        assert_eq!(after("2026-03-01T09:59:12.5Z"), "2026-03-01T10:00:12.5Z");
        assert_eq!(after("2026-03-01T10:00:12.4999Z"), "2026-03-01T10:00:12.5Z");
    }
}
