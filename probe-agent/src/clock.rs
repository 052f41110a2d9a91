//! The monotonic clock that the agent shares with its kernel programs.

use probe_core::model::Time;
use rustix::time::{ClockId, clock_gettime};

pub fn now() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    Time(time.tv_sec * 1_000_000_000 + time.tv_nsec)
}

/// The same moment for tokio's timers.
pub fn instant(time: Time) -> tokio::time::Instant {
    let wait = time.since(now());
    tokio::time::Instant::now() + wait
}

/// Times before 1970 become its start.
pub fn system_time(time: jiff::Timestamp) -> std::time::SystemTime {
    std::time::UNIX_EPOCH + std::time::Duration::from_nanos_u128(time.as_nanosecond().max(0) as u128)
}

/// How far a time namespace has moved our clock from the one that eBPF reads, in nanoseconds.
pub fn namespace_offset() -> i64 {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let parse = |line: &str| {
        let mut numbers = line.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
        Some(numbers.next()?.ok()? * 1_000_000_000 + numbers.next()?.ok()?)
    };
    offsets.lines().find_map(parse).unwrap_or(0)
}

/// In seconds, as metrics have it.
pub fn unix_now() -> f64 {
    jiff::Timestamp::now().as_millisecond() as f64 / 1e3
}
