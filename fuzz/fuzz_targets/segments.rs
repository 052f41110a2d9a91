//! Reassembly, the clock fit, loss and attribution, on segments that a hostile peer could send.
#![no_main]

use probe_core::model::{IpTag, Offset, Segment, Seq, Tick, Time};
use probe_core::tcp::{Context, Flow, Upload};
use probe_core::timing::{Piece, attribute, split_first_token};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let first_seq = Seq(u32::MAX - 300);
    let (mut at, mut seq, mut tick, mut id) = (Time(0), first_seq.0, u32::MAX - 500, 65_500u16);
    // Each field is a departure from a well-behaved sender, so that zeros make a valid flow.
    let segments = input.as_chunks().0.iter().map(|&[wait, jump, len, drift, skip, flags]: &[u8; 6]| {
        let scale = if flags & 1 == 0 { 1 } else { 1 << (flags >> 3) };
        let wait = u32::from(wait).pow(2) / 16;
        at = at.plus_ms(wait.into());
        tick = tick.wrapping_add(wait).wrapping_add_signed(i32::from(drift as i8).wrapping_mul(scale));
        id = id.wrapping_add_signed(1 + i16::from(skip as i8));
        let start = seq.wrapping_add_signed(i32::from(jump as i8).wrapping_mul(scale));
        seq = start.wrapping_add(len.into());
        let ip = if flags & 2 == 0 { IpTag::Id(id) } else { IpTag::FlowLabel(skip.into()) };
        (
            at,
            Segment {
                seq: Seq(start),
                len: len.into(),
                tsval: (flags & 4 == 0).then_some(Tick(tick)),
                ip,
                tsecr: (flags & 4 == 0).then_some(Tick(tick.wrapping_sub(jump.into()))),
                ack: Seq(u32::from(skip) * wait),
                window: drift.into(),
                ..Segment::default()
            },
        )
    });
    let context = Context {
        first_seq,
        rtt_ms: 20.0,
        keepalive: true,
        own_first_seq: Some(Seq(0)),
        ..Context::default()
    };
    let flow = Flow::new(segments, context);

    let ends = (1..400).map(|n| Offset(n * 40));
    let pieces: Vec<Piece> = ends
        .enumerate()
        .map_while(|(index, end)| {
            let bytes = u32::from(input[index % input.len()]).pow(2) / 64;
            Some(Piece { bytes, ..Piece::new(index, end, flow.ready(end)?) })
        })
        .collect();
    let found = attribute(&pieces, Some(&flow));
    assert!(found.jitter.parts().iter().all(|(_, part)| part.is_none_or(|ms| ms.is_finite() && ms >= 0.0)));
    assert!(found.times.windows(2).all(|pair| pair[0].arrived <= pair[1].arrived));
    assert!(found.times.iter().all(|times| times.generated.is_finite() && times.generated <= times.sent));

    let upload = Upload {
        written: 0.0,
        bytes: Some(0..900),
        retransmits: vec![200.0, 600.0],
        hello: None,
        connect_ms: None,
    };
    if let Some((first, delivery)) = found.times.first().zip(upload.delivery(&flow, f64::MAX)) {
        let parts = split_first_token(&found.openings, 0.0, delivery).0.parts();
        assert!(
            parts.iter().all(|(_, part)| part.is_none_or(|ms| (0.0..=first.arrived + 0.001).contains(&ms)))
        );
    }
});
