//! The APIs that a relay can speak.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// The protocol in which a target is asked. Configs and records spell it in kebab case: `openai-chat`.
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
    /// `/v1/chat/completions`, which most relays speak.
    #[default]
    OpenaiChat,
    /// `/v1/responses`, whose last event repeats the whole answer.
    OpenaiResponses,
    /// The Messages API, at `/v1/messages`.
    Anthropic,
    /// `:streamGenerateContent`. It has the model in its path, and no end marker.
    Gemini,
}
