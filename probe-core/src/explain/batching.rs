//! Whose small batches they are, where the packets alone cannot tell.

use crate::model::{Finding, counted};
use crate::score::Sample;
use crate::verdict::Judge;

/// Whether frames left in batches that a decoder's steps explain as well as a buffer does.
pub fn has_unexplained_batches(judge: &Judge, finding: &Finding) -> bool {
    judge.attribution.came_batched && finding.buffered.is_none() && finding.jitter_ms.network.is_some()
}

/// A model that sends its frames one by one when it is asked directly does not make batches.
pub fn batching_evidence(judge: &Judge, finding: &Finding, baseline: &[Sample]) -> Option<String> {
    let streams = || baseline.iter().filter(|sample| sample.succeeded());
    let is_steady =
        streams().count() >= FEWEST_PROBES && streams().all(|sample| sample.buffered == Some(false));
    (has_unexplained_batches(judge, finding) && is_steady).then(|| {
        let probes = counted(streams().count(), "probe");
        format!("Its frames came in batches, and the baseline's did not ({probes}). So a buffer at the relay made them.")
    })
}

/// A provider can have several kinds of server.
const FEWEST_PROBES: usize = 3;
