//! What a request asks of the model, in any of the four APIs.

use serde_json::Value;

use super::Cheat;
use super::model::tokens;
use crate::Request;

pub struct Order {
    pub model: String,
    /// The system prompt, and then the user's.
    pub prompt: String,
    pub billed_tokens: usize,
    pub cap: Option<usize>,
    pub stop: Option<String>,
    /// The one field that a JSON schema requires.
    pub field: Option<String>,
    system_bytes: usize,
}

impl Order {
    pub fn of(request: &Request) -> Self {
        let find = |places: &[&str]| places.iter().find_map(|place| request.body.pointer(place));
        let text = |places: &[&str]| {
            places.iter().find_map(|place| request.body.pointer(place)?.as_str()).map(String::from)
        };
        let messages = request.body["messages"].as_array().into_iter().flatten();
        let contents = messages
            .filter_map(|message| message["content"].as_str().or(message["content"][0]["text"].as_str()));
        let system = text(&["/system", "/instructions", "/systemInstruction/parts/0/text"]);
        let mut parts: Vec<String> = system.into_iter().chain(contents.map(String::from)).collect();
        parts.extend(text(&["/input", "/contents/0/parts/0/text"]));
        let in_path = request.path.rsplit_once("/models/").and_then(|(_, rest)| rest.split(':').next());
        Self {
            model: in_path.map(String::from).or(text(&["/model"])).unwrap_or_default(),
            billed_tokens: 0,
            system_bytes: if parts.len() > 1 { parts[0].len() + 1 } else { 0 },
            prompt: parts.join("\n"),
            cap: find(&["/max_tokens", "/max_output_tokens", "/generationConfig/maxOutputTokens"])
                .and_then(Value::as_u64)
                .map(|cap| cap as usize),
            stop: text(&["/stop/0", "/stop_sequences/0", "/generationConfig/stopSequences/0"]),
            field: text(&[
                "/response_format/json_schema/schema/required/0",
                "/text/format/schema/required/0",
                "/output_config/format/schema/required/0",
                "/generationConfig/responseSchema/required/0",
            ]),
        }
    }

    /// As it reaches the model through a relay with these cheats.
    pub fn less(mut self, cheats: &[Cheat]) -> Self {
        if cheats.contains(&Cheat::DropsSystem) {
            self.prompt.drain(..self.system_bytes);
        }
        let all = tokens(&self.prompt);
        self.billed_tokens = all.len() + TEMPLATE_TOKENS;
        for cheat in cheats {
            match *cheat {
                Cheat::CutContext(kept) => self.prompt = all[all.len().saturating_sub(kept)..].concat(),
                Cheat::IgnoresCap => self.cap = None,
                Cheat::IgnoresStop => self.stop = None,
                Cheat::IgnoresSchema => self.field = None,
                _ => {}
            }
        }
        self
    }
}

const TEMPLATE_TOKENS: usize = 7;
