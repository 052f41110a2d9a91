use super::*;
use crate::trace::IpTag;
use crate::units::Tick;

struct Peer {
    connection: Connection,
    now: f64,
    seq: u32,
    ack: u32,
    id: u16,
    room: u32,
}

impl Peer {
    fn new() -> Self {
        Self {
            connection: Connection::new(Time(0), false),
            now: 0.0,
            seq: u32::MAX - 5000,
            ack: 0,
            id: 1,
            room: 60_000,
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
            packets: 1,
        };
        self.connection.on_event(at, Some(20.0));
        self.connection.on_segment(Arrival {
            at,
            segment,
            ack: Seq(self.ack),
            expected: seq,
            window_end: Seq(self.seq.wrapping_add(self.room)),
        });
        self.seq = self.seq.wrapping_add(len);
        self
    }

    fn tokens(&mut self, count: usize) -> &mut Self {
        (0..count).fold(self, |peer, _| peer.send(40.0, 200))
    }

    /// After an idle time: a request, headers, a long think, and an answer.
    fn exchange(&mut self, idle_ms: f64) -> &mut Self {
        self.ack += 500;
        self.send(idle_ms, 0).send(300.0, 400).send(2000.0, 200).send(8000.0, 200).tokens(50)
    }

    fn stalls(&self) -> Vec<(f64, Cause)> {
        self.connection.summary().stalls.iter().map(|stall| (stall.duration_ms, stall.cause)).collect()
    }
}

#[test]
fn idle_time_thinking_pings_and_a_farewell_are_no_stalls() {
    let mut peer = Peer::new();
    peer.exchange(0.0).exchange(2000.0).send(30_000.0, 39).exchange(60_000.0).send(3000.0, 210);
    peer.connection.on_end(Some(TcpEnd::Fin));
    assert_eq!((peer.stalls(), peer.connection.summary().jitter_source), (vec![], Some(Cause::None)));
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
    let summary = peer.send(2000.0, 200).tokens(30).connection.summary();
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
        most_held = most_held.max(peer.connection.stretch.held());
    }
    let summary = peer.connection.summary();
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
