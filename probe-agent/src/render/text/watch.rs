//! The table of `watch`. Finished connections scroll; on a terminal, the open ones are redrawn below them.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use probe_core::model::{Cause, STALL_MS, TcpEnd, human_bytes, human_ms};
use probe_core::watch::{RequestState, WatchedRequest};

use super::style::{self, BAD, DIM};
use crate::render::figures::time;
use crate::watch::{Line, News, Tracker};

pub struct Table {
    /// The rows of open connections that are on the screen; `None` where they cannot be redrawn.
    live_rows: Option<usize>,
    drawn: Instant,
}

impl Table {
    pub fn start() -> io::Result<Self> {
        writeln!(anstream::stdout(), "{}", DIM.on(row(COLUMNS.map(|(name, _)| name.into()))))?;
        let can_redraw =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Ok(Self { live_rows: can_redraw.then_some(0), drawn: Instant::now() })
    }

    /// Without a `tracker` this is the last update.
    pub fn update(&mut self, news: &News, tracker: Option<&Tracker>) -> io::Result<()> {
        if news.finished.is_empty()
            && news.hangs.is_empty()
            && tracker.is_some()
            && self.drawn.elapsed() < REDRAW
        {
            return Ok(());
        }
        self.drawn = Instant::now();
        if let Some(rows @ 1..) = self.live_rows {
            write!(io::stdout(), "\x1b[{rows}F\x1b[J")?;
        }
        let mut out = anstream::stdout();
        news.hangs.iter().try_for_each(|line| writeln!(out, "{}", BAD.on(hang(line))))?;
        for line in &news.finished {
            writeln!(out, "{}", connection(line))?;
            line.summary.requests.iter().try_for_each(|one| writeln!(out, "{}", request(line, one)))?;
        }
        if let Some((rows, tracker)) = self.live_rows.as_mut().zip(tracker) {
            let height = terminal_size::terminal_size().map_or(24, |(_, height)| usize::from(height.0));
            let open = tracker.newest(height / 4);
            let rows_of = |line: &Line| {
                [Some(connection(line)), line.summary.requests.last().map(|last| request(line, last))]
            };
            let open: Vec<String> = open.iter().flat_map(rows_of).flatten().collect();
            // A row that wrapped would throw the count of rows off, so wrapping is off meanwhile.
            write!(io::stdout(), "\x1b[?7l")?;
            open.iter().try_for_each(|row| writeln!(out, "{row}"))?;
            writeln!(out, "{}", DIM.on(format!("{} open", tracker.open_count())))?;
            write!(io::stdout(), "\x1b[?7h")?;
            *rows = open.len() + 1;
        }
        io::stdout().flush()
    }
}

/// Of a connection whose latest request has begun to hang.
pub fn hang(line: &Line) -> String {
    let (program, port) =
        (line.process.as_deref().unwrap_or("a program"), line.summary.tcp.local_port.unwrap_or(0));
    let last = line.summary.requests.last();
    let since = last.map(|last| {
        format!(
            ": begun at {} UTC, silent for {}",
            last.started_at.strftime("%T"),
            human_ms(last.silence_before_end_ms)
        )
    });
    format!("a request of {program} from port {port} is hanging{}", since.unwrap_or_default())
}

fn request(line: &Line, request: &WatchedRequest) -> String {
    let silence = human_ms(request.silence_before_end_ms);
    let end = match request.state {
        RequestState::Hanging => BAD.on(format!(", hanging for {silence}")),
        RequestState::Unknown if request.silence_before_end_ms > STALL_MS => {
            format!(", then nothing for {silence}")
        }
        _ if request.silence_before_end_ms > STALL_MS => format!(", the last {silence} silent"),
        _ => String::new(),
    };
    format!(
        "         {} UTC  port {}  sent {}, first byte {}, {} in {}{end}",
        request.started_at.strftime("%T%.3f"),
        line.summary.tcp.local_port.unwrap_or(0),
        human_bytes(request.sent_bytes),
        time(request.first_byte_ms),
        human_bytes(request.bytes),
        human_ms(request.duration_ms)
    )
}

fn connection(line: &Line) -> String {
    let (summary, tcp) = (&line.summary, &line.summary.tcp);
    let count = |count: Option<u64>| count.map_or("–".into(), |count| count.to_string());
    let longest = summary.longest_stall().map(|timed| timed.stall);
    let stalls = longest.map(|stall| {
        format!("{}× ≤{} {}", summary.stall_count, human_ms(stall.duration_ms), style::cause(stall.cause))
    });
    row([
        count(line.pid.map(u64::from)),
        line.process.clone().unwrap_or("–".into()),
        time(summary.timing_ms.connect),
        time(tcp.rtt_ms),
        count(tcp.retransmits.map(|count| count + tcp.syn_retransmits.unwrap_or(0))),
        count(tcp.inbound_losses),
        time(summary.jitter_ms.total),
        time(summary.jitter_ms.network),
        summary.jitter_source.filter(|source| *source != Cause::None).map_or(String::new(), style::cause),
        match tcp.end {
            Some(end @ (TcpEnd::Rst | TcpEnd::Timeout)) => BAD.on(end),
            Some(end) => end.to_string(),
            None => DIM.on(if line.open { "open" } else { "unknown" }),
        },
        stalls.unwrap_or_default(),
    ])
}

fn row(cells: [String; 11]) -> String {
    super::table::row(&COLUMNS.map(|(_, width)| width), cells.into())
}

/// Each with its width.
const COLUMNS: [(&str, i16); 11] = [
    ("pid", 7),
    ("process", -15),
    ("connect", 8),
    ("RTT", 7),
    ("resent", 6),
    ("lost", 4),
    ("jitter", 7),
    ("network", 7),
    ("source", -10),
    ("end", -7),
    ("stalls", -6),
];
const REDRAW: Duration = Duration::from_millis(500);
