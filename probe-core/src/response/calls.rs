//! Puts tool calls together from their deltas.

use std::collections::BTreeMap;

use regex::Regex;
use serde::de::IgnoredAny;

use crate::model::{self, CallFault};

/// What one event says of one tool call.
#[derive(Clone, Copy, Default)]
pub struct CallDelta<'a> {
    /// Without one, a name begins a new call and anything else goes on with the last.
    pub index: Option<u64>,
    /// The tool's, or empty if this event does not give it. The first one given stays.
    pub name: &'a str,
    /// A piece of JSON.
    pub arguments: &'a str,
    /// A piece of input that is free text.
    pub input: &'a str,
    /// An API that has no such field says `true`.
    pub has_id: bool,
    /// Likewise for the `type` field, which only Chat Completions needs on a call.
    pub has_type: bool,
}

impl<'a> CallDelta<'a> {
    /// The start of a call that needs nothing but its name.
    pub fn named(name: &'a str) -> Self {
        Self { name, has_id: true, has_type: true, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.name.len() + self.arguments.len() + self.input.len()
    }
}

#[derive(Default)]
pub(super) struct Calls {
    by_index: BTreeMap<u64, Call>,
    pub bytes: usize,
}

#[derive(Default)]
struct Call {
    name: String,
    arguments: String,
    input: String,
    has_id: bool,
    has_type: bool,
}

impl Calls {
    pub fn add(&mut self, delta: CallDelta) {
        let last = self.by_index.keys().next_back();
        let index = delta.index.or(last.map(|last| last + u64::from(!delta.name.is_empty())));
        let call = self.by_index.entry(index.unwrap_or(0).min(MOST_CALLS)).or_default();
        if call.name.is_empty() {
            call.name = delta.name[..delta.name.floor_char_boundary(LONGEST_NAME)].into();
        }
        call.arguments.push_str(delta.arguments);
        call.input.push_str(delta.input);
        call.has_id |= delta.has_id;
        call.has_type |= delta.has_type;
        self.bytes += delta.arguments.len() + delta.input.len();
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.by_index.values().flat_map(|call| [&call.arguments[..], &call.input])
    }

    pub fn is_empty(&self) -> bool {
        self.by_index.is_empty()
    }

    pub fn has_arguments(&self, index: u64) -> bool {
        self.by_index.get(&index).is_some_and(|call| !call.arguments.is_empty())
    }

    /// Whether the pattern is in a call's name, in its arguments, or in the two with a space between them.
    pub fn match_any(&self, pattern: &Regex) -> bool {
        self.by_index.values().any(|Call { name, arguments, input, .. }| {
            let both = format!("{name} {arguments}{input}");
            [name, &both[name.len() + 1..], &both].iter().any(|text| pattern.is_match(text))
        })
    }

    /// The first way in which any call is not the one that was asked for.
    pub fn fault(&self, asked: model::Call) -> Option<CallFault> {
        self.by_index.values().find_map(|call| asked.fault(&call.name, &call.arguments))
    }

    /// Whether some call's arguments stop in the middle of their JSON.
    pub fn are_cut(&self) -> bool {
        self.by_index.values().any(|call| call.syntax() == Syntax::Cut)
    }

    pub fn have_broken_json(&self) -> bool {
        self.by_index.values().any(|call| call.syntax() == Syntax::Broken)
    }

    /// What keeps a client from running a call and sending its result back.
    pub fn defect(&self) -> Option<&'static str> {
        let lacking = self.by_index.values().find_map(|call| match call {
            Call { name, .. } if name.trim().is_empty() => Some("a tool call has no name"),
            Call { has_id: false, .. } => Some("a tool call has no id"),
            Call { has_type: false, .. } => Some("a tool call has no type"),
            _ => None,
        });
        lacking.or(self.have_broken_json().then_some("a tool call's arguments are not JSON"))
    }
}

#[derive(PartialEq)]
enum Syntax {
    Whole,
    /// The start of an object.
    Cut,
    Broken,
}

impl Call {
    /// Some servers give parallel calls one index, so several values may follow each other.
    fn syntax(&self) -> Syntax {
        let mut values = serde_json::Deserializer::from_str(&self.arguments).into_iter::<IgnoredAny>();
        match values.find_map(Result::err) {
            None => Syntax::Whole,
            Some(error) if error.is_eof() && self.arguments.trim_start().starts_with('{') => Syntax::Cut,
            Some(_) => Syntax::Broken,
        }
    }
}

/// Calls past this index share one buffer, which bounds the map.
const MOST_CALLS: u64 = 1024;
/// Four times what any API allows.
const LONGEST_NAME: usize = 512;
