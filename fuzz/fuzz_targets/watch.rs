//! The analysis of another program's connection, on events that a hostile peer could cause.
#![no_main]

use probe_core::model::{IpTag, Segment, Seq, Tick, Time};
use probe_core::watch::{Arrival, WatchedConnection};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut connection = WatchedConnection::new(Time(0), false);
    let (mut at, mut next, mut ack, mut tick, mut id) =
        (Time(0), u32::MAX - 300, 0u32, u32::MAX - 500, 65_500u16);
    let (mut bytes, mut stalls_told) = (0, 0);
    // Each field is a departure from a well-behaved sender, so that zeros make a valid flow.
    for &[wait, jump, len, drift, skip, flags, other, repeat] in input.as_chunks().0 {
        let scale = if flags & 1 == 0 { 1 } else { 1 << (flags >> 3) };
        let (wait, len) = (u32::from(wait).pow(2) / 8, u32::from(len).pow(2));
        match other {
            1 => connection.on_lost_events(skip.into()),
            2 => connection.on_retransmit(),
            3 => ack = ack.wrapping_add_signed(i32::from(skip as i8).wrapping_mul(scale)),
            _ => {}
        }
        // Long runs reach the limits on what a connection holds.
        for _ in 0..=repeat.saturating_sub(128) {
            at = at.plus_ms(wait.into());
            tick = tick.wrapping_add(wait).wrapping_add_signed(i32::from(drift as i8).wrapping_mul(scale));
            id = id.wrapping_add_signed(1 + i16::from(skip as i8));
            let seq = next.wrapping_add_signed(i32::from(jump as i8).wrapping_mul(scale));
            let ip = if flags & 2 == 0 { IpTag::Id(id) } else { IpTag::FlowLabel(skip.into()) };
            let segment = Segment {
                seq: Seq(seq),
                len,
                tsval: (flags & 4 == 0).then_some(Tick(tick)),
                ip,
                ack: Seq(ack),
                ..Segment::default()
            };
            let window_end = Seq(next.wrapping_add(if other == 4 { 0 } else { 1 << 20 }));
            connection.on_tick(at);
            connection.on_event(at, Some(20.0));
            connection.on_segment(Arrival { at, segment, expected: Seq(next), window_end });
            bytes += u64::from(len);
            if seq == next || other == 5 {
                next = seq.wrapping_add(len);
            }
        }
    }
    connection.on_end(None);
    connection.take_news().iter().for_each(|news| stalls_told += news.stalls.len() as u64);

    let summary = connection.summary(Default::default(), at);
    assert_eq!((summary.bytes, summary.stall_count), (bytes, stalls_told));
    assert!(
        summary.jitter_ms.parts().iter().all(|(_, part)| part.is_none_or(|ms| ms.is_finite() && ms >= 0.0))
    );
    // Stalls are apart from each other, so together they cannot outlast the connection.
    let stalled: f64 = summary.stalls.iter().map(|timed| timed.stall.duration_ms).sum();
    assert!(stalled <= summary.timing_ms.total + 1.0, "{summary:?}");
});
