//! One line of progress on a terminal.

use std::cell::Cell;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use probe_core::model::counted;
use probe_core::probing::{Phase, Progress};

pub struct Live {
    shown: bool,
    started: Instant,
    total: u32,
    done: Cell<u32>,
    /// The phase, the frames so far, and whether the path is dead.
    latest: Cell<(Phase, u32, bool)>,
}

impl Live {
    pub fn new(total: u32, wanted: bool) -> Self {
        let latest = Cell::new((Phase::Connecting, 0, false));
        Self { shown: wanted && is_terminal(), started: Instant::now(), total, done: Cell::new(0), latest }
    }

    pub fn observe(&self, progress: &Progress) {
        self.latest.set((progress.phase, progress.content_frames, progress.path.dead().is_some()));
    }

    pub fn finished_one(&self) {
        self.done.set(self.done.get() + 1);
    }

    /// Shows progress while `work` runs, and leaves the line empty after it.
    pub async fn beside<T>(&self, work: impl Future<Output = T>) -> T {
        let drawing = async {
            loop {
                tokio::time::sleep(REDRAW).await;
                draw(&self.line());
            }
        };
        let result = tokio::select! {
            result = work => result,
            never = drawing, if self.shown => never,
        };
        if self.shown {
            draw("");
        }
        result
    }

    fn line(&self) -> String {
        let state = match self.latest.get() {
            _ if self.total > 1 => format!("{} of {} done", self.done.get(), self.total),
            (_, _, true) => "the path is dead; waiting to see if it heals".into(),
            (Phase::Streaming, frames, _) => format!("streaming, {}", counted(frames, "frame")),
            (phase, ..) => phase.to_string(),
        };
        format!("  {:.1} s  {state}", self.started.elapsed().as_secs_f64())
    }
}

/// Whether standard error can show a line that is drawn over and over.
pub fn is_terminal() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Spaces rather than an escape sequence clear the line, so that `NO_COLOR` output holds none.
pub fn draw(line: &str) {
    let _ = std::io::stderr().write_all(format!("\r{line:<58}\r").as_bytes());
}

const REDRAW: Duration = Duration::from_millis(100);
