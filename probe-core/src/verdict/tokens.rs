//! How many tokens came, and how fast.

use crate::model::{CountedBy, FrameKind, Tokens, round_ms};
use crate::response::Evidence;
use crate::timing::Attribution;

/// With `is_disturbed`, our own host held the stream up, so its speed says nothing.
pub(super) fn count_tokens(evidence: &Evidence, attribution: &Attribution, is_disturbed: bool) -> Tokens {
    let reading = &evidence.reading;
    let times = &attribution.times;
    let counted = match reading.usage.output {
        Some(tokens) => Some((tokens, CountedBy::Usage)),
        None => (!reading.frames.is_empty()).then_some((times.len() as u64, CountedBy::Frames)),
    };
    Tokens {
        output: counted.map(|(tokens, _)| tokens),
        counted_by: counted.map(|(_, by)| by),
        per_second: counted
            .filter(|_| !is_disturbed)
            .and_then(|(tokens, _)| speed(evidence, attribution, tokens)),
        prompt: reading.usage.prompt,
        reasoning: reading.usage.reasoning,
    }
}

fn speed(evidence: &Evidence, attribution: &Attribution, tokens: u64) -> Option<f64> {
    let reading = &evidence.reading;
    // Reasoning that was hidden, or only summarised, was not made while the frames that we timed came.
    let unseen =
        reading.usage.reasoning.filter(|count| reading.reasoning_bytes / LEAST_BYTES_PER_TOKEN < *count);
    let frames = reading.content().zip(&attribution.times);
    let timed = frames.filter(|((_, frame), _)| unseen.is_none() || frame.kind != FrameKind::Reasoning);
    // By when they were sent: a backlog that TCP takes several round trips to deliver was still made before the span.
    let timed: Vec<(f64, f64)> =
        timed.map(|((_, frame), times)| (times.sent, frame.output_bytes.into())).collect();
    let first = timed.first()?.0;
    let span = timed.last()?.0 - first;
    let streamed = tokens.saturating_sub(unseen.unwrap_or(0));

    let few_round_trips =
        FEW_ROUND_TRIPS * evidence.connection.path.min_rtt_ms.unwrap_or(0.0) + AT_ONCE_SLACK_MS;
    let at_once = span <= 0.0 || (attribution.came_batched && span <= few_round_trips);
    // Far more tokens than bytes: usage holds reasoning that it does not declare, or padding.
    let implausible = streamed > 2 * (reading.answer_bytes + reading.reasoning_bytes) + UNSEEN_TOKENS;
    // What came at the start of the span was made before it. Where frames hold several tokens, their text shows how many.
    let opening =
        timed.partition_point(|(sent, _)| sent - first < TOGETHER_MS.min(span / timed.len() as f64 / 4.0));
    let bytes = |frames: &[(f64, f64)]| frames.iter().map(|(_, bytes)| bytes).sum::<f64>();
    let by_text = streamed as f64 > SEVERAL_TO_A_FRAME * timed.len() as f64 && bytes(&timed) > 0.0;
    let share =
        if by_text { bytes(&timed[..opening]) / bytes(&timed) } else { opening as f64 / timed.len() as f64 };
    (streamed > 1 && !at_once && !implausible).then(|| round_ms(streamed as f64 * (1.0 - share) / span * 1e3))
}

/// Usage counts a few tokens that no frame shows.
const SEVERAL_TO_A_FRAME: f64 = 1.1;
/// Frames that leave closer left together.
const TOGETHER_MS: f64 = 2.0;
/// Slow start delivers a whole buffered answer within this many round trips.
const FEW_ROUND_TRIPS: f64 = 3.5;
/// For a delayed ACK, and a sender that is busy while it writes.
const AT_ONCE_SLACK_MS: f64 = 50.0;
/// Of reasoning, which is prose.
const LEAST_BYTES_PER_TOKEN: u64 = 2;
/// Role, stop and tool-call tokens that no delta shows.
const UNSEEN_TOKENS: u64 = 50;
