//! The ways in which model servers cut an answer into frames.

use fastrand::Rng;

use super::scenario::{inner, spread};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Producer {
    /// This many tokens in each frame.
    Steady(usize),
    /// Each step of the decoder gives 1 to 5 frames at once.
    Speculative,
    /// One token, and then 6 to 24 in a frame: about Anthropic's 31 bytes.
    Medium,
    /// A few tokens, and then 30 to 70 in a frame: about Gemini's 101 bytes.
    Large,
}

/// One frame as the model server gave it out.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub tokens: usize,
    /// In milliseconds since the request came.
    pub made: f64,
    /// How long the model paused before it, besides the time to make it.
    pub pause_ms: f64,
}

impl Producer {
    pub fn draw(rng: &mut Rng) -> Self {
        match rng.u8(..20) {
            0..10 => Self::Steady(1),
            10..12 => Self::Steady(rng.usize(2..=3)),
            12..15 => Self::Speculative,
            15..18 => Self::Medium,
            _ => Self::Large,
        }
    }

    pub fn has_large_chunks(self) -> bool {
        matches!(self, Self::Medium | Self::Large)
    }

    /// Each step takes its usual time, more or less by the share `unevenness`.
    pub fn make(
        self,
        rng: &mut Rng,
        tokens: usize,
        first_ms: f64,
        unevenness: f64,
        pause_ms: Option<f64>,
    ) -> Vec<Chunk> {
        let slowest = if self.has_large_chunks() { 25.0 } else { 10.0 };
        let (token_ms, decoder_step_ms) = (1000.0 / spread(rng, slowest, 300.0), spread(rng, 15.0, 70.0));
        // Each step's tokens, and how long it takes.
        let (mut steps, mut left) = (Vec::new(), tokens);
        while left > 0 {
            let size = match (self, steps.is_empty()) {
                (Self::Steady(size), _) => size,
                (Self::Speculative, _) => rng.usize(1..=5),
                (Self::Medium, true) => 1,
                (Self::Medium, false) => rng.usize(6..=24),
                (Self::Large, true) => rng.usize(1..=4),
                (Self::Large, false) => rng.usize(30..=70),
            };
            let size = size.min(left);
            let usual_ms = if self == Self::Speculative { decoder_step_ms } else { token_ms * size as f64 };
            steps.push((size, usual_ms * (1.0 + unevenness * (2.0 * rng.f64() - 1.0))));
            left -= size;
        }

        let pause = pause_ms.map(|ms| (inner(rng, steps.len()), ms));
        let (mut chunks, mut made) = (Vec::new(), first_ms - steps[0].1);
        for (step, (size, ms)) in steps.into_iter().enumerate() {
            let pause_ms = pause.filter(|(at, _)| *at == step).map_or(0.0, |(_, ms)| ms);
            made += ms + pause_ms;
            let (frames, tokens) = if self == Self::Speculative { (size, 1) } else { (1, size) };
            chunks.extend((0..frames).map(|n| Chunk {
                tokens,
                made,
                pause_ms: if n == 0 { pause_ms } else { 0.0 },
            }));
        }
        chunks
    }
}
