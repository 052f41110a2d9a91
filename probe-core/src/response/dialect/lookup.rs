//! From an API to its dialect.

use strum::VariantArray;

use super::definition::Dialect;
use super::{anthropic, chat, gemini, responses};
use crate::model::Api;

impl Api {
    /// The code that builds this API's requests and reads its events.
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
        json_patch::merge(&mut body, &json!({"generationConfig": {"temperature": 0}, "contents": null}));
        assert_eq!(body, json!({"generationConfig": {"maxOutputTokens": 99, "temperature": 0}}));
        json_patch::merge(&mut body, &json!({"generationConfig": {"maxOutputTokens": 5}}));
        assert_eq!(dialect.token_cap(&body), Some(5));
    }
}
