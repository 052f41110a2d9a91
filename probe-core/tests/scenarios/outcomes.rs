//! Every outcome, from a connection that earns it, and with its blame.

use probe_core::model::{Blame, Connection, End, Ending, Exchange, Failure, FailureKind, Mark, Outcome};
use probe_core::response::Evidence;
use probe_core::verdict::judge;
use probe_lab::answer::DONE;
use probe_lab::{Answer, Fault, Script, ms};
use strum::VariantArray;

use crate::playback::play;
use crate::question::{Question, TIMEOUTS};

#[test]
fn every_outcome_comes_from_a_connection_with_its_blame() {
    let cases = cases();
    for (index, (outcome, blame, connection)) in cases.iter().enumerate() {
        let found = judge(&Evidence::of_last(connection));
        assert_eq!((found.outcome, found.blame), (*outcome, *blame), "case {index}: {}", found.explanation);
    }
    for outcome in Outcome::VARIANTS {
        assert!(cases.iter().any(|(covered, ..)| covered == outcome), "no case ends in {outcome}");
    }
}

fn cases() -> Vec<(Outcome, Option<Blame>, Connection)> {
    use Blame::*;
    use Outcome::*;
    use probe_lab::End::{Hang, Reset};
    vec![
        (Completed, None, played(|a| a.paced(ms(20)))),
        (Completed, None, played(|a| a.paced(ms(20)).end(Hang))),
        // No connection came up.
        (DnsError, Some(Config), failed(FailureKind::NoSuchName)),
        (DnsError, Some(Network), failed(FailureKind::NoResolver)),
        (ConnectError, Some(Gateway), failed(FailureKind::Refused)),
        (ConnectError, Some(Network), failed(FailureKind::ConnectTimeout)),
        (ConnectError, Some(ProbeHost), failed(FailureKind::Local)),
        (TlsError, Some(Config), failed(FailureKind::UnknownIssuer)),
        (TlsError, Some(Gateway), failed(FailureKind::BadCertificate)),
        // The response says what is wrong.
        (HttpError, Some(Gateway), played(|_| Script::response(502, "text/plain"))),
        (HttpError, Some(AccountPool), played(|_| Script::response(429, "text/plain").end(Hang))),
        (
            NotAStream,
            Some(Middleware),
            played(|_| Script::response(200, "text/html").send("<html>Hi</html>")),
        ),
        (ErrorInStream, Some(Middleware), played(|a| half(a).send("data: {\"error\": \"boom\"}\n\n"))),
        (Malformed, Some(Middleware), played(|a| half(a).send("data: {\"a\n\n").send(DONE))),
        (Empty, Some(Middleware), played(|a| a.begin().send(a.closing_after(0)))),
        (Truncated, Some(Middleware), played(|a| half(a).send(a.closing_after(40)))),
        (WrongAnswer, Some(Unknown), played(|a| a.begin().send(a.token("Cats.")).send(a.closing_after(1)))),
        (Interrupted, Some(Middleware), played(|a| half(a).end(Reset))),
        // The agent gives up waiting.
        (
            Stalled,
            Some(Unknown),
            played(|a| Script { delay: TIMEOUTS.first_token + ms(1), ..a.paced(ms(20)) }),
        ),
        (Stalled, Some(Unknown), played(|a| half(a).end(Hang))),
        (Stalled, Some(Upstream), played(|a| half(a).forever(": ping\n\n", ms(1000)))),
        (SilentDrop, Some(Network), played(|a| half(a).inject(Fault::BlackHole))),
        (TimedOut, Some(Unknown), played(|a| a.paced(TIMEOUTS.idle / 2))),
        // Through a tap.
        (Cancelled, None, ended(Ending::HungUp, 4900.0)),
        (Stalled, Some(Unknown), ended(Ending::HungUp, 5100.0)),
        (Unjudged, None, ended(Ending::Unjudged("the tap was stopped".into()), 0.0)),
    ]
}

/// So long after half an answer.
fn ended(how: Ending, silence_ms: f64) -> Connection {
    let mut connection = played(|a| half(a).end(probe_lab::End::Hang));
    let last = Evidence::of_last(&connection).reading.frames.last().unwrap().mark;
    connection.exchanges[0].end = End { how, mark: Mark { read: last.read.plus_ms(silence_ms), ..last } };
    connection
}

fn half(answer: &Answer) -> Script {
    answer.begin().send(answer.frames[..40].concat())
}

fn played(script: fn(&Answer) -> Script) -> Connection {
    play(&Question::new(&[]), script)
}

fn failed(kind: FailureKind) -> Connection {
    let end = End { how: Ending::Failed(Failure { kind, detail: String::new() }), ..End::default() };
    Connection { exchanges: vec![Exchange { end, ..Exchange::default() }], ..Connection::default() }
}
