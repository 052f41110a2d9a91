//! The gaps between content frames, for drawing.

use super::jitter::largest;
use super::piece::QUIET_MS;
use crate::model::{Cause, Finding, FrameTimes};
use crate::stats::median;

/// The time from one content frame to the next.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    /// The index in the finding's `frames` of the earlier one.
    pub after_frame: usize,
    /// Between their arrivals, or between their reads without kernel timing.
    pub ms: f64,
    /// What made it longer than usual; `None` if it is not.
    pub cause: Cause,
}

/// Empty if the finding lacks its `frames`.
pub fn gaps(finding: &Finding) -> Vec<Gap> {
    let all = finding.frames.iter().flatten().enumerate();
    let frames: Vec<(usize, &FrameTimes)> = all.filter(|(_, frame)| frame.kind.is_content()).collect();
    let step = |pair: &[(usize, &FrameTimes)], time: fn(&FrameTimes) -> Option<f64>| {
        Some(time(pair[1].1)? - time(pair[0].1)?)
    };
    let arrival = |pair| step(pair, |frame| frame.arrived_ms.or(Some(frame.read_ms))).unwrap_or(0.0);
    let usual = median(frames.windows(2).map(|pair| step(pair, |f| f.generated_ms).unwrap_or(arrival(pair))))
        .unwrap_or(0.0);

    let gap = |pair| {
        let (after_frame, ms) =
            (<[_]>::first(pair).map_or(0, |(index, _): &(usize, _)| *index), arrival(pair));
        let stall = finding.stalls.binary_search_by_key(&after_frame, |stall| stall.after_frame);
        let steps = step(pair, |frame| frame.sent_ms).zip(step(pair, |frame| frame.generated_ms));
        let cause = match (stall, steps.filter(|_| finding.jitter_ms.generation.is_some())) {
            (Ok(index), _) => finding.stalls[index].cause,
            _ if ms - usual < QUIET_MS.max(usual * NOTABLE) => Cause::None,
            (_, Some((sent, generated))) => largest([ms - sent, sent - generated, generated - usual], 0.0),
            (_, None) => Cause::Unknown,
        };
        Gap { after_frame, ms, cause }
    };
    frames.windows(2).map(gap).collect()
}

/// A gap stands out when it is this much longer than usual.
const NOTABLE: f64 = 0.25;
