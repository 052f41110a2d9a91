//! The result of one probe, as it is printed and stored. `docs/record.md` describes every field.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::api::Api;

/// The version of the record format.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub schema: u32,
    pub id: String,
    pub target: String,
    pub region: Option<String>,
    pub started_at: Timestamp,
    pub model: Option<String>,
    pub api: Option<Api>,
    #[serde(default)]
    pub traffic: Traffic,
    /// The clock-aligned slot that it was scheduled in, which is the same in every region.
    pub slot: Option<Timestamp>,
    /// The target that reaches the same model without a relay.
    pub baseline: Option<String>,
    pub price: Option<Price>,
    /// Equal for targets that send the same prompt.
    pub prompt_bytes: Option<u64>,
    /// What the target's first token is held against.
    pub first_token_target_ms: Option<f64>,
    /// How many of the next probes cannot run, because this one's usage was far over the usual and emptied the budget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub silenced_probes: Option<u32>,
    /// From the start of the first attempt to the end of the last.
    pub elapsed_ms: Option<f64>,
    /// The last attempt.
    #[serde(flatten)]
    pub last: Finding,
    #[serde(default)]
    pub attempts: Vec<Attempt>,
}

impl Record {
    pub fn completed(&self) -> bool {
        self.last.outcome == Outcome::Completed
    }

    pub fn first_try(&self) -> (Outcome, Option<Blame>) {
        self.attempts
            .first()
            .map_or((self.last.outcome, self.last.blame), |first| (first.outcome, first.blame))
    }
}

/// For a million tokens, in any one currency.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

/// Everything that was found about one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub outcome: Outcome,
    pub blame: Option<Blame>,
    #[serde(default)]
    pub explanation: String,
    #[serde(default)]
    pub quirks: Vec<String>,
    #[serde(default)]
    pub clock: Clock,
    /// Trouble of our own took the time to the first token, or what would have been a stall.
    #[serde(default)]
    pub untimed: bool,
    #[serde(default)]
    pub http: Http,
    pub tls: Option<Tls>,
    #[serde(default)]
    pub timing_ms: Timing,
    #[serde(default)]
    pub tokens: Tokens,
    #[serde(default)]
    pub answer: Answer,
    #[serde(default)]
    pub jitter_ms: Jitter,
    pub jitter_source: Option<Cause>,
    pub buffered: Option<bool>,
    #[serde(default)]
    pub stalls: Vec<Stall>,
    #[serde(default)]
    pub tcp: Tcp,
    pub parse_success: Option<bool>,
    pub sdk_raises: Option<bool>,
    pub sdk_raises_in: Option<SdkUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames: Option<Vec<FrameTimes>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub outcome: Outcome,
    pub blame: Option<Blame>,
    #[serde(default)]
    pub explanation: String,
    #[serde(default)]
    pub http: Http,
    /// Whether the official SDKs would try again after this.
    pub retryable: Option<bool>,
    /// Since the probe's start.
    pub start_ms: Option<f64>,
}

/// Declares an enum whose names are part of the record format.
macro_rules! names {
    ($(#[$meta:meta])* $name:ident { $($body:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(Display, EnumString, IntoStaticStr, VariantArray)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum $name { $($body)* }
    };
}

names!(Outcome {
    Completed,
    DnsError,
    ConnectError,
    TlsError,
    HttpError,
    NotAStream,
    ErrorInStream,
    Malformed,
    Empty,
    Truncated,
    WrongAnswer,
    Interrupted,
    Stalled,
    SilentDrop,
    TimedOut,
});

impl Outcome {
    /// Whether a stream began: the denominator of the interruption rate.
    pub fn began_stream(self, status: Option<u16>) -> bool {
        status.is_some_and(|status| (200..300).contains(&status)) && self != Self::NotAStream
    }

    /// Counts toward the interruption rate.
    pub fn is_interruption(self) -> bool {
        matches!(self, Self::Interrupted | Self::SilentDrop | Self::Stalled | Self::Truncated)
    }
}

names!(Blame { Network, Gateway, AccountPool, Middleware, Upstream, Config, ProbeHost, Unknown });

impl Blame {
    /// Our own faults stay out of a relay's score.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Config | Self::ProbeHost)
    }
}

names!(
    /// Where jitter or a stall came from.
    Cause { Network, Buffer, Generation, None, Unknown }
);

names!(
    #[derive(Default)]
    Clock {
        Kernel,
        #[default]
        User,
    }
);

names!(
    #[derive(Default)]
    Traffic {
        Scheduled,
        Burst,
        /// From `check`, one at a time.
        #[default]
        Manual,
    }
);

names!(FrameKind { Text, Reasoning, Tool, Keepalive, Error, Done, Other });

impl FrameKind {
    /// Whether the frame carries output of the model.
    pub fn is_content(self) -> bool {
        matches!(self, Self::Text | Self::Reasoning | Self::Tool)
    }
}

names!(TcpEnd { Fin, Rst, Timeout, Local });

names!(
    /// How a program reads a stream with an SDK. Whatever breaks plain iteration breaks the helper too.
    SdkUse { Iteration, Helper }
);

names!(CountedBy { Usage, Frames });

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Http {
    pub status: Option<u16>,
    pub version: Option<String>,
    pub request_ids: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tls {
    pub version: String,
    pub cipher: String,
    pub certificate_expires: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub dns: Option<f64>,
    pub connect: Option<f64>,
    pub tls: Option<f64>,
    pub tls_server: Option<f64>,
    pub tls_local: Option<f64>,
    pub headers: Option<f64>,
    pub first_frame: Option<f64>,
    pub first_token: Option<f64>,
    pub first_text: Option<f64>,
    pub total: Option<f64>,
}

impl Timing {
    /// The phases that took place, end to end. `wait` runs from the request to the first token, or to the end.
    pub fn phases(&self) -> Vec<(&'static str, f64)> {
        let stream = self.total.zip(self.first_token).map(|(total, first)| (total - first).max(0.0));
        let wait = self.first_token.or(self.total);
        let all = [
            ("dns", self.dns),
            ("connect", self.connect),
            ("tls", self.tls),
            ("wait", wait),
            ("stream", stream),
        ];
        all.into_iter().filter_map(|(name, ms)| Some((name, ms?))).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub output: Option<u64>,
    pub counted_by: Option<CountedBy>,
    pub per_second: Option<f64>,
    pub prompt: Option<u64>,
    pub reasoning: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The model that the reply names.
    pub model: Option<String>,
    pub finish_reason: Option<String>,
    /// Bytes of text and tool arguments.
    pub bytes: Option<u64>,
    pub reasoning_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Jitter {
    pub total: Option<f64>,
    pub network: Option<f64>,
    pub buffer: Option<f64>,
    pub generation: Option<f64>,
    pub local: Option<f64>,
}

impl Jitter {
    pub fn parts(&self) -> [(&'static str, Option<f64>); 5] {
        [
            ("total", self.total),
            ("network", self.network),
            ("buffer", self.buffer),
            ("generation", self.generation),
            ("local", self.local),
        ]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    /// The index in `frames` of the last content before the gap.
    pub after_frame: usize,
    pub duration_ms: f64,
    pub cause: Cause,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tcp {
    pub peer: Option<String>,
    /// The connection, and so all kernel timing, ends at a proxy.
    pub via_proxy: bool,
    pub rtt_ms: Option<f64>,
    pub syn_retransmits: Option<u64>,
    pub retransmits: Option<u64>,
    pub inbound_losses: Option<u64>,
    pub end: Option<TcpEnd>,
    pub unreachable_after_ms: Option<f64>,
    pub lost_events: Option<u64>,
}

/// Times are since the request was written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FrameTimes {
    pub kind: FrameKind,
    pub generated_ms: Option<f64>,
    pub sent_ms: Option<f64>,
    pub arrived_ms: Option<f64>,
    pub read_ms: f64,
    /// The wait between arrival and reading that the agent did not choose.
    pub local_ms: Option<f64>,
    pub bytes: u32,
}
