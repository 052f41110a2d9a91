//! The colours, each with one meaning.

use anstyle::{AnsiColor, Style};
use probe_core::model::{Cause, CheckResult, Outcome};
use probe_core::score::Judgement;

#[derive(Clone, Copy)]
pub struct Paint(Style);

impl Paint {
    pub fn on(self, text: impl std::fmt::Display) -> String {
        format!("{0}{text}{0:#}", self.0)
    }
}

pub const GOOD: Paint = Paint(AnsiColor::Green.on_default().bold());
pub const WARN: Paint = Paint(AnsiColor::Yellow.on_default().bold());
pub const BAD: Paint = Paint(AnsiColor::Red.on_default().bold());
pub const BOLD: Paint = Paint(Style::new().bold());
pub const DIM: Paint = Paint(Style::new().dimmed());
pub const PLAIN: Paint = Paint(Style::new());

pub fn of_cause(cause: Cause) -> Paint {
    match cause {
        Cause::Network => Paint(AnsiColor::Cyan.on_default()),
        Cause::Buffer => Paint(AnsiColor::Yellow.on_default()),
        Cause::Generation => Paint(AnsiColor::Magenta.on_default()),
        Cause::None => DIM,
        Cause::Unknown => PLAIN,
    }
}

pub fn cause(cause: Cause) -> String {
    of_cause(cause).on(cause)
}

pub fn outcome(outcome: Outcome) -> String {
    match outcome {
        Outcome::Completed => GOOD,
        _ if outcome.is_open() => DIM,
        _ => BAD,
    }
    .on(outcome)
}

pub fn judgement(verdict: Judgement) -> String {
    match verdict {
        Judgement::Pass => GOOD,
        Judgement::Fail => BAD,
        Judgement::Unknown => WARN,
    }
    .on(verdict)
}

pub fn result(result: CheckResult) -> String {
    match result {
        CheckResult::Pass => GOOD,
        CheckResult::Fail => BAD,
        CheckResult::Suspect => WARN,
        CheckResult::Unknown | CheckResult::Skipped => DIM,
    }
    .on(result)
}
