//! `probe-agent import`

use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use probe_core::record::{FIRST_TOKEN_TARGET, Record, SCHEMA};
use probe_core::text::printable;
use probe_core::units::counted;
use serde_json::value::RawValue;

use crate::store::{Entry, Store};
use crate::target::options::Period;

#[derive(clap::Args)]
pub struct Args {
    /// UTF-8 JSON Lines, or - for standard input
    file: PathBuf,
    /// The folder that holds the history; it is made if need be
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
}

pub fn run(args: &Args) -> Result<bool> {
    let name = args.file.display();
    let unreadable = || format!("cannot read {name}");
    let mut input: Box<dyn BufRead> = match args.file.to_str() {
        Some("-") => Box::new(std::io::stdin().lock()),
        _ => Box::new(BufReader::new(std::fs::File::open(&args.file).with_context(unreadable)?)),
    };
    let is_utf16 = matches!(input.fill_buf().with_context(unreadable)?, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    ensure!(!is_utf16, "{name} is UTF-16; save it as UTF-8");

    let slow_ms = FIRST_TOKEN_TARGET.parse::<Period>()?.ms();
    let mut import = Import {
        store: Store::create(&args.data_dir)?,
        waiting: Vec::new(),
        waiting_bytes: 0,
        new: 0,
        known: 0,
    };
    let (mut line, mut bad) = (Vec::new(), 0);
    for number in 1.. {
        line.clear();
        if input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).with_context(unreadable)? == 0 {
            break;
        }
        if line.len() as u64 == MAX_LINE_BYTES {
            import.flush()?;
            anyhow::bail!(
                "{name}, line {number}: it is over 256 MiB; the {} before it are stored",
                counted(import.new, "new record")
            );
        }
        if let Err(error) = parse_line(&line, slow_ms, &mut import.waiting) {
            bad += 1;
            if bad <= MAX_NAMED_LINES {
                writeln!(std::io::stderr(), "{}", printable(&format!("{name}, line {number}: {error:#}")))?;
            }
        }
        import.waiting_bytes += line.len();
        if import.waiting_bytes >= BATCH_BYTES {
            import.flush()?;
        }
    }
    import.flush()?;
    let mut out = std::io::stdout();
    writeln!(
        out,
        "Imported {}; {} already there; {}.",
        counted(import.new, "record"),
        import.known,
        counted(bad, "bad line")
    )?;
    Ok(bad == 0)
}

struct Import {
    store: Store,
    waiting: Vec<Entry>,
    waiting_bytes: usize,
    new: u64,
    known: u64,
}

impl Import {
    fn flush(&mut self) -> Result<()> {
        let batch = self.store.batch()?;
        for entry in self.waiting.drain(..) {
            *if batch.add(&entry)? { &mut self.new } else { &mut self.known } += 1;
        }
        self.waiting_bytes = 0;
        batch.commit()
    }
}

/// Files that were joined can have a byte order mark on any line, or two records on one.
fn parse_line(line: &[u8], slow_ms: f64, entries: &mut Vec<Entry>) -> Result<()> {
    let text = str::from_utf8(line)
        .map_err(|_| anyhow!("it is not UTF-8"))?
        .trim_start_matches('\u{feff}')
        .trim_end();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.map_err(|error| match error.is_eof() {
            true => anyhow!("the JSON is cut off; each record must be whole on one line"),
            false => anyhow!("it is not JSON, at column {}", error.column()),
        })?;
        entries.push(entry(value.get(), slow_ms)?);
    }
    Ok(())
}

/// The JSON is stored as it came, so that fields of a later version survive.
fn entry(json: &str, slow_ms: f64) -> Result<Entry> {
    ensure!(json.starts_with('{'), "it is not a JSON object");
    let record: Record = serde_json::from_str(json).map_err(|error| {
        anyhow!("it is not a record: {}", error.to_string().split(" at line ").next().unwrap_or_default())
    })?;
    ensure!(record.schema <= SCHEMA, "it has schema {}, which needs a newer probe-agent", record.schema);
    ensure!((1..=MAX_ID_BYTES).contains(&record.id.len()), "its id must have 1 to {MAX_ID_BYTES} bytes");
    ensure!(!record.target.is_empty(), "its target is empty");
    ensure!(record.started_at >= jiff::Timestamp::UNIX_EPOCH, "it started before 1970");
    let (json, traces) = match json.contains("\"traces\"") {
        true => {
            let mut fields: serde_json::Map<_, _> = serde_json::from_str(json)?;
            let traces = serde_json::from_value(fields.remove("traces").unwrap_or_default())
                .context("its traces are broken")?;
            (serde_json::to_string(&fields)?, traces)
        }
        false => (json.into(), None),
    };
    Ok(Entry { bad: record.is_bad(slow_ms), id: record.id, started_at: record.started_at, json, traces })
}

/// Above a record with the traces of the largest stream that the limits allow.
const MAX_LINE_BYTES: u64 = 256 << 20;
/// An id is a key in every database.
const MAX_ID_BYTES: usize = 256;
const BATCH_BYTES: usize = 8 << 20;
const MAX_NAMED_LINES: u64 = 100;
