//! `probe-agent export`

use std::io::{BufWriter, Write};

use anyhow::Result;
use jiff::Timestamp;

use crate::store::unpack;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: super::Source,
    /// Only from this time on: 7d, 2026-03-01, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = |text: &str| super::moment(text, jiff::tz::TimeZone::system()))]
    since: Option<Timestamp>,
    /// Add each record's traces, where they were kept, so that `explain` works after an import
    #[arg(long)]
    traces: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    #[derive(serde::Deserialize)]
    struct Named {
        id: String,
    }

    let (mut records, mut kept) = (args.source.open()?, args.source.open()?);
    let mut out = BufWriter::new(std::io::stdout().lock());
    let mut traces_of = |json: &str| {
        kept.traces(&serde_json::from_str::<Named>(json)?.id)?.as_deref().map(unpack).transpose()
    };
    let mut lost_traces = None;
    let scanned = records.scan(args.since.unwrap_or(Timestamp::MIN)..Timestamp::MAX, &mut |json| {
        let traces = if args.traces { traces_of(json) } else { Ok(None) };
        let traces = traces.map_err(|error| lost_traces = Some(error)).unwrap_or(None);
        Ok(match traces.zip(json.strip_suffix('}')) {
            Some((traces, fields)) => writeln!(out, "{fields},\"traces\":{traces}}}"),
            None => writeln!(out, "{json}"),
        }?)
    });
    out.flush()?;
    scanned?;
    lost_traces
        .map_or(Ok(true), |error| Err(error.context("some traces are damaged, so their records lack them")))
}
