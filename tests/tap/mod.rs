//! `probe-agent tap`.

mod clients;
mod passing;
mod privacy;
mod verdicts;
