//! From a trace to what it shows.

use std::collections::BTreeMap;

use crate::flow::Flow;
use crate::record::{
    Answer, Cause, Clock, CountedBy, Finding, FrameKind, FrameTimes, Http, Jitter, Outcome, SdkUse, Stall,
    Tcp, TcpEnd, Timing, Tls, Tokens,
};
use crate::timing::{Attribution, KernelView, Piece, STALL_MS, attribute};
use crate::trace::{Close, Cut, Ending, FailureKind, Happening, Mark, REQUEST_ID_HEADERS, Span, Trace};
use crate::units::{Time, human_ms, round_ms};
use crate::verdict::{Silence, Verdict};

/// Judges one attempt. The finding has its `frames`.
pub fn judge(trace: &Trace) -> Finding {
    Judge::new(trace).finding()
}

/// A trace with everything that has been worked out from it.
pub struct Judge<'a> {
    pub trace: &'a Trace,
    pub kernel: Option<KernelView>,
    pub verdict: Verdict<'a>,
    /// Of the content frames. Its times count from `trace.started`.
    pub attribution: Attribution,
    /// Our own host held the stream up, so its pace says nothing of the relay.
    is_disturbed: bool,
    /// One of those gaps was as long as a stall.
    lost_a_stall: bool,
}

impl<'a> Judge<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let kernel = KernelView::of(trace);
        let flow = kernel.as_ref().and_then(|kernel| kernel.flow.as_ref());
        let rested = |mark: Mark| {
            kernel.as_ref().and_then(|kernel| kernel.arrival(mark)).map_or(0.0, |at| mark.rested_ms(at))
        };
        let content = trace.reply.content();
        let pieces: Vec<Piece> = content
            .map(|(index, frame)| Piece {
                index,
                end: frame.mark.end,
                read: frame.mark.read.ms_since(trace.started) - rested(frame.mark),
            })
            .collect();
        let mut attribution = attribute(&pieces, flow);
        let stalls = attribution.stalls.len();
        let is_disturbed = discount_own_gaps(&mut attribution, &pieces, trace);
        let lost_a_stall = attribution.stalls.len() < stalls;
        let verdict = Verdict::of(trace, flow.map_or(0, Flow::undelivered));
        Self { trace, kernel, verdict, attribution, is_disturbed, lost_a_stall }
    }

    pub fn flow(&self) -> Option<&Flow> {
        self.kernel.as_ref()?.flow.as_ref()
    }

    pub fn finding(&self) -> Finding {
        let (trace, reply) = (self.trace, &self.trace.reply);
        let outcome = self.verdict.outcome();
        let has_content = !self.attribution.times.is_empty();
        let is_ok = trace.head.as_ref().is_some_and(|head| head.is_success());
        let (sdk_raises, sdk_raises_in) = self.sdk_raises();
        let unreadable = matches!(outcome, Outcome::ErrorInStream | Outcome::Malformed | Outcome::NotAStream);
        let timing = self.timing();
        let (own_silence, last_silence): (Vec<_>, Vec<_>) =
            self.last_silence().into_iter().partition(|(_, silence)| trace.host.explains(*silence));
        let mut finding = Finding {
            outcome,
            blame: self.verdict.blame(trace),
            explanation: String::new(),
            quirks: self.verdict.quirks(trace),
            clock: if self.kernel.is_some() { Clock::Kernel } else { Clock::User },
            http: self.http(),
            tls: trace.tls.as_ref().map(|tls| Tls {
                version: tls.version.clone(),
                cipher: tls.cipher.clone(),
                certificate_expires: tls.certificate_expires,
            }),
            untimed: self.lost_a_stall
                || !own_silence.is_empty()
                || (has_content && timing.first_token.is_none()),
            timing_ms: timing,
            tokens: self.tokens(),
            answer: Answer {
                model: reply.model.clone(),
                finish_reason: reply.finish.as_ref().map(|finish| finish.reason.clone()),
                bytes: is_ok.then_some(reply.answer_bytes),
                reasoning_bytes: is_ok.then_some(reply.reasoning_bytes),
            },
            jitter_ms: self.attribution.jitter,
            jitter_source: has_content.then_some(self.attribution.source),
            buffered: self.buffered(),
            stalls: self
                .attribution
                .stalls
                .iter()
                .copied()
                .chain(last_silence.iter().map(|(stall, _)| *stall))
                .collect(),
            tcp: self.tcp(),
            parse_success: is_ok.then_some(!unreadable && sdk_raises != Some(true)),
            sdk_raises,
            sdk_raises_in,
            frames: Some(self.frames()),
        };
        finding.explanation = self.verdict.sentence(trace, &finding);
        if trace.kernel.is_some() && self.kernel.is_none() {
            finding.quirks.push("kernel events are missing, so only userspace times are given".into());
        }
        if self.is_disturbed {
            let paused = trace.host.paused_ms(Span { start: trace.started, end: trace.end.mark.read });
            let what = if paused > 0.0 {
                format!("did not run for {}", human_ms(paused))
            } else {
                "was offline".into()
            };
            finding.quirks.push(format!("the agent {what}, so the stream's pace is not judged"));
        }
        finding
    }

    /// When something arrived, by the best clock there is.
    pub fn at(&self, mark: Mark) -> Time {
        self.kernel.as_ref().and_then(|kernel| kernel.arrival(mark)).unwrap_or(mark.read)
    }

    /// When the attempt's result was decided.
    pub fn end(&self) -> Time {
        let trace = self.trace;
        let error = trace.reply.frames.iter().find(|frame| frame.kind == FrameKind::Error);
        match (trace.reply.end_marker.or(error.map(|frame| frame.mark)), &trace.end.how) {
            (Some(mark), _) => self.at(mark),
            (None, Ending::Idle | Ending::Deadline | Ending::Failed(_) | Ending::Enough) => {
                trace.end.mark.read
            }
            (None, Ending::Cut(Cut::Closed | Cut::ClosedAbruptly | Cut::Reset)) => {
                self.peer_close().map_or(trace.end.mark.read, |(at, _)| at.min(trace.end.mark.read))
            }
            (None, _) => self.at(trace.end.mark),
        }
    }

    /// The phases that began, each at the best times there are. One that failed runs to the attempt's end.
    pub fn phases(&self) -> Vec<(&'static str, Span)> {
        let (trace, end) = (self.trace, self.end());
        let first_token = trace.reply.content().next().map(|(_, frame)| self.at(frame.mark));
        let all = [
            ("dns", trace.dns),
            ("connect", self.connect()),
            ("tls", trace.tls.as_ref().map(|tls| tls.span)),
            ("wait", trace.request_written.map(|start| Span { start, end: first_token.unwrap_or(end) })),
            ("stream", first_token.map(|start| Span { start, end: end.max(start) })),
        ];
        let mut phases: Vec<(&str, Span)> =
            all.into_iter().filter_map(|(name, span)| Some((name, span?))).collect();
        let failed = match self.verdict.outcome() {
            Outcome::DnsError => "dns",
            Outcome::ConnectError => "connect",
            Outcome::TlsError => "tls",
            _ => return phases,
        };
        phases.push((failed, Span { start: phases.last().map_or(trace.started, |(_, span)| span.end), end }));
        phases
    }

    fn connect(&self) -> Option<Span> {
        let kernel = |wanted: fn(Happening) -> bool| self.kernel.as_ref()?.first(wanted);
        let syn = kernel(|what| what == Happening::SynSent).filter(|_| !self.trace.fell_back);
        let syn_ack = kernel(|what| matches!(what, Happening::SynAck(_)));
        self.trace
            .connect
            .map(|span| Span { start: syn.unwrap_or(span.start), end: syn_ack.unwrap_or(span.end) })
    }

    fn since_request(&self, time: Time) -> Option<f64> {
        Some(round_ms(time.ms_since(self.trace.request_written?)))
    }

    /// How long the relay kept us waiting for something, unless that may have been waiting for us.
    fn wait_for(&self, arrival: Time) -> Option<f64> {
        self.since_request(arrival).filter(|_| !self.trace.host.delayed(arrival))
    }

    fn timing(&self) -> Timing {
        let trace = self.trace;
        let first = |wanted: fn(FrameKind) -> bool| {
            self.wait_for(self.at(trace.reply.frames.iter().find(|frame| wanted(frame.kind))?.mark))
        };
        let tls = trace.tls.as_ref().map(|tls| {
            let waits =
                tls.flights.iter().map(|flight| self.at(flight.answer).ms_since(flight.written).max(0.0));
            (tls.span.ms(), waits.sum::<f64>())
        });
        Timing {
            dns: trace.dns.map(|span| round_ms(span.ms())),
            connect: self.connect().map(|span| round_ms(span.ms())),
            tls: tls.map(|(all, _)| round_ms(all)),
            tls_server: tls.map(|(_, server)| round_ms(server)),
            tls_local: tls.map(|(all, server)| round_ms(all - server)),
            headers: trace.head.as_ref().and_then(|head| self.wait_for(self.at(head.mark))),
            first_frame: first(|_| true),
            first_token: first(FrameKind::is_content),
            first_text: trace.reply.first_text.and_then(|mark| self.wait_for(self.at(mark))),
            total: self.wait_for(self.end()).filter(|_| !self.is_disturbed),
        }
    }

    fn tokens(&self) -> Tokens {
        let reply = &self.trace.reply;
        let times = &self.attribution.times;
        let counted = match reply.usage.output {
            Some(tokens) => Some((tokens, CountedBy::Usage)),
            None => (!reply.frames.is_empty()).then_some((times.len() as u64, CountedBy::Frames)),
        };
        Tokens {
            output: counted.map(|(tokens, _)| tokens),
            counted_by: counted.map(|(_, by)| by),
            per_second: counted.and_then(|(tokens, _)| self.speed(tokens)),
            prompt: reply.usage.prompt,
            reasoning: reply.usage.reasoning,
        }
    }

    fn speed(&self, tokens: u64) -> Option<f64> {
        let reply = &self.trace.reply;
        // Reasoning that was hidden, or only summarised, was not made while the frames that we timed came.
        let unseen =
            reply.usage.reasoning.filter(|count| reply.reasoning_bytes / LEAST_BYTES_PER_TOKEN < *count);
        let frames = reply.content().zip(&self.attribution.times);
        let mut timed =
            frames.filter(|((_, frame), _)| unseen.is_none() || frame.kind != FrameKind::Reasoning);
        let first = timed.next()?.1.arrived;
        let span = timed.last()?.1.arrived - first;
        let streamed = tokens.saturating_sub(unseen.unwrap_or(0));

        let few_round_trips = FEW_ROUND_TRIPS * self.trace.path.min_rtt_ms.unwrap_or(0.0) + AT_ONCE_SLACK_MS;
        let at_once = span <= 0.0 || (self.attribution.came_batched && span <= few_round_trips);
        // Far more tokens than bytes: usage holds reasoning that it does not declare, or padding.
        let implausible = streamed > 2 * (reply.answer_bytes + reply.reasoning_bytes) + UNSEEN_TOKENS;
        (streamed > 1 && !at_once && !implausible && !self.is_disturbed)
            .then(|| round_ms((streamed - 1) as f64 / span * 1e3))
    }

    /// A relay that only pretends to stream sends a long answer as one frame.
    fn buffered(&self) -> Option<bool> {
        let one_lump = self.attribution.times.len() == 1 && self.trace.reply.answer_bytes >= LUMP_BYTES;
        self.attribution.buffered.or((one_lump && self.kernel.is_some()).then_some(true))
    }

    /// The gap between the last content and the end, which a client waits for too.
    fn last_silence(&self) -> Option<(Stall, Span)> {
        let cause = match self.verdict {
            Verdict::SilentDrop(_) | Verdict::Stalled(Silence::Undelivered(_)) => Cause::Network,
            Verdict::Stalled(Silence::Pings(_)) => Cause::Generation,
            Verdict::Stalled(_) | Verdict::TimedOut | Verdict::Interrupted(_) | Verdict::Completed { .. } => {
                Cause::Unknown
            }
            _ => return None,
        };
        let (after_frame, last) = self.trace.reply.content().next_back()?;
        let silence = Span { start: self.at(last.mark), end: self.end() };
        let duration_ms = round_ms(silence.ms());
        (duration_ms > STALL_MS).then_some((Stall { after_frame, duration_ms, cause }, silence))
    }

    fn peer_close(&self) -> Option<(Time, TcpEnd)> {
        self.kernel.as_ref()?.events.iter().find_map(|event| match event.what {
            Happening::Fin => Some((event.at, TcpEnd::Fin)),
            Happening::Reset => Some((event.at, TcpEnd::Rst)),
            _ => None,
        })
    }

    fn tcp(&self) -> Tcp {
        let trace = self.trace;
        let failure = if let Ending::Failed(failure) = &trace.end.how { Some(failure.kind) } else { None };
        let end = match (self.peer_close(), trace.close) {
            (Some((_, end)), _) => Some(end),
            (_, Some(Close::Fin)) => Some(TcpEnd::Fin),
            (_, Some(Close::Reset)) => Some(TcpEnd::Rst),
            _ if failure == Some(FailureKind::Refused) => Some(TcpEnd::Rst),
            _ if failure == Some(FailureKind::ConnectTimeout) || trace.path.dead().is_some() => {
                Some(TcpEnd::Timeout)
            }
            _ => trace.connect.map(|_| TcpEnd::Local),
        };
        let retransmits = self.kernel.as_ref().map(KernelView::retransmits);
        Tcp {
            peer: trace.peer.clone(),
            via_proxy: trace.setup.proxied,
            rtt_ms: self.flow().and(trace.path.min_rtt_ms).map(round_ms),
            syn_retransmits: retransmits.map(|(syn, _)| syn),
            retransmits: self.flow().and(retransmits).map(|(_, data)| data),
            inbound_losses: self.flow().map(|flow| flow.losses),
            end,
            unreachable_after_ms: trace
                .path
                .outage
                .map(|outage| round_ms(outage.flagged.ms_since(outage.last_packet))),
            lost_events: trace.kernel.as_ref().map(|log| log.lost),
        }
    }

    fn http(&self) -> Http {
        let Some(head) = &self.trace.head else { return Http::default() };
        let (request_ids, headers): (BTreeMap<_, _>, _) = head
            .headers
            .clone()
            .into_iter()
            .partition(|(name, _)| REQUEST_ID_HEADERS.contains(&name.as_str()));
        Http { status: Some(head.status), version: Some(head.version.clone()), request_ids, headers }
    }

    /// Whether the SDK raises, and in which use of it. `None` where we stopped waiting before the SDK would have.
    fn sdk_raises(&self) -> (Option<bool>, Option<SdkUse>) {
        match (self.iteration_raises(), &self.trace.reply.helper_fault) {
            (Some(true), _) => (Some(true), Some(SdkUse::Iteration)),
            (ended, Some(fault)) if ended.is_some() || !fault.at_end => (Some(true), Some(SdkUse::Helper)),
            (raises, _) => (raises, None),
        }
    }

    fn iteration_raises(&self) -> Option<bool> {
        let trace = self.trace;
        match &trace.end.how {
            _ if trace.head.as_ref().is_some_and(|head| !head.is_success()) => Some(true),
            _ if trace.reply.sdk_raises.is_some() => trace.reply.sdk_raises,
            Ending::Failed(_) | Ending::Cut(_) | Ending::Garbled(_) => Some(true),
            Ending::BodyEnd => Some(false),
            Ending::Idle | Ending::Deadline | Ending::Enough | Ending::PastLimit(_) => None,
        }
    }

    fn frames(&self) -> Vec<FrameTimes> {
        let trace = self.trace;
        let request = trace.request_written.unwrap_or(trace.started);
        // The flow's sent times lie one least path delay late. Half the round trip is the best guess at that delay.
        let one_way = self.flow().filter(|flow| flow.tick_ms.is_some()).map(|flow| flow.rtt_ms / 2.0);
        let at_sender = |ms: f64| Some(round_ms(ms - request.ms_since(trace.started) - one_way?));
        let mut content = self.attribution.times.iter();
        let frames = trace.reply.frames.iter().map(|frame| {
            let times = if frame.kind.is_content() { content.next() } else { None };
            let arrived = self.kernel.as_ref().and_then(|kernel| kernel.arrival(frame.mark));
            FrameTimes {
                kind: frame.kind,
                generated_ms: times.and_then(|times| at_sender(times.generated)),
                sent_ms: times.and_then(|times| at_sender(times.sent)),
                arrived_ms: arrived.and_then(|at| self.since_request(at)),
                local_ms: arrived.map(|at| round_ms(frame.mark.read.ms_since(at) - frame.mark.rested_ms(at))),
                read_ms: round_ms(frame.mark.read.ms_since(request)),
                bytes: frame.bytes,
            }
        });
        frames.collect()
    }
}

/// Takes the gaps that our own host caused out of the stalls. If there is any, the jitter is of our making too.
fn discount_own_gaps(attribution: &mut Attribution, pieces: &[Piece], trace: &Trace) -> bool {
    let at = |ms: f64| trace.started.plus_ms(ms);
    let gaps = attribution
        .times
        .windows(2)
        .map(|pair| Span { start: at(pair[0].arrived), end: at(pair[1].arrived) });
    let ours = pieces.iter().zip(gaps).filter(|(_, gap)| trace.host.explains(*gap));
    let after_frames: Vec<usize> = ours.map(|(piece, _)| piece.index).collect();
    if !after_frames.is_empty() {
        attribution.stalls.retain(|stall| after_frames.binary_search(&stall.after_frame).is_err());
        attribution.jitter = Jitter { local: attribution.jitter.local, ..Jitter::default() };
        (attribution.source, attribution.buffered) = (Cause::Unknown, None);
    }
    !after_frames.is_empty()
}

/// Slow start delivers a whole buffered answer within this many round trips.
const FEW_ROUND_TRIPS: f64 = 3.5;
/// For a delayed ACK, and a sender that is busy while it writes.
const AT_ONCE_SLACK_MS: f64 = 50.0;
/// Far more than one token, and less than the default answer.
const LUMP_BYTES: u64 = 100;
/// Of reasoning, which is prose.
const LEAST_BYTES_PER_TOKEN: u64 = 2;
/// Role, stop and tool-call tokens that no delta shows.
const UNSEEN_TOKENS: u64 = 50;
