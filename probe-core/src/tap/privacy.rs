//! Takes the user's words out of what was read in a reply.

use std::cell::LazyCell;

use memchr::memmem;

use super::call::is_name;
use crate::model::{Document, Place, Reading};
use crate::pattern::pattern;
use crate::text::{REDACTED, Scrubber};

/// Leaves no text of the answer in `reading`, and an error's text only scrubbed.
///
/// `request` is the whole body, if that was kept as plain JSON; without it no error's text can be scrubbed, so none is kept.
/// `scrubber` must know the request's values and the answer. It is made only if there is something to scrub.
pub fn withhold(
    reading: &mut Reading,
    request: Option<&[u8]>,
    asked_for: Option<&str>,
    scrubber: impl FnOnce() -> Scrubber,
) {
    let (scrubber, is_echo) = (LazyCell::new(scrubber), |text: &str| {
        request.is_none_or(|body| memmem::find(body, text.as_bytes()).is_some())
    });
    let scrub = |text: &mut String| {
        *text = match request {
            Some(_) => without_echoes(&scrubber.clean(text, text.len()), &|word| {
                Some(word) != asked_for && is_echo(word)
            }),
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
        |name: &str| asked_for.is_some_and(|asked| asked.contains(name) || name.starts_with(asked));
    reading
        .model
        .take_if(|name| !is_name(name) || (request.is_some() && !is_asked_for(name) && is_echo(name)));
    if let Some(finish) =
        reading.finish.as_mut().filter(|finish| !pattern!("^[A-Za-z_-]{1,40}$").is_match(&finish.reason))
    {
        scrub(&mut finish.reason);
    }
}

/// A scrubber finds only long runs of prose. An error may also quote a few words, or a single code.
fn without_echoes(message: &str, is_echo: &dyn Fn(&str) -> bool) -> String {
    let quote_or_code =
        pattern!(r#"'([^']{4,})'|"([^"]{4,})"|`([^`]{4,})`|“([^”]{4,})”|([\w@.-]*[0-9@][\w@.-]*\w)"#);
    let replaced = quote_or_code.replace_all(message, |found: &regex::Captures| {
        let inner = found.iter().skip(1).flatten().next().map_or("", |inner| inner.as_str());
        // The API's own words stand in the request too, as the names of its fields.
        let is_field = || is_echo(&format!("\"{inner}\":"));
        let is_private =
            (found.get(5).is_none() || inner.len() >= SHORTEST_CODE) && is_echo(inner) && !is_field();
        if is_private { found[0].replace(inner, REDACTED) } else { found[0].to_owned() }
    });
    replaced.into_owned()
}

const WITHHELD: &str = "[withheld]";
/// Shorter ones are status codes and counts.
const SHORTEST_CODE: usize = 6;
