//! Production traffic that went through a tap. Its requests differ from each other, so it is summed up and never judged.

use serde::Serialize;

use super::series::Series;
use crate::score::{Failures, Goals, Rate, Sample, Score, Slice, Waits};

/// One tap's requests for one model.
#[derive(Debug, Serialize)]
pub struct Tapped {
    /// The tap's name.
    pub target: String,
    /// `None` for requests that named none that could be read.
    pub model: Option<String>,
    /// All that were streamed.
    pub requests: u64,
    /// Those that the client left while all was well, or that could not be judged. They are in no other figure.
    pub cancelled: u64,
    /// Of the rest, less those that failed through the client's own key or request.
    #[serde(flatten)]
    pub overall: Slice,
    /// Of streams that began, those with a stall.
    pub stalls: Rate,
    /// Where the waits for the first tokens went.
    pub first_token_split_ms: Waits,
    /// The most common first.
    pub failures: Vec<Failures>,
}

impl Tapped {
    pub(super) fn of(series: &Series) -> Self {
        let ended: Vec<&Sample> =
            series.rows.iter().map(|row| &row.sample).filter(|sample| !sample.outcome.is_open()).collect();
        let Score { overall, stalls, failures, .. } = Score::new(&ended, Goals::default());
        Self {
            target: series.target.clone(),
            model: series.model.clone(),
            requests: series.rows.len() as u64,
            cancelled: (series.rows.len() - ended.len()) as u64,
            overall,
            stalls,
            first_token_split_ms: Waits::of(ended.into_iter()),
            failures,
        }
    }
}
