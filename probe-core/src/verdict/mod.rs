//! How an attempt ended, and whose fault that was.

mod blame;
mod cap;
mod sentence;

use crate::record::{FrameKind, Outcome};
use crate::reply::{Complaint, Document, FinishKind, Grade};
use crate::trace::{BeforeHead, Cut, Ending, Failure, FailureKind, Head, Outage, Trace};

/// An outcome with its evidence.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict<'a> {
    Completed {
        by_our_cap: bool,
    },
    NoConnection(&'a Failure),
    HttpError(&'a Head),
    NotAStream(&'a Document),
    ErrorInStream(&'a Complaint),
    Malformed(String),
    Empty(Shortfall),
    Truncated(Shortfall),
    WrongAnswer,
    /// `None` for a tidy end of the body.
    Interrupted(Option<&'a Cut>),
    Stalled(Silence),
    SilentDrop(Outage),
    TimedOut,
}

/// Why a properly ended answer is empty or not whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortfall {
    /// The answer itself shows it.
    Missing,
    /// There is no finish reason, and no known answer to show that it is whole all the same.
    NoFinishReason,
    /// It claims a token limit that usage shows was not ours.
    ForeignLimit,
    /// It claims a token limit, and nothing that we saw fills ours.
    UnprovenLimit,
    OurCap,
    Withheld,
}

/// What was heard while no output came.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Silence {
    /// The peer has sent this many bytes that the path does not deliver.
    Undelivered(u64),
    Pings(usize),
    /// Only 1xx responses came.
    Interim(u64),
    /// This many bytes of the response's head came, and not its end.
    PartialHead(u64),
    /// Bytes kept coming that completed no event.
    Dripping,
    /// Only TCP answered.
    Alive,
    Unprobed,
}

impl<'a> Verdict<'a> {
    /// `undelivered` is what the kernel's trace shows to be sent and stuck.
    pub fn of(trace: &'a Trace, undelivered: u64) -> Self {
        let reply = &trace.reply;
        match (&trace.end.how, &trace.head) {
            (Ending::Failed(failure), _) => return Self::NoConnection(failure),
            (_, Some(head)) if !head.is_success() => return Self::HttpError(head),
            _ => {}
        }
        if let Some(complaint) = &reply.error {
            return Self::ErrorInStream(complaint);
        }
        let ended = reply.end_marker.is_some();
        match (&trace.end.how, &reply.broken, &reply.document) {
            (Ending::PastLimit(limit), ..) if !ended => Self::Malformed(limit.to_string()),
            (_, Some(broken), _) => Self::Malformed(broken.clone()),
            (Ending::Garbled(what), ..) if !ended => Self::Malformed(what.clone()),
            (.., Some(document)) => Self::NotAStream(document),
            _ if ended => Self::of_answer(trace),
            (Ending::BodyEnd, ..) if reply.finish.is_some() => Self::of_answer(trace),
            (Ending::Cut(cut), ..) => Self::Interrupted(Some(cut)),
            (Ending::Idle | Ending::Deadline, ..) => Self::of_silence(trace, undelivered),
            _ => Self::Interrupted(None),
        }
    }

    pub fn outcome(&self) -> Outcome {
        use FailureKind::*;
        match self {
            Self::Completed { .. } => Outcome::Completed,
            Self::NoConnection(failure) => match failure.kind {
                NoSuchName | NoResolver => Outcome::DnsError,
                Local | Refused | Unreachable | ConnectTimeout | ProxyDenied | ProxyFailed => {
                    Outcome::ConnectError
                }
                UnknownIssuer | WrongName | BadCertificate | NotTls | NoHttp2 | TlsRefused | TlsReset
                | TlsTimeout => Outcome::TlsError,
            },
            Self::HttpError(_) => Outcome::HttpError,
            Self::NotAStream(_) => Outcome::NotAStream,
            Self::ErrorInStream(_) => Outcome::ErrorInStream,
            Self::Malformed(_) => Outcome::Malformed,
            Self::Empty(_) => Outcome::Empty,
            Self::Truncated(_) => Outcome::Truncated,
            Self::WrongAnswer => Outcome::WrongAnswer,
            Self::Interrupted(_) => Outcome::Interrupted,
            Self::Stalled(_) => Outcome::Stalled,
            Self::SilentDrop(_) => Outcome::SilentDrop,
            Self::TimedOut => Outcome::TimedOut,
        }
    }

    /// Harmless oddities.
    pub fn quirks(&self, trace: &Trace) -> Vec<String> {
        let reply = &trace.reply;
        let mut quirks: Vec<String> = reply.oddities.iter().map(ToString::to_string).collect();
        if trace.fell_back {
            quirks.push("the first address did not answer in time, so another was used".into());
        }
        let &Self::Completed { by_our_cap } = self else { return quirks };
        if let Some(marker) =
            trace.setup.api.dialect().facts().end_marker.filter(|_| reply.end_marker.is_none())
        {
            quirks.push(format!("no {marker} after the answer"));
        }
        let content_type =
            trace.head.as_ref().and_then(|head| head.header("content-type")).unwrap_or_default();
        let found = [
            (reply.finish.is_none(), "no finish reason after a whole answer"),
            (reply.grade == Grade::Slipped, "the model slipped on a number or two"),
            (by_our_cap, "our token cap cut the answer"),
            (
                !content_type.to_lowercase().starts_with("text/event-stream"),
                "the content type is not text/event-stream",
            ),
        ];
        quirks.extend(found.iter().filter(|(found, _)| *found).map(|(_, quirk)| quirk.to_string()));
        if let Some(fault) = reply.helper_fault.as_ref().filter(|_| reply.sdk_raises != Some(true)) {
            quirks.push(format!("the official SDK's stream() helper raises: {}", fault.reason));
        }
        quirks
    }

    /// For a stream that ended properly.
    fn of_answer(trace: &Trace) -> Self {
        let reply = &trace.reply;
        let finish = reply.finish.as_ref().map(|finish| finish.kind);
        let shortfall = match finish {
            Some(FinishKind::Length) => cap::whose_limit(trace),
            Some(FinishKind::Withheld) => Shortfall::Withheld,
            _ => Shortfall::Missing,
        };
        match (reply.grade, shortfall, finish) {
            (.., None)
                if reply.answer_bytes == 0
                    && reply.content().any(|(_, frame)| frame.kind == FrameKind::Reasoning) =>
            {
                Self::Truncated(Shortfall::Missing)
            }
            _ if reply.answer_bytes == 0 => Self::Empty(shortfall),
            (Grade::Whole, ..) | (Grade::Slipped | Grade::Unchecked, _, Some(FinishKind::Stop)) => {
                Self::Completed { by_our_cap: false }
            }
            _ if cap::cut_a_good_answer(trace) => Self::Completed { by_our_cap: true },
            (Grade::Unchecked | Grade::Slipped | Grade::Mismatch | Grade::Wrong, _, None) => {
                Self::Truncated(Shortfall::NoFinishReason)
            }
            (Grade::Wrong, Shortfall::OurCap, _) if cap::may_be_a_lead_in(trace) => {
                Self::Truncated(shortfall)
            }
            (_, Shortfall::Withheld, _) => Self::Truncated(shortfall),
            (Grade::Wrong | Grade::Jumbled, ..) | (Grade::Mismatch, Shortfall::Missing, _) => {
                Self::WrongAnswer
            }
            _ => Self::Truncated(shortfall),
        }
    }

    fn of_silence(trace: &Trace, undelivered: u64) -> Self {
        if let Some(outage) = trace.path.dead() {
            return Self::SilentDrop(outage);
        }
        if trace.end.how == Ending::Deadline {
            return Self::TimedOut;
        }
        let frames = &trace.reply.frames;
        let last_content = trace.reply.content().next_back().map(|(_, frame)| frame.mark.read);
        let began = last_content.or(trace.request_written).unwrap_or(trace.started);
        let later = frames.iter().rev().take_while(|frame| !frame.kind.is_content());
        let pings = later.filter(|frame| frame.kind != FrameKind::Error && frame.mark.read > began);
        // A relay "still pings" if it did so in the second half of the silence.
        let halfway = began.plus_ms(trace.end.mark.read.ms_since(began) / 2.0);
        let BeforeHead { interim_responses, bytes } = trace.before_head;
        let parsed = frames.last().map(|frame| frame.mark).or(trace.head.as_ref().map(|head| head.mark));
        let parsed = parsed.map_or(began, |mark| mark.read);
        Self::Stalled(match frames.last() {
            _ if undelivered > 0 => Silence::Undelivered(undelivered),
            Some(last) if last.mark.read > halfway && pings.clone().count() > 0 => {
                Silence::Pings(pings.count())
            }
            _ if trace.head.is_none() && interim_responses > 0 => Silence::Interim(interim_responses),
            _ if trace.head.is_none() && bytes > 0 => Silence::PartialHead(bytes),
            _ if trace.path.last_read > Some(halfway.max(parsed)) => Silence::Dripping,
            _ if trace.setup.keepalive => Silence::Alive,
            _ => Silence::Unprobed,
        })
    }
}
