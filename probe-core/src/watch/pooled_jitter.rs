//! The jitter of several windows together.

use crate::model::{Cause, Jitter, round_ms};
use crate::timing::{FEWEST_GAPS, source};

#[derive(Clone, Copy, Debug, Default)]
pub struct PooledJitter {
    pub jitter: Jitter,
    /// The gaps that `jitter` is of.
    gaps: usize,
    /// The coarsest sender's tick behind the parts of `jitter`.
    tick_ms: Option<f64>,
}

impl PooledJitter {
    pub fn of(jitter: Jitter, gaps: usize, tick_ms: Option<f64>) -> Self {
        Self { jitter: Jitter { local: None, ..jitter }, gaps, tick_ms }
    }

    /// Variances pool by their numbers of gaps. A part that is unknown for any window is unknown for the whole.
    pub fn add(&mut self, other: &Self) {
        if other.gaps == 0 {
            return;
        }
        let (n, m) = (self.gaps as f64, other.gaps as f64);
        let pool = |part: fn(&Jitter) -> Option<f64>| {
            let ours = if self.gaps == 0 { 0.0 } else { part(&self.jitter)? };
            Some(round_ms(((n * ours.powi(2) + m * part(&other.jitter)?.powi(2)) / (n + m)).sqrt()))
        };
        self.jitter = Jitter {
            total: pool(|jitter| jitter.total),
            network: pool(|jitter| jitter.network),
            buffer: pool(|jitter| jitter.buffer),
            generation: pool(|jitter| jitter.generation),
            local: None,
        };
        self.gaps += other.gaps;
        self.tick_ms = [self.tick_ms, other.tick_ms].into_iter().flatten().reduce(f64::max);
    }

    pub fn source(&self) -> Option<Cause> {
        self.jitter.total.filter(|_| self.gaps >= FEWEST_GAPS).map(|_| source(&self.jitter, self.tick_ms))
    }
}
