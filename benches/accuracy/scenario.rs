//! A random stream: what makes its frames, what holds them, and what befalls them on the way.

use std::time::Duration;

use fastrand::Rng;
use probe_lab::link::{Bottleneck, Direction};
use probe_lab::{Conditions, End, Fault, Server, Setup};

use super::producer::{Chunk, Producer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    PathJitter,
    Reordering,
    RandomLoss,
    Outage,
    LostAcks,
    CrossTraffic,
    LostRequest,
    /// The request arrives, and nothing gets back for a while.
    LostReply,
    FirstTokenOutage,
    /// It sends a fixed number of frames at a time.
    CountBuffer,
    ByteBuffer,
    TimerBuffer,
    Nagle,
    /// The relay holds the stream once, and then sends its backlog.
    Hold,
    HeldOpening,
    /// A real nginx with its default buffering.
    EdgeBuffer,
    HopLoss,
    HopOutage,
    UnevenModel,
    ModelPause,
    /// The relay sits on the request, or the model thinks unseen.
    LongWait,
    HopJitter,
}

const PATH: &[Cause] = {
    use Cause::*;
    &[
        PathJitter,
        Reordering,
        RandomLoss,
        Outage,
        LostAcks,
        CrossTraffic,
        LostRequest,
        LostReply,
        FirstTokenOutage,
    ]
};
const HOLDS: &[Cause] = {
    use Cause::*;
    &[CountBuffer, ByteBuffer, TimerBuffer, Nagle, Hold, HeldOpening, EdgeBuffer, HopLoss, HopOutage]
};
const MODEL: &[Cause] = {
    use Cause::*;
    &[UnevenModel, UnevenModel, ModelPause, ModelPause, LongWait, LongWait, HopJitter]
};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub causes: Vec<Cause>,
    pub producer: Producer,
    pub setup: Setup,
    /// Whether the edge offers HTTP/2, if a real nginx is the edge.
    pub edge: Option<bool>,
    /// 80 for the agent's own prompt, or else 200.
    pub tokens: usize,
    /// Tokens that usage counts and the stream does not show.
    pub hidden_tokens: usize,
    pub chunks: Vec<Chunk>,
    /// When the relay lets go of each chunk, in milliseconds since it had the request.
    pub released: Vec<f64>,
    pub byte_limit: Option<usize>,
    /// How chunks that are released together are written.
    pub backlog: Backlog,
    /// The headers wait for the first token.
    pub has_late_head: bool,
    pub gzip: bool,
    /// It strikes just before the first write at or after this time.
    pub fault: Option<(f64, Fault)>,
    pub request_fault: Option<Fault>,
    /// After how many frames the stream breaks, and how.
    pub break_after: Option<(usize, Option<End>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backlog {
    WriteEach,
    OneWrite,
    OneFrame,
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        use Cause::*;
        let rng = &mut Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let causes = causes(rng);
        let has = |cause: Cause| causes.contains(&cause);
        let producer = Producer::draw(rng);
        let tokens = if producer.has_large_chunks() && rng.u8(..3) > 0 { 200 } else { 80 };
        let first_ms = if has(LongWait) { spread(rng, 1500.0, 6000.0) } else { spread(rng, 100.0, 800.0) };
        let unevenness = if has(UnevenModel) { spread(rng, 0.4, 0.95) } else { 0.05 * rng.f64() };
        let pause = has(ModelPause).then(|| spread(rng, 150.0, 3000.0));
        let chunks = producer.make(rng, tokens, first_ms, unevenness, pause);
        let released = release(rng, &chunks, &causes);

        let middle = released[inner(rng, released.len())];
        let fault = match causes.iter().find(|c| [Outage, HopOutage, FirstTokenOutage, LostAcks].contains(c))
        {
            Some(Outage | HopOutage) => Some((middle, Fault::Outage(time(spread(rng, 50.0, 3000.0))))),
            Some(FirstTokenOutage) => Some((0.0, Fault::Outage(time(spread(rng, 200.0, 3500.0))))),
            Some(_) if rng.bool() => {
                Some((middle, Fault::OneWayOutage(Direction::Outbound, time(spread(rng, 100.0, 2000.0)))))
            }
            _ => None,
        };
        let way = if has(LostRequest) { Direction::Outbound } else { Direction::Inbound };
        let request_fault = Fault::OutageAtRequest(way, time(spread(rng, 50.0, 3500.0)));

        let is_edged = [EdgeBuffer, HopLoss, HopOutage, HopJitter].into_iter().any(has)
            || (!has(Nagle) && rng.u8(..15) == 0);
        let (setup, http2) = (setup(rng, seed, &causes, is_edged), rng.bool());
        let can_merge = has(Hold) || has(HeldOpening);
        let endings = [None, Some(End::Tidy), Some(End::Close), Some(End::Reset)];
        let can_break = tokens == 80 && chunks.len() > 6 && !can_merge;
        Self {
            setup: Setup { server: Server { http2: http2 && !is_edged, ..setup.server }, ..setup },
            // Over HTTP/2 nginx sends what it has, whatever its buffering.
            edge: is_edged.then_some(http2 && !has(EdgeBuffer)),
            hidden_tokens: if has(LongWait) && rng.bool() { rng.usize(100..1000) } else { 0 },
            byte_limit: has(ByteBuffer).then(|| [1024, 2048, 4096][rng.usize(..3)]),
            backlog: [Backlog::WriteEach, Backlog::OneWrite, Backlog::OneFrame]
                [rng.usize(..2 + usize::from(can_merge))],
            has_late_head: rng.u8(..3) == 0,
            gzip: !has(ByteBuffer) && rng.u8(..8) == 0,
            request_fault: (has(LostRequest) || has(LostReply)).then_some(request_fault),
            break_after: (can_break && rng.u8(..10) == 0)
                .then(|| (rng.usize(2..chunks.len() - 2), endings[rng.usize(..4)])),
            causes,
            producer,
            tokens,
            chunks,
            released,
            fault,
        }
    }

    pub fn has(&self, cause: Cause) -> bool {
        self.causes.contains(&cause)
    }

    pub fn has_hold(&self) -> bool {
        self.causes.iter().any(|cause| HOLDS.contains(cause))
    }
}

/// None, one, or two of different families. Where the truth is read from when a packet left, the path is good.
fn causes(rng: &mut Rng) -> Vec<Cause> {
    loop {
        let mut families = [PATH, HOLDS, MODEL];
        rng.shuffle(&mut families);
        let count = [0, 1, 1, 1, 1, 1, 1, 2, 2, 2][rng.usize(..10)];
        let causes: Vec<Cause> =
            families[..count].iter().map(|family| family[rng.usize(..family.len())]).collect();
        let needs_good_path = causes.contains(&Cause::Nagle) || causes.contains(&Cause::EdgeBuffer);
        let is_proxied_nagle = causes.contains(&Cause::Nagle) && causes.contains(&Cause::HopJitter);
        if !is_proxied_nagle && (!needs_good_path || !causes.iter().any(|cause| PATH.contains(cause))) {
            return causes;
        }
    }
}

fn release(rng: &mut Rng, chunks: &[Chunk], causes: &[Cause]) -> Vec<f64> {
    let made: Vec<f64> = chunks.iter().map(|chunk| chunk.made).collect();
    let (count, first) = (made.len(), made[0]);
    let (length, most) = (made[count - 1] - first, (count / 4).max(3));
    let batch = rng.usize(3..=most);
    let timer = length / count as f64 * spread(rng, 3.0, most as f64);
    let from = if causes.contains(&Cause::HeldOpening) { first } else { made[inner(rng, count)] };
    let until = from + spread(rng, 200.0, 3000.0);
    let release = |n: usize| match causes.iter().find(|cause| HOLDS.contains(cause)) {
        Some(Cause::CountBuffer) => made[((n / batch + 1) * batch).min(count) - 1],
        Some(Cause::TimerBuffer) => (made[n] / timer).ceil() * timer,
        Some(Cause::Hold | Cause::HeldOpening) if made[n] >= from => made[n].max(until),
        _ => made[n],
    };
    (0..count).map(release).collect()
}

fn setup(rng: &mut Rng, seed: u64, causes: &[Cause], is_edged: bool) -> Setup {
    use Cause::*;
    let has = |cause: Cause| causes.contains(&cause);
    let mut amount = |is_on: bool, low: f64, high: f64| if is_on { spread(rng, low, high) } else { 0.0 };
    let second_hop = Conditions {
        delay: time(amount(true, 1.0, 100.0) / 2.0),
        jitter: time(amount(has(HopJitter), 15.0, 100.0)),
        loss: amount(has(HopLoss), 0.02, 0.1),
        journals: true,
        seed,
        ..Conditions::default()
    };
    let bottleneck = Bottleneck {
        bytes_per_second: amount(true, 1e5, 2e6),
        room: time(amount(true, 40.0, 400.0)),
        burst: time(amount(true, 40.0, 400.0)),
    };
    let link = Conditions {
        delay: time(amount(true, 1.0, 300.0) / 2.0),
        jitter: time(amount(has(PathJitter) || has(Reordering), 15.0, 150.0)),
        reorder: has(Reordering),
        loss: amount(has(RandomLoss), 0.02, 0.1),
        ack_loss: amount(has(LostAcks), 0.05, 0.4),
        bottleneck: has(CrossTraffic).then_some(bottleneck),
        drops_keepalives: rng.u8(..12) == 0,
        merges: rng.u8(..4) == 0,
        zero_ids: rng.u8(..10) == 0,
        clock_rate: match rng.u8(..10) {
            0 => Some([0.1, 0.25, 8.0, 1000.0][rng.usize(..4)]),
            1 => Some(1.0 + (rng.f64() - 0.5) * 0.01),
            _ => None,
        },
        ..second_hop
    };
    let (nagle, bbr) = (has(Nagle), rng.u8(..3) == 0);
    Setup {
        link,
        server: Server { plaintext: is_edged, nagle, bbr, journals: true, ..Server::default() },
        ipv6: rng.u8(..5) == 0,
        no_timestamps: rng.u8(..7) == 0,
        second_hop: is_edged.then_some(second_hop),
    }
}

/// An index that is neither in the first nor in the last tenth.
pub fn inner(rng: &mut Rng, len: usize) -> usize {
    rng.usize(1 + len / 10..(len - len / 10).max(2)).min(len - 1)
}

/// Even on a logarithmic scale.
pub fn spread(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(rng.f64())
}

pub fn time(ms: f64) -> Duration {
    Duration::from_secs_f64(ms / 1e3)
}
