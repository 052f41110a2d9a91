//! One try: connects, asks, reads, and writes down what happened.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use http::response::Parts;
use probe_core::progress::{Phase, Progress};
use probe_core::text::Scrubber;
use probe_core::trace::{
    End, Ending, Failure, FailureKind, Head, KEPT_HEADERS, Mark, REQUEST_ID_HEADERS, Setup, Trace,
    is_protocol_value,
};
use probe_core::units::Time;
use tokio::io::{AsyncRead, AsyncWrite};

use super::body;
use crate::kernel::Kernel;
use crate::target::{HttpVersion, Question, Target};
use crate::transport::dial::{Line, dial};
use crate::transport::driver::{Driver, Observer};
use crate::transport::exchange::{Exchange, Preamble};
use crate::transport::rest::Vote;
use crate::transport::wire::Wire;
use crate::transport::{proxy, tls};
use crate::{clock, host};

pub async fn run(
    target: &Target,
    question: &Question,
    kernel: Option<&Arc<Kernel>>,
    deadline: Time,
    observer: Observer<'_>,
) -> Trace {
    let setup = Setup {
        api: target.api,
        token_cap: question.token_cap,
        idle_timeout_ms: target.timeouts.idle.as_secs_f64() * 1e3,
        keepalive: target.keepalive,
        proxied: target.proxy.is_some(),
        proven: target.proven.get(),
        guessed_path: target
            .guessed_path
            .then(|| question.confidential.scrubber.clean(target.url.path(), HEADER_CHARS)),
    };
    let mut trace = Trace { setup, started: clock::now(), ..Trace::default() };
    // A handshake is timed on our own clock, and so is everything without the kernel.
    let (vote, kernel_timed_rtt_ms) = (RefCell::new(Vote::eager()), Cell::new(None));
    let (peer, offline_at) = (Cell::new(None), Cell::new(None));
    let look_at_own_link = || {
        offline_at
            .set(offline_at.get().or_else(|| peer.get().is_some_and(host::is_offline).then(clock::now)));
    };
    let observer = &|progress: &Progress| {
        if progress.path.dead().is_some() {
            look_at_own_link();
        }
        let is_slow = kernel_timed_rtt_ms.get().is_some_and(|rtt_ms| progress.can_wait(rtt_ms));
        vote.borrow_mut().set(is_slow && progress.phase != Phase::Connecting);
        observer(progress);
    };
    let progress = || Progress::new(clock::now(), deadline, target.timeouts, target.keepalive);
    observer(&progress());
    let (socket, watch) = match dial(target, kernel, deadline, &mut trace).await {
        Ok(Line { socket, watch, peer: address }) => {
            peer.set(Some(address));
            (socket, watch)
        }
        Err(how) => {
            trace.host.pauses = host::pauses_since(trace.started);
            return Trace { end: End { how, mark: Mark { read: clock::now(), ..Mark::default() } }, ..trace };
        }
    };

    let wire = Wire::new(socket);
    kernel_timed_rtt_ms.set(watch.as_ref().and_then(|_| wire.counters()?.min_rtt_ms()));
    let mut driver = Driver::new(wire.clone(), progress(), observer);
    let (Ok(how) | Err(how)) = converse(&mut driver, target, question, &mut trace).await;
    let mark = if how == Ending::BodyEnd && wire.released_close().is_none() {
        wire.mark()
    } else {
        Mark { read: clock::now(), ..wire.mark() }
    };
    if matches!(how, Ending::Idle | Ending::Deadline | Ending::Failed(_)) {
        look_at_own_link();
    }
    (trace.host.pauses, trace.host.offline_at) = (host::pauses_since(trace.started), offline_at.get());
    trace.path = driver.progress.path;
    trace.path.min_rtt_ms = wire.counters().and_then(|counters| counters.min_rtt_ms());

    // A FIN often comes just behind the close_notify or the last chunk that ended a stream early.
    let is_early = trace.reply.end_marker.is_none() && trace.reply.finish.is_none();
    if is_early
        && matches!(how, Ending::BodyEnd | Ending::Cut(_))
        && trace.head.as_ref().is_none_or(Head::is_success)
    {
        let _ = tokio::time::timeout(FIN_WAIT, wire.closed()).await;
    }
    (trace.end, trace.close) = (End { how, mark }, wire.close());
    if let Some(watch) = watch {
        trace.kernel = Some(watch.finish().await);
    }
    trace
}

/// Either way, the result is why it ended.
async fn converse(
    driver: &mut Driver<'_>,
    target: &Target,
    question: &Question,
    trace: &mut Trace,
) -> Result<Ending, Ending> {
    if let Some(proxy) = target.proxy.as_ref().filter(|_| target.tunnels()) {
        proxy::tunnel(driver, proxy, &target.url).await?;
        driver.progress.enter(Phase::Connecting, clock::now());
    }
    let wants_http2 = target.http == Some(HttpVersion::Http2);
    let Some(settings) = &target.tls else {
        let wire = driver.wire.clone();
        return ask(driver, wire, wants_http2, target, question, trace).await;
    };
    let (stream, handshake) = tls::handshake(driver, settings, &question.confidential.scrubber).await?;
    trace.tls = Some(handshake);
    let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    if wants_http2 && !http2 {
        return Err(Ending::Failed(Failure { kind: FailureKind::NoHttp2, detail: String::new() }));
    }
    ask(driver, stream, http2, target, question, trace).await
}

async fn ask(
    driver: &mut Driver<'_>,
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    http2: bool,
    target: &Target,
    question: &Question,
    trace: &mut Trace,
) -> Result<Ending, Ending> {
    let asked = clock::now();
    driver.progress.enter(Phase::FirstByte, asked);
    let preamble = Arc::new(Preamble::default());
    let begun = Exchange::begin(driver, stream, http2, target, question, preamble.clone()).await;
    trace.request_written = Some(driver.wire.take_writes().first().map_or(asked, |(at, _)| *at));
    let (parts, mut exchange) = begun.inspect_err(|_| trace.before_head = preamble.so_far())?;
    let head = trace.head.insert(head(parts, driver.wire.mark(), &question.confidential.scrubber));
    let (reply, ending) = body::read(&mut exchange, driver, head, target.api, question).await;
    trace.reply = reply;
    Ok(ending)
}

fn head(parts: Parts, mark: Mark, scrubber: &Scrubber) -> Head {
    let kept =
        REQUEST_ID_HEADERS.iter().chain(KEPT_HEADERS).filter(|name| parts.headers.contains_key(**name));
    let headers = kept.map(|name| {
        let values: Vec<_> =
            parts.headers.get_all(*name).iter().map(|v| String::from_utf8_lossy(v.as_bytes())).collect();
        let value = values.join(", ");
        let is_kept_whole = value.len() <= HEADER_CHARS && is_protocol_value(&value);
        (name.to_string(), if is_kept_whole { value } else { scrubber.clean(&value, HEADER_CHARS) })
    });
    let version = match parts.version {
        http::Version::HTTP_2 => "HTTP/2",
        http::Version::HTTP_10 => "HTTP/1.0",
        _ => "HTTP/1.1",
    };
    Head { status: parts.status.as_u16(), version: version.into(), headers: headers.collect(), mark }
}

const FIN_WAIT: Duration = Duration::from_millis(100);
const HEADER_CHARS: usize = 200;
