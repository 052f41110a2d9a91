//! Weighs a frame by its text, so that a backlog shows even where a relay has merged it into one frame.

use std::collections::BTreeMap;

use super::piece::Piece;
use crate::model::FrameKind;
use crate::stats::{median, percentile, sorted};

/// What one piece stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight {
    /// How many of the stream's usual frames its text would fill. 1 unless it stands out.
    pub frames: usize,
    /// It is so much larger than the rest that the model did not give it out like that.
    pub is_merged: bool,
}

/// Only a frame that opens the stream or follows a long gap can be a backlog. Each kind of output has its own usual size.
pub fn weigh(pieces: &[Piece], arrivals: &[f64]) -> Vec<Weight> {
    let mut weights = vec![Weight { frames: 1, is_merged: false }; pieces.len()];
    let usual_gap = median(arrivals.windows(2).map(|pair| pair[1] - pair[0])).unwrap_or(0.0);
    let mut kinds: BTreeMap<FrameKind, Vec<usize>> = BTreeMap::new();
    (0..pieces.len()).for_each(|n| kinds.entry(pieces[n].kind).or_default().push(n));
    let mut room = MOST_ADDED;
    for kind in kinds.values().filter(|kind| kind.len() >= FEWEST_FRAMES) {
        let sizes = sorted(kind.iter().map(|&n| f64::from(pieces[n].bytes)));
        let upper = percentile(&sizes, 75).unwrap_or(0.0).max(1.0);
        // Frames of several tokens differ more among themselves.
        let most = upper * if upper < f64::from(LARGE_BYTES) { STANDS_OUT } else { STANDS_OUT_OF_LARGE };
        let usual = &sizes[..sizes.partition_point(|size| *size <= most)];
        let mean = (usual.iter().sum::<f64>() / usual.len() as f64).max(1.0);
        for &n in kind {
            let size = f64::from(pieces[n].bytes);
            let may_be_a_backlog = match n.checked_sub(1) {
                Some(before) => arrivals[n] - arrivals[before] > usual_gap * STANDS_OUT,
                // It may be just a long word, unless no other frame comes near it.
                None => size >= f64::from(LARGE_BYTES) || size > sizes[sizes.len() - 2] * STANDS_OUT,
            };
            if size > most && may_be_a_backlog {
                let added = ((size / mean).round() as usize).saturating_sub(1).min(room);
                weights[n] =
                    Weight { frames: 1 + added, is_merged: size >= (upper * MERGED).max(LARGE_BYTES.into()) };
                room -= added;
            }
        }
    }
    weights
}

/// Nearly every token is shorter.
pub const LARGE_BYTES: u32 = 10;
/// With fewer, no size is the usual one.
pub const FEWEST_FRAMES: usize = 5;
/// Times the upper quartile of the sizes, and times the median gap.
const STANDS_OUT: f64 = 1.6;
const STANDS_OUT_OF_LARGE: f64 = 2.0;
const MERGED: f64 = 4.0;
/// Bounds the work that a relay can cause. It is an hour's output.
const MOST_ADDED: usize = 200_000;
