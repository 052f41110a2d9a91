//! The API dialects: how to ask, and how to read what comes back.

mod anthropic;
mod chat;
mod gemini;
mod responses;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::reply::{Output, Sdk};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Api {
    #[default]
    OpenaiChat,
    OpenaiResponses,
    Anthropic,
    Gemini,
}

impl Api {
    pub fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::OpenaiChat => &chat::Chat,
            Self::OpenaiResponses => &responses::Responses,
            Self::Anthropic => &anthropic::Anthropic,
            Self::Gemini => &gemini::Gemini,
        }
    }

    /// The API whose whole endpoint this path is.
    pub fn of_endpoint(path: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|api| api.dialect().is_endpoint(path.trim_end_matches('/')))
    }
}

pub trait Dialect: Sync {
    fn facts(&self) -> &'static Facts;

    fn body(&self, model: &str, prompt: &str, token_cap: u64) -> Value;

    /// Reads one JSON event. Errors in the shapes that all dialects share are found before this.
    fn read(&self, event: &Value, output: &mut Output);

    /// Rewrites a body that the server refused for a field that servers disagree on, and says what changed.
    fn adapt(&self, _body: &mut Value, _refusal: &str) -> Option<&'static str> {
        None
    }

    /// `path` has no final slash.
    fn is_endpoint(&self, path: &str) -> bool {
        path.ends_with(self.facts().endpoint)
    }

    /// The endpoint under a pasted path: none, an SDK base URL's, or the endpoint itself.
    fn path(&self, pasted: &str, _model: &str) -> String {
        let pasted = pasted.trim_end_matches('/');
        if self.is_endpoint(pasted) {
            return pasted.into();
        }
        format!("{}{}", self.base(pasted), self.facts().endpoint)
    }

    /// Adds the API version to a path that lacks one.
    fn base(&self, pasted: &str) -> String {
        let mut segments = pasted.rsplit('/');
        // An OpenAI base URL holds its version anywhere, as in `/v1beta/openai`; the other SDKs append theirs.
        let versioned = match self.facts().sdk {
            Sdk::Openai => segments.any(|segment| is_version(segment) || segment == "deployments"),
            Sdk::Anthropic | Sdk::Google => segments.next().is_some_and(is_version),
        };
        if versioned { pasted.into() } else { format!("{pasted}{}", self.facts().version) }
    }

    /// The cap that a body asks for, whoever put it there.
    fn token_cap(&self, body: &Value) -> Option<u64> {
        self.facts().cap_fields.iter().find_map(|pointer| body.pointer(pointer)?.as_u64())
    }
}

pub struct Facts {
    pub key_variable: &'static str,
    /// The provider's own host, to which that variable's key may go unasked.
    pub provider_host: &'static str,
    /// The variable that points the provider's SDK at another host.
    pub base_url_variable: &'static str,
    pub key_header: &'static str,
    pub headers: &'static [(&'static str, &'static str)],
    pub version: &'static str,
    pub endpoint: &'static str,
    pub query: Option<(&'static str, &'static str)>,
    pub cap_fields: &'static [&'static str],
    /// `None` where the end of the body is the end of the stream.
    pub end_marker: Option<&'static str>,
    pub sdk: Sdk,
}

/// Merges a user's fields into a body as JSON Merge Patch does: objects merge, and `null` removes.
pub fn merge(body: &mut Value, extra: &Value) {
    let (Some(fields), Some(extra)) = (body.as_object_mut(), extra.as_object()) else {
        *body = extra.clone();
        return;
    };
    for (name, value) in extra {
        if value.is_null() {
            fields.remove(name);
        } else {
            merge(fields.entry(name).or_insert(Value::Null), value);
        }
    }
}

fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// The elements of an array, and none of anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string's text, and none of anything else.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

/// Arguments that came as one object, as JSON text. An empty object only stands in for deltas to come.
fn whole_arguments(value: &Value) -> String {
    value.as_object().filter(|fields| !fields.is_empty()).map_or(String::new(), |_| value.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pasted_paths_lead_to_the_endpoint() {
        let gemini = "/v1beta/models/m:streamGenerateContent";
        for (api, pasted, expected) in [
            (Api::OpenaiChat, "/", "/v1/chat/completions"),
            (Api::OpenaiChat, "/prefix", "/prefix/v1/chat/completions"),
            (Api::OpenaiChat, "/prefix/v1/", "/prefix/v1/chat/completions"),
            (Api::OpenaiChat, "/v1beta/openai", "/v1beta/openai/chat/completions"),
            (Api::OpenaiChat, "/openai/deployments/d", "/openai/deployments/d/chat/completions"),
            (Api::OpenaiChat, "/x/chat/completions/", "/x/chat/completions"),
            (Api::OpenaiResponses, "/v1", "/v1/responses"),
            (Api::Anthropic, "/v1", "/v1/messages"),
            (Api::Anthropic, "/v1/account/anthropic", "/v1/account/anthropic/v1/messages"),
            (Api::Gemini, "/", gemini),
            (Api::Gemini, "/v1beta/", gemini),
            (Api::Gemini, "/v1beta/models", gemini),
            (Api::Gemini, "/v1beta/models/m:generateContent", gemini),
            (Api::Gemini, gemini, gemini),
        ] {
            assert_eq!(api.dialect().path(pasted, "m"), expected, "{api} {pasted}");
        }
    }

    #[test]
    fn a_whole_endpoint_names_its_api() {
        assert_eq!(Api::of_endpoint("/p/v1/messages/"), Some(Api::Anthropic));
        assert_eq!(Api::of_endpoint("/v1"), None);
    }

    #[test]
    fn extra_fields_merge_and_can_move_the_cap() {
        let dialect = Api::Gemini.dialect();
        let mut body = dialect.body("m", "hi", 99);
        merge(&mut body, &json!({"generationConfig": {"temperature": 0}, "contents": null}));
        assert_eq!(body, json!({"generationConfig": {"maxOutputTokens": 99, "temperature": 0}}));
        merge(&mut body, &json!({"generationConfig": {"maxOutputTokens": 5}}));
        assert_eq!(dialect.token_cap(&body), Some(5));
    }
}
