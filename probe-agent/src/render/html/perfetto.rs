//! One probe in the Trace Event Format, which Perfetto opens.

use serde_json::{Value, json};

use probe_core::explain::Explanation;

pub fn render(explanation: &Explanation) -> String {
    let Explanation { record, finding, timeline, phases, .. } = explanation;
    let frames = finding.frames.as_deref().unwrap_or_default();
    // The format has no times below zero.
    let origin = timeline
        .iter()
        .map(|moment| moment.ms)
        .chain(frames.iter().filter_map(|f| f.generated_ms))
        .fold(0.0, f64::min);
    let origin = phases.first().map_or(origin, |(_, start, _)| origin.min(*start));
    let micros = |ms: f64| ((ms - origin) * 1e3).round();
    let track = |name: &str| TRACKS.iter().position(|track| *track == name).unwrap_or(0) + 1;
    let slice = |on: &str, name: String, ms: f64, length: f64| json!({"ph": "X", "pid": 1, "tid": track(on), "name": name, "ts": micros(ms), "dur": micros(ms + length) - micros(ms)});
    let instant = |on: &str, name: String, ms: f64| json!({"ph": "i", "s": "t", "pid": 1, "tid": track(on), "name": name, "ts": micros(ms)});

    let mut events: Vec<Value> = vec![
        json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": format!("{} {}", record.target, record.id)}}),
    ];
    events.extend(TRACKS.map(|name| json!({"ph": "M", "pid": 1, "tid": track(name), "name": "thread_name", "args": {"name": name}})));
    events.extend(phases.iter().map(|&(name, start, ms)| slice("phases", name.into(), start, ms)));
    for stall in &finding.stalls {
        let at = frames.get(stall.after_frame).map_or(0.0, |frame| frame.arrived_ms.unwrap_or(frame.read_ms));
        events.push(slice("stalls", stall.cause.to_string(), at, stall.duration_ms));
    }
    for (index, frame) in frames.iter().enumerate() {
        for (lane, ms) in
            [("generated", frame.generated_ms), ("sent", frame.sent_ms), ("read", Some(frame.read_ms))]
        {
            events.extend(ms.map(|ms| instant(lane, format!("frame {index}"), ms)));
        }
    }
    for moment in timeline {
        events.push(instant(&moment.layer.to_string(), moment.text.clone(), moment.ms));
        events.extend(moment.bytes.map(|bytes| json!({"ph": "C", "pid": 1, "name": "TCP", "ts": micros(moment.ms), "args": {"bytes": bytes}})));
    }
    json!({"displayTimeUnit": "ms", "traceEvents": events}).to_string()
}

const TRACKS: [&str; 11] =
    ["phases", "stalls", "generated", "sent", "dns", "tcp", "tls", "http", "sse", "read", "agent"];
