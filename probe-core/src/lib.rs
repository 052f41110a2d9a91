//! All of probe-agent's judgement. Nothing here opens a socket or reads a clock: a [`trace::Trace`] of raw
//! facts goes in, and a [`record::Record`] comes out.
#![forbid(unsafe_code)]

pub mod api;
pub mod budget;
pub mod cost;
pub mod flow;
pub mod host;
pub mod judge;
pub mod limits;
pub mod progress;
pub mod record;
#[cfg(test)]
mod recorded;
pub mod reply;
pub mod report;
pub mod retry;
pub mod schedule;
pub mod score;
pub mod stats;
pub mod story;
#[cfg(test)]
mod streams;
pub mod text;
pub mod timing;
pub mod trace;
pub mod trusted_time;
pub mod units;
pub mod verdict;
pub mod watch;

/// A regular expression that is compiled on first use.
macro_rules! pattern {
    ($source:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($source).expect("a valid built-in pattern"));
        &*PATTERN
    }};
}
pub(crate) use pattern;
