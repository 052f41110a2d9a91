use super::{Attribution, Piece, attribute, split_first_token};
use crate::model::FirstTokenSource::{self, Buffer, Network, Server};
use crate::model::{Cause, FirstTokenSplit, IpTag, Offset, Segment, Seq, Tick, Time};
use crate::tcp::{Context, Delivery, Flow};

const RTT: f64 = 20.0;

/// A Linux sender on an even path. Its clock counts from when the request was written.
#[derive(Clone, Default)]
struct Sender {
    now: f64,
    end: u32,
    id: u16,
    segments: Vec<(Time, Segment)>,
    pieces: Vec<Piece>,
}

impl Sender {
    /// It has answered the request with its headers.
    fn new() -> Self {
        let mut sender = Self { now: RTT, id: 1, ..Self::default() };
        (0..4).for_each(|_| sender.segment(100));
        sender
    }

    fn segment(&mut self, len: u32) {
        // We acknowledge at once, and it echoes the latest ACK that has reached it.
        let heard = self.segments.iter().map(|(at, _)| at.ms_since(Time(0))).rfind(|at| at + RTT <= self.now);
        let (tsval, tsecr) = (Some(Tick(self.now as u32)), Some(Tick(heard.unwrap_or(0.0) as u32)));
        let segment =
            Segment { seq: Seq(self.end), len, tsval, tsecr, ip: IpTag::Id(self.id), ..Segment::default() };
        self.segments.push((Time(0).plus_ms(self.now), segment));
        (self.end, self.id) = (self.end + len, self.id + 1);
    }

    /// One write, with a frame for each size of text.
    fn write(mut self, after_ms: f64, texts: &[u32]) -> Self {
        self.now += after_ms;
        self.segment(texts.iter().map(|text| 150 + text).sum());
        for &bytes in texts {
            self.pieces
                .push(Piece { bytes, ..Piece::new(self.pieces.len(), Offset(self.end.into()), self.now) });
        }
        self
    }

    /// One segment into which TCP has joined this many writes of a token each.
    fn backlog(self, after_ms: f64, count: usize) -> Self {
        let mut sender = self.write(after_ms, &vec![4; count]);
        sender
            .pieces
            .iter_mut()
            .rev()
            .zip(0..count as u64)
            .for_each(|(piece, later)| piece.end.0 -= later * 154);
        sender
    }

    fn tokens(self, count: usize, gap_ms: f64) -> Self {
        (0..count).fold(self, |sender, _| sender.write(gap_ms, &[4]))
    }

    fn batches(self, gap_ms: f64, sizes: impl IntoIterator<Item = usize>) -> Self {
        sizes.into_iter().fold(self, |sender, size| sender.write(gap_ms, &vec![4; size]))
    }

    fn lose(mut self, packets: u16) -> Self {
        self.id += packets;
        self
    }

    fn edit(mut self, change: impl Fn(usize, &mut Segment)) -> Self {
        self.segments.iter_mut().enumerate().for_each(|(n, (_, segment))| change(n, segment));
        self
    }

    fn without_clock(self) -> Self {
        self.edit(|_, segment| (segment.tsval, segment.tsecr) = (None, None))
    }

    fn flow(&self) -> Flow {
        Flow::new(self.segments.clone(), Context { rtt_ms: RTT, keepalive: true, ..Context::default() })
    }

    fn judged(&self) -> Attribution {
        attribute(&self.pieces, Some(&self.flow()))
    }

    fn stalls(&self) -> Vec<Cause> {
        self.judged().stalls.iter().map(|stall| stall.cause).collect()
    }

    fn first_token(&self) -> ([Option<f64>; 3], FirstTokenSource) {
        let delivery = Delivery { network_ms: RTT, lost_ms: 0.0, doubt_ms: 0.0 };
        let (FirstTokenSplit { network, buffer, server }, source) =
            split_first_token(&self.judged().openings, 0.0, delivery);
        ([network, buffer, server].map(|ms| ms.map(f64::round)), source)
    }
}

fn steps(count: usize) -> Vec<usize> {
    let mut rng = fastrand::Rng::with_seed(5);
    (0..count).map(|_| rng.usize(1..=5)).collect()
}

#[test]
fn a_first_token_with_no_backlog_waited_for_the_server() {
    let sender = Sender::new().write(3000.0, &[4]).tokens(30, 25.0);
    assert_eq!(sender.first_token(), ([Some(20.0), Some(0.0), Some(3000.0)], Server));
    assert_eq!(sender.without_clock().first_token().1, Server);
}

#[test]
fn a_backlog_shows_how_long_the_first_token_was_held_whether_or_not_it_is_one_frame() {
    for opening in [vec![4; 41], vec![4 * 41]] {
        let sender = Sender::new().write(1300.0, &opening).tokens(30, 25.0);
        assert_eq!(sender.first_token(), ([Some(20.0), Some(1000.0), Some(300.0)], Buffer));
    }
}

#[test]
fn an_answer_that_comes_at_once_cannot_part_buffer_from_server() {
    for answer in [vec![4; 80], vec![320]] {
        assert_eq!(
            Sender::new().write(3000.0, &answer).first_token(),
            ([Some(20.0), None, None], FirstTokenSource::Unknown)
        );
    }
    assert_eq!(Sender::new().write(3000.0, &[2]).first_token().1, Server);
}

#[test]
fn first_tokens_that_were_lost_waited_for_the_network() {
    let recovered = Sender::new().lose(15).backlog(3300.0, 7).backlog(RTT, 7).backlog(0.0, 6);
    let goes_on = recovered.clone().tokens(20, 150.0);
    assert_eq!(goes_on.first_token(), ([Some(2850.0), Some(0.0), Some(470.0)], Network));
    assert_eq!(goes_on.judged().buffered, Some(false));
    // With no pace to count back by, the outage is still most of the wait.
    assert_eq!((recovered.first_token().1, recovered.judged().buffered), (Network, None));
}

#[test]
fn a_long_silence_that_ends_in_a_short_loss_is_not_the_networks() {
    for (lost, silence_ms) in [(1, 3500.0), (1, 8000.0), (12, 10_000.0)] {
        let sender = Sender::new().lose(lost).backlog(silence_ms, 7).backlog(RTT, 7).backlog(0.0, 6);
        assert_eq!(sender.first_token().1, FirstTokenSource::Unknown, "{lost} in {silence_ms}");
    }
}

#[test]
fn a_decoders_steps_are_not_called_a_buffer() {
    let judged = Sender::new().batches(45.0, steps(30)).judged();
    assert_eq!((judged.source, judged.buffered, judged.jitter.buffer), (Some(Cause::Unknown), None, None));
    let paused = Sender::new().batches(45.0, steps(15)).write(2000.0, &[4; 5]).batches(45.0, steps(15));
    assert_eq!((paused.judged().source, paused.stalls()), (Some(Cause::Generation), vec![Cause::Generation]));
}

#[test]
fn each_kind_of_evidence_shows_a_buffer() {
    let long_holds = Sender::new().batches(200.0, steps(30));
    let large_batches = Sender::new().batches(60.0, [9, 8, 10, 8, 9, 9]);
    let waits_for_acks = Sender::new().batches(RTT, [4; 20]);
    let mut byte_limit = Sender::new();
    for n in 0..12 {
        byte_limit = byte_limit.write(60.0, if n % 2 == 0 { &[30; 5] } else { &[0; 6] });
    }
    for sender in [long_holds, large_batches, waits_for_acks, byte_limit] {
        assert_eq!((sender.judged().source, sender.judged().buffered), (Some(Cause::Buffer), Some(true)));
    }
}

#[test]
fn one_large_frame_after_a_silence_is_a_backlog_and_a_small_one_ends_a_pause() {
    let resumed = |text: u32| Sender::new().tokens(20, 20.0).write(2000.0, &[text]).tokens(20, 20.0);
    assert_eq!(
        (resumed(400).stalls(), resumed(400).judged().source),
        (vec![Cause::Buffer], Some(Cause::Buffer))
    );
    assert_eq!(resumed(4).stalls(), [Cause::Generation]);
    // A backlog that ends the answer can have waited long after it was made.
    assert_eq!(Sender::new().tokens(20, 20.0).write(2000.0, &[4; 20]).stalls(), [Cause::Buffer]);
}

#[test]
fn a_gap_that_a_large_frame_took_to_make_has_no_cause() {
    let frames = |gaps: &[f64]| gaps.iter().fold(Sender::new(), |sender, gap| sender.write(*gap, &[100]));
    assert_eq!(frames(&[300.0, 1200.0, 1200.0]).stalls(), [Cause::Unknown; 2]);
    assert_eq!(frames(&[300.0, 200.0, 200.0, 2000.0, 200.0, 200.0]).stalls(), [Cause::Generation]);
}

#[test]
fn jitter_has_no_source_under_ten_gaps() {
    assert_eq!(
        [10, 11].map(|count| Sender::new().tokens(count, 20.0).judged().source),
        [None, Some(Cause::None)]
    );
}

#[test]
fn a_merged_segment_that_does_not_say_so_is_no_loss() {
    let sender =
        Sender::new().tokens(20, 20.0).write(20.0, &[2400]).lose(1).write(600.0, &[4]).tokens(20, 20.0);
    assert_eq!((sender.flow().losses, sender.judged().jitter.network), (0, Some(0.0)));
    assert_eq!(Sender::new().tokens(20, 20.0).lose(1).write(600.0, &[4]).flow().losses, 1);
}

#[test]
fn an_unanswered_keepalive_proves_no_loss() {
    let sender = Sender::new().tokens(20, 20.0).write(3500.0, &[4]).tokens(20, 20.0);
    let sender = sender.edit(|_, segment| segment.ip = IpTag::Id(0));
    assert_eq!((sender.flow().losses, sender.stalls()), (0, vec![Cause::Generation]));
}

#[test]
fn one_segment_without_a_timestamp_does_not_spoil_the_clock() {
    let sender = Sender::new().tokens(30, 20.0).edit(|n, segment| _ = segment.tsval.take_if(|_| n == 9));
    assert_eq!((sender.flow().tick_ms, sender.judged().jitter.network), (Some(1.0), Some(0.0)));
}

#[test]
fn without_timestamps_holes_shared_segments_and_pings_still_show_a_cause() {
    let source = |sender: &Sender, pings: Option<f64>| {
        let mut flow = sender.clone().without_clock().flow();
        flow.path_jitter_ms = pings.map(|ms| (ms, ms));
        attribute(&sender.pieces, Some(&flow)).source.unwrap()
    };
    let mut overtaken = Sender::new().tokens(40, 20.0);
    overtaken.segments[20].0 = overtaken.segments[20].0.plus_ms(210.0);
    overtaken.segments.sort_by_key(|(at, _)| *at);
    assert_eq!(source(&overtaken, None), Cause::Network);
    assert_eq!(source(&Sender::new().batches(320.0, [8; 10]), None), Cause::Buffer);

    let uneven = (0..20).fold(Sender::new(), |sender, _| sender.write(55.0, &[4]).write(25.0, &[4]));
    let found = [None, Some(0.2), Some(15.0)].map(|pings| source(&uneven, pings));
    assert_eq!(found, [Cause::Unknown, Cause::Generation, Cause::Network]);
}
