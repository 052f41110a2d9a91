//! Turns a model's text into a stream with its usage.

use std::io::Write;
use std::time::Duration;

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::Thinking;
use super::model::tokens;
use super::order::Order;
use crate::{Answer, Request, Script, Step};

pub struct Reply {
    /// What is sent, a token in each.
    pub pieces: Vec<String>,
    pub prompt: usize,
    pub cached: usize,
    /// Reasoning included.
    output: usize,
    declared_reasoning: usize,
    is_capped: bool,
}

impl Reply {
    /// Thinks first, and ends at the order's stop or cap.
    pub fn new(text: &str, order: &Order, thinking: Thinking, rng: &mut Rng) -> Self {
        let text = order.stop.as_ref().and_then(|stop| text.split(stop).next()).unwrap_or(text);
        let (thoughts, cap) = (rng.usize(20..200), order.cap.unwrap_or(usize::MAX));
        let (unseen, mut pieces) = match thinking {
            Thinking::None => (0, tokens(text)),
            Thinking::Shown => (0, tokens(&format!("<think>{}</think>{text}", " so".repeat(thoughts)))),
            Thinking::Declared | Thinking::Undeclared => (thoughts.min(cap), tokens(text)),
        };
        let is_capped = unseen + pieces.len() > cap;
        pieces.truncate(cap - unseen);
        let declared_reasoning = if thinking == Thinking::Declared { unseen } else { 0 };
        Self { output: unseen + pieces.len(), pieces, prompt: 0, cached: 0, declared_reasoning, is_capped }
    }

    pub fn pad(&mut self, percent: usize) {
        for count in [&mut self.prompt, &mut self.output, &mut self.declared_reasoning] {
            *count += (*count * percent + 50) / 100;
        }
    }

    pub fn script(
        &self,
        request: &Request,
        tokens_per_frame: usize,
        wait: Duration,
        gap: Duration,
    ) -> Script {
        let frames =
            self.pieces.chunks(tokens_per_frame).map(<[String]>::concat).filter(|text| !text.is_empty());
        let answer = Answer::of(request, frames.collect());
        let opening = Script::stream().send(self.billed(&answer.opening)).wait(wait);
        opening.paced(&answer.frames, gap * tokens_per_frame as u32).send(self.billed(&answer.closing()))
    }

    /// The events, with our counts and finish reason in place of their own.
    fn billed(&self, events: &str) -> String {
        let line =
            |line: &str| match line.strip_prefix("data: ").and_then(|data| serde_json::from_str(data).ok()) {
                Some(event) => format!("data: {}\n", self.bill(event)),
                None => format!("{line}\n"),
            };
        events.lines().map(line).collect()
    }

    fn bill(&self, mut event: Value) -> Value {
        let Self { prompt, cached, output, declared_reasoning: reasoning, .. } = *self;
        let counts = [
            (
                "/usage/prompt_tokens",
                serde_json::json!({
                    "prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output,
                    "prompt_tokens_details": {"cached_tokens": cached}, "completion_tokens_details": {"reasoning_tokens": reasoning},
                }),
            ),
            (
                "/response/usage/input_tokens",
                serde_json::json!({
                    "input_tokens": prompt, "output_tokens": output, "total_tokens": prompt + output,
                    "input_tokens_details": {"cached_tokens": cached}, "output_tokens_details": {"reasoning_tokens": reasoning},
                }),
            ),
            (
                "/message/usage/input_tokens",
                serde_json::json!({"input_tokens": prompt - cached, "cache_read_input_tokens": cached, "output_tokens": 1}),
            ),
            (
                "/usage/output_tokens",
                serde_json::json!({"output_tokens": output, "output_tokens_details": {"thinking_tokens": reasoning}}),
            ),
            (
                "/usageMetadata/promptTokenCount",
                serde_json::json!({
                    "promptTokenCount": prompt, "candidatesTokenCount": output - reasoning, "thoughtsTokenCount": reasoning,
                    "cachedContentTokenCount": cached,
                }),
            ),
        ];
        if let Some((place, usage)) = counts.into_iter().find(|(place, _)| event.pointer(place).is_some()) {
            event
                .pointer_mut(&place[..place.rfind('/').unwrap_or(0)])
                .into_iter()
                .zip([usage])
                .for_each(|(old, new)| *old = new);
        }
        let reasons = [
            ("/choices/0/finish_reason", "length"),
            ("/delta/stop_reason", "max_tokens"),
            ("/candidates/0/finishReason", "MAX_TOKENS"),
        ];
        for (place, reason) in reasons.into_iter().filter(|_| self.is_capped) {
            event
                .pointer_mut(place)
                .filter(|old| old.is_string())
                .into_iter()
                .for_each(|old| *old = reason.into());
        }
        if self.is_capped && event["type"] == "response.completed" {
            event["response"]["status"] = "incomplete".into();
            event["response"]["incomplete_details"] = serde_json::json!({"reason": "max_output_tokens"});
        }
        event
    }
}

/// Gives a stream an id of its own, as a provider does. `prefix` stands before the API's own.
pub fn with_id(mut script: Script, rng: &mut Rng, prefix: &str) -> Script {
    let id: String = std::iter::repeat_with(|| rng.alphanumeric()).take(24).collect();
    for step in &mut script.steps {
        if let Step::Send(bytes) = step {
            let text =
                String::from_utf8_lossy(bytes).replace("chatcmpl-lab", &format!("{prefix}chatcmpl-{id}"));
            *bytes = text.replace("\"id\":\"resp\"", &format!("\"id\":\"{prefix}resp_{id}\"")).into();
        }
    }
    script
}

/// If it `holds`, nothing leaves until the end.
pub fn gzip(mut script: Script, holds: bool) -> Script {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    for step in &mut script.steps {
        if let Step::Send(bytes) = step {
            encoder.write_all(bytes).and_then(|()| encoder.flush()).expect("a vector takes any bytes");
            *bytes = if holds { Vec::new() } else { std::mem::take(encoder.get_mut()) }.into();
        }
    }
    script.header("content-encoding", "gzip").send(encoder.finish().expect("a vector takes any bytes"))
}
