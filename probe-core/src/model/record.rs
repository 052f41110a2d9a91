//! The result of one probe, as it is printed and stored. `docs/record.md` describes every field.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::api::Api;

/// The version of the record format.
pub const SCHEMA: u32 = 1;

/// A gap in content longer than this is a stall.
pub const STALL_MS: f64 = 1000.0;

/// One probe: what was asked, every try, and all that was found about the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The [`SCHEMA`] of the agent that wrote it.
    pub schema: u32,
    /// Unique across agents: 32 hex digits.
    pub id: String,
    /// The name that the config or the command line gave it.
    pub target: String,
    /// Where the agent probes from. `None` if it was given no such name.
    pub region: Option<String>,
    /// By the wall clock, before the first try.
    pub started_at: Timestamp,
    /// The one that was asked for. The one that the reply names is in [`Answer::model`].
    pub model: Option<String>,
    /// The agent always sets it; `None` only in a record from elsewhere.
    pub api: Option<Api>,
    /// Bursts are scored apart from the rest.
    #[serde(default)]
    pub traffic: Traffic,
    /// The clock-aligned slot that it was scheduled in, which is the same in every region.
    pub slot: Option<Timestamp>,
    /// The target that reaches the same model without a relay.
    pub baseline: Option<String>,
    /// From the target's config. `None` if that gives none.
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
    /// Every try in order, the last included. Empty only in a record from elsewhere.
    #[serde(default)]
    pub attempts: Vec<Attempt>,
}

impl Record {
    /// Whether the last try did. Success is stricter: it goes by [`Self::first_try`].
    pub fn completed(&self) -> bool {
        self.last.outcome == Outcome::Completed
    }

    /// What success is scored on. A record with no `attempts` is taken to have had one try.
    pub fn first_try(&self) -> (Outcome, Option<Blame>) {
        self.attempts
            .first()
            .map_or((self.last.outcome, self.last.blame), |first| (first.outcome, first.blame))
    }
}

/// For a million tokens, in any one currency.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    /// Of the prompt.
    pub input: f64,
    /// Of the answer and its reasoning.
    pub output: f64,
}

/// Everything that was found about one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// What happened, apart from whose fault it was.
    pub outcome: Outcome,
    /// `None` if it completed.
    pub blame: Option<Blame>,
    /// A sentence or two for people. Its wording may change, so no program should match on it.
    #[serde(default)]
    pub explanation: String,
    /// Harmless oddities, in words. They fail nothing.
    #[serde(default)]
    pub quirks: Vec<String>,
    /// Where the times of arrival come from.
    #[serde(default)]
    pub clock: Clock,
    /// Trouble of our own took the time to the first token, or what would have been a stall.
    #[serde(default)]
    pub untimed: bool,
    /// Empty if no head came.
    #[serde(default)]
    pub http: Http,
    /// `None` over plain HTTP, or if the handshake failed.
    pub tls: Option<Tls>,
    /// The lengths of the phases, and the waits since the request.
    #[serde(default)]
    pub timing_ms: Timing,
    /// How many came, and how fast.
    #[serde(default)]
    pub tokens: Tokens,
    /// Its size and the relay's claims about it, but never its text.
    #[serde(default)]
    pub answer: Answer,
    /// How uneven the gaps between content frames were, and each step's part in that.
    #[serde(default)]
    pub jitter_ms: Jitter,
    /// The largest part of `jitter_ms`, if one clearly leads. `None` if no content came.
    pub jitter_source: Option<Cause>,
    /// Whether most content left the sender in batches. `None` without kernel timing, or if the packets do not tell.
    pub buffered: Option<bool>,
    /// In order. Those that our own host caused are left out.
    #[serde(default)]
    pub stalls: Vec<Stall>,
    /// What befell the connection. Most of it needs kernel timing.
    #[serde(default)]
    pub tcp: Tcp,
    /// The SDK would not raise, and there was no error, broken JSON or non-stream body. `None` unless the status was 2xx.
    pub parse_success: Option<bool>,
    /// Whether the API's official Python SDK would. `None` if we stopped waiting before it would have.
    pub sdk_raises: Option<bool>,
    /// `None` unless `sdk_raises` is true.
    pub sdk_raises_in: Option<SdkUse>,
    /// The judge always sets it. It is taken out before a record is stored, or printed without `--frames`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames: Option<Vec<FrameTimes>>,
}

/// One try in brief. Only the last is also kept as a whole [`Finding`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// How this try ended, whatever later ones did.
    pub outcome: Outcome,
    /// `None` if it completed.
    pub blame: Option<Blame>,
    /// As in [`Finding::explanation`].
    #[serde(default)]
    pub explanation: String,
    /// Empty if no head came.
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

names!(
    /// How a try ended. Where several fit, `ErrorInStream` wins, then `Malformed`, then how the stream ended.
    Outcome {
        /// A whole answer, or a correct start that fills our token cap, properly ended.
        Completed,
        /// The name has no address, or the lookup failed.
        DnsError,
        /// No TCP connection came up, or a proxy opened no tunnel.
        ConnectError,
        /// TCP was up, and the handshake failed or did not give the HTTP/2 that was required.
        TlsError,
        /// The status was not 2xx.
        HttpError,
        /// A 2xx with a page, plain text or one JSON answer.
        NotAStream,
        /// A 2xx with an error in it, in any [`Place`](super::Place).
        ErrorInStream,
        /// Broken JSON, framing, event order or tool calls; or more than a [limit](super::limits) allows.
        Malformed,
        /// A proper end, and no answer before it.
        Empty,
        /// A proper end on an answer that is not whole.
        Truncated,
        /// Properly ended, but not what was asked for, or with runs repeated or out of order.
        WrongAnswer,
        /// A FIN, a reset or the body's end came before the answer ended.
        Interrupted,
        /// No content came for the idle or first-token timeout, and the path was not flagged dead.
        Stalled,
        /// The path went dead with no FIN or reset, and stayed dead.
        SilentDrop,
        /// The overall deadline came before any other timeout.
        TimedOut,
    }
);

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

names!(
    /// Whose fault a failure was. All but `Config` and `ProbeHost` count against the relay.
    Blame {
        /// Packets did not get through between us and the edge. A dead host looks the same.
        Network,
        /// The relay's front door turned us away or failed: its CDN, load balancer or certificate.
        Gateway,
        /// The relay's accounts at the provider are rate-limited, banned or out of credit.
        AccountPool,
        /// The relay's software took the request, and then broke the answer.
        Middleware,
        /// The provider behind the relay failed, or withheld the answer.
        Upstream,
        /// Our own key, balance or settings are wrong.
        Config,
        /// This machine failed, or the way to its proxy did.
        ProbeHost,
        /// The evidence fits more than one party.
        Unknown,
    }
);

impl Blame {
    /// Our own faults stay out of a relay's score.
    pub fn is_ours(self) -> bool {
        matches!(self, Self::Config | Self::ProbeHost)
    }
}

names!(
    /// Where jitter or a stall came from.
    Cause {
        /// The path from the edge to us: uneven delay, loss and its recovery, or a full congestion window.
        Network,
        /// The sender held finished frames, and sent them in a batch.
        Buffer,
        /// The frames did not exist yet, as far as the edge shows: the model, the relay or the paths between them.
        Generation,
        /// There is too little jitter to have a source. A stall never has this cause.
        None,
        /// Kernel timing or TCP timestamps are missing, an unseen loss would change the answer, or two parts are too close.
        Unknown,
    }
);

names!(
    /// What timed the arrivals of a try.
    #[derive(Default)]
    Clock {
        /// Each packet's arrival, taken through eBPF.
        Kernel,
        /// When the agent read the bytes: there was no eBPF, or kernel events were lost.
        #[default]
        User,
    }
);

names!(
    /// Why a probe ran.
    #[derive(Default)]
    Traffic {
        /// From `run`, one in each slot.
        Scheduled,
        /// One of several sent together to find a rate limit, by `run` or by `check --concurrency`.
        Burst,
        /// From `check`, one at a time.
        #[default]
        Manual,
    }
);

names!(
    /// What an SSE frame carried. The first three are content.
    FrameKind {
        /// A piece of the answer, or of a model's refusal.
        Text,
        /// Thinking, in a field of its own or inside tags such as `<think>`.
        Reasoning,
        /// A call's name, or a piece of its arguments.
        Tool,
        /// A ping or a comment; also padding, with which a relay could hide a stall.
        Keepalive,
        /// It reports a failure, in its data, its name or its finish reason.
        Error,
        /// The end marker, such as `[DONE]` or `message_stop`.
        Done,
        /// An event with no output, such as a role, a finish reason or usage.
        Other,
    }
);

impl FrameKind {
    /// Whether the frame carries output of the model.
    pub fn is_content(self) -> bool {
        matches!(self, Self::Text | Self::Reasoning | Self::Tool)
    }
}

names!(
    /// Who ended a connection, and how.
    TcpEnd {
        /// The peer closed it in order.
        Fin,
        /// The peer reset or refused it.
        Rst,
        /// The path was dead, or no SYN was answered.
        Timeout,
        /// We closed first.
        Local,
    }
);

names!(
    /// How a program reads a stream with an SDK. Whatever breaks plain iteration breaks the helper too.
    SdkUse {
        /// A plain loop over the events.
        Iteration,
        /// `.stream()`, which also puts the events together into a final answer.
        Helper,
    }
);

names!(
    /// Where a count of output tokens comes from.
    CountedBy {
        /// The relay's own figure.
        Usage,
        /// The number of content frames, for want of usage. A frame can hold several tokens.
        Frames,
    }
);

/// What a record keeps of a response's head.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Http {
    /// `None` if no head came.
    pub status: Option<u16>,
    /// Such as `HTTP/1.1` or `HTTP/2`.
    pub version: Option<String>,
    /// What a vendor's support asks for: those of [`REQUEST_ID_HEADERS`](super::REQUEST_ID_HEADERS) that came.
    pub request_ids: BTreeMap<String, String>,
    /// Those of [`KEPT_HEADERS`](super::KEPT_HEADERS) that came, scrubbed.
    pub headers: BTreeMap<String, String>,
}

/// What a handshake agreed on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tls {
    /// Such as `TLSv1.3`.
    pub version: String,
    /// The suite's IANA name, such as `TLS_AES_128_GCM_SHA256`.
    pub cipher: String,
    /// The `notAfter` of the server's own certificate. `None` if that could not be parsed.
    pub certificate_expires: Option<Timestamp>,
}

/// In milliseconds. `dns` to `tls_local` are lengths; the others count from when the request began to be written.
///
/// Each is `None` if its phase failed or its moment never came. So is a wait that may have been for our own host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// `None` also where no lookup was needed.
    pub dns: Option<f64>,
    /// From SYN to SYN-ACK with kernel timing, and otherwise around the `connect` call.
    pub connect: Option<f64>,
    /// The whole handshake: the sum of the next two.
    pub tls: Option<f64>,
    /// The part spent waiting for the server's flights, round trips included.
    pub tls_server: Option<f64>,
    /// The rest: our own work, such as checking the certificate.
    pub tls_local: Option<f64>,
    /// To the end of the response's head.
    pub headers: Option<f64>,
    /// To any SSE frame, even a ping.
    pub first_frame: Option<f64>,
    /// To the first content, reasoning and tool calls included (TTFT).
    pub first_token: Option<f64>,
    /// To the first text that is not white space or inside tags such as `<think>`.
    pub first_text: Option<f64>,
    /// To the end marker, the error, the close, or the moment we gave up.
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

/// Counts that mostly rest on the relay's usage, and the speed that follows from them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    /// From usage, reasoning included; or else the number of content frames. `None` with neither usage nor a frame.
    pub output: Option<u64>,
    /// Which of the two `output` is.
    pub counted_by: Option<CountedBy>,
    /// From first to last token, less unseen reasoning. `None` if all came at once, if the count is implausible, or if
    /// our own host held the stream up.
    pub per_second: Option<f64>,
    /// From usage alone, cached tokens included.
    pub prompt: Option<u64>,
    /// The part of `output` that usage declares as reasoning.
    pub reasoning: Option<u64>,
}

/// What a record keeps of an answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// The model that the reply names.
    pub model: Option<String>,
    /// As the relay spelt it, such as `stop` or `max_tokens`. `None` if it gave none.
    pub finish_reason: Option<String>,
    /// Bytes of text and tool arguments.
    pub bytes: Option<u64>,
    /// Of reasoning that came in fields of its own. Like `bytes`, it is `None` unless the status was 2xx.
    pub reasoning_bytes: Option<u64>,
}

/// Standard deviations in milliseconds, so the parts do not sum to the total.
///
/// All are `None` with fewer than three content frames. The parts need kernel timing, and all but `local` need the
/// sender's TCP timestamps too. If our own host held the stream up, only `local` is left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Jitter {
    /// Of the gaps between content frames, as they arrived.
    pub total: Option<f64>,
    /// Of what the path added to each gap or took from it.
    pub network: Option<f64>,
    /// Of what the sender changed by holding frames and sending them in batches.
    pub buffer: Option<f64>,
    /// Of the gaps as the frames were made, which is an estimate.
    pub generation: Option<f64>,
    /// Of what the wait to be read on this machine changed. It is no part of `total`.
    pub local: Option<f64>,
}

impl Jitter {
    /// Each figure under its name in a record, `total` first.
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

/// A gap of over [`STALL_MS`](crate::timing::STALL_MS) after some content.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    /// The index in `frames` of the last content before the gap.
    pub after_frame: usize,
    /// From that frame's arrival to the next content's, or to the end if none followed.
    pub duration_ms: f64,
    /// The step that gave most of the gap. Never [`Cause::None`].
    pub cause: Cause,
}

/// What befell a connection. The RTT, retransmits and losses are `None` without kernel timing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tcp {
    /// The address and port that answered, or the last that did not. `None` if none was tried.
    pub peer: Option<String>,
    /// The connection, and so all kernel timing, ends at a proxy.
    pub via_proxy: bool,
    /// The lowest round trip that the kernel measured.
    pub rtt_ms: Option<f64>,
    /// Ours, before the connection was up.
    pub syn_retransmits: Option<u64>,
    /// Ours, after it was up. What the peer sent again shows in `inbound_losses`.
    pub retransmits: Option<u64>,
    /// Segments lost on their way to us. They are inferred, so it is a lower bound.
    pub inbound_losses: Option<u64>,
    /// `None` if that is not known, as when there was no address or route to connect to.
    pub end: Option<TcpEnd>,
    /// How long after its last packet the path was flagged dead, even if it then healed. `None` if it never was.
    pub unreachable_after_ms: Option<f64>,
    /// Kernel events that did not reach the agent. `None` without eBPF.
    pub lost_events: Option<u64>,
}

/// Times are since the request was written.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FrameTimes {
    /// Only content has `generated_ms` and `sent_ms`.
    pub kind: FrameKind,
    /// An estimate: a batch is spread over the gap before it. `None` whenever `sent_ms` is.
    pub generated_ms: Option<f64>,
    /// By the sender's TCP timestamps, if usable. Half the RTT stands for the path's delay, so only differences are exact.
    pub sent_ms: Option<f64>,
    /// When our kernel held every byte needed to read it. `None` without kernel timing.
    pub arrived_ms: Option<f64>,
    /// When the system call that completed it returned.
    pub read_ms: f64,
    /// The wait between arrival and reading that the agent did not choose.
    pub local_ms: Option<f64>,
    /// Its size as SSE, after decompression.
    pub bytes: u32,
}
