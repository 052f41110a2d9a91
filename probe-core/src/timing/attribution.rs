//! Gives each piece of content its four times, and finds the causes of jitter and stalls in the steps between them.

use super::accounts::Accounts;
use super::first_token::Opening;
use super::history::{History, Stream};
use super::jitter::{FEWEST_GAPS, source, split};
use super::piece::{Piece, QUIET_MS, Times};
use super::{batches, opening, stalls};
use crate::model::{Cause, Jitter, Stall, round_ms};
use crate::tcp::Flow;

/// What made one stream uneven. It claims only what another reading of the same packets would not overturn.
#[derive(Clone, Debug)]
pub struct Attribution {
    /// Without a flow it has only the total, of the read times.
    pub jitter: Jitter,
    /// The largest of network, buffer and generation, if one clearly leads. `None` with under 10 gaps.
    pub source: Option<Cause>,
    /// Whether a buffer held most pieces. `None` without a flow, under three pieces, or in doubt.
    pub buffered: Option<bool>,
    /// Most pieces came in batches, whoever made them.
    pub came_batched: bool,
    /// Only those between two pieces. A silence after the last is for the caller to add.
    pub stalls: Vec<Stall>,
    /// One for each piece.
    pub times: Vec<Times>,
    /// The accounts of the first piece that fit the packets, the likeliest first. Empty without a flow.
    pub openings: Vec<Opening>,
}

/// Splits a stream's jitter into its parts, and finds its stalls. Without a flow, only the read times are known.
///
/// ```
/// use probe_core::model::{Cause, Offset};
/// use probe_core::timing::{Piece, attribute};
///
/// let reads = [0.0, 20.0, 40.0, 2540.0, 2560.0];
/// let pieces: Vec<Piece> = (0..).zip(reads).map(|(index, read)| Piece::new(index, Offset(0), read)).collect();
/// let stall = attribute(&pieces, None).stalls[0];
/// // With no packets to go by, the stall is seen and its cause is not.
/// assert_eq!((stall.after_frame, stall.duration_ms, stall.cause), (2, 2500.0, Cause::Unknown));
/// ```
///
/// With a [`Flow`], the sender's timestamps show where the time went:
///
/// ```
/// use probe_core::model::{Cause, Offset, Segment, Seq, Tick, Time};
/// use probe_core::tcp::{Context, Flow};
/// use probe_core::timing::{Piece, attribute};
///
/// // A frame leaves every 20 ms and takes 15 ms, but every fifth meets a queue and takes 30 ms.
/// let (mut segments, mut pieces) = (Vec::new(), Vec::new());
/// for n in 0..40 {
///     let arrived = f64::from(n * 20 + if n % 5 == 2 { 30 } else { 15 });
///     let (seq, tsval) = (Seq(n * 100), Some(Tick(n * 20)));
///     segments.push((Time(0).plus_ms(arrived), Segment { seq, len: 100, tsval, ..Segment::default() }));
///     pieces.push(Piece::new(n as usize, Offset(u64::from(n + 1) * 100), arrived));
/// }
/// let context = Context { rtt_ms: 30.0, ..Context::default() };
/// let flow = Flow::new(segments, context);
/// assert_eq!(attribute(&pieces, Some(&flow)).source, Some(Cause::Network));
/// ```
pub fn attribute(pieces: &[Piece], flow: Option<&Flow>) -> Attribution {
    let stream = flow.filter(|_| !pieces.is_empty()).and_then(|flow| Stream::new(pieces, flow));
    stream.map_or_else(|| without_flow(pieces), |stream| with_flow(Accounts::new(&stream)))
}

fn without_flow(pieces: &[Piece]) -> Attribution {
    let reads: Vec<f64> = pieces.iter().map(|piece| piece.read).collect();
    let times: Vec<Times> =
        reads.iter().map(|&read| Times { generated: read, sent: read, arrived: read, read }).collect();
    let total = split(&times).total;
    let source = if total.is_some_and(|total| total < QUIET_MS) { Cause::None } else { Cause::Unknown };
    Attribution {
        jitter: Jitter { total, ..Jitter::default() },
        source: (pieces.len() > FEWEST_GAPS).then_some(source),
        buffered: None,
        came_batched: batches::mostly_batched(&batches::group(&reads)),
        stalls: stalls::find(pieces, &times, |_| Cause::Unknown),
        times,
        openings: Vec::new(),
    }
}

fn with_flow(accounts: Accounts) -> Attribution {
    let (jitter, source) = jitter_and_source(&accounts);
    let arrivals: Vec<f64> = accounts.times.iter().map(|times| times.arrived).collect();
    Attribution {
        jitter,
        source: (accounts.times.len() > FEWEST_GAPS).then_some(source),
        buffered: buffered(&accounts),
        came_batched: batches::mostly_batched(&accounts.likely.batches)
            || batches::mostly_batched(&batches::group(&arrivals)),
        stalls: stalls::find(accounts.stream.pieces, &accounts.times, |piece| {
            stalls::cause(&accounts, piece)
        }),
        openings: opening::all(&accounts),
        times: accounts.times,
    }
}

fn jitter_and_source(accounts: &Accounts) -> (Jitter, Cause) {
    let jitter_of = |history: &History| {
        // A merged frame adds places, which would thin out the parts.
        let scale = ((history.times.len() - 1) as f64 / (accounts.times.len() - 1).max(1) as f64).sqrt();
        let parts = split(&history.times);
        let [network, buffer, generation] = [parts.network, parts.buffer, parts.generation]
            .map(|part| accounts.seen.total.and(part).map(|ms| round_ms(ms * scale)));
        Jitter { network, buffer, generation, ..accounts.seen }
    };
    let tick_ms = accounts.stream.flow.tick_ms;
    let source_of = |jitter: &Jitter| source(jitter, Some(tick_ms.unwrap_or(0.0)));

    let mut jitter = jitter_of(&accounts.likely);
    let likely = source_of(&jitter);
    let rivals: Vec<_> =
        accounts.others.iter().filter(|(_, other)| source_of(&jitter_of(other)) != likely).collect();
    // Without a clock the parts are good enough to rank, but not to quote.
    if tick_ms.is_none() || !rivals.is_empty() {
        (jitter.buffer, jitter.generation) = (None, None);
    }
    if tick_ms.is_none()
        || rivals.iter().any(|(theory, _)| theory.unseen_loss.is_some() || theory.lean != 0.0)
    {
        jitter.network = None;
    }
    // Parts far larger than their total only undo each other: they are an estimate's error.
    let most = jitter.total.map(|total| MOST_OVER_TOTAL * total + QUIET_MS);
    if [jitter.network, jitter.buffer, jitter.generation].iter().any(|part| *part > most) {
        (jitter.network, jitter.buffer, jitter.generation) = (None, None, None);
    }
    (jitter, if rivals.is_empty() { likely } else { Cause::Unknown })
}

fn buffered(accounts: &Accounts) -> Option<bool> {
    let verdict = |history: &History| {
        // What TCP held says nothing of the sender's own ways.
        let own =
            history.batches.iter().zip(&history.is_buffered).filter(|(batch, _)| !history.held[batch.first]);
        let count = |wanted: bool| {
            own.clone().filter(|(_, is)| **is == wanted).map(|(batch, _)| batch.len).sum::<usize>()
        };
        (count(true) + count(false) >= MIN_PIECES).then(|| count(true) > count(false))
    };
    let (stream, likely) = (accounts.stream, &accounts.likely);
    let batches_are_real = match stream.flow.tick_ms {
        // The path may have bunched them up, unless they share segments or PINGs timed it.
        None => stream.in_shared_segments() * 2 > likely.times.len() || stream.flow.path_jitter_ms.is_some(),
        // Pieces that come faster than the clock ticks only seem to leave together.
        Some(tick_ms) => {
            tick_ms <= COARSE_TICK_MS || batches::median_gap(&likely.batches) >= Some(2.0 * tick_ms)
        }
    };
    let is_buffered = verdict(likely).filter(|is_buffered| !is_buffered || batches_are_real)?;
    accounts
        .all()
        .all(|history| verdict(history).unwrap_or(is_buffered) == is_buffered)
        .then_some(is_buffered)
}

/// Two gaps are the least from which a pattern shows.
const MIN_PIECES: usize = 3;
const COARSE_TICK_MS: f64 = 1.5;
const MOST_OVER_TOTAL: f64 = 4.0;
