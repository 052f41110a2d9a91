//! A request body of the user's own, which is sent just as it is.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use probe_core::model::Api;
use serde_json::Value;

use super::text_file::read_verbatim;

pub struct Replay {
    pub bytes: Bytes,
    pub json: Value,
}

impl Replay {
    pub fn read(path: &Path, api: Api) -> Result<Self> {
        let (text, shown) = (read_verbatim(path, "body file")?, path.display());
        let json: Value =
            serde_json::from_str(&text).with_context(|| format!("the body file {shown} is not JSON"))?;
        ensure!(json.is_object(), "the body file {shown} must hold one JSON object: a whole request");
        ensure!(
            json["stream"] == true || api == Api::Gemini,
            "the body file {shown} does not ask for a stream; add \"stream\": true, or --api gemini if it is Gemini's"
        );
        Ok(Self { bytes: text.into(), json })
    }

    /// Gemini's requests name none.
    pub fn model(&self) -> Option<&str> {
        self.json["model"].as_str()
    }
}
