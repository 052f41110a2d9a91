//! Whose fault a verdict is.

use super::{Shortfall, Silence, Verdict};
use crate::record::Blame;
use crate::reply::{Complaint, Grade, Place};
use crate::trace::{FailureKind, Head, Span, Trace};

impl Verdict<'_> {
    pub fn blame(&self, trace: &Trace) -> Option<Blame> {
        Some(match self {
            Self::Completed { .. } => return None,
            _ if self.own_trouble(trace).is_some() => Blame::ProbeHost,
            Self::NoConnection(failure) => of_failure(failure.kind, trace),
            Self::HttpError(head) => of_status(head, trace),
            Self::ErrorInStream(complaint) => {
                let after_output = match complaint.place {
                    Place::Answer => {
                        !matches!(trace.reply.grade, Grade::Wrong | Grade::Unchecked | Grade::Mismatch)
                    }
                    _ => trace.reply.content().next().is_some(),
                };
                complaint.names(after_output).unwrap_or(Blame::Middleware)
            }
            Self::NotAStream(_) | Self::Malformed(_) | Self::Interrupted(_) => Blame::Middleware,
            Self::Empty(shortfall) | Self::Truncated(shortfall) => of_shortfall(*shortfall, trace),
            Self::Stalled(Silence::Pings(_)) => Blame::Upstream,
            Self::Stalled(Silence::Undelivered(_)) | Self::SilentDrop(_) => Blame::Network,
            Self::Stalled(_) | Self::WrongAnswer | Self::TimedOut => Blame::Unknown,
        })
    }

    /// The trouble on our own host that accounts for this failure. None can account for what a relay chose to say.
    pub(super) fn own_trouble(&self, trace: &Trace) -> Option<OwnTrouble> {
        use FailureKind::*;
        let (is_unanswered, may_be_impatience) = match self {
            Self::NoConnection(failure) => (
                matches!(failure.kind, NoResolver | Unreachable | ConnectTimeout | TlsTimeout),
                matches!(failure.kind, TlsRefused | TlsReset),
            ),
            Self::Stalled(_) | Self::SilentDrop(_) | Self::TimedOut => (true, false),
            Self::Interrupted(cut) => (false, cut.is_some()),
            _ => return None,
        };
        let (host, attempt) = (&trace.host, Span { start: trace.started, end: trace.end.mark.read });
        match (is_unanswered, may_be_impatience) {
            (true, _) if host.resolver_is_down => Some(OwnTrouble::Resolver),
            (false, false) => None,
            _ if host.offline_at.is_some() => Some(OwnTrouble::Offline),
            _ => host.was_absent(attempt).then(|| OwnTrouble::Paused(host.paused_ms(attempt))),
        }
    }
}

pub(super) enum OwnTrouble {
    Resolver,
    Offline,
    /// For this many milliseconds.
    Paused(f64),
}

/// Settings that have worked before are not what is wrong now.
fn ours_unless_proven(trace: &Trace) -> Blame {
    if trace.setup.proven { Blame::Gateway } else { Blame::Config }
}

fn of_failure(kind: FailureKind, trace: &Trace) -> Blame {
    use FailureKind::*;
    match kind {
        Local => Blame::ProbeHost,
        ProxyDenied => Blame::Config,
        // With a proxy, these befell the way to the proxy, which is no part of the relay.
        NoSuchName | NoResolver | Refused | Unreachable | ConnectTimeout if trace.setup.proxied => {
            Blame::ProbeHost
        }
        NoSuchName | UnknownIssuer | WrongName | NotTls | NoHttp2 => ours_unless_proven(trace),
        NoResolver | Unreachable | ConnectTimeout => Blame::Network,
        TlsTimeout if trace.path.dead().is_some() => Blame::Network,
        Refused | BadCertificate | TlsRefused | TlsReset | TlsTimeout => Blame::Gateway,
        ProxyFailed => Blame::Unknown,
    }
}

fn of_status(head: &Head, trace: &Trace) -> Blame {
    let says = |test: fn(&Complaint) -> bool| trace.reply.error.as_ref().is_some_and(test);
    match head.status {
        _ if is_challenge(head, trace) => Blame::Gateway,
        _ if says(Complaint::says_no_channel) => Blame::AccountPool,
        // A relay that buys from another passes on that one's words about its customer.
        _ if says(Complaint::faults_our_user) => {
            if says(Complaint::faults_their_account) {
                Blame::AccountPool
            } else {
                Blame::Config
            }
        }
        400..500 if says(Complaint::faults_our_account) => Blame::Config,
        401 | 403 | 429 => Blame::AccountPool,
        402 if says(Complaint::faults_their_account) => Blame::AccountPool,
        402 => Blame::Config,
        407 if trace.setup.proxied => Blame::Config,
        408 | 409 | 500.. => Blame::Gateway,
        _ => ours_unless_proven(trace),
    }
}

/// A page from a firewall in front of the relay, where an API would have sent JSON.
pub(super) fn is_challenge(head: &Head, trace: &Trace) -> bool {
    let is_page = matches!(trace.reply.document, Some(crate::reply::Document::Page(_)));
    head.header("cf-mitigated").is_some() || (head.status == 403 && is_page)
}

fn of_shortfall(shortfall: Shortfall, trace: &Trace) -> Blame {
    let finished = trace.reply.finish.is_some();
    match (shortfall, trace.reply.grade) {
        (Shortfall::OurCap, _) => Blame::Config,
        (Shortfall::Withheld, _) => Blame::Upstream,
        (Shortfall::NoFinishReason | Shortfall::UnprovenLimit, _) => Blame::Unknown,
        // A careless model also skips numbers, or stops one short.
        (Shortfall::Missing, Grade::Gapped { .. }) if finished => Blame::Unknown,
        (Shortfall::Missing, Grade::Short { got, of }) if finished && got + 1 == of => Blame::Unknown,
        (Shortfall::Missing | Shortfall::ForeignLimit, _) => Blame::Middleware,
    }
}
