//! The raw facts of one attempt. A trace holds no judgement and no secret, so it can be stored and judged again.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::Api;
use crate::host::Host;
use crate::limits::Limit;
use crate::reply::Reply;
use crate::units::{Offset, Seq, Tick, Time};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub setup: Setup,
    pub started: Time,
    pub dns: Option<Span>,
    /// From the first `connect` call until an address answered.
    pub connect: Option<Span>,
    /// The address that answered, or the last that did not.
    pub peer: Option<String>,
    /// Whether an earlier address was tried first.
    pub fell_back: bool,
    pub tls: Option<Handshake>,
    pub request_written: Option<Time>,
    pub head: Option<Head>,
    #[serde(default)]
    pub before_head: BeforeHead,
    pub reply: Reply,
    pub end: End,
    /// How the peer closed, as the socket calls showed it.
    pub close: Option<Close>,
    pub path: Path,
    pub kernel: Option<KernelLog>,
    #[serde(default)]
    pub host: Host,
}

/// What came in answer to the request before the response's head, or instead of one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BeforeHead {
    /// Responses with a 1xx status.
    pub interim_responses: u64,
    /// On HTTP/1.1, the bytes of a head that never ended.
    pub bytes: u64,
}

/// What the judge must know of the settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub api: Api,
    pub token_cap: Option<u64>,
    pub idle_timeout_ms: f64,
    pub keepalive: bool,
    pub proxied: bool,
    /// These very settings have completed a probe before, so they are not what is wrong.
    pub proven: bool,
    /// The path that was asked for, scrubbed, if we added an API version to the one that the user gave.
    #[serde(default)]
    pub guessed_path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

impl Span {
    pub fn ms(self) -> f64 {
        self.end.ms_since(self.start)
    }
}

/// Ties something that the agent parsed to the connection's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// It could be parsed once every byte before this offset had arrived: the end of its TLS record.
    pub end: Offset,
    /// When the system call that read that byte returned.
    pub read: Time,
    /// The end of the last [`REST`] before that, if the agent has taken one.
    pub rested_until: Time,
}

/// How long a busy agent lets frames gather before it reads them.
pub const REST: std::time::Duration = std::time::Duration::from_millis(2);

impl Mark {
    /// How much of the wait between `arrived` and the read was a rest that the agent chose.
    pub fn rested_ms(self, arrived: Time) -> f64 {
        self.rested_until.since(arrived).min(REST).as_secs_f64() * 1e3
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handshake {
    pub span: Span,
    pub flights: Vec<Flight>,
    pub version: String,
    pub cipher: String,
    pub certificate_expires: Option<Timestamp>,
}

/// Handshake messages that we sent, and the end of the server's answer to them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flight {
    pub written: Time,
    pub answer: Mark,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub status: u16,
    pub version: String,
    /// Only the headers in [`KEPT_HEADERS`].
    pub headers: BTreeMap<String, String>,
    pub mark: Mark,
}

impl Head {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// The headers that name a request to a vendor's support.
pub const REQUEST_ID_HEADERS: &[&str] =
    &["x-request-id", "request-id", "x-oneapi-request-id", "cf-ray", "apim-request-id", "x-litellm-call-id"];

/// The other headers worth keeping.
pub const KEPT_HEADERS: &[&str] = &[
    "cf-mitigated",
    "content-encoding",
    "content-type",
    "location",
    "openai-processing-ms",
    "retry-after",
    "retry-after-ms",
    "server",
    "server-timing",
    "x-envoy-upstream-service-time",
    "x-should-retry",
];

/// Whether a header's value is only HTTP's own words. Those are kept as they are, since the agent acts on them, even if the
/// user's request happened to hold the same.
pub fn is_protocol_value(value: &str) -> bool {
    crate::pattern!(concat!(
        r"(?i-u)^(true|false|[0-9.]{1,6}|((x-gzip|gzip|deflate|br|zstd|identity)(, ?|$))+",
        r"|(text/(event-stream|html|plain)|application/json)(; ?charset=utf-8)?)$"
    ))
    .is_match(value)
}

/// Why the agent stopped reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub how: Ending,
    pub mark: Mark,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// No connection came up.
    Failed(Failure),
    /// The HTTP body ended as its framing requires.
    BodyEnd,
    /// The connection or the HTTP/2 stream ended first.
    Cut(Cut),
    /// HTTP, TLS or compression could not be parsed.
    Garbled(String),
    PastLimit(Limit),
    /// The reply had already shown all that a verdict needs.
    #[default]
    Enough,
    /// No output for as long as the settings allow.
    Idle,
    Deadline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cut {
    Closed,
    /// FIN with no TLS close_notify before it.
    ClosedAbruptly,
    Reset,
    StreamReset(String),
    GoAway(String),
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    NoSuchName,
    NoResolver,
    /// This host ran out of descriptors, memory or ports, or forbade the connection.
    Local,
    Refused,
    Unreachable,
    ConnectTimeout,
    ProxyDenied,
    ProxyFailed,
    UnknownIssuer,
    WrongName,
    BadCertificate,
    NotTls,
    NoHttp2,
    TlsRefused,
    TlsReset,
    TlsTimeout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Close {
    Fin,
    Reset,
}

/// What the socket's own counters showed of the path. This needs no privileges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Path {
    pub min_rtt_ms: Option<f64>,
    /// The last time that the path was flagged dead, if it was.
    pub outage: Option<Outage>,
    /// The last packet from the peer that a look at the socket showed.
    pub last_heard: Option<Time>,
    /// When bytes were last read, whether or not they completed anything.
    #[serde(default)]
    pub last_read: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub last_packet: Time,
    pub flagged: Time,
    pub healed: bool,
}

impl Path {
    /// The outage that is still going on.
    pub fn dead(&self) -> Option<Outage> {
        self.outage.filter(|outage| !outage.healed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelLog {
    pub events: Vec<KernelEvent>,
    /// Events that happened and are not in the list.
    pub lost: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelEvent {
    pub at: Time,
    pub what: Happening,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Happening {
    SynSent,
    /// With the peer's initial sequence number.
    SynAck(Seq),
    Established,
    Segment(Segment),
    /// We sent a segment again.
    Retransmit,
    /// The peer's FIN, once every byte before it had come.
    Fin,
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub seq: Seq,
    pub len: u32,
    pub tsval: Option<Tick>,
    pub ip: IpTag,
    /// Packets that the kernel merged into this segment: at least 1.
    pub packets: u16,
}

/// The part of the IP header that betrays an unseen retransmission.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IpTag {
    Id(u16),
    FlowLabel(u32),
    Unknown,
}
