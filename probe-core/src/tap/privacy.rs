//! Takes the user's words out of what was read in a reply.

use std::cell::LazyCell;

use memchr::memmem;
use serde_json::Value;

use super::call::is_name;
use crate::model::{Document, Head, Place, Reading, is_protocol_value};
use crate::pattern::pattern;
use crate::text::{REDACTED, Scrubber};

/// What the user wrote and was told in one exchange.
pub struct Private<'a> {
    /// The whole body, if that was kept as plain JSON. Without it no error's text can be scrubbed, so none is kept.
    pub request: Option<&'a [u8]>,
    /// With any reasoning.
    pub answer: &'a str,
    /// The model that was asked for, which is no secret.
    pub model: Option<&'a str>,
}

impl Private<'_> {
    /// Leaves no text of the answer, and an error's text only scrubbed.
    ///
    /// `scrubber` is given the request, and must know its values and the answer. It is made only if there is something to scrub.
    pub fn withhold(
        &self,
        reading: &mut Reading,
        head: Option<&mut Head>,
        scrubber: impl FnOnce(&Value) -> Scrubber,
    ) {
        let known = LazyCell::new(|| {
            let request = self.request.unwrap_or_default();
            let json = serde_json::from_slice(request)
                .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(request)));
            (scrubber(&json), self.words(&json))
        });
        let scrub = |text: &mut String| {
            *text = match self.request {
                Some(_) => {
                    let (scrubber, words) = &*known;
                    self.without_echoes(&scrubber.clean(text, text.len()), words)
                }
                None => WITHHELD.into(),
            }
        };
        reading.tail.clear();
        if let Some(broken) = &mut reading.broken {
            broken.truncate(broken.find(": “").unwrap_or(broken.len()));
        }
        match &mut reading.document {
            Some(Document::Page(title)) => scrub(title),
            Some(Document::Text(words)) => *words = WITHHELD.into(),
            Some(Document::Json) | None => {}
        }
        match &mut reading.error {
            Some(error) if error.place == Place::Answer => error.message = WITHHELD.into(),
            Some(error) => scrub(&mut error.message),
            None => {}
        }
        let is_asked_for =
            |name: &str| self.model.is_some_and(|asked| asked.contains(name) || name.starts_with(asked));
        reading.model.take_if(|name| !is_name(name) || (!is_asked_for(name) && self.has(name)));
        if let Some(finish) =
            reading.finish.as_mut().filter(|finish| !pattern!("^[A-Za-z_-]{1,40}$").is_match(&finish.reason))
        {
            scrub(&mut finish.reason);
        }
        // An id is kept whole, so that a vendor can find it.
        let is_token =
            |value: &str| pattern!(r#"^[A-Za-z0-9_.:/=;,"-]+([,;] [A-Za-z0-9_.:/=;,"-]+)*$"#).is_match(value);
        for (name, value) in head.into_iter().flat_map(|head| &mut head.headers) {
            if !is_protocol_value(value) && (name == "location" || !is_token(value) || self.has(value)) {
                scrub(value);
            }
        }
    }

    fn has(&self, text: &str) -> bool {
        [self.request.unwrap_or_default(), self.answer.as_bytes()]
            .iter()
            .any(|private| memmem::find(private, text.as_bytes()).is_some())
    }

    /// The request's values and the answer, in lower case. The names of the request's fields are the API's own words.
    fn words(&self, request: &Value) -> String {
        let (mut words, mut values) = (self.answer.to_lowercase(), vec![request]);
        while let Some(value) = values.pop() {
            match value {
                Value::Array(items) => values.extend(items),
                Value::Object(fields) => values.extend(fields.values()),
                Value::String(text) => words.extend(["\n", &text.to_lowercase()]),
                _ => {}
            }
        }
        words
    }

    /// A scrubber finds only long runs of prose. An error can also repeat a single name or number, with or without quotes.
    fn without_echoes(&self, message: &str, private: &str) -> String {
        let is_echo = |word: &str| memmem::find(private.as_bytes(), word.to_lowercase().as_bytes()).is_some();
        let is_public = |word: &str| {
            pattern!("^([0-9]{1,3}|[A-Za-z0-9]{1,2})$").is_match(word)
                || self.model.is_some_and(|model| model.contains(word))
                || include_str!("error_words.txt")
                    .split_whitespace()
                    .any(|usual| usual.eq_ignore_ascii_case(word))
        };
        // Scripts with no spaces are sought two characters at a time.
        let word = pattern!(
            r"[A-Za-z0-9_\x{C0}-\x{DFF}]+|[^\x00-\x{DFF}\x{2000}-\x{303F}\x{FF00}-\x{FF0F}\x{FF1A}-\x{FF1F}]+"
        );
        let cleaned = word.replace_all(message, |found: &regex::Captures| {
            let (word, letters) = (&found[0], found[0].chars().collect::<Vec<_>>());
            let has_pair =
                || letters[0] > '\u{DFF}' && letters.windows(2).any(|pair| is_echo(&String::from_iter(pair)));
            if !is_public(word) && (is_echo(word) || has_pair()) { REDACTED.into() } else { word.to_owned() }
        });
        pattern!(r"\[redacted\]([ .@-]*\[redacted\])+").replace_all(&cleaned, REDACTED).into_owned()
    }
}

const WITHHELD: &str = "[withheld]";
