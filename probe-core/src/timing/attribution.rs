//! Gives each piece of content its four times, and finds the causes of jitter and stalls in the steps between them.

use super::batches::{Batch, generated, pace};
use super::jitter::{largest_step, source, split};
use super::piece::{Piece, QUIET_MS, Times};
use super::{batches, handoff};
use crate::model::{Cause, Jitter, Offset, STALL_MS, Stall, round_ms};
use crate::tcp::{Carriers, Fate, Flow, MIN_RECOVERY_MS};

/// What made one stream uneven. It claims only what another reading of the same packets would not overturn.
#[derive(Clone, Debug)]
pub struct Attribution {
    /// Without a flow it has only the total, of the read times.
    pub jitter: Jitter,
    /// The largest of network, buffer and generation, if one clearly leads.
    pub source: Cause,
    /// Whether most pieces left the sender in batches. `None` without a flow, under three pieces, or in doubt.
    pub buffered: Option<bool>,
    /// Most pieces came in batches, whoever made them.
    pub came_batched: bool,
    /// Only those between two pieces. A silence after the last is for the caller to add.
    pub stalls: Vec<Stall>,
    /// One for each piece.
    pub times: Vec<Times>,
}

/// Splits a stream's jitter into its parts, and finds its stalls. Without a flow, only the read times are known.
///
/// ```
/// use probe_core::model::{Cause, Offset};
/// use probe_core::timing::{Piece, attribute};
///
/// let reads = [0.0, 20.0, 40.0, 2540.0, 2560.0];
/// let pieces: Vec<Piece> = (0..).zip(reads).map(|(index, read)| Piece { index, end: Offset(0), read }).collect();
/// let stall = attribute(&pieces, None).stalls[0];
/// // With no packets to go by, the stall is seen and its cause is not.
/// assert_eq!((stall.after_frame, stall.duration_ms, stall.cause), (2, 2500.0, Cause::Unknown));
/// ```
///
/// With a [`Flow`], the sender's timestamps show where the time went:
///
/// ```
/// use probe_core::model::{Cause, IpTag, Offset, Segment, Seq, Tick, Time};
/// use probe_core::tcp::{Context, Flow};
/// use probe_core::timing::{Piece, attribute};
///
/// // A frame leaves every 20 ms and takes 15 ms, but every fifth meets a queue and takes 30 ms.
/// let (mut segments, mut pieces) = (Vec::new(), Vec::new());
/// for n in 0..40 {
///     let arrived = f64::from(n * 20 + if n % 5 == 2 { 30 } else { 15 });
///     let (seq, tsval) = (Seq(n * 100), Some(Tick(n * 20)));
///     segments.push((Time(0).plus_ms(arrived), Segment { seq, len: 100, tsval, ip: IpTag::Unknown, packets: 1 }));
///     pieces.push(Piece { index: n as usize, end: Offset(u64::from(n + 1) * 100), read: arrived });
/// }
/// let context = Context { origin: Time(0), first_seq: Seq(0), rtt_ms: 30.0, keepalive: false, one_way_from: Offset(0) };
/// let flow = Flow::new(segments, context);
/// assert_eq!(attribute(&pieces, Some(&flow)).source, Cause::Network);
/// ```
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
        came_batched: batches::mostly_batched(&batches::group(&reads)),
        stalls: stalls(pieces, &times, |_| Cause::Unknown),
        times,
    }
}

/// `None` if the flow lacks some piece's bytes.
fn with_flow(pieces: &[Piece], flow: &Flow) -> Option<Attribution> {
    let stream = Stream::new(pieces, flow)?;
    // First the plain reading: every packet was what it seems, and every pause came before its batch.
    let likely = stream.history(None, false);
    let suspects = suspects(flow, &stream.carriers, &likely.times, &likely.batches);
    let is_batched = batches::mostly_batched(&likely.batches);
    let jitter = split(&likely.times);
    let mut attribution = Attribution {
        jitter,
        source: source(&jitter, flow.tick_ms),
        buffered: (pieces.len() >= MIN_PIECES).then_some(is_batched),
        came_batched: is_batched || batches::mostly_batched(&batches::group(&stream.arrivals)),
        stalls: stalls(pieces, &likely.times, |after| stream.stall_cause(&likely, after, &suspects)),
        times: Vec::new(),
    };
    // Then each claim that another reading of the same packets would overturn is taken back.
    stream.allow_for_an_unseen_loss(&likely, &suspects, &mut attribution);
    stream.allow_for_a_buffer_that_held_through_a_pause(&likely, &mut attribution);
    stream.allow_for_the_senders_clock(&likely, &mut attribution);
    Some(Attribution { times: likely.times, ..attribution })
}

/// A stream's pieces, each tied to its packets.
struct Stream<'a> {
    pieces: &'a [Piece],
    flow: &'a Flow,
    carriers: Vec<Carriers>,
    arrivals: Vec<f64>,
}

/// One account of when each piece was made and sent.
struct History {
    times: Vec<Times>,
    batches: Vec<Batch>,
    /// The pieces that TCP held.
    held: Vec<bool>,
}

impl<'a> Stream<'a> {
    fn new(pieces: &'a [Piece], flow: &'a Flow) -> Option<Self> {
        let mut carriers: Vec<Carriers> = Vec::with_capacity(pieces.len());
        let mut start = pieces.first().map_or(Offset(0), |first| Offset(first.end.0.saturating_sub(1)));
        // Pieces that end together came in one TLS record, and so in the same packets.
        for record in pieces.chunk_by(|a, b| a.end == b.end) {
            carriers.extend(std::iter::repeat_n(flow.carriers(start..record[0].end)?, record.len()));
            start = record[0].end;
        }
        let arrivals = pieces.iter().map(|piece| flow.ready(piece.end)).collect::<Option<_>>()?;
        Some(Self { pieces, flow, carriers, arrivals })
    }

    /// Works back from each arrival to the handoff to TCP, and from there to generation. A `suspect` packet is taken for
    /// a retransmission; for `held_through`, see [`generated`].
    fn history(&self, suspect: Option<usize>, held_through: bool) -> History {
        let handoff = handoff::estimate(self.flow, &self.carriers, suspect);
        let batches = batches::group(&handoff.times);
        let batches = batches::rejoin(&batches, batches::rough_pace(&batches));
        let generated = generated(&handoff.times, &batches, handoff.pace, held_through);
        let times = (0..self.pieces.len()).map(|n| Times {
            generated: generated[n],
            sent: handoff.times[n],
            arrived: self.arrivals[n],
            read: self.pieces[n].read,
        });
        History { times: times.collect(), batches, held: handoff.held }
    }

    /// A cause is named only if something shows when the next piece was sent: the sender's clock, a retransmission, or an
    /// answered keepalive. And where an unseen loss could explain the gap, only the network can be named.
    fn stall_cause(&self, likely: &History, after: usize, suspects: &[usize]) -> Cause {
        let next = after + 1;
        let was_idle = self.flow.packets[self.carriers[next].lead].idle_until.is_some();
        let has_evidence = self.flow.tick_ms.is_some() || likely.held[next] || was_idle;
        let cause = largest_step(likely.times[after], likely.times[next]);
        let is_doubted = cause != Cause::Network && suspects.binary_search(&next).is_ok();
        if has_evidence && !is_doubted { cause } else { Cause::Unknown }
    }

    /// One unseen loss is plausible; many, with no loss ever seen, are not. So a claim must survive the worst one.
    fn allow_for_an_unseen_loss(&self, likely: &History, suspects: &[usize], claims: &mut Attribution) {
        let gap = |&piece: &usize| likely.times[piece].sent - likely.times[piece - 1].sent;
        let Some(&worst) = suspects.iter().max_by(|a, b| gap(a).total_cmp(&gap(b))) else { return };
        let with_loss = self.history(Some(self.carriers[worst].lead), false);
        if self.source(&with_loss) != claims.source {
            (claims.source, claims.jitter) = (Cause::Unknown, without_parts(claims.jitter));
        }
        claims.buffered =
            claims.buffered.filter(|&is_batched| batches::mostly_batched(&with_loss.batches) == is_batched);
    }

    /// A buffer that sends only when it is full hides when the model paused. Generation is named only if it stays the
    /// largest part with each pause in the middle of a batch, too.
    fn allow_for_a_buffer_that_held_through_a_pause(&self, likely: &History, claims: &mut Attribution) {
        let may_hide_pauses = claims.source == Cause::Generation && batches::mostly_batched(&likely.batches);
        if may_hide_pauses && self.source(&self.history(None, true)) != Cause::Generation {
            claims.source = Cause::Unknown;
        }
    }

    fn allow_for_the_senders_clock(&self, likely: &History, claims: &mut Attribution) {
        let batches_are_real = match self.flow.tick_ms {
            // With no clock the path may have bunched them up. Only pieces that share a segment surely left together.
            None => {
                claims.jitter = without_parts(claims.jitter);
                let segments = self.carriers.chunk_by(|a, b| a.last == b.last).map(<[Carriers]>::len);
                segments.filter(|pieces| *pieces > 1).sum::<usize>() * 2 > self.pieces.len()
            }
            // Pieces that come faster than the clock ticks only seem to leave together.
            Some(tick_ms) => {
                tick_ms <= COARSE_TICK_MS || batches::median_gap(&likely.batches) >= Some(2.0 * tick_ms)
            }
        };
        claims.buffered = claims.buffered.filter(|&is_batched| !is_batched || batches_are_real);
    }

    fn source(&self, history: &History) -> Cause {
        source(&split(&history.times), self.flow.tick_ms)
    }
}

fn without_parts(jitter: Jitter) -> Jitter {
    Jitter { network: None, buffer: None, generation: None, ..jitter }
}

/// The pieces before which an unseen loss could explain the silence. Where the stream simply carries on at its
/// pace, the sender must have paused anyway; so only a backlog, or the stream's last batch, is suspect.
fn suspects(flow: &Flow, carriers: &[Carriers], times: &[Times], batches: &[Batch]) -> Vec<usize> {
    let (usual, batch_len) =
        (pace(batches.windows(2)).unwrap_or(0.0).max(f64::EPSILON), batches::usual_batch(batches));
    let suspect = |(position, batch): &(usize, &Batch)| {
        let unproven = flow.packets[carriers[batch.first].lead].fate == Fate::Unproven;
        let silence = times[batch.first].sent - times[batch.first - 1].sent;
        let has_backlog = || {
            let recovery = RECOVERY_ROUND_TRIPS * flow.ack_wait_ms();
            let caught_up = times[batch.first..].partition_point(|times| times.sent <= batch.end + recovery);
            let backlog = caught_up as f64 - recovery / usual;
            position + 1 == batches.len()
                || (backlog > batch_len as f64 && backlog * usual > silence * LEAST_BACKLOG)
        };
        unproven && silence >= MIN_RECOVERY_MS.max(usual) && has_backlog()
    };
    batches.iter().enumerate().skip(1).filter(suspect).map(|(_, batch)| batch.first).collect()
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

/// Two gaps are the least from which a pattern shows.
const MIN_PIECES: usize = 3;
/// After a timeout the sender starts with one segment, and doubles that in each round trip.
const RECOVERY_ROUND_TRIPS: f64 = 2.0;
/// Of a silence. A backlog that took less than this to make leaves most of the silence a pause.
const LEAST_BACKLOG: f64 = 0.25;
const COARSE_TICK_MS: f64 = 1.5;
