use super::context::Context;
use super::flow::Flow;
use super::packet::Fate;
use super::upload::Upload;
use crate::model::{IpTag, Offset, Segment, Seq, Tick, Time};

/// A segment that left at `sent` ms and took `delay` ms.
#[derive(Clone, Copy)]
struct Wire {
    start: u32,
    len: u32,
    sent: f64,
    delay: f64,
    id: u16,
}

#[derive(Clone, Copy)]
struct Sender {
    first_seq: u32,
    first_tick: u32,
    ticks_per_ms: Option<f64>,
    first_id: Option<u16>,
}

const LINUX: Sender = Sender { first_seq: 7, first_tick: 9, ticks_per_ms: Some(1.0), first_id: Some(5) };

fn even(count: u16) -> Vec<Wire> {
    (0..count)
        .map(|n| Wire { start: u32::from(n) * 100, len: 100, sent: f64::from(n) * 40.0, delay: 10.0, id: n })
        .collect()
}

fn flow(wires: &[Wire], sender: Sender) -> Flow {
    let mut segments: Vec<(Time, Segment)> = wires
        .iter()
        .map(|wire| {
            let tick = |rate: f64| Tick(sender.first_tick.wrapping_add((wire.sent * rate) as u32));
            let segment = Segment {
                seq: Seq(sender.first_seq.wrapping_add(wire.start)),
                len: wire.len,
                tsval: sender.ticks_per_ms.map(tick),
                ip: IpTag::Id(sender.first_id.map_or(0, |first| first.wrapping_add(wire.id))),
                ..Segment::default()
            };
            (Time(0).plus_ms(wire.sent + wire.delay), segment)
        })
        .collect();
    segments.sort_by_key(|(at, _)| *at);
    let first_seq = Seq(sender.first_seq);
    Flow::new(segments, Context { first_seq, rtt_ms: 20.0, keepalive: true, ..Context::default() })
}

fn fate(flow: &Flow, end: u64) -> Fate {
    flow.packets[flow.carriers(Offset(end - 1)..Offset(end)).unwrap().last].fate
}

#[test]
fn readiness_matches_a_byte_by_byte_model_under_splitting_reordering_duplication_and_wrap() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..300 {
        let wires: Vec<Wire> = (0..rng.u16(1..60))
            .map(|id| {
                let (start, sent) = (rng.u32(..300).saturating_sub(20), f64::from(id));
                Wire { start, len: rng.u32(..60), sent, delay: f64::from(rng.u32(..50)), id }
            })
            .collect();
        let sender =
            Sender { first_seq: u32::MAX - rng.u32(..400), first_tick: u32::MAX - rng.u32(..60), ..LINUX };
        let flow = flow(&wires, sender);

        let mut ready = Some(0.0_f64);
        for byte in 0..400 {
            let copies = wires.iter().filter(|wire| (wire.start..wire.start + wire.len).contains(&byte));
            let first = copies.map(|wire| wire.sent + wire.delay).reduce(f64::min);
            ready = ready.zip(first).map(|(earlier, first)| earlier.max(first));
            assert_eq!(flow.ready(Offset(u64::from(byte) + 1)), ready, "byte {byte}");
        }
    }
}

#[test]
fn the_clock_is_found_at_any_rate_across_its_wrap() {
    let mut rng = fastrand::Rng::with_seed(3);
    for rate in [0.1, 0.25, 0.3, 1.0, 1.005, 8.0, 1000.0] {
        let mut wires = even(80);
        wires.iter_mut().for_each(|wire| wire.delay += rng.f64() * 30.0);
        let sender =
            Sender { ticks_per_ms: Some(rate), first_tick: u32::MAX - (rate * 900.0) as u32, ..LINUX };
        let tick_ms = flow(&wires, sender).tick_ms.unwrap();
        assert!((tick_ms * rate - 1.0).abs() < 0.004, "{rate} per ms gave a tick of {tick_ms} ms");
    }
}

#[test]
fn absent_frozen_or_random_stamps_give_no_clock() {
    assert_eq!(flow(&even(50), Sender { ticks_per_ms: None, ..LINUX }).tick_ms, None);
    assert_eq!(flow(&even(50), Sender { ticks_per_ms: Some(0.0), ..LINUX }).tick_ms, None);
    let mut rng = fastrand::Rng::with_seed(4);
    let mut wires = even(50);
    for wire in &mut wires {
        let stamp = rng.f64() * 2e9;
        (wire.sent, wire.delay) = (stamp, wire.sent - stamp);
    }
    assert_eq!(flow(&wires, LINUX).tick_ms, None);
}

#[test]
fn an_overtaken_segment_is_not_a_loss() {
    let mut wires = even(20);
    wires[5].delay = 100.0;
    for sender in [LINUX, Sender { first_id: None, ..LINUX }] {
        assert_eq!(flow(&wires, sender).losses, 0);
    }
}

#[test]
fn a_hole_that_a_later_copy_fills_is_a_loss_across_the_wrap_of_ids() {
    let mut wires = even(20);
    wires[7..].iter_mut().for_each(|wire| wire.id += 1);
    wires[5] = Wire { sent: 265.0, id: 7, ..wires[5] };
    for first_id in [Some(65_530), None] {
        let flow = flow(&wires, Sender { first_id, ..LINUX });
        assert_eq!((flow.losses, flow.ids_count), (1, first_id.is_some()));
        assert!(matches!(fate(&flow, 600), Fate::Resent { .. }));
        assert_eq!(flow.ready(Offset(700)), Some(275.0));
    }
}

#[test]
fn a_needless_second_copy_is_not_a_loss() {
    let mut wires = even(20);
    wires[7..].iter_mut().for_each(|wire| wire.id += 1);
    wires.push(Wire { sent: 265.0, id: 7, ..wires[5] });
    wires[5].delay = 200.0;
    let flow = flow(&wires, LINUX);
    assert_eq!((flow.losses, fate(&flow, 600)), (0, Fate::First));
}

#[test]
fn a_late_last_segment_is_judged_by_its_id_or_left_unproven() {
    let mut wires = even(20);
    wires[19].sent += 230.0;
    assert_eq!(fate(&flow(&wires, LINUX), 2000), Fate::First);
    wires[19].id += 1;
    assert!(matches!(fate(&flow(&wires, LINUX), 2000), Fate::Resent { .. }));
    assert_eq!(fate(&flow(&wires, Sender { first_id: None, ..LINUX }), 2000), Fate::Unproven);
}

#[test]
fn a_counter_that_other_flows_share_is_not_trusted() {
    let mut wires = even(40);
    for from in [8, 20, 31] {
        wires[from..].iter_mut().for_each(|wire| wire.id += 3);
    }
    assert!(!flow(&wires, LINUX).ids_count);
}

#[test]
fn an_ack_from_beyond_what_we_hold_shows_undelivered_bytes() {
    let mut wires = even(10);
    wires.push(Wire { start: 1500, len: 0, sent: 1400.0, delay: 10.0, id: 18 });
    assert_eq!(flow(&wires, LINUX).undelivered(), 500);
}

/// The network's share of a request of `bytes` that is written at 0 ms, and the part of it that went on losses. Each ACK has
/// its time, its number and its window.
fn upload(bytes: u64, retransmits: &[f64], acks: &[(f64, u32, u16)], dsack: bool) -> (f64, f64) {
    let segment = |ack: u32, window: u16| Segment { ack: Seq(ack), window, dsack, ..Segment::default() };
    let segments = acks.iter().map(|&(ms, ack, window)| (Time(0).plus_ms(ms), segment(ack, window)));
    let flow =
        Flow::new(segments, Context { rtt_ms: 20.0, own_first_seq: Some(Seq(0)), ..Context::default() });
    let upload = Upload {
        written: 0.0,
        bytes: Some(0..bytes),
        retransmits: retransmits.into(),
        hello: None,
        connect_ms: None,
    };
    let delivery = upload.delivery(&flow, 9000.0).unwrap();
    (delivery.network_ms, delivery.lost_ms)
}

#[test]
fn a_delayed_ack_is_not_the_networks_and_a_lost_request_is() {
    assert_eq!(upload(500, &[], &[(200.0, 500, 9)], false), (20.0, 0.0));
    assert_eq!(upload(500, &[220.0, 660.0, 1540.0], &[(1600.0, 500, 9)], false), (1560.0, 1540.0));
}

#[test]
fn a_request_that_came_twice_had_not_been_lost() {
    assert_eq!(upload(500, &[220.0, 660.0], &[(680.0, 500, 9)], true), (20.0, 0.0));
}

#[test]
fn a_long_upload_is_the_networks_but_for_the_time_that_the_peers_window_was_closed() {
    let flights = [(20.0, 14_000, 9), (40.0, 42_000, 9), (60.0, 98_000, 9), (80.0, 100_000, 9)];
    assert_eq!(upload(100_000, &[], &flights, false).0, 80.0);
    let held = [
        (20.0, 14_000, 9),
        (40.0, 42_000, 0),
        (3040.0, 42_000, 9),
        (3060.0, 98_000, 9),
        (3080.0, 100_000, 9),
    ];
    assert_eq!(upload(100_000, &[1000.0], &held, false), (80.0, 0.0));
}

#[test]
fn a_slow_reader_is_not_the_network_though_its_window_never_closes() {
    let reads = (1..=20u32).map(|n| (f64::from(n) * 60.0 - 40.0, n * 50_000, if n == 1 { 500 } else { 100 }));
    let (network_ms, _) = upload(1_000_000, &[], &reads.collect::<Vec<_>>(), false);
    assert_eq!(network_ms, 120.0, "of 1,160");
}
