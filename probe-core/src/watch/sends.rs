//! The sizes of a response's latest writes, which are all that shows whether it has ended.
//!
//! A token's event is about as large as those before it. The events that close a stream are not: they come together, or
//! end in a last chunk of a few bytes.

use std::collections::VecDeque;

#[derive(Clone, Default)]
pub struct Sends {
    /// Each one's bytes, the latest last.
    sizes: VecDeque<i64>,
    latest_ms: f64,
}

impl Sends {
    /// Segments that come together are one write.
    pub fn add(&mut self, at_ms: f64, bytes: i64) {
        match self.sizes.back_mut().filter(|_| at_ms - self.latest_ms < TOGETHER_MS) {
            Some(last) => *last += bytes,
            None => self.sizes.push_back(bytes),
        }
        self.sizes.drain(..self.sizes.len().saturating_sub(KEPT));
        self.latest_ms = at_ms;
    }

    /// Whether one of the last two is clearly unlike those before.
    pub fn look_closed(&self) -> bool {
        self.range().is_some_and(|(least, most)| {
            self.last_two().any(|size| 10 * size < 7 * least || 10 * size > 13 * most)
        })
    }

    /// Whether they are regular, and the last two are just like the rest.
    pub fn look_open(&self) -> bool {
        let is_usual = |(least, most): (i64, i64)| {
            most <= 3 * least && self.last_two().all(|size| (least - SLACK..=most + SLACK).contains(&size))
        };
        self.range().is_some_and(is_usual)
    }

    /// Of the writes before the last two, less the oldest, which may be the response's opening.
    fn range(&self) -> Option<(i64, i64)> {
        let earlier = self.sizes.len().checked_sub(2).filter(|earlier| *earlier >= FEWEST)?;
        let usual = self.sizes.range(earlier / 3..earlier);
        Some((*usual.clone().min()?, *usual.max()?))
    }

    fn last_two(&self) -> impl Iterator<Item = i64> {
        self.sizes.iter().rev().take(2).copied()
    }
}

const TOGETHER_MS: f64 = 1.0;
const KEPT: usize = 48;
const FEWEST: usize = 6;
/// A word longer or shorter than any before.
const SLACK: i64 = 6;
