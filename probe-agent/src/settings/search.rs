//! Which records a list shows.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use probe_core::model::{Caller, Outcome, Record};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::options::name_parser;
use super::values::moment;

/// The flags of `explain` without an id. The served list takes the same names in its query.
#[derive(Clone, Default, clap::Args, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[command(about = None, long_about = None, next_help_heading = "Which probes to list")]
pub struct Search {
    /// Only this target's, tap's or watch's
    #[arg(long, value_name = "NAME", conflicts_with = "id")]
    pub target: Option<String>,
    /// From this time on: 2h, or a date or time in UTC as the list prints it
    #[arg(long, value_name = "TIME", conflicts_with = "id")]
    pub since: Option<String>,
    /// Up to this time
    #[arg(long, value_name = "TIME", conflicts_with = "id")]
    pub until: Option<String>,
    /// Those whose first try had this outcome, bad or not
    #[arg(long, value_parser = name_parser(Outcome::VARIANTS), conflicts_with = "id")]
    pub outcome: Option<Outcome>,
    /// Those with this request id or trace id, the relay's or the app's, bad or not
    #[arg(long, value_name = "ID", conflicts_with = "id")]
    #[serde(alias = "request-id")]
    pub request_id: Option<String>,
}

impl Search {
    pub fn time(&self) -> Result<Range<Timestamp>> {
        let at = |text: &Option<String>| text.as_deref().map(|text| moment(text, TimeZone::UTC)).transpose();
        let (since, until) = (at(&self.since).context("--since")?, at(&self.until).context("--until")?);
        let time = since.unwrap_or(Timestamp::UNIX_EPOCH)..until.unwrap_or(Timestamp::MAX);
        ensure!(!time.is_empty(), "--until must be later than --since");
        Ok(time)
    }

    /// Whether healthy records are left out.
    pub fn is_of_bad(&self) -> bool {
        self.outcome.is_none() && self.request_id.is_none()
    }

    /// Its time aside.
    pub fn matches(&self, record: &Record) -> bool {
        let tries = record.attempts.iter().map(|attempt| &attempt.http).chain([&record.last.http]);
        let own = record.caller.iter().flat_map(Caller::ids);
        let mut ids = tries.flat_map(|http| http.request_ids.values()).chain(own);
        self.target.as_ref().is_none_or(|target| target.trim() == record.target)
            && self.outcome.is_none_or(|outcome| outcome == record.first_try().0)
            && self.request_id.as_ref().is_none_or(|wanted| ids.any(|id| id == wanted.trim()))
    }

    /// For a list with no row.
    pub fn nothing_found(&self) -> &'static str {
        match self {
            Self { target: None, since: None, until: None, .. } if self.is_of_bad() => {
                "No probe has failed, stalled or been slow."
            }
            _ if self.is_of_bad() => "No bad probe matches.",
            _ => "No probe matches.",
        }
    }
}
