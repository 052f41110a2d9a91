//! One try: connects, asks, reads, and writes down what happened.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::response::Parts;
use probe_core::model::{
    Connection, End, Ending, Exchange, Failure, FailureKind, Head, KEPT_HEADERS, Mark, REQUEST_ID_HEADERS,
    Request, Time, is_protocol_value,
};
use probe_core::probing::{Phase, Progress};
use probe_core::response::{Decoder, Recorder};
use probe_core::text::Scrubber;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::kernel::Kernel;
use crate::settings::{Confidential, HttpVersion, Question, Target};
use crate::transport::coalescing::Vote;
use crate::transport::dial::{Line, dial};
use crate::transport::driver::{Driver, Observer};
use crate::transport::http::{Preamble, Response};
use crate::transport::wire::Wire;
use crate::transport::{proxy, tls};
use crate::{clock, host};

/// What is asked, and the facts so far.
pub struct Try<'a> {
    target: &'a Target,
    question: &'a Question,
    confidential: &'a Confidential,
    keeps_body: bool,
    connection: Connection,
    exchange: Exchange,
    recorder: Option<Recorder>,
    /// The response gave a finish reason or its end marker.
    has_finished: bool,
}

impl<'a> Try<'a> {
    pub fn new(
        target: &'a Target,
        question: &'a Question,
        confidential: &'a Confidential,
        proven: bool,
        keeps_body: bool,
    ) -> Self {
        let route = &target.route;
        let request = Request {
            api: target.prompt.api,
            token_cap: question.token_cap,
            count: question.expectation.count(),
            proven,
            guessed_path: target
                .guessed_path
                .then(|| confidential.scrubber.clean(route.url.path(), HEADER_CHARS)),
            ..Request::default()
        };
        let (keepalive, proxied) = (route.keepalive, route.proxy.is_some());
        let connection = Connection { keepalive, proxied, started: clock::now(), ..Connection::default() };
        let exchange = Exchange { request, ..Exchange::default() };
        Self {
            target,
            question,
            confidential,
            keeps_body,
            connection,
            exchange,
            recorder: None,
            has_finished: false,
        }
    }

    /// The connection has its one exchange, even if it never came up.
    pub async fn run(
        mut self,
        kernel: Option<&Arc<Kernel>>,
        deadline: Time,
        observer: Observer<'_>,
    ) -> (Connection, Option<Recorder>) {
        // A handshake is timed on our own clock, and so is everything without the kernel.
        let vote = RefCell::new(Vote::eager());
        observer(&self.progress(deadline));
        match dial(self.target, kernel, deadline, &mut self.connection).await {
            Ok(line) => self.use_line(line, deadline, &vote, observer).await,
            Err(how) => {
                self.connection.host.pauses = host::pauses_since(self.connection.started);
                self.exchange.end = End { how, mark: Mark { read: clock::now(), ..Mark::default() } };
            }
        }
        (Connection { exchanges: vec![self.exchange], ..self.connection }, self.recorder)
    }

    fn progress(&self, deadline: Time) -> Progress {
        Progress::new(clock::now(), deadline, self.target.timeouts, self.target.route.keepalive)
    }

    async fn use_line(
        &mut self,
        Line { socket, watch, peer }: Line,
        deadline: Time,
        vote: &RefCell<Vote>,
        observer: Observer<'_>,
    ) {
        let wire = Wire::new(socket);
        let min_rtt_ms = || wire.counters()?.min_rtt_ms();
        let (kernel_timed_rtt_ms, offline_at) = (watch.as_ref().and_then(|_| min_rtt_ms()), Cell::new(None));
        let look_at_own_link =
            || offline_at.set(offline_at.get().or_else(|| host::is_offline(peer).then(clock::now)));
        let observer = &|progress: &Progress| {
            if progress.path.dead().is_some() {
                look_at_own_link();
            }
            let is_slow = kernel_timed_rtt_ms.is_some_and(|rtt_ms| progress.can_wait(rtt_ms));
            vote.borrow_mut().set(is_slow && progress.phase != Phase::Connecting);
            observer(progress);
        };
        let mut driver = Driver::new(wire.clone(), self.progress(deadline), observer);
        let Err(how) = self.converse(&mut driver).await;
        let mark = match how == Ending::BodyEnd && wire.released_close().is_none() {
            true => wire.mark(),
            false => Mark { read: clock::now(), ..wire.mark() },
        };
        if matches!(how, Ending::Idle | Ending::Deadline | Ending::Failed(_)) {
            look_at_own_link();
        }
        let connection = &mut self.connection;
        (connection.host.pauses, connection.host.offline_at) =
            (host::pauses_since(connection.started), offline_at.get());
        connection.path = driver.progress.path;
        connection.path.min_rtt_ms = min_rtt_ms();

        // A FIN often comes just behind the close_notify or the last chunk that ended a stream early.
        let is_early = !self.has_finished && self.exchange.head.as_ref().is_none_or(Head::is_success);
        if is_early && matches!(how, Ending::BodyEnd | Ending::Cut(_)) {
            let _ = tokio::time::timeout(FIN_WAIT, wire.closed()).await;
        }
        (self.exchange.end, connection.close) = (End { how, mark }, wire.close());
        if let Some(watch) = watch {
            connection.kernel = Some(watch.finish().await);
        }
    }

    /// The error is why it ended, for better or worse.
    async fn converse(&mut self, driver: &mut Driver<'_>) -> Result<Infallible, Ending> {
        let route = &self.target.route;
        if let Some(proxy) = route.proxy.as_ref().filter(|_| route.tunnels()) {
            proxy::tunnel(driver, proxy, &route.url).await?;
            driver.progress.enter(Phase::Connecting, clock::now());
        }
        let wants_http2 = route.http == Some(HttpVersion::Http2);
        let Some(settings) = &route.tls else {
            let wire = driver.wire.clone();
            return self.ask(driver, wire, wants_http2).await;
        };
        let (stream, handshake) = tls::handshake(driver, settings, &self.confidential.scrubber).await?;
        self.connection.tls = Some(handshake);
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        if wants_http2 && !http2 {
            return Err(Ending::Failed(Failure { kind: FailureKind::NoHttp2, detail: String::new() }));
        }
        self.ask(driver, stream, http2).await
    }

    async fn ask(
        &mut self,
        driver: &mut Driver<'_>,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        http2: bool,
    ) -> Result<Infallible, Ending> {
        let (asked, exchange, scrubber) = (clock::now(), &mut self.exchange, &self.confidential.scrubber);
        driver.progress.enter(Phase::FirstByte, asked);
        let (request, preamble) =
            ((self.confidential.headers.clone(), self.question.body.clone()), Arc::new(Preamble::default()));
        let start = driver.wire.written();
        // Boxed, so that its 12 kB are not held for as long as the stream runs.
        let begun =
            Box::pin(Response::begin(driver, stream, http2, &self.target.route, request, preamble.clone()))
                .await;
        exchange.request.written = Some(driver.wire.take_writes().first().map_or(asked, |(at, _)| *at));
        let (parts, mut response) = begun.inspect_err(|_| exchange.before_head = preamble.so_far())?;
        exchange.request.bytes = Some(start..driver.wire.uploaded().max(start));
        let head = exchange.head.insert(head(parts, driver.wire.mark(), scrubber));
        if !head.is_success() {
            driver.progress.enter(Phase::ErrorBody, clock::now());
        }

        let decoder = Decoder::new(exchange.request.api, head, scrubber);
        let mut decoder = if self.keeps_body { decoder.recording() } else { decoder };
        let ended = read_body(&mut response, driver, &mut decoder).await;
        self.connection.pings = response.into_pings();
        let (reading, recorder) = decoder.finish(&self.question.expectation);
        self.has_finished = reading.end_marker.is_some() || reading.finish.is_some();
        (exchange.body, self.recorder) = (reading.into(), recorder);
        ended
    }
}

async fn read_body(
    response: &mut Response,
    driver: &mut Driver<'_>,
    decoder: &mut Decoder<'_>,
) -> Result<Infallible, Ending> {
    loop {
        let bytes = response.next(driver).await?;
        let mark = driver.wire.mark();
        decoder.feed(&bytes, mark, |kind| driver.progress.on_frame(kind, mark.read))?;
        if decoder.is_settled() {
            driver.progress.enter(Phase::Completed, mark.read);
        }
    }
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
