//! The HTTP endpoints, on a thread of their own.

use std::cell::RefCell;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::{prometheus_text, text};
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::{LocalSet, spawn_blocking, spawn_local};

use super::clients::Clients;
use super::pages::{self, Pages};
use crate::metrics::unix_now;

pub struct Site {
    pub ready: AtomicBool,
    registry: Arc<Registry>,
    heartbeat: Gauge<f64, AtomicU64>,
    /// Where pages come from, unless they are turned off.
    pages: Option<Pages>,
    /// One page is made at a time, because a report can take a hundred megabytes.
    making_page: Arc<Mutex<()>>,
    /// The latest metrics as Prometheus text and as OpenMetrics.
    encoded: [Arc<Mutex<Option<Encoded>>>; 2],
}

/// When the encoding began, and its text.
type Encoded = (Instant, Bytes);

pub type Page = Response<Bytes>;

pub fn start(listener: std::net::TcpListener, site: Arc<Site>) -> Result<()> {
    listener.set_nonblocking(true)?;
    // Connections inherit this. Left alone, the kernel would hold megabytes for each client that does not read.
    socket2::SockRef::from(&listener).set_send_buffer_size(SEND_BUFFER_BYTES)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || LocalSet::new().block_on(&runtime, accept(listener, site)))?;
    Ok(())
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let clients = Rc::new(RefCell::new(Clients::default()));
    for id in 0.. {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (site, all) = (site.clone(), clients.clone());
        let task = spawn_local(async move {
            let service = service_fn(async |request| {
                let page = site.answer(&request).await;
                all.borrow_mut().hold(id, page.body());
                Ok::<_, Infallible>(page.map(Full::new))
            });
            let mut server = hyper::server::conn::http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).keep_alive(false);
            let _ = tokio::time::timeout(
                CONNECTION_TIMEOUT,
                server.serve_connection(TokioIo::new(stream), service),
            )
            .await;
        });
        clients.borrow_mut().add(id, task.abort_handle());
    }
}

impl Site {
    pub fn new(registry: Registry, heartbeat: Gauge<f64, AtomicU64>, pages: Option<Pages>) -> Self {
        let (ready, making_page, encoded) = Default::default();
        Self { ready, registry: registry.into(), heartbeat, pages, making_page, encoded }
    }

    async fn answer(&self, request: &Request<Incoming>) -> Page {
        let check = |ok: bool, problem: &str| match ok {
            true => plain(StatusCode::OK, "ok"),
            false => plain(StatusCode::SERVICE_UNAVAILABLE, problem),
        };
        match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "use GET")
            }
            "/metrics" => self.metrics(request).await,
            "/healthz" => {
                check(unix_now() - self.heartbeat.get() < STUCK_SECONDS, "the probing thread is stuck")
            }
            "/readyz" => check(self.ready.load(Ordering::Relaxed), "not probing"),
            path if let Some(source) = self.pages.clone().filter(|_| pages::is_page(path)) => {
                let (turn, uri) = (self.making_page.clone().lock_owned().await, request.uri().clone());
                let made = spawn_blocking(move || (pages::answer(&source, &uri), turn).0).await;
                made.unwrap_or_else(|_| {
                    plain(StatusCode::INTERNAL_SERVER_ERROR, "the page could not be made")
                })
            }
            _ => plain(StatusCode::NOT_FOUND, "not found"),
        }
    }

    /// Only OpenMetrics carries exemplars, and only scrapers that ask for it can read it.
    async fn metrics(&self, request: &Request<Incoming>) -> Page {
        let accept =
            request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or("");
        let is_open_metrics = accept.contains("application/openmetrics-text");
        let (asked, registry) = (Instant::now(), self.registry.clone());
        let mut latest = self.encoded[usize::from(is_open_metrics)].clone().lock_owned().await;
        // Requests that waited together share one text, which is no older than any of them.
        latest.take_if(|(began, _)| *began < asked);
        let body = match latest.clone() {
            Some((_, shared)) => Some(shared),
            None => {
                let encode_once = move || {
                    let began = Instant::now();
                    Some(latest.insert((began, encode(&registry, is_open_metrics)?)).1.clone())
                };
                spawn_blocking(encode_once).await.ok().flatten()
            }
        };
        match body {
            Some(body) if is_open_metrics => page(StatusCode::OK, OPEN_METRICS, body),
            Some(body) => page(StatusCode::OK, prometheus_text::CONTENT_TYPE, body),
            None => plain(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics"),
        }
    }
}

fn encode(registry: &Registry, is_open_metrics: bool) -> Option<Bytes> {
    let mut body = String::new();
    match is_open_metrics {
        true => text::encode(&mut body, registry).ok()?,
        false => prometheus_text::encode(&mut body, registry).ok()?,
    }
    Some(body.into_boxed_str().into_boxed_bytes().into())
}

pub fn plain(status: StatusCode, text: &str) -> Page {
    page(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

pub fn page(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Page {
    let mut page = Response::new(body.into());
    *page.status_mut() = status;
    page.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    page.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, header::HeaderValue::from_static("nosniff"));
    page
}

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const SEND_BUFFER_BYTES: usize = 200 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);
const STUCK_SECONDS: f64 = 30.0;
