//! A troubled connection as a record, which the history can keep and `explain` can show.

use probe_core::model::{
    Blame, Caller, Clock, Finding, Outcome, Record, Stall, TcpEnd, Timing, Traffic, counted, human_bytes,
    human_ms,
};
use probe_core::watch::RequestState;

use super::tracker::Line;

impl Line {
    /// How its last request failed, where segments can show that.
    pub(super) fn failure(&self) -> Option<(Outcome, Blame, String)> {
        let (request, end) = (self.summary.requests.last()?, self.summary.tcp.end?);
        let (bytes, silence) = (human_bytes(request.bytes), human_ms(request.silence_before_end_ms));
        Some(match (end, request.state) {
            (TcpEnd::Timeout, _) => (
                Outcome::SilentDrop,
                Blame::Network,
                format!("The path went dead after {bytes} of a response, and the kernel gave up."),
            ),
            (_, RequestState::Hanging) => {
                let what = format!(
                    "A response fell silent after {bytes}, and the connection ended {silence} later."
                );
                (Outcome::Stalled, Blame::Unknown, what)
            }
            (TcpEnd::Rst, RequestState::Waiting | RequestState::Flowing) => (
                Outcome::Interrupted,
                Blame::Unknown,
                format!("The connection was reset after {bytes} of a response."),
            ),
            _ => return None,
        })
    }

    /// It begins with the request that was in trouble.
    pub fn record(&self, id: String, watch: &str) -> Record {
        let (summary, failure) = (&self.summary, self.failure());
        let worst = summary.longest_stall();
        let stalled = worst.map(|worst| {
            let (count, Stall { duration_ms, cause, .. }) =
                (counted(summary.stalls.len(), "stall"), worst.stall);
            format!(
                "It had {count}; the longest took {} from {} UTC (cause: {cause}).",
                human_ms(duration_ms),
                worst.at.strftime("%T")
            )
        });
        let mut requests = summary.requests.iter().rev();
        let request = requests
            .find(|request| failure.is_some() || worst.is_some_and(|worst| request.started_at <= worst.at));
        let whose = format!(
            "This is the connection of {} (pid {}) from port {}.",
            self.process.as_deref().unwrap_or("an unknown program"),
            self.pid.map_or("unknown".into(), |pid| pid.to_string()),
            summary.tcp.local_port.unwrap_or(0)
        );
        let sentences = [failure.as_ref().map(|(.., what)| what.clone()), Some(whose), stalled];
        let finding = Finding {
            blame: failure.as_ref().map(|(_, blame, _)| *blame),
            explanation: sentences.into_iter().flatten().collect::<Vec<_>>().join(" "),
            clock: Clock::Kernel,
            timing_ms: Timing {
                connect: summary.timing_ms.connect,
                headers: request.and_then(|request| request.first_byte_ms),
                total: request.map(|request| request.duration_ms),
                ..Timing::default()
            },
            jitter_ms: summary.jitter_ms,
            jitter_source: summary.jitter_source,
            stalls: summary.stalls.iter().map(|timed| timed.stall).collect(),
            tcp: summary.tcp.clone(),
            ..Finding::of(failure.map_or(Outcome::Unjudged, |(outcome, ..)| outcome))
        };
        let started_at = request.map_or(self.started_at, |request| request.started_at);
        Record {
            relay: summary.tcp.peer.clone(),
            caller: summary.tcp.local_port.map(|port| Caller { port, ..Caller::default() }),
            ..Record::new(id, watch, started_at, Traffic::Watch, finding)
        }
    }
}
