//! The wait for the first token, and who closed a connection.

use super::*;
use crate::explain::Explanation;
use crate::score::{Facts, Sample};

fn chat() -> Asked {
    asked(Api::OpenaiChat)
}

/// A record whose first token took 12 s, nearly all of it at the server.
fn slow(more: Value) -> Record {
    let mut record = json!({
        "schema": 1, "id": "a", "target": "relay", "started_at": "2027-01-01T00:00:00Z", "outcome": "completed",
        "explanation": "Whole.", "timing_ms": {"first_token": 12_020.0, "headers": 12_020.0},
        "first_token_split_ms": {"network": 20.0, "buffer": 0.0, "server": 12_000.0}, "first_token_source": "server",
    });
    json_patch::merge(&mut record, &more);
    serde_json::from_value(record).unwrap()
}

fn whose(record: Record, baseline_ms: &[f64]) -> String {
    let sample = |ms: &f64| Facts::of(&slow(json!({"first_token_split_ms": {"server": ms}}))).sample();
    let baseline: Vec<Sample> = baseline_ms.iter().map(sample).collect();
    let conclusions = Explanation::new(record, &[], &baseline, None).unwrap().conclusions;
    assert!(conclusions[0].starts_with("The first token took 12.0 s (network 20 ms, server 12.0 s)"));
    conclusions[1].rsplit(". ").next().unwrap().into()
}

#[test]
fn a_slow_first_token_opens_the_explanation_and_the_baseline_parts_relay_from_provider() {
    assert_eq!(whose(slow(json!({})), &[]), "Whole.");
    assert_eq!(whose(slow(json!({})), &[400.0, 350.0, 600.0]), "So the wait was the relay's.");
    assert_eq!(whose(slow(json!({})), &[11_000.0, 9000.0]), "So the provider was slow.");
    for mixed in [&[6000.0][..], &[400.0, 350.0, 11_000.0]] {
        assert_eq!(whose(slow(json!({})), mixed), "That does not part the relay from the provider.");
    }
}

#[test]
fn a_timing_header_is_a_claim_and_covers_only_the_wait_for_the_headers() {
    let claiming =
        |ms: f64, headers: f64| slow(json!({"timing_ms": {"upstream_reported": ms, "headers": headers}}));
    assert_eq!(whose(claiming(300.0, 12_020.0), &[]), "So the wait was the relay's.");
    assert_eq!(whose(claiming(300.0, 400.0), &[]), "That does not part the relay from the provider.");
    assert!(whose(claiming(11_900.0, 12_020.0), &[]).ends_with("a relay can forge the header."));
    assert!(whose(claiming(11_900.0, 12_020.0), &[400.0]).starts_with("The two disagree"));
}

#[test]
fn each_providers_timing_header_is_read_and_nonsense_is_not() {
    let read = |name: &str, value: &str| {
        Head { headers: [(name.into(), value.into())].into(), ..Head::default() }.upstream_ms()
    };
    assert_eq!(read("openai-processing-ms", "412"), Some(412.0));
    assert_eq!(read("x-envoy-upstream-service-time", "87"), Some(87.0));
    assert_eq!(read("server-timing", "cfL4;desc=\"x\";dur=3, gfet4t7; dur=655.5"), Some(655.5));
    assert_eq!(read("server-timing", "cfRequestDuration;dur=3"), None);
    for nonsense in ["-1", "NaN", "inf", "1e99", "soon", ""] {
        assert_eq!(read("openai-processing-ms", nonsense), None, "{nonsense}");
    }
}

#[test]
fn the_speed_leaves_out_what_the_first_frame_held() {
    let asked = chat().own_prompt();
    let answer = asked.answer(vec!["word".repeat(16); 5]);
    let mut pieces: Vec<(f64, String)> =
        (1..).zip(&answer.frames).map(|(n, frame)| (f64::from(n) * 320.0, frame.clone())).collect();
    pieces.push((1600.0, asked.closing(&answer, claim("stop", 80))));
    let finding = judge(&asked.timed(&pieces));
    assert_eq!((finding.tokens.per_second, finding.jitter_source), (Some(50.0), None));
    assert!(finding.explanation.ends_with("There are too few gaps to say how even the flow was."));
}

/// The peer sends ten segments, and then a reset comes that `forge` has been at.
fn reset(forge: fn(&mut Segment)) -> Connection {
    let segment = |n: u32| {
        let (tsval, ip) = (Some(Tick(n * 20)), IpTag::Id(n as u16 + 1));
        Segment { seq: Seq(1 + n * 100), len: 100, tsval, ip, ttl: 52, ..Segment::default() }
    };
    let mut last = Segment { len: 0, ..segment(10) };
    forge(&mut last);
    let events = [(0, TcpEvent::SynAck(Seq(0)))]
        .into_iter()
        .chain((0..10).map(|n| (n, TcpEvent::Segment(segment(n)))));
    let events = events.chain([(10, TcpEvent::ResetSegment(last)), (10, TcpEvent::Reset)]);
    let events =
        events.map(|(n, what)| KernelEvent { at: Time(0).plus_ms(f64::from(n) * 20.0), what }).collect();
    let kernel = Some(KernelLog { events, ..KernelLog::default() });
    Connection {
        kernel,
        peer: Some("203.0.113.7:443".into()),
        ..chat().unanswered(Ending::Cut(Cut::Reset), 200.0)
    }
}

#[test]
fn a_reset_is_the_relays_only_if_it_carries_on_the_relays_packets() {
    assert_verdict!(judge(&reset(|_| {})), "interrupted middleware");
    let forgeries: [fn(&mut Segment); 3] =
        [|rst| rst.ttl = 61, |rst| rst.tsval = None, |rst| rst.tsval = Some(Tick(9_000_000))];
    for forge in forgeries {
        assert_verdict!(judge(&reset(forge)), "interrupted unknown");
    }
    let unseen = Connection { kernel: None, ..reset(|_| {}) };
    assert_verdict!(judge(&unseen), "interrupted unknown");
    assert_verdict!(judge(&Connection { peer: Some("[::1]:80".into()), ..unseen }), "interrupted middleware");
}

#[test]
fn a_peer_on_this_host_is_the_end_of_our_view() {
    let is_local = |peer: &str, rtt_ms: f64| {
        let path = Path { min_rtt_ms: Some(rtt_ms), ..Path::default() };
        judge(&Connection { peer: Some(peer.into()), path, ..chat().unanswered(Ending::Idle, 1.0) })
            .tcp
            .local_peer
    };
    let found = [
        is_local("127.0.0.1:15001", 0.3),
        is_local("203.0.113.7:443", 0.03),
        is_local("203.0.113.7:443", 0.9),
    ];
    assert_eq!(found, [true, true, false]);
}
