//! What a probe asks.

use anyhow::{Result, ensure};
use bytes::Bytes;
use probe_core::model::{Api, Count};
use probe_core::probing::CostModel;
use probe_core::response::Expectation;
use regex::Regex;
use serde_json::Value;

use super::mistake::Mistake;
use super::options::Options;
use super::text_file::read_text;

pub struct Prompt {
    pub api: Api,
    pub model: String,
    /// `None` for our own, whose answer is known.
    pub(super) text: Option<String>,
    expect: Option<Regex>,
    max_tokens: u64,
    extra_body: Option<Value>,
}

/// What one try asks.
pub struct Question {
    pub body: Bytes,
    pub expectation: Expectation,
    pub token_cap: Option<u64>,
    /// How the body differs from the default, because the server refused that.
    pub adaptations: Vec<&'static str>,
}

impl Prompt {
    pub(super) fn new(api: Api, model: &str, options: &Options) -> Result<Self> {
        let file = options.prompt_file.as_deref().map(|path| read_text(path, "prompt file"));
        let text =
            file.transpose().map_err(Mistake::in_keys(&["prompt_file"]))?.or_else(|| options.prompt.clone());
        ensure!(text.as_ref().is_none_or(|text| !text.trim().is_empty()), "the prompt is empty");
        let (expect, extra_body) = (options.expect.clone(), options.body.clone());
        Ok(Self {
            api,
            model: model.into(),
            text,
            expect,
            max_tokens: options.max_tokens.unwrap_or(2048),
            extra_body,
        })
    }

    /// Each of the server's earlier `refusals` of a field rewrites the body.
    pub fn question(&self, refusals: &[String]) -> Question {
        let mut count = Count::from_random(fastrand::u32(..));
        let (body, adaptations) = self.body(self.text.as_deref().unwrap_or(&count.prompt()), refusals);
        count.offers_tools = ["tools", "functions"].iter().any(|name| body.get(name).is_some());
        let replaces_prompt =
            |extra: &Value| ["messages", "input", "contents"].iter().any(|name| extra.get(name).is_some());
        let expectation = match &self.expect {
            Some(pattern) => Expectation::Pattern(pattern.clone()),
            None if self.text.is_some() || self.extra_body.as_ref().is_some_and(replaces_prompt) => {
                Expectation::Anything
            }
            None => Expectation::Count(count),
        };
        Question {
            token_cap: self.api.dialect().token_cap(&body),
            body: body.to_string().into(),
            expectation,
            adaptations,
        }
    }

    /// How many of these refusals change the body.
    pub fn adaptations(&self, refusals: &[String]) -> usize {
        self.body("", refusals).1.len()
    }

    /// Whether the request holds no words of the user's, which the model could repeat in a way that no scrubber finds.
    pub fn is_all_ours(&self) -> bool {
        self.text.is_none() && self.extra_body.as_ref().is_none_or(holds_only_settings)
    }

    pub fn bytes(&self) -> u64 {
        self.text.as_ref().map_or_else(|| Count::from_random(0).prompt().len(), String::len) as u64
    }

    /// What a probe may cost, as far as is known before it.
    pub fn cost_model(&self) -> CostModel {
        let question = self.question(&[]);
        CostModel {
            request_bytes: question.body.len() as u64,
            token_cap: question.token_cap.unwrap_or(self.max_tokens),
        }
    }

    fn body(&self, text: &str, refusals: &[String]) -> (Value, Vec<&'static str>) {
        let dialect = self.api.dialect();
        let mut body = dialect.body(&self.model, text, self.max_tokens);
        if let Some(extra) = &self.extra_body {
            json_patch::merge(&mut body, extra);
        }
        let adaptations = refusals.iter().filter_map(|refusal| dialect.adapt(&mut body, refusal)).collect();
        (body, adaptations)
    }
}

/// Numbers, flags, and short names such as `low` or `json_object`.
fn holds_only_settings(value: &Value) -> bool {
    let is_name = |text: &str| {
        text.len() <= LONGEST_NAME
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte))
    };
    match value {
        Value::String(text) => is_name(text),
        Value::Array(items) => items.iter().all(holds_only_settings),
        Value::Object(fields) => {
            fields.iter().all(|(name, value)| is_name(name) && holds_only_settings(value))
        }
        _ => true,
    }
}

const LONGEST_NAME: usize = 32;
