//! A straight line through points, of which some may be far off it.

use crate::stats::median;

/// What was expected, and what was claimed.
pub(super) type Point = (f64, f64);

#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    pub slope: f64,
    pub intercept: f64,
}

impl Line {
    /// By Theil and Sen: the median of the slopes between pairs. `None` unless the sizes are far enough apart to show one.
    pub fn through(points: &[Point]) -> Option<Self> {
        let pairs = points.iter().flat_map(|a| points.iter().map(move |b| (a, b)));
        let apart = pairs.filter(|(a, b)| b.0 >= a.0 * LEAST_SPREAD && b.0 - a.0 >= LEAST_TOKENS_APART);
        let slope = median(apart.map(|(a, b)| (b.1 - a.1) / (b.0 - a.0)))?;
        Some(Self { slope, intercept: median(points.iter().map(|(x, y)| y - slope * x))? })
    }

    /// Whether nine in ten points lie on it, but for rounding.
    pub fn holds(self, points: &[Point]) -> bool {
        let is_on = |(x, y): &&Point| (y - self.intercept - self.slope * x).abs() <= 2.0 + 0.015 * y;
        10 * points.iter().filter(is_on).count() >= 9 * points.len()
    }
}

const LEAST_SPREAD: f64 = 1.4;
/// With fewer, one token of rounding would pass for a slope.
const LEAST_TOKENS_APART: f64 = 30.0;
