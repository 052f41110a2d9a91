//! The histories that fit one stream's packets. A verdict claims only what holds in all of them.

use super::batches::{self, Batch, PAUSE, Waiting};
use super::history::{History, Stream, Theory};
use super::jitter::split;
use super::piece::{Piece, Times};
use super::weight::LARGE_BYTES;
use crate::model::Jitter;
use crate::stats::median;

pub struct Accounts<'a> {
    pub stream: &'a Stream<'a>,
    pub likely: History,
    pub others: Vec<(Theory, History)>,
    /// The places before which a loss may have left no trace.
    pub suspects: Vec<usize>,
    /// One for each piece, from the likely history.
    pub times: Vec<Times>,
    /// Its total and its local part are measured, and so the same in every history.
    pub seen: Jitter,
    /// Most frames hold several tokens, so their text is a better measure of time than their number.
    pub has_large_frames: bool,
    /// The usual time to make a byte of output, if the stream shows it.
    pub ms_per_byte: Option<f64>,
}

impl<'a> Accounts<'a> {
    pub fn new(stream: &'a Stream<'a>) -> Self {
        let times_of = |history: &History| -> Vec<Times> {
            stream.places[..stream.pieces.len()].iter().map(|&place| history.times[place]).collect()
        };
        let mut likely = stream.history(Theory::default());
        let seen = split(&times_of(&likely));

        // Without a clock the path may have made any delay that was made up for, unless PINGs show how even it is.
        let (pinged, total) = (stream.flow.path_jitter_ms, seen.total.unwrap_or(0.0));
        let lacks_clock = stream.flow.tick_ms.is_none();
        let is_uneven_path = lacks_clock && pinged.is_some_and(|(least, _)| least > UNEVEN_PATH * total);
        let is_even_path = !lacks_clock || pinged.is_some_and(|(_, most)| most < EVEN_PATH * total);
        let plain = Theory { evenly_sent: is_uneven_path, ..Theory::default() };
        if is_uneven_path {
            likely = stream.history(plain);
        }

        let suspects = stream.suspects(&likely);
        let unseen_path = (!is_uneven_path && !is_even_path).then_some(Theory { evenly_sent: true, ..plain });
        let theories = about_the_path(&likely, &suspects, plain).chain(about_buffers(stream, &likely, plain));
        Self {
            others: theories.chain(unseen_path).map(|theory| (theory, stream.history(theory))).collect(),
            times: times_of(&likely),
            has_large_frames: median(stream.pieces.iter().map(|piece| piece.bytes.into()))
                >= Some(LARGE_BYTES.into()),
            ms_per_byte: ms_per_byte(stream.pieces, &likely, &stream.places),
            stream,
            likely,
            suspects,
            seen,
        }
    }

    /// The likely one first.
    pub fn all(&self) -> impl Iterator<Item = &History> {
        [&self.likely].into_iter().chain(self.others.iter().map(|(_, history)| history))
    }
}

/// The ways in which TCP may have held more, or less, than it seems to have.
fn about_the_path(
    likely: &History,
    suspects: &[usize],
    plain: Theory,
) -> impl Iterator<Item = Theory> + use<> {
    // One unseen loss is plausible; many, with no loss ever seen, are not. So a claim must survive the worst one.
    let gap = |place: usize| likely.times[place].sent - likely.times[place - 1].sent;
    let worst =
        suspects.iter().copied().filter(|place| *place > 0).max_by(|&a, &b| gap(a).total_cmp(&gap(b)));
    let has_batches = likely.batches.len() < likely.times.len();
    let theories = [
        (worst.is_some(), Theory { unseen_loss: worst, ..plain }),
        (suspects.first() == Some(&0), Theory { unseen_loss: Some(0), lean: -1.0, ..plain }),
        (likely.held[0] || has_batches, Theory { lean: -1.0, ..plain }),
        (likely.held.contains(&true), Theory { lean: 1.0, ..plain }),
    ];
    theories.into_iter().filter_map(|(fits, theory)| fits.then_some(theory))
}

/// The ways in which a buffer may have.
fn about_buffers(stream: &Stream, likely: &History, plain: Theory) -> impl Iterator<Item = Theory> + use<> {
    let batches = &likely.batches;
    let has_unshown_hold =
        batches.iter().zip(&likely.is_buffered).any(|(batch, shown)| batch.len > 1 && !shown);
    let full = batches::usual_batch(batches);
    let like_full = batches.iter().filter(|batch| batch.len.abs_diff(full) <= full / 5).count();
    let waits_to_fill = full > 1 && 3 * like_full >= 2 * batches.len();
    let ends_late = matches!(batches[..], [.., before, last]
        if !likely.held[last.first] && likely.pace.is_none_or(|pace| last.end - before.end > pace * last.len as f64 * PAUSE));
    let ends_with_much =
        batches[batches.len() - 1].len > 1 || stream.pieces[stream.pieces.len() - 1].bytes >= LARGE_BYTES;

    let through_pauses = Waiting { through_pauses: true, ..Waiting::default() };
    let at_the_end = Waiting { at_the_end: true, ..Waiting::default() };
    let theories = [
        (has_unshown_hold, Theory { all_held: true, ..plain }),
        (waits_to_fill, Theory { all_held: true, waiting: through_pauses, ..plain }),
        (ends_late && ends_with_much, Theory { waiting: at_the_end, ..plain }),
        (stream.may_be_nagled, Theory { evenly_made: true, ..plain }),
        (
            stream.is_nagled && !batches::fit_a_pace(batches, likely.pace),
            Theory { made_in_steps: true, ..plain },
        ),
    ];
    theories.into_iter().filter_map(|(fits, theory)| fits.then_some(theory))
}

fn ms_per_byte(pieces: &[Piece], history: &History, places: &[usize]) -> Option<f64> {
    let bytes = |batch: &Batch| {
        let [from, to] =
            [batch.first, batch.first + batch.len].map(|place| places.partition_point(|at| *at < place));
        pieces[from..to].iter().map(|piece| f64::from(piece.bytes)).sum::<f64>().max(1.0)
    };
    let free = history
        .batches
        .windows(2)
        .filter(|pair| !history.held[pair[0].first] && !history.held[pair[1].first]);
    // A lone gap may be the very pause that is in question.
    median(free.map(|pair| (pair[1].end - pair[0].end) / bytes(&pair[1])))
        .filter(|_| history.batches.len() > 2)
}

/// Shares of a stream's jitter. Round trips that vary by more explain it, and those that vary by less cannot.
const UNEVEN_PATH: f64 = 0.8;
const EVEN_PATH: f64 = 0.3;
