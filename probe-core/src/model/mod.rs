//! The data that everything else works on: a [`Connection`] with its [`Exchange`]s, and the [`Record`] of a probe.
//!
//! Connections and exchanges hold facts. A record holds what was concluded from them.

mod api;
mod body;
mod connection;
mod exchange;
pub mod limits;
mod mark;
mod names;
mod reading;
mod record;
mod tcp_event;
mod trace;
mod units;

pub use self::api::Api;
pub use self::body::{Body, Recording};
pub use self::connection::{Close, Connection, Flight, Handshake, Host, Outage, Path};
pub use self::exchange::{
    BeforeHead, Count, Cut, End, Ending, Exchange, Failure, FailureKind, Head, KEPT_HEADERS,
    REQUEST_ID_HEADERS, Request, is_protocol_value,
};
pub use self::mark::{COALESCING, Mark, Span};
pub use self::names::{
    Blame, Cause, Clock, CountedBy, FirstTokenSource, FrameKind, Outcome, SdkUse, TcpEnd, Traffic,
};
pub(crate) use self::reading::Topics;
pub use self::reading::{
    Document, Finish, FinishKind, Frame, Grade, HelperFault, Oddity, Place, Reading, RelayError, Usage,
};
pub use self::record::{
    Answer, Attempt, Finding, FirstTokenSplit, FrameTimes, Http, Jitter, Price, Record, SCHEMA, STALL_MS,
    Stall, Tcp, Timing, Tls, Tokens,
};
pub use self::tcp_event::{IpTag, KernelEvent, KernelLog, Segment, TcpEvent};
pub use self::trace::parse_traces;
pub use self::units::{Offset, Seq, Tick, Time, counted, human_ms, round_ms};
