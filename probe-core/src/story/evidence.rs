//! What speaks for each stall's cause, and what the evidence leaves open.

use crate::flow::Packet;
use crate::judge::Judge;
use crate::record::{Cause, Finding, FrameKind, Outcome, Stall, TcpEnd};
use crate::reply::Grade;
use crate::units::{counted, human_ms};

/// A sentence such as "2.1 s gap after frame 41: at least 3 segments lost; the relay had already sent."
pub fn stall_evidence(judge: &Judge, stall: &Stall) -> String {
    let trace = judge.trace;
    let frames = trace.reply.frames.get(stall.after_frame..).unwrap_or_default();
    let start = frames.first().map_or(0.0, |frame| judge.at(frame.mark).ms_since(trace.started));
    let end = start + stall.duration_ms + SAME_MOMENT_MS;
    let packets = judge.flow().map_or(&[][..], |flow| &flow.packets);
    let during: Vec<&Packet> =
        packets.iter().filter(|packet| packet.arrived > start && packet.arrived <= end).collect();
    let answers =
        during.iter().filter(|packet| !packet.has_data() && packet.idle_until == Some(packet.sent)).count();
    let resent = during.iter().any(|packet| packet.is_resent());
    let lost = during.iter().map(|packet| u64::from(packet.lost)).sum::<u64>().max(resent.into());
    let quiet = frames.iter().skip(1).take_while(|frame| !frame.kind.is_content());
    let pings = quiet.filter(|frame| frame.kind == FrameKind::Keepalive).count();
    let next = judge.attribution.times.iter().filter(|times| times.arrived > start);
    let together = next
        .clone()
        .take_while(|times| next.clone().next().is_some_and(|first| times.sent - first.sent < TOGETHER_MS))
        .count();

    let alive = match (pings, answers) {
        (0, 0) => String::new(),
        (0, answers) => format!(", though it answered {}", counted(answers, "keepalive")),
        (pings, _) => format!(", though it sent {}", counted(pings, "ping")),
    };
    let evidence = match stall.cause {
        Cause::Network if lost > 0 => {
            format!("at least {} lost; the relay had already sent", counted(lost, "segment"))
        }
        Cause::Network if together == 0 => {
            "nothing got through from the relay, and it did not recover".into()
        }
        Cause::Network => {
            "the relay's own clock shows that it had already sent; the path held the data".into()
        }
        Cause::Buffer => format!(
            "the relay sent no output{alive}, and then {} at once: a buffer held them",
            counted(together, "frame")
        ),
        Cause::Generation if together == 0 => format!("the relay had no output to send{alive}"),
        Cause::Generation => format!(
            "the relay had no output to send{alive}. No backlog followed, so the pause was in generation"
        ),
        Cause::None | Cause::Unknown if answers > 0 => {
            format!("the relay sent nothing{alive}. What held it up does not show")
        }
        Cause::None | Cause::Unknown => "the evidence cannot tell the network from the relay".into(),
    };
    format!("{} gap after frame {}: {evidence}.", human_ms(stall.duration_ms), stall.after_frame)
}

/// What this attempt's evidence cannot tell.
pub fn caveats(judge: &Judge, finding: &Finding) -> Vec<&'static str> {
    let flow = judge.flow();
    let streamed = !judge.attribution.times.is_empty();
    let blames = |cause: Cause| {
        finding.jitter_source == Some(cause) || finding.stalls.iter().any(|stall| stall.cause == cause)
    };
    let caveats = [
        (
            judge.kernel.is_none(),
            "There are no kernel events, so delay in the network, at the relay and on this host all look alike.",
        ),
        (
            streamed && flow.is_some_and(|flow| flow.tick_ms.is_none()),
            "The peer has no usable TCP timestamps, so when it sent each frame is not known.",
        ),
        (
            streamed && flow.is_some_and(|flow| !flow.ids_count),
            "Its packets carry no running IP ids, so a lost last segment can leave no trace.",
        ),
        (finding.tcp.via_proxy, "TCP ends at a proxy, so everything beyond it counts as the relay."),
        (
            blames(Cause::Generation),
            "Generation is everything behind the end of TCP: the model, the relay and the paths between them. Only a direct baseline separates them.",
        ),
        (
            blames(Cause::Buffer),
            "A buffer anywhere behind the end of TCP looks the same, and so does a loss on a path there.",
        ),
        (
            blames(Cause::Network),
            "Where on the path it happened does not show. It can be near this host, or near the relay.",
        ),
        (
            finding.outcome == Outcome::SilentDrop,
            "A dead path and a dead host look the same: neither answers.",
        ),
        (
            finding.outcome == Outcome::Interrupted
                && matches!(finding.tcp.end, Some(TcpEnd::Fin | TcpEnd::Rst)),
            "A middlebox can send a FIN or a reset in the relay's name.",
        ),
        (
            finding.outcome == Outcome::Truncated,
            "Why the answer stopped does not show: the relay's upstream may have died, or the relay may have cut it.",
        ),
        (
            finding.outcome == Outcome::Completed && judge.trace.reply.grade == Grade::Unchecked,
            "The right answer is not known, so a forged ending would have passed.",
        ),
        (
            finding.timing_ms.first_token.is_some(),
            "The wait for the first token cannot be split between the relay's queue and the model.",
        ),
    ];
    caveats.into_iter().filter(|(applies, _)| *applies).map(|(_, caveat)| caveat).collect()
}

/// A stall's length is rounded to the microsecond.
const SAME_MOMENT_MS: f64 = 0.002;
const TOGETHER_MS: f64 = 2.0;
