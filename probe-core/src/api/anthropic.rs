//! Anthropic Messages.

use serde_json::{Value, json};

use super::{Dialect, Facts};
use crate::reply::{Output, Sdk, Usage};

pub struct Anthropic;

impl Dialect for Anthropic {
    fn facts(&self) -> &'static Facts {
        &Facts {
            key_variable: "ANTHROPIC_API_KEY",
            key_header: "x-api-key",
            headers: &[("anthropic-version", "2023-06-01")],
            version: "/v1",
            endpoint: "/messages",
            query: None,
            cap_fields: &["/max_tokens"],
            end_marker: Some("message_stop"),
            sdk: Sdk::Anthropic,
        }
    }

    fn body(&self, model: &str, prompt: &str, token_cap: u64) -> Value {
        json!({
            "model": model,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": token_cap,
            "stream": true,
        })
    }

    fn read(&self, event: &Value, output: &mut Output) {
        let index = event["index"].as_u64();
        match event["type"].as_str().unwrap_or("") {
            "message_start" => {
                output.model(&event["message"]["model"]);
                // Its output count is a placeholder, which would misstate a stream that is cut.
                output.usage(Usage { prompt: prompt_tokens(&event["message"]["usage"]), ..Usage::default() });
            }
            "content_block_start" => {
                let block = &event["content_block"];
                output.reasoning(&block["thinking"]);
                output.reasoning(&block["data"]);
                output.text(&block["text"]);
                output.tool(index, &block["name"], &Value::Null);
            }
            "content_block_delta" => {
                let delta = &event["delta"];
                output.reasoning(&delta["thinking"]);
                output.text(&delta["text"]);
                output.tool(index, &Value::Null, &delta["partial_json"]);
            }
            "message_delta" => {
                let usage = &event["usage"];
                let prompt = prompt_tokens(usage);
                output.usage(Usage { prompt, output: usage["output_tokens"].as_u64(), reasoning: None });
                output.finish(&event["delta"]["stop_reason"]);
            }
            "message_stop" => output.end_marker(),
            _ => {}
        }
    }
}

/// `input_tokens` leaves out what the prompt cache held.
fn prompt_tokens(usage: &Value) -> Option<u64> {
    let cached = ["cache_read_input_tokens", "cache_creation_input_tokens"];
    let fresh = usage["input_tokens"].as_u64()?;
    Some(cached.iter().filter_map(|name| usage[name].as_u64()).fold(fresh, u64::saturating_add))
}
