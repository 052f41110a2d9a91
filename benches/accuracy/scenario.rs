//! A random stream whose true times are known.

use std::time::Duration;

use fastrand::Rng;
use probe_lab::{Answer, Conditions, End, Fault, Request, Script, Server, Setup};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    PathJitter,
    Reordering,
    RandomLoss,
    BurstLoss,
    SizeBuffer,
    TimerBuffer,
    Nagle,
    UnevenModel,
    ModelPause,
}

const FAMILIES: [&[Cause]; 3] = [
    &[Cause::PathJitter, Cause::Reordering, Cause::RandomLoss, Cause::BurstLoss],
    &[Cause::SizeBuffer, Cause::TimerBuffer, Cause::Nagle],
    &[Cause::UnevenModel, Cause::ModelPause],
];

#[derive(Clone, Debug)]
pub struct Scenario {
    pub causes: Vec<Cause>,
    pub setup: Setup,
    tokens_per_frame: usize,
    /// When each frame is made, and when it is written to the socket, in milliseconds.
    pub generated: Vec<f64>,
    pub written: Vec<f64>,
    /// Whether a batch is one write, or one for each frame.
    joins_batches: bool,
    /// When the link goes dark, and for how long.
    outage: Option<(f64, f64)>,
    /// After how many frames the stream breaks, and how.
    pub break_after: Option<(usize, Option<End>)>,
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let causes = causes(rng);
        let has = |cause: Cause| causes.contains(&cause);
        let rtt = spread(rng, 1.0, 300.0);
        let tokens_per_frame = [1, 1, 1, 1, 2, 3][rng.usize(..6)];
        let gap = 1000.0 / spread(rng, 10.0, 300.0) * tokens_per_frame as f64;
        let frames = 80usize.div_ceil(tokens_per_frame);

        let unevenness = if has(Cause::UnevenModel) { spread(rng, 0.4, 0.95) } else { 0.0 };
        let pause = has(Cause::ModelPause).then(|| (rng.usize(5..frames - 5), spread(rng, 150.0, 3000.0)));
        let mut now = spread(rng, 100.0, 800.0);
        let make = |frame: usize| {
            now += gap * (1.0 + unevenness * (2.0 * rng.f64() - 1.0))
                + pause.filter(|(at, _)| *at == frame).map_or(0.0, |(_, ms)| ms);
            now
        };
        let generated: Vec<f64> = (0..frames).map(make).collect();
        let (batch, timer) = (rng.usize(3..=frames / 4), gap * spread(rng, 3.0, frames as f64 / 4.0));
        let write = |frame: usize| match () {
            () if has(Cause::SizeBuffer) => generated[((frame / batch + 1) * batch).min(frames) - 1],
            () if has(Cause::TimerBuffer) => (generated[frame] / timer).ceil() * timer,
            () => generated[frame],
        };
        let written: Vec<f64> = (0..frames).map(write).collect();

        let clock = rng.u8(..10);
        let link = Conditions {
            delay: time(rtt / 2.0),
            jitter: time(if has(Cause::PathJitter) || has(Cause::Reordering) {
                spread(rng, 15.0, 150.0)
            } else {
                0.0
            }),
            reorder: has(Cause::Reordering),
            loss: if has(Cause::RandomLoss) { spread(rng, 0.02, 0.1) } else { 0.0 },
            blocked_ports: None,
            zero_ids: rng.u8(..10) == 0,
            clock_rate: match clock {
                0 => Some([0.1, 0.25, 8.0, 1000.0][rng.usize(..4)]),
                1 => Some(1.0 + (rng.f64() - 0.5) * 0.01),
                _ => None,
            },
            seed,
        };
        let server = Server { http2: rng.bool(), nagle: has(Cause::Nagle), ..Server::default() };
        let endings = [None, Some(End::Tidy), Some(End::Close), Some(End::Reset)];
        Self {
            setup: Setup { link, server, ipv6: rng.u8(..5) == 0, no_timestamps: clock == 2 },
            outage: has(Cause::BurstLoss)
                .then(|| (written[rng.usize(5..frames - 5)] - 0.5, spread(rng, 50.0, 1500.0))),
            joins_batches: rng.bool(),
            break_after: (rng.u8(..10) == 0).then(|| (rng.usize(2..frames - 1), endings[rng.usize(..4)])),
            causes,
            tokens_per_frame,
            generated,
            written,
        }
    }

    pub fn script(&self, request: &Request) -> Script {
        let whole = Answer::to(request);
        let answer =
            Answer::of(request, whole.tokens.chunks(self.tokens_per_frame).map(<[String]>::concat).collect());
        let count = self.break_after.map_or(answer.frames.len(), |(frames, _)| frames);
        let (mut script, mut now, mut outage) = (answer.begin(), 0.0, self.outage);
        let frames: Vec<(f64, &str)> =
            self.written.iter().copied().zip(answer.frames[..count].iter().map(|frame| &frame[..])).collect();
        for batch in frames.chunk_by(|a, b| self.joins_batches && a.0 == b.0) {
            script = script.wait(time(batch[0].0 - now));
            now = batch[0].0;
            if let Some((_, length)) = outage.take_if(|(start, _)| *start <= now) {
                script = script.inject(Fault::Outage(time(length)));
            }
            script = script.send(batch.iter().map(|(_, frame)| *frame).collect::<String>());
        }
        match self.break_after {
            None => script.send(answer.closing()),
            Some((_, None)) => script.send(answer.closing_after(count)),
            Some((_, Some(end))) => script.end(end),
        }
    }

    /// Which of the evidence that the agent can use this flow lacks.
    pub fn group(&self) -> &'static str {
        match &self.setup {
            Setup { no_timestamps: true, .. } => "no TCP timestamps",
            Setup { link: Conditions { zero_ids: true, .. }, .. } => "ids zeroed",
            Setup { ipv6: true, .. } => "IPv6",
            _ => "timestamps and IPv4 ids",
        }
    }
}

/// None, one, or two of different families. Nagle's truth is read from arrivals, so it never meets a bad path.
fn causes(rng: &mut Rng) -> Vec<Cause> {
    loop {
        let mut families = FAMILIES;
        rng.shuffle(&mut families);
        let count = [0, 1, 1, 1, 1, 1, 1, 2, 2, 2][rng.usize(..10)];
        let causes: Vec<Cause> =
            families[..count].iter().map(|family| family[rng.usize(..family.len())]).collect();
        if !causes.contains(&Cause::Nagle) || !causes.iter().any(|cause| FAMILIES[0].contains(cause)) {
            return causes;
        }
    }
}

/// Even on a logarithmic scale.
fn spread(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

fn time(ms: f64) -> Duration {
    Duration::from_secs_f64(ms / 1e3)
}
