//! The best that read times alone allow: a classifier that is shown the truth about every other stream.

use probe_core::stats::{deviation, median, percentile, sorted};

use super::tally::{Case, percent};
use crate::{Goal, figure};

const FEATURES: usize = 9;

/// `probed` are the agent's verdicts on jitter.
pub fn report(probed: &[Case], streams: usize) {
    let reads = |case: &Case| case.trial.content().map(|frame| frame.read_ms).collect();
    let guesses = classify(&probed.iter().map(|case| (reads(case), case.truth.label)).collect::<Vec<_>>());
    let cases: Vec<Case> = probed.iter().zip(guesses).map(|(case, found)| Case { found, ..*case }).collect();
    let clear = || cases.iter().filter(|case| case.is_clear());
    let right = percent(clear().filter(|case| case.is_right()).count(), clear().count());
    figure("from userspace times alone: right, of all clear cases", right, "%", Goal::None);
    figure(
        "  and wrong, of all streams",
        percent(cases.iter().filter(|case| case.is_wrong()).count(), streams),
        "%",
        Goal::None,
    );
}

/// The shapes by which causes differ: a buffer bunches frames regularly, a delayed frame is followed by a short gap,
/// and a pause is followed by no backlog.
fn features(reads: &[f64]) -> [f64; FEATURES] {
    let gaps: Vec<f64> = reads.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let count = gaps.len() as f64;
    let (mean, spread) =
        (gaps.iter().sum::<f64>() / count, deviation(gaps.iter().copied()).unwrap().max(1e-6));
    let correlation =
        gaps.windows(2).map(|pair| (pair[0] - mean) * (pair[1] - mean)).sum::<f64>() / count / spread.powi(2);
    let longest = (0..gaps.len()).max_by(|&a, &b| gaps[a].total_cmp(&gaps[b])).unwrap();
    let is_bunched = |gap: &&f64| **gap < (mean / 10.0).min(1.0);
    let backlog = gaps[longest + 1..].iter().take_while(is_bunched).count() as f64;
    let long: Vec<f64> = gaps.iter().filter(|gap| !is_bunched(gap)).copied().collect();
    let drift = deviation(reads.iter().enumerate().map(|(n, read)| read - n as f64 * mean)).unwrap();
    [
        (spread / mean).ln(),
        correlation,
        gaps.iter().filter(is_bunched).count() as f64 / count,
        ((gaps[longest] - mean) / spread).ln(),
        (backlog * mean / gaps[longest]).min(1.5),
        deviation(long.iter().copied()).unwrap_or(0.0) / median(long).unwrap_or(1.0),
        (drift / spread).max(1e-3).ln(),
        percentile(&sorted(gaps.iter().copied()), 25).unwrap() / mean,
        mean.ln(),
    ]
}

/// Each stream's label by the vote of its nearest other streams, with whichever number of neighbours scores best.
fn classify(streams: &[(Vec<f64>, &'static str)]) -> Vec<&'static str> {
    let points: Vec<[f64; FEATURES]> = streams.iter().map(|(reads, _)| features(reads)).collect();
    let scales: [f64; FEATURES] =
        std::array::from_fn(|axis| deviation(points.iter().map(|point| point[axis])).unwrap_or(1.0));
    let distance = |a: usize, b: usize| {
        (0..FEATURES).map(|axis| ((points[a][axis] - points[b][axis]) / scales[axis]).abs()).sum::<f64>()
    };
    let by_distance = |this: usize| {
        let others = (0..streams.len()).filter(|&other| other != this && streams[other].1 != "none");
        let mut others: Vec<(f64, &str)> =
            others.map(|other| (distance(this, other), streams[other].1)).collect();
        others.sort_by(|a, b| a.0.total_cmp(&b.0));
        others.into_iter().map(|(_, label)| label).collect::<Vec<_>>()
    };
    let nearest: Vec<Vec<&str>> = (0..streams.len()).map(by_distance).collect();
    let vote = |this: usize, neighbours: usize| {
        if deviation(streams[this].0.windows(2).map(|pair| pair[1] - pair[0])) < Some(5.0) {
            return "none";
        }
        let labels = &nearest[this][..neighbours.min(nearest[this].len())];
        labels
            .iter()
            .rev()
            .max_by_key(|label| labels.iter().filter(|other| other == label).count())
            .copied()
            .unwrap_or("unknown")
    };
    let tries = [1, 3, 5, 9]
        .map(|neighbours| (0..streams.len()).map(|this| vote(this, neighbours)).collect::<Vec<_>>());
    tries
        .into_iter()
        .max_by_key(|labels| labels.iter().zip(streams).filter(|(label, (_, truth))| *label == truth).count())
        .unwrap()
}
