//! Runs one scenario through the kernel, and notes what the lab did with each frame.

use std::io::Write;
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::GzEncoder;
use probe_core::model::Connection;
use probe_core::response::Evidence;
use probe_lab::link::Direction::{Inbound, Outbound};
use probe_lab::{Answer, Request, Script, Step};
use serde::{Deserialize, Serialize};

use super::scenario::{Backlog, Cause, Scenario, time};
use crate::support::servers::nginx_at;
use crate::support::{Rig, Run};

/// A trace, and the lab's own account of the same stream. Times are milliseconds of the monotonic clock.
#[derive(Serialize, Deserialize)]
pub struct Played {
    pub seed: u64,
    pub trace: Connection,
    /// Of the process that probed.
    pub pid: u32,
    /// When the far end of the client's link had the whole request.
    pub request_delivered: f64,
    /// Empty for a stream that was broken.
    pub chunks: Vec<Life>,
    /// Packets that the client's link dropped, in either direction.
    pub dropped: u64,
}

/// What became of one chunk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Life {
    /// Which content frame carried it.
    pub frame: usize,
    pub made: f64,
    /// When the relay wrote it.
    pub written: f64,
    /// When it was free to cross the client's link.
    pub sent: f64,
}

/// Where the script put one chunk.
#[derive(Clone, Copy)]
struct Placed {
    frame: usize,
    /// Which of the relay's writes completes it, and when that is due.
    write: usize,
    due: f64,
}

pub fn play(seed: u64) -> Played {
    let scenario = Scenario::draw(seed);
    let placed = Arc::new(Mutex::new(Vec::new()));
    let rig = Rig::raw(scenario.setup, {
        let (scenario, placed) = (scenario.clone(), placed.clone());
        move |request| script(&scenario, request, &mut placed.lock().unwrap())
    });
    let buffering = if scenario.has(Cause::EdgeBuffer) { "on" } else { "off" };
    let directives = format!("proxy_http_version 1.1; proxy_buffering {buffering};");
    let _edge = scenario.edge.map(|http2| {
        nginx_at(
            &rig,
            probe_lab::PORT,
            probe_lab::origin_address(),
            if http2 { "http2" } else { "" },
            &directives,
        )
    });
    scenario.request_fault.into_iter().for_each(|fault| rig.lab.link.inject(fault));

    let mut check = rig.checker(&format!("https://{}", rig.lab.address));
    check.args(["--json", "--data-dir", "data", "--retries", "0"]);
    if scenario.tokens > 80 {
        check.args(["--prompt", &format!("Count from 100 to {}.", 99 + scenario.tokens / 2)]);
    }
    let child = rig.lab.client.spawn(&mut check).unwrap();
    let pid = child.id();
    let is_whole = Run::of(child).record()["outcome"] == "completed" && scenario.break_after.is_none();
    let mut stored = rig.agent(&["export", "--traces", "--data-dir", "data"]).records().remove(0).0;
    let trace: Connection = serde_json::from_value(stored["traces"][0].take()).unwrap();

    let journal = rig.lab.link.journal();
    let request = trace.exchanges[0].request.bytes.clone();
    let request_delivered = request.and_then(|bytes| journal.delivered(Outbound, bytes.end)).unwrap_or(0.0);
    let chunks = if is_whole { lives(&scenario, &rig, &trace, &placed.lock().unwrap()) } else { Vec::new() };
    Played { seed, trace, pid, request_delivered, chunks, dropped: journal.dropped }
}

/// The relay logged its writes, and each link its packets. The trace only says at which byte a frame ends.
fn lives(scenario: &Scenario, rig: &Rig, trace: &Connection, placed: &[Placed]) -> Vec<Life> {
    let (writes, journal) = (rig.lab.relay.writes(), rig.lab.link.journal());
    let second_hop = rig.lab.second_hop.as_ref().map(|link| link.journal());
    let reading = Evidence::of_last(trace).reading;
    let frames: Vec<_> = reading.content().map(|(_, frame)| frame).collect();
    // Behind an edge the relay speaks plain HTTP/1.1, with one write for the head and one for each step.
    let write = |placed: &Placed| match second_hop {
        Some(_) => writes[1 + placed.write],
        None => writes[writes.partition_point(|write| write.end < frames[placed.frame].mark.end.0)],
    };
    let start = placed.iter().map(|placed| write(placed).at - placed.due).fold(f64::MAX, f64::min);
    let life = |(chunk, placed): (&super::producer::Chunk, &Placed)| {
        let (write, end) = (write(placed), frames[placed.frame].mark.end);
        let sent = match &second_hop {
            // nginx writes a whole record at once, so the wait of its later packets is the network's.
            Some(_) if scenario.has(Cause::EdgeBuffer) && !scenario.gzip => {
                let record = frames.iter().filter(|frame| frame.mark.end == end);
                journal.left(Inbound, end.0 - record.map(|frame| u64::from(frame.bytes)).sum::<u64>())
            }
            _ if scenario.has(Cause::Nagle) || scenario.has(Cause::EdgeBuffer) => {
                journal.left(Inbound, end.0 - 1)
            }
            Some(hop) => hop.delivered(Inbound, write.end),
            None => Some(write.at),
        };
        // A relay that runs a little late has made its frame late. One that falls a whole write behind has held it.
        let next_due = scenario.released.iter().find(|due| **due > placed.due);
        let has_fallen_behind = next_due.is_some_and(|due| write.at > start + due);
        let made = chunk.made + if has_fallen_behind { start } else { write.at - placed.due };
        Life { frame: placed.frame, made, written: write.at, sent: sent.unwrap() }
    };
    scenario.chunks.iter().zip(placed).map(life).collect()
}

fn script(scenario: &Scenario, request: &Request, placed: &mut Vec<Placed>) -> Script {
    let answer = Answer::to(request);
    let count = scenario.break_after.map_or(scenario.chunks.len(), |(frames, _)| frames);
    let writes = writes(scenario, &answer, count, placed);

    let mut gzip = scenario.gzip.then(|| GzEncoder::new(Vec::new(), Compression::default()));
    let mut encode = |bytes: &[u8], is_last: bool| match &mut gzip {
        None => bytes.to_vec(),
        Some(encoder) => {
            encoder
                .write_all(bytes)
                .and_then(|()| if is_last { encoder.try_finish() } else { encoder.flush() })
                .unwrap();
            std::mem::take(encoder.get_mut())
        }
    };
    let mut now = if scenario.has_late_head { writes[0].0 } else { 0.0 };
    let mut script =
        Script { delay: time(now), ..Script::stream() }.send(encode(answer.opening.as_bytes(), false));
    if scenario.gzip {
        script = script.header("content-encoding", "gzip");
    }
    let mut fault = scenario.fault;
    for (due, bytes) in writes {
        script = script.wait(time(due - std::mem::replace(&mut now, due)));
        if let Some((_, fault)) = fault.take_if(|(from, _)| *from <= now) {
            let is_behind =
                scenario.has(Cause::HopOutage) && scenario.causes.iter().all(|c| !is_path_outage(*c));
            script = script.step(if is_behind { Step::InjectBehindEdge(fault) } else { Step::Inject(fault) });
        }
        script = script.send(encode(&bytes, false));
    }
    let tokens: usize = scenario.chunks[..count].iter().map(|chunk| chunk.tokens).sum();
    let hidden = format!(
        r#""completion_tokens_details":{{"reasoning_tokens":{}}},"prompt_tokens""#,
        scenario.hidden_tokens
    );
    let closing =
        answer.closing_after(tokens + scenario.hidden_tokens).replace(r#""prompt_tokens""#, &hidden);
    match scenario.break_after {
        None | Some((_, None)) => script.send(encode(closing.as_bytes(), true)),
        Some((_, Some(end))) => script.end(end),
    }
}

fn is_path_outage(cause: Cause) -> bool {
    matches!(cause, Cause::Outage | Cause::FirstTokenOutage | Cause::LostAcks)
}

/// When each write after the opening is due, and its bytes.
fn writes(
    scenario: &Scenario,
    answer: &Answer,
    count: usize,
    placed: &mut Vec<Placed>,
) -> Vec<(f64, Vec<u8>)> {
    // Each frame's time and text. Only a backlog that a hold made is merged into one.
    let mut tokens = answer.tokens.iter().map(String::as_str);
    let mut frames: Vec<(f64, String)> = Vec::new();
    let mut frame_of = Vec::new();
    for (chunk, &due) in scenario.chunks[..count].iter().zip(&scenario.released) {
        let text: String = tokens.by_ref().take(chunk.tokens).collect();
        match frames.last_mut() {
            Some(last) if scenario.backlog == Backlog::OneFrame && last.0 == due && chunk.made < due => {
                last.1 += &text
            }
            _ => frames.push((due, text)),
        }
        frame_of.push(frames.len() - 1);
    }

    let (mut writes, mut waiting) = (Vec::<(f64, Vec<u8>)>::new(), Vec::new());
    let mut write_of = Vec::new();
    for (n, (due, text)) in frames.iter().enumerate() {
        waiting.extend(answer.token(text).into_bytes());
        while let Some(limit) = scenario.byte_limit.filter(|limit| waiting.len() > *limit) {
            writes.push((*due, waiting.drain(..limit).collect()));
        }
        write_of.push(writes.len());
        let waits_for_next = frames.get(n + 1).is_some_and(|next| {
            scenario.byte_limit.is_some() || (scenario.backlog != Backlog::WriteEach && next.0 == *due)
        });
        if !waits_for_next {
            writes.push((*due, std::mem::take(&mut waiting)));
        }
    }
    let place = |frame: usize| Placed { frame, write: 1 + write_of[frame], due: writes[write_of[frame]].0 };
    *placed = frame_of.into_iter().map(place).collect();
    writes
}
