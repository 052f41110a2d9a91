//! Ties an error to the setting that caused it, so that the config's reader can name the line.

/// An error, with the config's keys for the setting that is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Mistake {
    pub keys: &'static [&'static str],
    message: String,
}

impl Mistake {
    pub fn in_keys(keys: &'static [&'static str]) -> impl Fn(anyhow::Error) -> anyhow::Error {
        move |error| Self { keys, message: format!("{error:#}") }.into()
    }
}
