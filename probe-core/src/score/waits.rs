//! Where the waits for first tokens went, and whose the server's part was.

use serde::Serialize;

use super::sample::Sample;
use crate::model::round_ms;
use crate::stats::rank;

/// The parts of the wait for the first token, over some probes. Percentiles of parts do not add up.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Waits {
    /// To the edge and back, loss recovery included.
    pub network: Part,
    /// Held behind the edge.
    pub buffer: Part,
    /// The relay and the provider together.
    pub server: Part,
    /// What the provider's timing header claimed.
    pub upstream_reported: Part,
}

/// Nearest-rank percentiles in milliseconds, over the probes in which the part could be told.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Part {
    /// How many those are.
    pub probes: u64,
    /// `None` if there is none.
    pub p50: Option<f64>,
    /// Likewise.
    pub p95: Option<f64>,
}

/// Who kept a request waiting, once the relay had it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Party {
    /// The relay, with its accounts and its own path to the provider.
    Relay,
    /// The provider was as slow when it was asked directly.
    Provider,
}

impl Waits {
    /// Of the samples that had a first token, whatever became of them afterwards.
    pub fn of<'a>(samples: impl Iterator<Item = &'a Sample> + Clone) -> Self {
        let part = |index: usize| Part::of(samples.clone().map(|sample| sample.first_token_parts[index]));
        let upstream_reported = Part::of(samples.clone().map(|sample| sample.upstream_reported));
        Self { network: part(0), buffer: part(1), server: part(2), upstream_reported }
    }

    /// Network, buffer and server, in that order.
    pub fn parts(&self) -> [Part; 3] {
        [self.network, self.buffer, self.server]
    }
}

impl Part {
    /// NaN stands for a value that is not known.
    pub fn of(values: impl Iterator<Item = f32>) -> Self {
        let mut values: Vec<f32> = values.filter(|ms| !ms.is_nan()).collect();
        let count = values.len();
        let [p50, p95] = [50, 95].map(|percent| {
            (count > 0).then(|| {
                round_ms((*values.select_nth_unstable_by(rank(count, percent), f32::total_cmp).1).into())
            })
        });
        Self { probes: count as u64, p50, p95 }
    }
}

impl Party {
    /// Whose a wait at the relay was, if the provider took `provider_ms` for the same. `None` if they share it.
    ///
    /// ```
    /// use probe_core::score::Party;
    ///
    /// assert_eq!(Party::of(12_000.0, 400.0), Some(Party::Relay));
    /// assert_eq!(Party::of(12_000.0, 11_000.0), Some(Party::Provider));
    /// assert_eq!(Party::of(12_000.0, 6_000.0), None);
    /// ```
    pub fn of(server_ms: f64, provider_ms: f64) -> Option<Self> {
        let relay_ms = server_ms - provider_ms;
        (relay_ms >= 2.0 * provider_ms)
            .then_some(Self::Relay)
            .or((provider_ms >= 2.0 * relay_ms).then_some(Self::Provider))
    }
}
