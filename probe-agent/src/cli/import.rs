//! `probe-agent import`

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use jiff::Timestamp;
use probe_core::model::{Record, SCHEMA, counted, parse_traces};
use probe_core::text::printable;
use serde_json::value::RawValue;

use crate::render::text::style::WARN;
use crate::settings::Retention;
use crate::store::Entry;
use crate::store::sqlite::{Store, before, folder};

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

    let mut import = Import::begin(&args.data_dir)?;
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
        if let Err(error) = parse_line(&line, &mut import.waiting) {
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
    for (count, why) in
        [(import.too_old, "older than keep"), (import.no_room, "for want of room under max_size")]
    {
        if count > 0 {
            writeln!(out, "Left out {}, {why}.", counted(count, "record"))?;
        }
    }
    Ok(bad == 0 && import.no_room == 0)
}

struct Import {
    store: Store,
    retention: Retention,
    /// An agent is pruning this folder, so what it would delete at once is not stored.
    is_pruned: bool,
    waiting: Vec<Entry>,
    waiting_bytes: usize,
    new: u64,
    known: u64,
    too_old: u64,
    no_room: u64,
    warned_of_age: bool,
    warned_of_size: bool,
}

impl Import {
    fn begin(folder: &Path) -> Result<Self> {
        let mut store = Store::create(folder)?;
        while store.pack_old_records()? {}
        Ok(Self {
            retention: store.retention()?.unwrap_or(Retention::DEFAULT),
            is_pruned: folder::is_locked(folder),
            store,
            waiting: Vec::new(),
            waiting_bytes: 0,
            new: 0,
            known: 0,
            too_old: 0,
            no_room: 0,
            warned_of_age: false,
            warned_of_size: false,
        })
    }

    fn flush(&mut self) -> Result<()> {
        let Retention { keep, max_bytes, is_outbox } = self.retention;
        let oldest_ms = before(Timestamp::now(), keep);
        // An agent that ships deletes a record only once the database has it.
        let (leaves_old, leaves_excess) = (self.is_pruned && !is_outbox, self.is_pruned);
        let batch = self.store.batch()?;
        let mut is_full = false;
        for (index, entry) in self.waiting.drain(..).enumerate() {
            if index % SIZE_CHECK_EVERY == 0 {
                is_full = batch.bytes_used()? as f64 > max_bytes as f64 * FULL_SHARE;
            }
            let (is_old, is_new) =
                (entry.record.started_at.as_millisecond() < oldest_ms, !batch.has(&entry.record.id)?);
            if is_new && is_old && !std::mem::replace(&mut self.warned_of_age, true) {
                warn(&format!("are older than keep ({})", days(keep)), leaves_old)?;
            }
            if is_new && is_full && !std::mem::replace(&mut self.warned_of_size, true) {
                warn(
                    &format!("do not fit in max_size ({})", ByteSize(max_bytes).display().si()),
                    leaves_excess,
                )?;
            }
            *match () {
                () if is_new && is_old && leaves_old => &mut self.too_old,
                () if is_new && is_full && leaves_excess => &mut self.no_room,
                () if batch.add(&entry)? => &mut self.new,
                () => &mut self.known,
            } += 1;
        }
        self.waiting_bytes = 0;
        batch.commit()
    }
}

fn warn(problem: &str, are_left_out: bool) -> Result<()> {
    let fate = match are_left_out {
        true => "They are left out, because the agent that runs in this folder would delete records at once",
        false => "`probe-agent run` in this folder will delete the oldest records",
    };
    let remedy = "To keep them all, raise that setting under [history], or import into another folder";
    Ok(writeln!(anstream::stderr(), "{} some records {problem}. {fate}. {remedy}.", WARN.on("warning:"))?)
}

/// As the config would have it: `30d`, where humantime would give months.
fn days(time: Duration) -> String {
    match time.as_secs() {
        seconds if seconds >= 86_400 => format!("{}d", seconds as f64 / 86_400.0),
        _ => humantime::format_duration(time).to_string(),
    }
}

/// Files that were joined can have a byte order mark on any line, or two records on one.
fn parse_line(line: &[u8], entries: &mut Vec<Entry>) -> Result<()> {
    let text = str::from_utf8(line)
        .map_err(|_| anyhow!("it is not UTF-8"))?
        .trim_start_matches('\u{feff}')
        .trim_end();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let value = value.map_err(|error| match error.is_eof() {
            true => anyhow!("the JSON is cut off; each record must be whole on one line"),
            false => anyhow!("it is not JSON, at column {}", error.column()),
        })?;
        entries.push(entry(value.get())?);
    }
    Ok(())
}

/// The JSON is stored as it came, so that fields of a later version survive.
fn entry(json: &str) -> Result<Entry> {
    ensure!(json.starts_with('{'), "it is not a JSON object");
    let record: Record = serde_json::from_str(json).map_err(|error| {
        anyhow!("it is not a record: {}", error.to_string().split(" at line ").next().unwrap_or_default())
    })?;
    ensure!(record.schema <= SCHEMA, "it has schema {}, which needs a newer probe-agent", record.schema);
    ensure!((1..=MAX_ID_BYTES).contains(&record.id.len()), "its id must have 1 to {MAX_ID_BYTES} bytes");
    ensure!(!record.target.is_empty(), "its target is empty");
    ensure!(record.started_at >= Timestamp::UNIX_EPOCH, "it started before 1970");
    let (json, traces) = match json.contains("\"traces\"") {
        true => {
            let mut fields: serde_json::Map<_, _> = serde_json::from_str(json)?;
            let traces =
                fields.remove("traces").filter(|traces| !traces.is_null()).map(|traces| traces.to_string());
            traces.as_deref().map(parse_traces).transpose().context("its traces are broken")?;
            (serde_json::to_string(&fields)?, traces)
        }
        false => (json.into(), None),
    };
    Ok(Entry::imported(record, json, traces))
}

/// Above a record with the traces of the largest stream that the limits allow.
const MAX_LINE_BYTES: u64 = 256 << 20;
/// An id is a key in every database.
const MAX_ID_BYTES: usize = 256;
const BATCH_BYTES: usize = 8 << 20;
/// The rest is for the agent's own new records, which would push the imported ones out.
const FULL_SHARE: f64 = 0.9;
const SIZE_CHECK_EVERY: usize = 10;
const MAX_NAMED_LINES: u64 = 100;
