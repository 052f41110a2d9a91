//! The HTTP endpoints, on a thread of their own.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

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
use tokio::sync::{Mutex, Semaphore};

use super::pages;
use crate::metrics::unix_now;

pub struct Site {
    pub registry: Registry,
    pub heartbeat: Gauge<f64, AtomicU64>,
    pub ready: AtomicBool,
    /// Where pages come from, unless they are turned off.
    pub pages: Option<PathBuf>,
    /// One page is made at a time, because a report can take a hundred megabytes.
    pub making_page: Arc<Mutex<()>>,
}

pub type Page = Response<Full<Bytes>>;

pub fn start(listener: std::net::TcpListener, site: Arc<Site>) -> Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    std::thread::Builder::new()
        .name("http".into())
        .spawn(move || runtime.block_on(accept(listener, site)))?;
    Ok(())
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let site = site.clone();
        tokio::spawn(async move {
            let service = service_fn(async |request| Ok::<Page, Infallible>(site.answer(&request).await));
            let mut server = hyper::server::conn::http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).keep_alive(false);
            let _ = tokio::time::timeout(
                CONNECTION_TIMEOUT,
                server.serve_connection(TokioIo::new(stream), service),
            )
            .await;
            drop(permit);
        });
    }
}

impl Site {
    async fn answer(&self, request: &Request<Incoming>) -> Page {
        let check = |ok: bool, problem: &str| match ok {
            true => plain(StatusCode::OK, "ok"),
            false => plain(StatusCode::SERVICE_UNAVAILABLE, problem),
        };
        match request.uri().path() {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                plain(StatusCode::METHOD_NOT_ALLOWED, "use GET")
            }
            "/metrics" => self.metrics(request),
            "/healthz" => {
                check(unix_now() - self.heartbeat.get() < STUCK_SECONDS, "the probing thread is stuck")
            }
            "/readyz" => check(self.ready.load(Ordering::Relaxed), "not probing"),
            path if let Some(data_dir) = self.pages.clone().filter(|_| pages::is_page(path)) => {
                let (turn, uri) = (self.making_page.clone().lock_owned().await, request.uri().clone());
                let made =
                    tokio::task::spawn_blocking(move || (pages::answer(&data_dir, &uri), turn).0).await;
                made.unwrap_or_else(|_| {
                    plain(StatusCode::INTERNAL_SERVER_ERROR, "the page could not be made")
                })
            }
            _ => plain(StatusCode::NOT_FOUND, "not found"),
        }
    }

    /// Only OpenMetrics carries exemplars, and only scrapers that ask for it can read it.
    fn metrics(&self, request: &Request<Incoming>) -> Page {
        let accept =
            request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or("");
        let mut body = String::new();
        let (encoded, content_type) = match accept.contains("application/openmetrics-text") {
            true => (
                text::encode(&mut body, &self.registry),
                "application/openmetrics-text; version=1.0.0; charset=utf-8",
            ),
            false => (prometheus_text::encode(&mut body, &self.registry), prometheus_text::CONTENT_TYPE),
        };
        match encoded {
            Ok(()) => page(StatusCode::OK, content_type, body),
            Err(_) => plain(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics"),
        }
    }
}

pub fn plain(status: StatusCode, text: &str) -> Page {
    page(status, "text/plain; charset=utf-8", format!("{text}\n"))
}

pub fn page(status: StatusCode, content_type: &'static str, body: String) -> Page {
    let mut page = Response::new(Full::from(body));
    *page.status_mut() = status;
    page.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    page.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, header::HeaderValue::from_static("nosniff"));
    page
}

const MAX_CONNECTIONS: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);
const STUCK_SECONDS: f64 = 30.0;
