//! The little of a record that scoring needs, small enough to hold a million of.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;

use crate::record::{
    Blame, Cause, CountedBy, Jitter, Outcome, Price, Record, SdkUse, Stall, Timing, Tokens, Traffic,
};

/// One probe. Where a number is NaN it was not measured.
#[derive(Clone, Debug)]
pub struct Sample {
    pub at_ms: i64,
    pub first_token: f64,
    pub total: f64,
    pub per_second: f32,
    pub jitter: [f32; 5],
    /// Counts that the relay's usage gave, or 0.
    pub prompt_tokens: u32,
    pub output_tokens: u32,
    pub reasoning_tokens: u32,
    pub answer_bytes: u32,
    pub reasoning_bytes: u32,
    /// Of the first try.
    pub outcome: Outcome,
    pub blame: Option<Blame>,
    pub counting: Counting,
    /// As in the record.
    pub silenced: u32,
    pub is_untimed: bool,
    pub is_burst: bool,
    pub completed_at_last: bool,
    /// Set if the first try failed, or the stream stalled.
    pub trouble: Option<Trouble>,
    /// Something in it points at the network.
    pub shows_network: bool,
    /// Each is `None` where the probe is not in that rate's denominator.
    pub parsed: Option<bool>,
    pub recovered: Option<bool>,
    pub interrupted: Option<bool>,
    pub stalled: Option<bool>,
    pub breaks_sdk: Option<bool>,
    pub buffered: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counting {
    Scored,
    /// It failed through our own key, settings or host. It is shown, and can keep a target from passing.
    Excused,
    /// Other regions show that its VM was at fault.
    SickVm,
}

/// The kinds of bad probe. A provider's trouble accounts for a relay's only if it is of a kind that could cause it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Trouble {
    /// An error came, or nothing.
    Error,
    /// An answer began, and was cut or wrong.
    Broken,
    /// It kept us waiting.
    Slow,
}

impl Trouble {
    /// Whether this at the provider can show as `effect` at a relay. A relay that retries turns errors into waits, and
    /// an honest one turns a broken answer into an error.
    pub fn can_cause(self, effect: Self) -> bool {
        self == effect || matches!((self, effect), (Self::Error, Self::Slow) | (Self::Broken, Self::Error))
    }
}

impl Sample {
    pub fn of(record: &Record) -> Self {
        Fields::of(record).sample()
    }

    pub fn succeeded(&self) -> bool {
        self.outcome == Outcome::Completed
    }

    pub fn is_scored(&self) -> bool {
        self.counting == Counting::Scored
    }

    /// Whether it is worth a look: it failed on any try, stalled, broke the SDK, or was slow to its first token.
    pub fn is_bad(&self, slow_ms: f64) -> bool {
        self.trouble.is_some() || self.breaks_sdk == Some(true) || self.first_token > slow_ms
    }

    /// Whether the relay began an answer and spoilt it, which no trouble on our host or path can do.
    pub fn is_spoilt_answer(&self) -> bool {
        let is_broken = self.trouble == Some(Trouble::Broken) && !self.shows_network;
        is_broken || matches!(self.outcome, Outcome::Empty | Outcome::ErrorInStream)
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::from_millisecond(self.at_ms).unwrap_or_default()
    }

    /// Whether it is excused only because the relay said that our key or request was at fault.
    pub(super) fn is_refusal(&self) -> bool {
        self.blame == Some(Blame::Config)
            && matches!(self.outcome, Outcome::HttpError | Outcome::ErrorInStream)
    }

    pub(super) fn count_against_relay(&mut self) {
        (self.blame, self.counting) = (Some(Blame::AccountPool), Counting::Scored);
    }
}

/// The fields of a record that a sample and a report need. Reading only these from JSON is several times quicker.
#[derive(Deserialize)]
pub struct Fields<'a> {
    #[serde(borrow)]
    pub id: Text<'a>,
    pub target: Text<'a>,
    pub region: Option<Text<'a>>,
    pub model: Option<Text<'a>>,
    pub baseline: Option<Text<'a>>,
    started_at: Timestamp,
    #[serde(default)]
    pub traffic: Traffic,
    pub price: Option<Price>,
    pub prompt_bytes: Option<u64>,
    pub first_token_target_ms: Option<f64>,
    silenced_probes: Option<u32>,
    #[serde(default)]
    untimed: bool,
    outcome: Outcome,
    blame: Option<Blame>,
    #[serde(default)]
    http: Http,
    #[serde(default)]
    timing_ms: Timing,
    #[serde(default)]
    tokens: Tokens,
    #[serde(default)]
    pub answer: Answer<'a>,
    #[serde(default)]
    jitter_ms: Jitter,
    buffered: Option<bool>,
    #[serde(default)]
    stalls: Cow<'a, [Stall]>,
    #[serde(default)]
    tcp: Tcp,
    parse_success: Option<bool>,
    sdk_raises: Option<bool>,
    sdk_raises_in: Option<SdkUse>,
    #[serde(default)]
    attempts: Vec<Attempt>,
}

#[derive(Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Default, Deserialize)]
struct Http {
    status: Option<u16>,
}

#[derive(Default, Deserialize)]
pub struct Answer<'a> {
    #[serde(borrow)]
    pub model: Option<Text<'a>>,
    bytes: Option<u64>,
    reasoning_bytes: Option<u64>,
}

#[derive(Default, Deserialize)]
struct Tcp {
    syn_retransmits: Option<u64>,
    retransmits: Option<u64>,
}

#[derive(Deserialize)]
struct Attempt {
    outcome: Outcome,
    blame: Option<Blame>,
    retryable: Option<bool>,
    #[serde(default)]
    http: Http,
}

impl<'a> Fields<'a> {
    pub fn of(record: &'a Record) -> Self {
        let (last, text) = (&record.last, |text: &'a String| Text(text.into()));
        let attempts = record.attempts.iter().map(|attempt| Attempt {
            outcome: attempt.outcome,
            blame: attempt.blame,
            retryable: attempt.retryable,
            http: Http { status: attempt.http.status },
        });
        Self {
            id: text(&record.id),
            target: text(&record.target),
            region: record.region.as_ref().map(text),
            model: record.model.as_ref().map(text),
            baseline: record.baseline.as_ref().map(text),
            started_at: record.started_at,
            traffic: record.traffic,
            price: record.price,
            prompt_bytes: record.prompt_bytes,
            first_token_target_ms: record.first_token_target_ms,
            silenced_probes: record.silenced_probes,
            untimed: last.untimed,
            outcome: last.outcome,
            blame: last.blame,
            http: Http { status: last.http.status },
            timing_ms: last.timing_ms,
            tokens: last.tokens,
            answer: Answer {
                model: last.answer.model.as_ref().map(text),
                bytes: last.answer.bytes,
                reasoning_bytes: last.answer.reasoning_bytes,
            },
            jitter_ms: last.jitter_ms,
            buffered: last.buffered,
            stalls: Cow::Borrowed(&last.stalls),
            tcp: Tcp { syn_retransmits: last.tcp.syn_retransmits, retransmits: last.tcp.retransmits },
            parse_success: last.parse_success,
            sdk_raises: last.sdk_raises,
            sdk_raises_in: last.sdk_raises_in,
            attempts: attempts.collect(),
        }
    }

    pub fn sample(&self) -> Sample {
        let first = self.attempts.first();
        let (outcome, blame) = first.map_or((self.outcome, self.blame), |first| (first.outcome, first.blame));
        let was_retryable = first.and_then(|first| first.retryable).unwrap_or(self.attempts.len() > 1);
        let completed_at_last = self.outcome == Outcome::Completed;
        let began = self.outcome.began_stream(self.http.status);
        let count = |count: Option<u64>| u32::try_from(count.unwrap_or(0)).unwrap_or(u32::MAX);
        let mut sample = Sample {
            at_ms: self.started_at.as_millisecond(),
            first_token: self.timing_ms.first_token.unwrap_or(f64::NAN),
            total: self.timing_ms.total.unwrap_or(f64::NAN),
            per_second: self.tokens.per_second.filter(|_| completed_at_last).unwrap_or(f64::NAN) as f32,
            jitter: self.jitter_ms.parts().map(|(_, ms)| ms.unwrap_or(f64::NAN) as f32),
            prompt_tokens: count(self.tokens.prompt),
            output_tokens: count(
                self.tokens.output.filter(|_| self.tokens.counted_by == Some(CountedBy::Usage)),
            ),
            reasoning_tokens: count(self.tokens.reasoning),
            answer_bytes: count(self.answer.bytes),
            reasoning_bytes: count(self.answer.reasoning_bytes),
            outcome,
            blame,
            counting: if blame.is_some_and(Blame::is_ours) { Counting::Excused } else { Counting::Scored },
            silenced: self.silenced_probes.unwrap_or(0),
            is_untimed: self.untimed,
            is_burst: self.traffic == Traffic::Burst,
            completed_at_last,
            trouble: self.trouble(outcome, first.and_then(|first| first.http.status).or(self.http.status)),
            shows_network: self.shows_network(outcome, blame),
            parsed: self.parse_success,
            recovered: was_retryable.then_some(completed_at_last),
            interrupted: began.then_some(self.outcome.is_interruption()),
            stalled: (began || completed_at_last).then_some(!self.stalls.is_empty()),
            breaks_sdk: completed_at_last
                .then_some(self.sdk_raises == Some(true) && self.sdk_raises_in != Some(SdkUse::Helper)),
            buffered: self.buffered,
        };
        // The same key and request got through seconds later.
        if sample.is_refusal()
            && self.attempts.len() > 1
            && (completed_at_last || self.timing_ms.first_token.is_some())
        {
            sample.count_against_relay();
        }
        sample
    }

    fn trouble(&self, first_try: Outcome, status: Option<u16>) -> Option<Trouble> {
        use Outcome::*;
        Some(match (first_try, status) {
            (Completed, _) => return (!self.stalls.is_empty()).then_some(Trouble::Slow),
            (Stalled | TimedOut, _) | (HttpError, Some(408 | 504 | 524)) => Trouble::Slow,
            (Truncated | WrongAnswer | Malformed, _) | (Interrupted | SilentDrop, Some(200..300)) => {
                Trouble::Broken
            }
            _ => Trouble::Error,
        })
    }

    /// That we had to send something again says little of a probe that the relay then failed.
    fn shows_network(&self, first_try: Outcome, blame: Option<Blame>) -> bool {
        let resent = self.tcp.syn_retransmits > Some(0) || self.tcp.retransmits > Some(0);
        blame == Some(Blame::Network)
            || self.stalls.iter().any(|stall| stall.cause == Cause::Network)
            || (first_try == Outcome::Completed && resent)
    }
}
