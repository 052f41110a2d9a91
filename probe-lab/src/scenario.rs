//! The named faults that the demo shows and the tests check.

use std::time::Duration;

use anyhow::Result;

use crate::{Answer, Conditions, End, Fault, Lab, Request, Script, Setup, ms};

#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    pub injected: &'static str,
    /// What a right judge finds: the outcome, and the source of the jitter where there is one to find.
    pub outcome: &'static str,
    pub jitter_source: Option<&'static str>,
    /// Jitter that the link adds.
    pub path_jitter: Duration,
    /// The probe reuses a connection that it has left idle for this long, and the link forgets one in half of that.
    pub idle: Option<Duration>,
    pub script: fn(&Answer) -> Script,
}

impl Scenario {
    pub fn start(&self, setup: Setup) -> Result<Lab> {
        let script = self.script;
        let setup = Setup {
            link: Conditions {
                jitter: self.path_jitter,
                forgets_after: self.idle.map(|idle| idle / 2),
                ..setup.link
            },
            ..setup
        };
        Lab::start(setup, move |request: &Request| script(&Answer::to(request)))
    }
}

pub const ALL: [Scenario; 9] = [
    HEALTHY,
    UNEVEN_MODEL,
    UNEVEN_PATH,
    BUFFERING_PROXY,
    PACKET_LOSS,
    STALL,
    FORGED_DONE,
    SILENT_DROP,
    FORGOTTEN,
];

pub const HEALTHY: Scenario = Scenario {
    name: "healthy",
    injected: "nothing",
    outcome: "completed",
    jitter_source: Some("none"),
    path_jitter: Duration::ZERO,
    idle: None,
    script: |answer| opening(answer, answer.frames.len()).send(answer.closing()),
};

pub const UNEVEN_MODEL: Scenario = Scenario {
    name: "uneven-model",
    injected: "model gaps of 10–70 ms",
    jitter_source: Some("generation"),
    script: |answer| {
        let mut rng = fastrand::Rng::with_seed(7);
        let frames = answer.frames.iter();
        frames
            .fold(opening(answer, 0), |script, frame| script.send(frame).wait(ms(rng.u64(10..=70))))
            .send(answer.closing())
    },
    ..HEALTHY
};

pub const UNEVEN_PATH: Scenario = Scenario {
    name: "uneven-path",
    injected: "path delay of 10–40 ms",
    jitter_source: Some("network"),
    path_jitter: ms(30),
    ..HEALTHY
};

pub const BUFFERING_PROXY: Scenario = Scenario {
    name: "buffering-proxy",
    injected: "batches of 8 frames",
    jitter_source: Some("buffer"),
    script: |answer| {
        let batches = answer.frames.chunks(8);
        batches
            .fold(opening(answer, 0), |script, batch| script.wait(8 * GAP).send(batch.concat()))
            .send(answer.closing())
    },
    ..HEALTHY
};

pub const PACKET_LOSS: Scenario = Scenario {
    name: "packet-loss",
    injected: "4 lost segments",
    jitter_source: Some("network"),
    script: |answer| {
        let later = answer.frames[16..].chunks(16);
        later
            .fold(opening(answer, 16), |script, run| script.inject(Fault::LoseInbound(1)).paced(run, GAP))
            .send(answer.closing())
    },
    ..HEALTHY
};

pub const STALL: Scenario = Scenario {
    name: "stall",
    injected: "a 2.5 s model pause",
    jitter_source: Some("generation"),
    script: |answer| {
        opening(answer, 40).wait(ms(2500)).paced(&answer.frames[40..], GAP).send(answer.closing())
    },
    ..HEALTHY
};

pub const FORGED_DONE: Scenario = Scenario {
    name: "forged-done",
    injected: "half an answer, stop, [DONE]",
    outcome: "truncated",
    jitter_source: None,
    script: |answer| opening(answer, 40).send(answer.closing_after(40)),
    ..HEALTHY
};

pub const SILENT_DROP: Scenario = Scenario {
    name: "silent-drop",
    injected: "a black hole mid-answer",
    outcome: "silent_drop",
    jitter_source: None,
    script: |answer| {
        opening(answer, 40).inject(Fault::BlackHole).paced(&answer.frames[40..], GAP).end(End::Hang)
    },
    ..HEALTHY
};

pub const FORGOTTEN: Scenario = Scenario {
    name: "forgotten",
    injected: "a NAT forgets an idle connection",
    outcome: "silent_drop",
    jitter_source: None,
    idle: Some(ms(2000)),
    ..HEALTHY
};

/// Two stalls that look alike from userspace. It is for the demo's page, and is not in [`ALL`].
pub const OUTAGE_AND_PAUSE: Scenario = Scenario {
    name: "two-stalls",
    injected: "a 1.2 s outage, then a 1.3 s model pause",
    jitter_source: None,
    script: |answer| {
        let outage = opening(answer, 12).inject(Fault::Outage(ms(1200))).paced(&answer.frames[12..66], GAP);
        outage.wait(ms(1300)).paced(&answer.frames[66..], GAP).send(answer.closing())
    },
    ..HEALTHY
};

/// The time between tokens.
pub const GAP: Duration = ms(40);
/// The time to the first token, less the round trip.
pub const THINKING: Duration = ms(300);

/// A stream's first `frames` tokens, evenly paced.
pub fn opening(answer: &Answer, frames: usize) -> Script {
    answer.begin().wait(THINKING).paced(&answer.frames[..frames], GAP)
}
