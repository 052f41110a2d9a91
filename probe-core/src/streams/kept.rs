//! What a trace keeps of a response's bytes, and what `explain` shows of them.

use super::*;
use crate::explain::{Explanation, KeptResponse};

const KEY: &str = "sk-live-0123456789abcdef";

/// The connection as it comes back from a history.
fn kept(asked: &Asked, pieces: &[(f64, impl AsRef<[u8]>)]) -> Connection {
    let mut scrubber = Scrubber::default();
    scrubber.add(KEY);
    let mut connection = asked.timed(&[]);
    let exchange = &mut connection.exchanges[0];
    let mut decoder = Decoder::new(asked.api, exchange.head.as_ref().unwrap(), &scrubber).recording();
    pieces.iter().for_each(|(ms, piece)| decoder.feed(piece.as_ref(), mark(*ms), drop).unwrap());
    let (reading, recorder) = decoder.finish(&asked.expectation);
    (exchange.body, exchange.end.mark) = (reading.into(), mark(pieces.last().unwrap().0));
    recorder.unwrap().keep_in(exchange, &scrubber);
    let stored = serde_json::to_string(&[connection]).unwrap();
    assert!(!stored.contains(KEY));
    parse_traces(&stored).unwrap().remove(0)
}

fn shown(connection: Connection) -> KeptResponse {
    let record = json!({"schema": 1, "id": "a", "target": "t", "started_at": "2027-01-01T00:00:00Z", "outcome": "empty"});
    Explanation::new(serde_json::from_value(record).unwrap(), &[connection], &[], None)
        .unwrap()
        .response
        .unwrap()
}

#[test]
fn a_whole_body_is_judged_afresh_to_the_same_finding_and_shown_where_it_went_wrong() {
    for asked in all_apis() {
        let answer = asked.answer(numbers(200..220));
        let pieces = [
            (100.0, answer.opening.clone() + &answer.frames[..9].concat()),
            (150.0, "data: {\"cut\": 100% \u{1b}[2J é\n\n".into()),
            (200.0, answer.frames[9..].concat() + &answer.closing()),
        ];
        let connection = kept(&asked, &pieces);
        assert!(matches!(connection.exchanges[0].body, Body::Whole(_)));
        assert_eq!(judge(&connection), judge(&asked.timed(&pieces)));

        let response = shown(connection);
        let line = &response.lines[response.focus];
        assert!(
            line.text.starts_with("data: {\"cut\": 100% ") && !line.text.contains('\u{1b}'),
            "{}",
            line.text
        );
        assert_eq!((line.offset, response.is_decoded_afresh), (pieces[0].1.len() as u64, true));
    }
}

#[test]
fn the_verdict_follows_the_kept_bytes_and_nothing_that_was_concluded_from_them() {
    let asked = asked(Api::OpenaiChat);
    let mut connection = kept(&asked, &[(100.0, asked.stream(numbers(200..240), claim("stop", 80)))]);
    assert_verdict!(judge(&connection), "completed");
    let Body::Whole(recording) = &mut connection.exchanges[0].body else { panic!() };
    recording.bytes = String::from_utf8_lossy(&recording.bytes).replace("\" 23", "\" ab").into();
    assert_verdict!(judge(&connection), "truncated middleware");
}

#[test]
fn a_stall_is_shown_at_the_last_line_before_it() {
    let asked = asked(Api::Anthropic);
    let answer = asked.answer(numbers(200..240));
    let (first, rest) = answer.frames.split_at(20);
    let pieces =
        [(100.0, answer.opening.clone() + &first.concat()), (4000.0, rest.concat() + &answer.closing())];
    let response = shown(kept(&asked, &pieces));
    assert!(response.lines[response.focus].text.contains(" 219"));
}

#[test]
fn an_echoed_key_is_overwritten_and_one_that_is_spread_over_events_leaves_no_bytes_at_all() {
    for asked in all_apis() {
        let echo = |tokens: Vec<String>| kept(&asked, &[(100.0, asked.stream(tokens, claim("stop", 9)))]);
        let response = shown(echo(vec![format!("your key {KEY} is")]));
        assert!(
            response
                .lines
                .iter()
                .any(|line| line.text.contains(&format!("your key {} is", "*".repeat(KEY.len()))))
        );
        assert!(!response.is_decoded_afresh);
        assert_eq!(echo(KEY.chars().map(String::from).collect()).exchanges[0].body.recording(), None);
    }
}

#[test]
fn of_a_long_body_only_the_start_and_the_end_are_kept() {
    let asked = asked(Api::OpenaiChat);
    let body = asked.stream(vec!["so ".into(); 20_000], claim("stop", 9));
    let pieces: Vec<_> = body.split_inclusive("\n\n").map(|event| (100.0, event.to_owned())).collect();
    let connection = kept(&asked, &pieces);
    assert_eq!(connection.exchanges[0].body.recording().unwrap().bytes.len(), 256 << 10);
    assert_eq!(judge(&connection), judge(&asked.timed(&pieces)));

    let response = shown(connection);
    let omission = response.lines.iter().find(|line| line.is_omission).unwrap();
    assert_eq!(omission.text, format!("({} bytes not kept)", body.len() - (256 << 10)));
    assert!(!response.is_decoded_afresh);
    assert_eq!(response.lines.last().unwrap().offset, body.rfind("data: [DONE]").unwrap() as u64);
}

#[test]
fn in_a_long_stream_the_mark_is_at_the_stall_or_on_the_part_that_was_not_kept() {
    let asked = asked(Api::OpenaiChat);
    let frame =
        |text: &str| format!("data: {{\"choices\": [{{\"delta\": {{\"content\": \"{text}\"}}}}]}}\n\n");
    let closing = asked.answer(numbers(200..240));
    for (before, after, is_whole, marked) in
        [(3000, 10, true, "last"), (9000, 10, false, "last"), (3000, 9000, false, "not kept")]
    {
        let first = frame("a ").repeat(before) + &frame("last");
        let second = frame(" b").repeat(after) + &closing.frames.concat() + &closing.closing();
        // Without TLS, each line is a read of its own.
        let lines = |from: f64, text: &str| {
            (0..)
                .zip(text.split_inclusive('\n'))
                .map(|(n, line)| (from + f64::from(n) / 100.0, line.to_owned()))
                .collect::<Vec<_>>()
        };
        let response = shown(kept(&asked, &[lines(100.0, &first), lines(5000.0, &second)].concat()));
        assert!(
            response.lines[response.focus].text.contains(marked),
            "{}",
            response.lines[response.focus].text
        );
        assert_eq!(response.is_decoded_afresh, is_whole);
    }
}

#[test]
fn bytes_that_are_not_text_could_hide_a_secret_and_are_left_out() {
    let echo = format!("Authorization: Bearer {KEY}");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    std::io::Write::write_all(&mut gzip, echo.repeat(3).as_bytes()).unwrap();
    let utf16 = [0xff, 0xfe].into_iter().chain(echo.encode_utf16().flat_map(u16::to_le_bytes)).collect();
    for binary in [gzip.finish().unwrap(), utf16] {
        let connection = kept(&asked(Api::OpenaiChat), &[(100.0, [b": ping\n", &binary[..]].concat())]);
        assert_eq!(connection.exchanges[0].body.recording().unwrap().bytes, b": ping\n");
        assert_eq!(shown(connection).lines[1].text, format!("({} bytes not kept)", binary.len()));
    }
    let broken_character = kept(&asked(Api::OpenaiChat), &[(100.0, b"data: \"\xe4\xb8\"\n\n")]);
    assert_eq!(shown(broken_character).lines[0].text, r#"data: "\xe4\xb8""#);
}
