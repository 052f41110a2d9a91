//! One request and its response, over HTTP/1.1 or HTTP/2.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, MaybeDone, maybe_done};
use http::response::Parts;
use http::{HeaderMap, Method, Request, Uri, header};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use hyper_util::rt::TokioIo;
use probe_core::model::limits::Limit;
use probe_core::model::{BeforeHead, Close, Cut, Ending, Flight, limits};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::InspectReader;
use url::Position;

use super::driver::Driver;
use super::failure::cause;
use super::framing::Framing;
use super::pinger::Pinger;
use crate::settings::Route;

/// A response whose head has come.
pub struct Response {
    connection: MaybeDone<ConnectionTask>,
    body: Content,
    /// The body has no framing of its own, and ends with the connection.
    ends_with_close: bool,
    is_tls: bool,
    /// Set on HTTP/2, if the peer sends no TCP timestamps and the route allows keepalives.
    pinger: Option<Pinger>,
}

enum Content {
    Http1(Incoming),
    Http2(h2::RecvStream),
}

/// Counts what comes before the response's head.
#[derive(Default)]
pub struct Preamble {
    interim_responses: AtomicU64,
    bytes: AtomicU64,
}

impl Preamble {
    pub fn so_far(&self) -> BeforeHead {
        BeforeHead {
            interim_responses: self.interim_responses.load(Relaxed),
            bytes: self.bytes.load(Relaxed),
        }
    }
}

type Error = Box<dyn std::error::Error + Send + Sync>;
/// Nothing moves unless this is polled. It holds the request's sender, without which the libraries would close
/// the connection and make the peer's answer look like a close of its own. It ends with the peer's GOAWAY, if any.
type ConnectionTask = LocalBoxFuture<'static, Option<h2::Error>>;
type Opened = (ConnectionTask, LocalBoxFuture<'static, Result<(Parts, Content), Error>>, Option<Pinger>);

impl Response {
    /// Sends the request and waits for the response's head. The wire's write log starts with the request.
    pub async fn begin(
        driver: &mut Driver<'_>,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        http2: bool,
        route: &Route,
        (headers, body): (HeaderMap, Bytes),
        preamble: Arc<Preamble>,
    ) -> Result<(Parts, Self), Ending> {
        let is_tls = route.tls.is_some();
        if http2 && !is_tls {
            driver.wire.set_framing(Framing::Http2);
        }
        let opening = async {
            let request = request(route, headers, body.len(), http2)?;
            if http2 {
                open_http2(stream, request, body, preamble).await
            } else {
                open_http1(stream, request, body, preamble).await
            }
        };
        let (connection, mut response, pinger) =
            driver.run(opening).await?.map_err(|error| explain(&*error, driver, is_tls))?;
        driver.wire.log_writes();
        let mut connection = maybe_done(connection);
        let head = driver.poll_until(|cx| {
            let _ = connection.poll_unpin(cx);
            response.poll_unpin(cx)
        });
        let (head, body) = head.await?.map_err(|error| explain(&*error, driver, is_tls))?;
        let is_framed = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
            .iter()
            .any(|name| head.headers.contains_key(name));
        let lacks_clock = || driver.wire.counters().is_some_and(|counters| !counters.has_timestamps());
        let pinger = pinger.filter(|_| route.keepalive && lacks_clock());
        Ok((head, Self { connection, body, ends_with_close: !http2 && !is_framed, is_tls, pinger }))
    }

    /// The PINGs that were answered while the body came.
    pub fn into_pings(self) -> Vec<Flight> {
        self.pinger.map_or_else(Vec::new, |pinger| pinger.answered)
    }

    /// The next body bytes, which the wire's current mark completed. The error says how the body ended.
    pub async fn next(&mut self, driver: &mut Driver<'_>) -> Result<Bytes, Ending> {
        let wire = driver.wire.clone();
        let next = driver.poll_until(|cx| {
            if let Poll::Ready(next) = self.body.poll_next(cx) {
                return Poll::Ready(next);
            }
            let _ = self.connection.poll_unpin(cx);
            self.pinger.iter_mut().for_each(|pinger| pinger.poll(cx, &wire));
            self.body.poll_next(cx)
        });
        match next.await? {
            Ok(Some(bytes)) => {
                self.pinger.iter_mut().for_each(Pinger::ping);
                Ok(bytes)
            }
            Ok(None) => Err(Ending::BodyEnd),
            // Such servers seldom send close_notify, and clients do not ask for it.
            Err(_) if self.ends_with_close && driver.wire.released_close() == Some(Close::Fin) => {
                Err(Ending::BodyEnd)
            }
            Err(error) => Err(match Pin::new(&mut self.connection).take_output().flatten() {
                Some(go_away) => explain(&go_away, driver, self.is_tls),
                None => explain(&*error, driver, self.is_tls),
            }),
        }
    }
}

impl Content {
    fn poll_next(&mut self, cx: &mut Context) -> Poll<Result<Option<Bytes>, Error>> {
        Poll::Ready(Ok(match self {
            Self::Http1(body) => ready!(Pin::new(body).poll_frame(cx))
                .transpose()?
                .map(|frame| frame.into_data().unwrap_or_default()),
            Self::Http2(body) => {
                let bytes = ready!(body.poll_data(cx)).transpose()?;
                body.flow_control().release_capacity(bytes.as_ref().map_or(0, Bytes::len))?;
                bytes
            }
        }))
    }
}

fn request(
    route: &Route,
    mut headers: HeaderMap,
    body_bytes: usize,
    http2: bool,
) -> Result<Request<()>, Error> {
    headers.insert(header::CONTENT_LENGTH, body_bytes.into());
    let host = match headers.remove(header::HOST) {
        Some(host) => host,
        None => route.url.authority().parse()?,
    };
    let path = &route.url[Position::BeforePath..];
    let uri: Uri = match http2 || (route.proxy.is_some() && !route.tunnels()) {
        true => format!("{}://{}{path}", route.url.scheme(), host.to_str()?).parse()?,
        false => path.parse()?,
    };
    if !http2 {
        headers.insert(header::HOST, host);
    }
    let mut request = Request::builder().method(Method::POST).uri(uri).body(())?;
    *request.headers_mut() = headers;
    Ok(request)
}

async fn open_http1(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    mut request: Request<()>,
    body: Bytes,
    preamble: Arc<Preamble>,
) -> Result<Opened, Error> {
    let counted = preamble.clone();
    hyper::ext::on_informational(&mut request, move |_| _ = counted.interim_responses.fetch_add(1, Relaxed));
    let stream =
        InspectReader::new(stream, move |bytes| _ = preamble.bytes.fetch_add(bytes.len() as u64, Relaxed));
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .max_buf_size(limits::HEADER_BYTES)
        .max_headers(limits::HEADER_COUNT)
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await?;
    let response = sender.send_request(request.map(|()| Full::new(body)));
    let response = async move {
        let (head, body) = response.await?.into_parts();
        Ok((head, Content::Http1(body)))
    };
    let connection = connection.map(|_| {
        drop(sender);
        None
    });
    Ok((connection.boxed_local(), response.boxed_local(), None))
}

async fn open_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    request: Request<()>,
    body: Bytes,
    preamble: Arc<Preamble>,
) -> Result<Opened, Error> {
    let (sender, mut connection) = h2::client::Builder::new()
        .initial_window_size(HTTP2_WINDOW)
        .initial_connection_window_size(HTTP2_WINDOW)
        .max_header_list_size(limits::HEADER_BYTES as u32)
        .enable_push(false)
        .handshake::<_, Bytes>(stream)
        .await?;
    let pinger = connection.ping_pong().map(Pinger::new);
    let mut sender = sender.ready().await?;
    let (mut response, mut upload) = sender.send_request(request, false)?;
    upload.send_data(body, true)?;
    let response = async move {
        // An error here is the response's own, which says it again.
        while let Some(Ok(_)) = std::future::poll_fn(|cx| response.poll_informational(cx)).await {
            preamble.interim_responses.fetch_add(1, Relaxed);
        }
        let (head, body) = response.await?.into_parts();
        Ok((head, Content::Http2(body)))
    };
    let connection = connection.map(|ended| {
        drop(sender);
        ended.err().filter(|error| error.is_go_away() && error.is_remote())
    });
    Ok((connection.boxed_local(), response.boxed_local(), pinger))
}

/// The libraries' messages are fixed text, and only the reason code of a GOAWAY is quoted.
fn explain(error: &(dyn std::error::Error + 'static), driver: &Driver, is_tls: bool) -> Ending {
    let http2 = cause::<h2::Error>(error);
    if let Some((error, reason)) = http2.and_then(|error| Some((error, format!("{:?}", error.reason()?)))) {
        return match (error.is_remote(), error.is_go_away()) {
            (true, true) => Ending::Cut(Cut::GoAway(reason)),
            (true, false) => Ending::Cut(Cut::StreamReset(reason)),
            (false, _) => Ending::Garbled(format!("it breaks HTTP/2 or passes a header limit ({reason})")),
        };
    }
    let io = http2.and_then(h2::Error::get_io).or_else(|| cause::<io::Error>(error));
    let http1 = cause::<hyper::Error>(error);
    match (driver.wire.released_close(), io.and_then(|io| cause::<rustls::Error>(io))) {
        (Some(Close::Reset), _) => Ending::Cut(Cut::Reset),
        (Some(Close::Fin), _) => Ending::Cut(if is_tls { Cut::ClosedAbruptly } else { Cut::Closed }),
        (_, Some(alert @ rustls::Error::AlertReceived(_))) => Ending::Cut(Cut::Other(alert.to_string())),
        (_, Some(error)) => Ending::Garbled(format!("TLS is broken ({error})")),
        _ if http1.is_some_and(hyper::Error::is_parse_too_large) => Ending::PastLimit(Limit::Headers),
        _ if http1.is_some_and(hyper::Error::is_parse) => {
            Ending::Garbled(format!("it is not valid HTTP ({error})"))
        }
        _ => match io
            .filter(|io| matches!(io.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput))
        {
            Some(io) => Ending::Garbled(format!("the HTTP framing is broken ({io})")),
            // What is left is a TLS close_notify, which the wire passes up as a record like any other.
            None => Ending::Cut(Cut::Closed),
        },
    }
}

/// So large that our flow control never holds a frame back.
const HTTP2_WINDOW: u32 = 16 << 20;
