//! Keeps a bounded copy of a body, and makes it safe to store.

use std::collections::HashMap;

use serde_json::Value;

use super::content::replay;
use super::json;
use super::json::Parsed;
use crate::model::{Body, Exchange, Mark, Recording};
use crate::text::Scrubber;

/// A body's start and its latest bytes, as they come. They are raw, and may hold a secret.
#[derive(Default)]
pub struct Recorder {
    start: Vec<u8>,
    latest: Vec<u8>,
    len: u64,
    reads: Vec<(u64, Mark)>,
}

impl Recorder {
    pub(super) fn add(&mut self, bytes: &[u8], mark: Mark) {
        let (first, rest) = bytes.split_at(bytes.len().min(KEPT_START - self.start.len()));
        self.start.extend(first);
        self.latest.extend(rest);
        if self.latest.len() > 2 * KEPT_END {
            self.latest.drain(..self.latest.len() - KEPT_END);
        }
        self.len += bytes.len() as u64;
        self.reads.pop_if(|(_, last)| *last == mark);
        if self.reads.len() < MOST_READS {
            self.reads.push((self.len, mark));
        }
    }

    /// Puts the body into its exchange, with every secret overwritten.
    ///
    /// It takes the place of the reading only if decoding it gives just that again. If a secret is spread over several
    /// events, so that no overwriting finds it, nothing is kept.
    pub fn keep_in(self, exchange: &mut Exchange, scrubber: &Scrubber) {
        let end = &self.latest[self.latest.len().saturating_sub(KEPT_END)..];
        let omitted =
            Some(self.start.len() as u64..self.len - end.len() as u64).filter(|range| !range.is_empty());
        let mut bytes = [&self.start, end].concat();
        let is_verbatim = !scrubber.overwrite(&mut bytes) && omitted.is_none();
        if bytes.is_empty() || spells_a_secret(&bytes, scrubber) {
            return;
        }
        let recording = Recording { bytes, omitted, reads: self.reads };
        let again = is_verbatim.then(|| replay(&recording, exchange));
        match &mut exchange.body {
            Body::Read { reading, excerpt } if again.as_ref() != Some(reading) => *excerpt = Some(recording),
            body => *body = Body::Whole(recording),
        }
    }
}

/// Whether the strings of one field, put together over all events as a client would, hold a secret.
fn spells_a_secret(body: &[u8], scrubber: &Scrubber) -> bool {
    let mut fields = HashMap::new();
    let text = String::from_utf8_lossy(body);
    let events = text.split(['\n', '\r']).filter_map(|line| match json::parse(&line[line.find('{')?..]) {
        Parsed::Strict(event) | Parsed::Loose(event) => Some(event),
        Parsed::TooDeep | Parsed::Broken => None,
    });
    events.for_each(|event| join_strings("", &event, &mut fields));
    fields.into_values().any(|mut joined| scrubber.overwrite(&mut joined))
}

fn join_strings(name: &str, value: &Value, fields: &mut HashMap<String, Vec<u8>>) {
    match value {
        Value::String(text) => fields.entry(name.into()).or_default().extend(text.bytes()),
        Value::Array(items) => items.iter().for_each(|item| join_strings(name, item, fields)),
        Value::Object(inner) => inner.iter().for_each(|(name, value)| join_strings(name, value, fields)),
        _ => {}
    }
}

/// A stream seldom goes wrong in its middle and then runs on for long.
const KEPT_START: usize = 64 << 10;
const KEPT_END: usize = 192 << 10;
/// As many as the kept bytes hold of the smallest real events.
const MOST_READS: usize = 4096;
