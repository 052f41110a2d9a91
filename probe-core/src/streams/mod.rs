//! Responses judged from their bytes, with no socket: the rules that a lying relay meets.

mod blame;
mod form;
mod host;
mod lies;

use probe_lab::{Answer, Request};
use serde_json::{Value, json};

use crate::api::Api;
use crate::judge::judge;
use crate::record::Finding;
use crate::reply::{Count, Expectation, Reader, read_error_body};
use crate::text::Scrubber;
use crate::trace::{End, Ending, Head, Mark, Setup, Trace};
use crate::units::Time;

/// A request for the numbers 200 to 239, and the means to answer it.
#[derive(Clone)]
struct Asked {
    api: Api,
    cap: u64,
    expectation: Expectation,
}

fn asked(api: Api) -> Asked {
    Asked { api, cap: 2048, expectation: Expectation::Count(Count::from_random(100)) }
}

fn all_apis() -> impl Iterator<Item = Asked> {
    <Api as strum::VariantArray>::VARIANTS.iter().copied().map(asked)
}

fn numbers(range: impl IntoIterator<Item = u32>) -> Vec<String> {
    range.into_iter().map(|number| format!(" {number}")).collect()
}

/// How a stream claims to have ended.
#[derive(Clone, Copy, Debug)]
struct Claim<'a> {
    /// `stop` and `length` are put into each API's own words.
    reason: &'a str,
    tokens: Option<u64>,
    reasoning: Option<u64>,
}

fn claim(reason: &str, tokens: u64) -> Claim<'_> {
    Claim { reason, tokens: Some(tokens), reasoning: None }
}

impl Asked {
    fn capped(self, cap: u64) -> Self {
        Self { cap, ..self }
    }

    fn own_prompt(self) -> Self {
        Self { expectation: Expectation::Anything, ..self }
    }

    fn expecting(self, pattern: &str) -> Self {
        Self { expectation: Expectation::Pattern(pattern.parse().unwrap()), ..self }
    }

    fn answer(&self, tokens: Vec<String>) -> Answer {
        let path = self.api.dialect().path("", "m");
        let request = Request {
            number: 0,
            path,
            headers: Default::default(),
            bytes: Default::default(),
            body: json!({}),
        };
        Answer::of(&request, tokens)
    }

    /// A well-formed stream of these tokens.
    fn stream(&self, tokens: Vec<String>, claim: Claim) -> String {
        let answer = self.answer(tokens);
        answer.opening.clone() + &answer.frames.concat() + &self.closing(&answer, claim)
    }

    fn closing(&self, answer: &Answer, Claim { reason, tokens, reasoning }: Claim) -> String {
        let own = |stop: &str, length: &str| match reason {
            "stop" => stop.to_owned(),
            "length" => length.to_owned(),
            other => other.to_owned(),
        };
        edit(&answer.closing(), |event| match self.api {
            Api::OpenaiChat if event["usage"].is_object() => {
                event["usage"] = json!({"completion_tokens": tokens, "completion_tokens_details": {"reasoning_tokens": reasoning}});
            }
            Api::OpenaiChat => event["choices"][0]["finish_reason"] = reason.into(),
            Api::OpenaiResponses if event["type"] == "response.completed" => {
                event["response"]["usage"] = json!({"output_tokens": tokens, "output_tokens_details": {"reasoning_tokens": reasoning}});
                if reason != "stop" {
                    event["type"] = "response.incomplete".into();
                    event["response"]["incomplete_details"] = json!({"reason": own("", "max_output_tokens")});
                }
            }
            Api::Anthropic if event["type"] == "message_delta" => {
                event["delta"]["stop_reason"] = own("end_turn", "max_tokens").into();
                event["usage"] =
                    json!({"output_tokens": tokens, "output_tokens_details": {"thinking_tokens": reasoning}});
            }
            Api::Gemini => {
                event["candidates"][0]["finishReason"] = own("STOP", "MAX_TOKENS").into();
                let visible = tokens.map(|tokens| tokens.saturating_sub(reasoning.unwrap_or(0)));
                event["usageMetadata"] =
                    json!({"candidatesTokenCount": visible, "thoughtsTokenCount": reasoning});
            }
            _ => {}
        })
    }

    /// Each piece of the body is read at its time, in milliseconds since the request.
    fn timed(&self, pieces: &[(f64, String)]) -> Trace {
        let scrubber = Scrubber::default();
        let mut reader = Reader::new(self.api, &scrubber);
        let mark = |ms: f64| Mark { read: Time(0).plus_ms(ms), ..Mark::default() };
        for (ms, piece) in pieces {
            reader.feed(piece.as_bytes(), mark(*ms)).unwrap();
        }
        let end = End { how: Ending::BodyEnd, mark: mark(pieces.last().map_or(0.0, |(ms, _)| *ms)) };
        Trace { reply: reader.finish(&self.expectation), end, ..self.answered(200) }
    }

    fn judge(&self, body: &str) -> Finding {
        judge(&self.timed(&[(100.0, body.into())]))
    }

    fn refused(&self, status: u16, body: &str) -> Trace {
        Trace { reply: read_error_body(body.as_bytes(), &Scrubber::default()), ..self.answered(status) }
    }

    fn answered(&self, status: u16) -> Trace {
        let headers = [("content-type".into(), "text/event-stream".into())].into();
        Trace {
            setup: Setup { api: self.api, token_cap: Some(self.cap), keepalive: true, ..Setup::default() },
            request_written: Some(Time(0)),
            head: Some(Head { status, version: "HTTP/1.1".into(), headers, mark: Mark::default() }),
            ..Trace::default()
        }
    }
}

/// Changes each JSON event of a stream.
fn edit(stream: &str, change: impl Fn(&mut Value)) -> String {
    let line = |line: &str| match line.strip_prefix("data: ").and_then(|data| serde_json::from_str(data).ok())
    {
        Some(mut event) => {
            change(&mut event);
            format!("data: {event}\n")
        }
        None => format!("{line}\n"),
    };
    stream.lines().map(line).collect()
}

/// Such as `truncated middleware`, or `completed`.
fn verdict(finding: &Finding) -> String {
    finding.outcome.to_string() + &finding.blame.map_or(String::new(), |blame| format!(" {blame}"))
}

macro_rules! assert_verdict {
    ($finding:expr, $expected:expr) => {{
        let finding = &$finding;
        assert_eq!(super::verdict(finding), $expected, "{}", finding.explanation);
    }};
}
use assert_verdict;
