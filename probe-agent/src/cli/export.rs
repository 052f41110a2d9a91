//! `probe-agent export`

use std::io::{BufWriter, Write};

use anyhow::{Result, anyhow};
use jiff::Timestamp;

use crate::store::unpack_traces;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: super::files::Source,
    /// Only from this time on: 7d, 2026-03-01, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = |text: &str| crate::settings::moment(text, jiff::tz::TimeZone::system()))]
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
    let mut damage = None;
    let scanned = records.scan(args.since.unwrap_or(Timestamp::MIN)..Timestamp::MAX, &mut |json| {
        let Ok(Named { id }) = serde_json::from_str(json) else {
            damage = Some(anyhow!("a stored record is damaged, and is left out"));
            return Ok(());
        };
        let packed = if args.traces { kept.traces(&id)? } else { None };
        let traces = packed.as_deref().map(unpack_traces).transpose().unwrap_or_else(|error| {
            damage = Some(error.context(format!("the traces of {id} are damaged, and are left out")));
            None
        });
        Ok(match traces.zip(json.strip_suffix('}')) {
            Some((traces, fields)) => writeln!(out, "{fields},\"traces\":{traces}}}"),
            None => writeln!(out, "{json}"),
        }?)
    });
    out.flush()?;
    scanned?;
    damage.map_or(Ok(true), Err)
}
