//! OpenAI Chat Completions.

use serde_json::{Value, json};

use super::{Dialect, Facts, items};
use crate::pattern;
use crate::reply::{Output, Sdk, Usage};

pub struct Chat;

impl Dialect for Chat {
    fn facts(&self) -> &'static Facts {
        &Facts {
            key_variable: "OPENAI_API_KEY",
            key_header: "authorization",
            headers: &[],
            version: "/v1",
            endpoint: "/chat/completions",
            query: None,
            cap_fields: &["/max_completion_tokens", "/max_tokens"],
            end_marker: Some("[DONE]"),
            sdk: Sdk::Openai,
        }
    }

    /// `max_tokens` goes first: servers that dislike it say so, while some ignore the newer name and run uncapped.
    fn body(&self, model: &str, prompt: &str, token_cap: u64) -> Value {
        json!({
            "model": model,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": token_cap,
            "stream": true,
            "stream_options": {"include_usage": true},
        })
    }

    fn read(&self, event: &Value, output: &mut Output) {
        output.model(&event["model"]);
        let usage = &event["usage"];
        let prompt = usage["prompt_tokens"].as_u64();
        // Some servers leave reasoning out of `completion_tokens`, and count it in the total alone.
        let beyond_prompt =
            usage["total_tokens"].as_u64().zip(prompt).map(|(all, own)| all.saturating_sub(own));
        let reasoning = usage["completion_tokens_details"]["reasoning_tokens"].as_u64();
        let completion = usage["completion_tokens"].as_u64();
        output.usage(Usage { prompt, output: completion.max(reasoning.and(beyond_prompt)), reasoning });

        let is_first = |choice: &&Value| choice["index"].as_u64().unwrap_or(0) == 0;
        let choices = items(&event["choices"]);
        // With one choice to a chunk, some servers number the chunks in `index`.
        let Some(choice) = choices.iter().find(is_first).or(choices.first()) else { return };
        output.error_in(choice);
        let delta = &choice["delta"];
        output.reasoning(&delta["reasoning_content"]);
        output.reasoning(&delta["reasoning"]);
        output.text(&delta["content"]);
        output.text(&delta["refusal"]);
        for part in items(&delta["content"]) {
            output.text(&part["text"]);
            items(&part["thinking"]).iter().for_each(|thought| output.reasoning(&thought["text"]));
        }
        for call in items(&delta["tool_calls"]) {
            output.tool(call["index"].as_u64(), &call["function"]["name"], &call["function"]["arguments"]);
        }
        output.tool(None, &delta["function_call"]["name"], &delta["function_call"]["arguments"]);
        output.finish(&choice["finish_reason"]);
    }

    fn adapt(&self, body: &mut Value, refusal: &str) -> Option<&'static str> {
        let fields = body.as_object_mut()?;
        let unsupported = pattern!(
            r"(?i-u)unsupported|not supported|unrecognized|unknown|not permitted|not allowed|unexpected|instead"
        );
        if !unsupported.is_match(refusal) {
            return None;
        }
        if refusal.contains("max_tokens")
            && let Some(cap) = fields.remove("max_tokens")
        {
            fields.entry("max_completion_tokens").or_insert(cap);
            return Some("the server refuses max_tokens, so the cap is sent as max_completion_tokens");
        }
        (refusal.contains("stream_options") && fields.remove("stream_options").is_some())
            .then_some("the server refuses stream_options, so usage is not asked for")
    }
}
