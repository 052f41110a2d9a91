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
    /// There was a loss or a held opening, which `jitter` may leave out.
    pub is_partial: bool,
    /// The longest gap ends in a segment that may be its backlog, as one large frame.
    pub has_backlog: bool,
}

impl PooledJitter {
    pub fn of(jitter: Jitter, gaps: usize, tick_ms: Option<f64>) -> Self {
        Self { jitter: Jitter { local: None, ..jitter }, gaps, tick_ms, ..Self::default() }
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
        (self.gaps, self.is_partial) = (self.gaps + other.gaps, self.is_partial || other.is_partial);
        self.has_backlog |= other.has_backlog;
        self.tick_ms = [self.tick_ms, other.tick_ms].into_iter().flatten().reduce(f64::max);
    }

    pub fn source(&self) -> Option<Cause> {
        let total = self.jitter.total.filter(|_| self.gaps >= FEWEST_GAPS)?;
        let is_slight = |part: Option<f64>, share: f64| part.is_some_and(|part| part < share * total);
        Some(match source(&self.jitter, self.tick_ms) {
            Cause::Network => Cause::Network,
            _ if self.is_partial => Cause::Unknown,
            Cause::Generation if self.has_backlog => Cause::Unknown,
            // A sender that waits for its window or for an ACK sends batches too.
            Cause::Buffer
                if !(is_slight(self.jitter.network, 0.03) && is_slight(self.jitter.generation, 0.5)) =>
            {
                Cause::Unknown
            }
            source => source,
        })
    }
}
