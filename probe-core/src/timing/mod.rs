//! Gives each piece of content its four times, and finds the causes of jitter and stalls in the steps between them.

pub mod gaps;
mod handoff;
mod sends;
mod view;

use self::sends::{Send, generated, pace};
pub use self::view::KernelView;
use crate::flow::{Carriers, Fate, Flow};
use crate::record::{Cause, Jitter, Stall};
use crate::stats::deviation;
use crate::units::{Offset, round_ms};

/// A gap in content longer than this is a stall.
pub const STALL_MS: f64 = 1000.0;
/// Below this much jitter there is nothing to attribute.
pub const QUIET_MS: f64 = 5.0;

/// Something that the stream delivered: a content frame, or a segment where frames cannot be seen.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// What a stall after it is reported with.
    pub index: usize,
    pub end: Offset,
    pub read: f64,
}

/// The times of one piece, in the flow's milliseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Times {
    pub generated: f64,
    /// When the sender gave it to TCP, on the scale of `arrived`.
    pub sent: f64,
    pub arrived: f64,
    pub read: f64,
}

#[derive(Clone, Debug)]
pub struct Attribution {
    pub jitter: Jitter,
    pub source: Cause,
    pub buffered: Option<bool>,
    /// Most pieces came in batches, whoever made them.
    pub came_batched: bool,
    pub stalls: Vec<Stall>,
    /// One for each piece.
    pub times: Vec<Times>,
}

/// Without a flow, only the read times are known.
pub fn attribute(pieces: &[Piece], flow: Option<&Flow>) -> Attribution {
    flow.and_then(|flow| with_flow(pieces, flow)).unwrap_or_else(|| without_flow(pieces))
}

fn without_flow(pieces: &[Piece]) -> Attribution {
    let reads: Vec<f64> = pieces.iter().map(|piece| piece.read).collect();
    let times: Vec<Times> =
        reads.iter().map(|&read| Times { generated: read, sent: read, arrived: read, read }).collect();
    let total = split(&times).total;
    Attribution {
        jitter: Jitter { total, ..Jitter::default() },
        source: if total.is_some_and(|total| total < QUIET_MS) { Cause::None } else { Cause::Unknown },
        buffered: None,
        came_batched: sends::mostly_batched(&sends::group(&reads)),
        stalls: stalls(pieces, &times, |_| Cause::Unknown),
        times,
    }
}

fn with_flow(pieces: &[Piece], flow: &Flow) -> Option<Attribution> {
    let mut carriers: Vec<Carriers> = Vec::with_capacity(pieces.len());
    let mut start = pieces.first().map_or(Offset(0), |first| Offset(first.end.0.saturating_sub(1)));
    for record in pieces.chunk_by(|a, b| a.end == b.end) {
        carriers.extend(std::iter::repeat_n(flow.carriers(start..record[0].end)?, record.len()));
        start = record[0].end;
    }
    let arrivals: Vec<f64> = pieces.iter().map(|piece| flow.ready(piece.end)).collect::<Option<_>>()?;
    let explain = |suspect: Option<usize>, held_through: bool| {
        let handoff = handoff::estimate(flow, &carriers, suspect);
        let sends = sends::group(&handoff.times);
        let sends = sends::rejoin(&sends, sends::rough_pace(&sends));
        let generated = generated(&handoff.times, &sends, handoff.pace, held_through);
        let times = (0..pieces.len()).map(|n| Times {
            generated: generated[n],
            sent: handoff.times[n],
            arrived: arrivals[n],
            read: pieces[n].read,
        });
        (times.collect::<Vec<Times>>(), sends, handoff.held)
    };
    let (times, sends, held) = explain(None, false);
    let batched = sends::mostly_batched(&sends);
    let suspects = suspects(flow, &carriers, &times, &sends);
    let mut jitter = split(&times);

    let stalls = stalls(pieces, &times, |after| {
        let packet = &flow.packets[carriers[after + 1].lead];
        let has_evidence = flow.tick_ms.is_some() || held[after + 1] || packet.idle_until.is_some();
        let cause = stall_cause(times[after], times[after + 1]);
        let doubted = cause != Cause::Network && suspects.binary_search(&(after + 1)).is_ok();
        if has_evidence && !doubted { cause } else { Cause::Unknown }
    });

    let mut source = source(&jitter, flow.tick_ms);
    let gap = |&piece: &usize| times[piece].sent - times[piece - 1].sent;
    let mut buffered = (pieces.len() >= MIN_PIECES).then_some(batched);
    // One unseen loss is plausible; many, with no loss ever seen, are not. A verdict must survive the worst one.
    if let Some(&worst) = suspects.iter().max_by(|a, b| gap(a).total_cmp(&gap(b))) {
        let (times, sends, _) = explain(Some(carriers[worst].lead), false);
        if self::source(&split(&times), flow.tick_ms) != source {
            source = Cause::Unknown;
            jitter = Jitter { network: None, buffer: None, generation: None, ..jitter };
        }
        buffered = buffered.filter(|_| sends::mostly_batched(&sends) == batched);
    }
    if batched
        && source == Cause::Generation
        && self::source(&split(&explain(None, true).0), flow.tick_ms) != source
    {
        source = Cause::Unknown;
    }
    match flow.tick_ms {
        // The path can also bunch packets up; only pieces that share a segment surely left together.
        None => {
            jitter = Jitter { network: None, buffer: None, generation: None, ..jitter };
            let shared: usize =
                carriers.chunk_by(|a, b| a.last == b.last).map(<[Carriers]>::len).filter(|n| *n > 1).sum();
            buffered = buffered.filter(|&batched| !batched || shared * 2 > pieces.len());
        }
        // Pieces that come faster than the clock ticks only seem to leave together.
        Some(tick_ms) if tick_ms > COARSE_TICK_MS && sends::median_gap(&sends) < Some(2.0 * tick_ms) => {
            buffered = buffered.filter(|&batched| !batched);
        }
        Some(_) => {}
    }
    let came_batched = batched || sends::mostly_batched(&sends::group(&arrivals));
    Some(Attribution { jitter, source, buffered, came_batched, stalls, times })
}

/// The pieces before which an unseen loss could explain the silence. Where the stream simply carries on at its
/// pace, the sender must have paused anyway; so only a backlog, or the stream's last send, is suspect.
fn suspects(flow: &Flow, carriers: &[Carriers], times: &[Times], sends: &[Send]) -> Vec<usize> {
    let (usual, batch) = (pace(sends.windows(2)).unwrap_or(0.0).max(f64::EPSILON), sends::usual_batch(sends));
    let suspect = |(position, send): &(usize, &Send)| {
        let unproven = flow.packets[carriers[send.first].lead].fate == Fate::Unproven;
        let silence = times[send.first].sent - times[send.first - 1].sent;
        let has_backlog = || {
            let recovery = RECOVERY_ROUND_TRIPS * flow.ack_wait_ms();
            let caught_up = times[send.first..].partition_point(|times| times.sent <= send.end + recovery);
            let backlog = caught_up as f64 - recovery / usual;
            position + 1 == sends.len()
                || (backlog > batch as f64 && backlog * usual > silence * LEAST_BACKLOG)
        };
        unproven && silence >= crate::flow::MIN_RECOVERY_MS.max(usual) && has_backlog()
    };
    sends.iter().enumerate().skip(1).filter(suspect).map(|(_, send)| send.first).collect()
}

fn split(times: &[Times]) -> Jitter {
    let of = |time: fn(&Times) -> f64| {
        deviation(times.windows(2).map(|pair| time(&pair[1]) - time(&pair[0]))).map(round_ms)
    };
    Jitter {
        total: of(|t| t.arrived),
        network: of(|t| t.arrived - t.sent),
        buffer: of(|t| t.sent - t.generated),
        generation: of(|t| t.generated),
        local: of(|t| t.read - t.arrived),
    }
}

pub(crate) fn source(jitter: &Jitter, tick_ms: Option<f64>) -> Cause {
    match (jitter, tick_ms) {
        (Jitter { total: Some(total), .. }, _) if *total < QUIET_MS => Cause::None,
        (&Jitter { network: Some(n), buffer: Some(b), generation: Some(g), .. }, Some(tick_ms)) => {
            largest([n, b, g], (tick_ms * TICK_NOISE).max(n.max(b).max(g) * JITTER_MARGIN))
        }
        _ => Cause::Unknown,
    }
}

fn stalls(pieces: &[Piece], times: &[Times], cause: impl Fn(usize) -> Cause) -> Vec<Stall> {
    let gaps = times.windows(2).map(|pair| pair[1].arrived - pair[0].arrived).enumerate();
    gaps.filter(|(_, gap)| *gap > STALL_MS)
        .map(|(after, gap)| Stall {
            after_frame: pieces[after].index,
            duration_ms: round_ms(gap),
            cause: cause(after),
        })
        .collect()
}

fn stall_cause(before: Times, after: Times) -> Cause {
    let (arrived, sent) = (after.arrived - before.arrived, after.sent - before.sent);
    let generated = after.generated - before.generated;
    largest([arrived - sent, sent - generated, generated], arrived * STALL_MARGIN)
}

/// The largest of network, buffer and generation, if it leads by `margin`.
fn largest(parts: [f64; 3], margin: f64) -> Cause {
    let mut ranked = [(parts[0], Cause::Network), (parts[1], Cause::Buffer), (parts[2], Cause::Generation)];
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    if ranked[0].0 - ranked[1].0 > margin { ranked[0].1 } else { Cause::Unknown }
}

/// Two gaps are the least from which a pattern shows.
const MIN_PIECES: usize = 3;
/// Rounding two times to ticks moves a gap by this many ticks, as a standard deviation: √(1/6).
const TICK_NOISE: f64 = 0.41;
/// Of the largest part. The parts are estimates, so a closer race has no winner.
const JITTER_MARGIN: f64 = 0.15;
/// After a timeout the sender starts with one segment, and doubles that in each round trip.
const RECOVERY_ROUND_TRIPS: f64 = 2.0;
/// Of a silence. A backlog that took less than this to make leaves most of the silence a pause.
const LEAST_BACKLOG: f64 = 0.25;
const COARSE_TICK_MS: f64 = 1.5;
/// Of the stall. Two causes closer than this share it, and neither is named.
const STALL_MARGIN: f64 = 0.1;
