use super::arrival::Arrival;
use super::connection::{Summary, WatchedConnection};
use super::requests::RequestState;
use crate::model::{Cause, IpTag, Segment, Seq, TcpEnd, Tick, Time};

struct Peer {
    connection: WatchedConnection,
    now: f64,
    seq: u32,
    ack: u32,
    id: u16,
    room: u32,
    /// What the client waits for, while there is a hole.
    expected: Option<u32>,
}

impl Peer {
    fn new() -> Self {
        Self {
            connection: WatchedConnection::new(Time(0), false),
            now: 0.0,
            seq: u32::MAX - 5000,
            ack: 0,
            id: 1,
            room: 60_000,
            expected: None,
        }
    }

    fn send(&mut self, after_ms: f64, len: u32) -> &mut Self {
        self.connection.on_tick(Time(0).plus_ms(self.now + after_ms));
        (self.now, self.id) = (self.now + after_ms, self.id.wrapping_add(1));
        let (at, seq) = (Time(0).plus_ms(self.now), Seq(self.seq));
        let segment = Segment {
            seq,
            len,
            tsval: Some(Tick(self.now as u64 as u32)),
            ip: IpTag::Id(self.id),
            ack: Seq(self.ack),
            ..Segment::default()
        };
        self.connection.on_event(at, Some(20.0));
        self.connection.on_segment(Arrival {
            at,
            segment,
            expected: self.expected.map_or(seq, Seq),
            window_end: Seq(self.seq.wrapping_add(self.room)),
        });
        self.seq = self.seq.wrapping_add(len);
        self
    }

    /// The agent ticks all the while.
    fn idle(&mut self, ms: f64) -> &mut Self {
        (0..ms as u32)
            .step_by(200)
            .for_each(|step| self.connection.on_tick(Time(0).plus_ms(self.now + f64::from(step))));
        self.now += ms;
        self
    }

    /// The peer acknowledges so many bytes.
    fn ask(&mut self, after_ms: f64, bytes: u32) -> &mut Self {
        self.ack += bytes;
        self.send(after_ms, 0)
    }

    fn tokens(&mut self, count: usize) -> &mut Self {
        (0..count).fold(self, |peer, _| peer.send(40.0, 200))
    }

    /// After an idle time: a request, headers, a long think, and an answer.
    fn exchange(&mut self, idle_ms: f64) -> &mut Self {
        self.ack += 500;
        self.send(idle_ms, 0).send(300.0, 400).send(2000.0, 200).send(8000.0, 200).tokens(50)
    }

    fn summary(&self) -> Summary {
        self.connection.summary(jiff::Timestamp::UNIX_EPOCH, Time(0).plus_ms(self.now))
    }

    fn stalls(&self) -> Vec<(f64, Cause)> {
        self.summary().stalls.iter().map(|timed| (timed.stall.duration_ms, timed.stall.cause)).collect()
    }
}

#[test]
fn idle_time_thinking_pings_and_a_farewell_are_no_stalls() {
    let mut peer = Peer::new();
    peer.exchange(0.0).exchange(2000.0).send(30_000.0, 39).exchange(60_000.0).send(3000.0, 210);
    peer.connection.on_end(Some(TcpEnd::Fin));
    assert_eq!((peer.stalls(), peer.summary().jitter_source), (vec![], Some(Cause::None)));
}

#[test]
fn a_pause_inside_a_response_is_a_stall_however_long() {
    let mut peer = Peer::new();
    peer.exchange(0.0).send(1500.0, 200).tokens(30).send(20_000.0, 200).tokens(30);
    assert_eq!(peer.stalls(), [(1500.0, Cause::Generation), (20_000.0, Cause::Generation)]);
}

#[test]
fn nothing_is_claimed_across_lost_events() {
    let mut peer = Peer::new();
    peer.exchange(0.0);
    (peer.seq, peer.id) = (peer.seq.wrapping_add(10_000), peer.id + 50);
    peer.connection.on_lost_events(50);
    let summary = peer.send(2000.0, 200).tokens(30).summary();
    assert_eq!(
        (summary.stall_count, summary.tcp.inbound_losses, summary.tcp.lost_events),
        (0, Some(0), Some(50))
    );
}

#[test]
fn a_connection_that_lives_for_days_keeps_little_and_counts_all() {
    let mut peer = Peer::new();
    let (mut stalls, mut most_held) = (0, 0);
    for _ in 0..300 {
        peer.tokens(400).send(900_000.0, 200).tokens(400);
        stalls += peer.connection.take_news().iter().map(|news| news.stalls.len()).sum::<usize>();
        most_held = most_held.max(peer.connection.window.held());
    }
    let summary = peer.summary();
    assert!(summary.timing_ms.total > 3.0 * 86_400_000.0 && most_held <= 4096 && stalls >= 299);
    assert_eq!((summary.stall_count, summary.stalls.len()), (300, 100));
}

#[test]
fn a_late_or_split_farewell_a_small_request_and_large_pings_are_no_stalls() {
    let mut peer = Peer::new();
    peer.exchange(0.0).send(7000.0, 200).send(6000.0, 0).exchange(1000.0).ack += 46;
    (0..5)
        .fold(peer.send(3000.0, 300), |peer, _| peer.send(1200.0, 100))
        .tokens(30)
        .send(2000.0, 150)
        .send(2.0, 150);
    peer.connection.on_end(Some(TcpEnd::Fin));
    assert_eq!(peer.stalls(), []);
}

#[test]
fn a_client_that_stops_reading_is_not_the_relays_stall() {
    let mut peer = Peer::new();
    peer.exchange(0.0).room = 200;
    peer.tokens(1).room = 60_000;
    assert_eq!(peer.send(3000.0, 1400).tokens(30).stalls(), []);
}

#[test]
fn a_flush_at_the_very_end_is_a_stall() {
    let mut peer = Peer::new();
    peer.exchange(0.0).send(3000.0, 2000).connection.on_end(Some(TcpEnd::Fin));
    assert_eq!(peer.stalls().len(), 1);
}

#[test]
fn an_idle_connection_counts_a_lost_last_segment_once() {
    let mut peer = Peer::new();
    peer.exchange(0.0).id += 1;
    (0..3).fold(peer.send(300.0, 30), |peer, _| peer.send(100.0, 0));
    peer.idle(60_000.0).connection.take_news();
    assert!(peer.idle(60_000.0).connection.take_news().is_empty());
    assert_eq!(peer.send(1000.0, 30).summary().tcp.inbound_losses, Some(1));
}

#[test]
fn many_pings_are_no_loss_and_hide_no_stall() {
    for (pings, gap_ms) in [(40, 6000.0), (16, 1000.0), (600, 100.0)] {
        let mut peer = Peer::new();
        (0..pings).fold(peer.exchange(0.0), |peer, _| peer.idle(gap_ms).send(0.0, 39));
        peer.idle(6000.0).tokens(30);
        assert_eq!(peer.stalls(), [(f64::from(pings) * gap_ms + 6040.0, Cause::Generation)]);
        assert_eq!(peer.summary().tcp.inbound_losses, Some(0));
    }
}

#[test]
fn thinking_after_a_long_opening_is_neither_a_stall_nor_jitter() {
    for think_ms in [600.0, 10_000.0] {
        let mut peer = Peer::new();
        // Session tickets and headers, two events that echo a large request, and two small ones.
        peer.send(0.0, 500).send(300.0, 400);
        for _ in 0..2 {
            (0..14).fold(&mut peer, |peer, _| peer.send(3.0, 1448)).send(3.0, 700);
        }
        peer.send(5.0, 250).send(5.0, 250).idle(think_ms).tokens(50);
        assert_eq!((peer.stalls(), peer.summary().jitter_source), (vec![], Some(Cause::None)));
    }
}

#[test]
fn a_segment_that_arrived_unseen_is_no_loss() {
    let mut peer = Peer::new();
    peer.exchange(0.0);
    (peer.seq, peer.id) = (peer.seq.wrapping_add(200), peer.id + 1);
    peer.tokens(30).send(1500.0, 200).tokens(30);
    assert_eq!(peer.stalls(), [(1500.0, Cause::Generation)]);
    assert_eq!(peer.summary().tcp.inbound_losses, Some(0));
}

#[test]
fn a_long_outage_behind_a_hole_is_the_networks_stall() {
    let mut peer = Peer::new();
    let hole = peer.exchange(0.0).seq;
    (peer.seq, peer.id, peer.expected) = (hole.wrapping_add(200), peer.id + 1, Some(hole));
    let after = peer.tokens(5).idle(8000.0).seq;
    (peer.seq, peer.id) = (hole, peer.id + 5);
    peer.send(0.0, 200);
    (peer.seq, peer.expected) = (after, None);
    assert_eq!(peer.tokens(30).stalls(), [(8200.0, Cause::Network)]);
}

#[test]
fn a_stream_that_is_never_calm_is_cut_all_the_same() {
    let mut peer = Peer::new();
    let held = (0..10_000).map(|_| peer.send(250.0, 200).connection.window.held());
    assert_eq!(held.max(), Some(4096));
}

#[test]
fn a_stream_of_full_segments_still_shows_its_stall() {
    let mut peer = Peer::new();
    for wait_ms in [0.0, 3000.0] {
        (0..100).fold(peer.send(wait_ms, 1448), |peer, _| peer.send(40.0, 1448));
    }
    assert_eq!(peer.stalls(), [(3000.0, Cause::Unknown)]);
}

fn source_of(segments: impl IntoIterator<Item = (f64, u32)>) -> Option<Cause> {
    let mut peer = Peer::new();
    let peer = segments.into_iter().fold(&mut peer, |peer, (after_ms, len)| peer.send(after_ms, len));
    peer.summary().jitter_source
}

#[test]
fn the_events_that_close_a_stream_are_no_jitter() {
    let tokens = || std::iter::repeat_n((100.0, 200), 40);
    let responses = [500, 500, 600, 1448, 1448, 1448, 900].map(|len| (1.0, len));
    assert_eq!(source_of(tokens().chain(responses)), Some(Cause::None));
    assert_eq!(source_of(tokens().chain([(0.0, 200), (0.0, 300)])), Some(Cause::None));
    assert_ne!(source_of(tokens().chain([(900.0, 1448), (1.0, 300)])), Some(Cause::None));
}

#[test]
fn segments_that_may_hold_several_frames_are_not_called_even_or_the_models() {
    let uneven = |len: fn(u32) -> u32| (0..60).map(move |n| (f64::from(60 + n * 37 % 50), len(n)));
    assert_eq!(source_of(uneven(|_| 380)), Some(Cause::Generation));
    assert_eq!(source_of(uneven(|_| 700)), Some(Cause::Unknown));
    assert_eq!(source_of(uneven(|n| 380 + n % 2 * 170)), Some(Cause::Unknown));
    assert_eq!(source_of(std::iter::repeat_n((120.0, 700), 60)), Some(Cause::Unknown));
}

#[test]
fn a_pause_among_compressed_frames_is_a_stall() {
    let mut peer = Peer::new();
    let small = |peer: &mut Peer| (0..30).for_each(|n| _ = peer.send(40.0, 45 + n % 7));
    small(peer.send(0.0, 0).ask(10.0, 500).send(300.0, 400));
    small(peer.idle(2000.0));
    (0..3).fold(peer.send(0.0, 90), |peer, _| peer.idle(15_000.0).send(0.0, 39));
    assert_eq!(peer.stalls(), [(2040.0, Cause::Generation)]);
    assert_eq!(peer.summary().stalls[0].at.as_millisecond(), 1510);
}

#[test]
fn each_pooled_request_has_its_row_and_one_that_hangs_says_so() {
    let mut peer = Peer::new();
    peer.connection = WatchedConnection::new(Time(0), true);
    // A TLS handshake, and tickets that come with the first request's ACK.
    peer.send(0.0, 0).ask(20.0, 517).send(2.0, 3000).ask(22.0, 900).send(0.1, 500);
    peer.send(300.0, 400).tokens(30).send(0.1, 450);
    peer.ask(4000.0, 1448)
        .ask(1.0, 1448)
        .ask(1.0, 4)
        .send(700.0, 400)
        .tokens(30)
        .send(0.1, 450)
        .idle(60_000.0);
    assert!(!peer.connection.is_hanging(Time(0).plus_ms(peer.now)));
    peer.ask(0.0, 600).send(200.0, 400).tokens(12).idle(3000.0).send(0.0, 35).idle(3000.0);
    assert!(peer.connection.is_hanging(Time(0).plus_ms(peer.now)));

    let rows = peer.summary().requests;
    let rows: Vec<_> = rows
        .iter()
        .map(|row| (row.sent_bytes, row.first_byte_ms, row.bytes, row.silence_before_end_ms, row.state))
        .collect();
    let (ended, hanging) = (RequestState::Ended, RequestState::Hanging);
    assert_eq!(
        rows,
        [
            (900, Some(320.1), 6850, 0.0, ended),
            (2900, Some(722.0), 6850, 0.0, ended),
            (600, Some(220.0), 2835, 6000.0, hanging)
        ]
    );
}

#[test]
fn the_first_token_of_a_request_that_overlaps_another_is_no_stall() {
    let (mut later, mut together) = (Peer::new(), Peer::new());
    later.exchange(0.0).ask(10.0, 300).tokens(100).idle(6000.0).tokens(50);
    together.exchange(0.0).send(0.1, 380).idle(6000.0).tokens(50);
    assert_eq!((later.stalls(), together.stalls()), (vec![], vec![]));
    assert!(later.summary().requests.last().unwrap().overlaps);
}

#[test]
fn an_early_stall_is_found_after_three_like_frames_and_a_larger_frame_after_it_may_be_its_backlog() {
    let (mut paused, mut held) = (Peer::new(), Peer::new());
    paused.ask(0.0, 500).send(300.0, 400).tokens(4).send(2000.0, 200).tokens(40);
    held.ask(0.0, 500).send(300.0, 400).tokens(4).send(2000.0, 280).tokens(40);
    assert_eq!(
        (paused.stalls(), held.stalls()),
        (vec![(2000.0, Cause::Generation)], vec![(2000.0, Cause::Unknown)])
    );
    assert_eq!(held.summary().jitter_source, Some(Cause::Unknown));
}

#[test]
fn large_batches_far_apart_are_stalls_and_held_first_tokens_are_no_even_flow() {
    let (mut batched, mut held) = (Peer::new(), Peer::new());
    batched
        .ask(0.0, 500)
        .send(300.0, 400)
        .send(3000.0, 1100)
        .send(1500.0, 1100)
        .send(1500.0, 1100)
        .send(500.0, 700);
    assert_eq!(batched.stalls(), [(1500.0, Cause::Unknown); 2]);
    held.ask(0.0, 500).send(300.0, 400).send(700.0, 1100).tokens(40);
    assert_eq!((held.stalls(), held.summary().jitter_source), (vec![], Some(Cause::Unknown)));
}
