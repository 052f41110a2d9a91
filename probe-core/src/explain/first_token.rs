//! Where the wait for a first token went, and whose fault that was.

use crate::model::{Finding, FirstTokenSource, counted, human_ms};
use crate::score::{Part, Party, Sample};
use crate::tcp::Delivery;

/// The split with its evidence, and then who kept the request waiting if that was most of it.
///
/// `baseline` are the baseline's probes of the same minutes.
pub fn first_token_evidence(
    finding: &Finding,
    delivery: Option<Delivery>,
    baseline: &[Sample],
) -> Vec<String> {
    let Some(wait) = finding.timing_ms.first_token else { return Vec::new() };
    let split = finding.first_token_split_ms;
    let tell =
        |(name, ms): (&str, Option<f64>)| Some(format!("{name} {}", human_ms(ms.filter(|ms| *ms > 0.0)?)));
    let told: Vec<String> = split.parts().into_iter().filter_map(tell).collect();
    let parts = if told.is_empty() { String::new() } else { format!(" ({})", told.join(", ")) };
    let lost_ms = delivery.map_or(0.0, |delivery| delivery.lost_ms);
    let why = match finding.first_token_source {
        Some(FirstTokenSource::Network) if 2.0 * lost_ms > split.network.unwrap_or(wait) => {
            format!(
                "the network lost our request, and the copy that got through left {} later",
                human_ms(lost_ms)
            )
        }
        Some(FirstTokenSource::Network) if finding.tcp.inbound_losses > Some(0) => {
            "the network lost packets on their way to us".into()
        }
        Some(FirstTokenSource::Network) => "most of that was spent in the network".into(),
        Some(FirstTokenSource::Buffer) => {
            "it was made long before, and held behind the edge: a backlog came with it".into()
        }
        Some(FirstTokenSource::Server) => "the server had our request, and no output yet".into(),
        _ if split.network.is_some() && split.server.is_none() => {
            "the packets do not show whether the server was slow, or held its output".into()
        }
        _ if split.parts().iter().all(|(_, ms)| ms.is_some()) => "no one part took most of that".into(),
        _ => "the evidence cannot tell where".into(),
    };
    let whose = split.server.filter(|_| finding.first_token_source == Some(FirstTokenSource::Server));
    let whose = whose.and_then(|server_ms| relay_or_provider(finding, server_ms, baseline));
    [format!("The first token took {}{parts}: {why}.", human_ms(wait))].into_iter().chain(whose).collect()
}

fn relay_or_provider(finding: &Finding, server_ms: f64, baseline: &[Sample]) -> Option<String> {
    let direct = Part::of(baseline.iter().map(|sample| sample.first_token_parts[2]));
    // One slow request at the provider would not show in the median, so the relay is named only if none was slow.
    let by_baseline = direct.p50.zip(direct.p95).map(|(usual, slowest)| {
        let party = Party::of(server_ms, usual).filter(|party| Party::of(server_ms, slowest) == Some(*party));
        let probes = counted(direct.probes, "probe");
        let range = if slowest > usual {
            format!(" as a rule, and up to {}", human_ms(slowest))
        } else {
            String::new()
        };
        (
            party,
            format!("In the same minutes the baseline's server took {}{range} ({probes}).", human_ms(usual)),
        )
    });
    let by_header = finding.timing_ms.upstream_reported.map(|claimed| {
        // The header leaves with the head, so it knows nothing of the wait after that.
        let before_head =
            finding.timing_ms.headers.unwrap_or(0.0) - finding.first_token_split_ms.network.unwrap_or(0.0);
        let after_head = (server_ms - before_head).max(0.0);
        let party = Party::of(server_ms, claimed)
            .filter(|party| Party::of(server_ms, claimed + after_head) == Some(*party));
        let gap = match party {
            None if 2.0 * after_head > server_ms => ", but it cannot cover the wait after the headers",
            _ => "",
        };
        (party, format!("The provider's timing header claims {}{gap}.", human_ms(claimed)))
    });

    let party = |evidence: &Option<(Option<Party>, String)>| evidence.as_ref().and_then(|(party, _)| *party);
    let conclusion = match (party(&by_baseline), party(&by_header)) {
        (Some(direct), Some(claimed)) if direct != claimed => {
            "The two disagree, so whose wait it was is unknown."
        }
        (Some(Party::Provider), _) => "So the provider was slow.",
        (Some(Party::Relay), _) | (None, Some(Party::Relay)) => "So the wait was the relay's.",
        (None, Some(Party::Provider)) => {
            "If that is true, the provider was slow; a relay can forge the header."
        }
        (None, None) => "That does not part the relay from the provider.",
    };
    let facts: Vec<String> = [by_baseline, by_header].into_iter().flatten().map(|(_, fact)| fact).collect();
    (!facts.is_empty()).then(|| format!("{} {conclusion}", facts.join(" ")))
}
