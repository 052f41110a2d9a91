//! The report and the probes' pages, made from the history on request.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::response::Html;
use axum::routing::get;
use http::StatusCode;
use probe_core::explain::NoSuchAttempt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use url::form_urlencoded;

use crate::render::html;
use crate::settings::{Query, Search};
use crate::store::sqlite::{DamageAlarm, Store};
use crate::store::{History, NotFound};

/// Where pages come from.
#[derive(Clone)]
pub struct Pages {
    pub data_dir: PathBuf,
    pub damage: DamageAlarm,
}

/// Each lane makes one page at a time, because a report can take a hundred megabytes.
type Lane = State<Arc<Mutex<Pages>>>;
type Answer = Result<Html<String>, Refusal>;
type Refusal = (StatusCode, String);

impl Pages {
    pub fn router(self) -> Router {
        let lane = || Arc::new(Mutex::new(self.clone()));
        let list = get(async |lane: Lane, query: RawQuery| page(list(lane, query).await, "probes"))
            .with_state(lane());
        let probe = async |lane: Lane, id: Path<String>, query: RawQuery| {
            page(probe(lane, id, query).await, "../probes")
        };
        let report = async |lane: Lane, query: RawQuery| page(report(lane, query).await, "probes");
        Router::new()
            .route("/", list.clone())
            .route("/probes", list)
            .route("/probes/{id}", get(probe).with_state(lane()))
            .route("/report", get(report).with_state(lane()))
    }
}

async fn list(lane: Lane, query: RawQuery) -> Answer {
    let search: Search = read(query)?;
    search.time().map_err(mistake)?;
    make(lane, move |history, _| Ok(html::list::render(&history.list(&search, LISTED)?, &search))).await
}

async fn probe(lane: Lane, Path(id): Path<String>, query: RawQuery) -> Answer {
    #[derive(Deserialize)]
    struct Which {
        attempt: Option<usize>,
    }

    let Which { attempt } = read(query)?;
    make(lane, move |history, _| Ok(html::explain::render(&history.explain(id.trim(), attempt)?, true))).await
}

async fn report(lane: Lane, query: RawQuery) -> Answer {
    let query: Query = read(query)?;
    let (time, settings) = (query.time().map_err(mistake)?, query.settings().map_err(mistake)?);
    make(lane, move |history, alarm| {
        let (mut report, damage) = history.report(time, &settings)?;
        damage.iter().for_each(|error| alarm.check(error));
        query.target.iter().for_each(|name| report.keep_only(name));
        Ok(html::report::render(&report, &settings.zone, true))
    })
    .await
}

/// A form sends its empty fields too. And the `+` of an offset that was typed into the address arrives as a space.
fn read<T: DeserializeOwned>(RawQuery(query): RawQuery) -> Result<T, Refusal> {
    let mut filled = form_urlencoded::Serializer::new(String::new());
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        let has_offset = |(before, _): &(&str, &str)| match &name[..] {
            "tz" => matches!(*before, "" | "UTC"),
            "since" | "until" => before.contains(':') && !value.ends_with("UTC"),
            _ => false,
        };
        let offset =
            value.rsplit_once(' ').filter(has_offset).map(|(before, offset)| format!("{before}+{offset}"));
        if !value.trim().is_empty() {
            filled.append_pair(&name, offset.as_deref().unwrap_or(value.trim()));
        }
    }
    serde_html_form::from_str(&filled.finish())
        .map_err(|error| mistake(error.to_string().replace("unknown field", "this page has no")))
}

fn page(answer: Answer, home: &str) -> Result<Html<String>, (StatusCode, Html<String>)> {
    answer.map_err(|(status, why)| (status, Html(html::refusal(&why, home))))
}

/// On a thread of its own, since it reads the disk and can take seconds.
async fn make(
    State(source): Lane,
    render: impl FnOnce(&mut dyn History, &DamageAlarm) -> Result<String> + Send + 'static,
) -> Answer {
    let source = source.lock_owned().await;
    let made = spawn_blocking(move || {
        let page = Store::open(&source.data_dir).and_then(|mut store| render(&mut store, &source.damage));
        page.inspect_err(|error| source.damage.check(error))
    });
    made.await.unwrap_or_else(|_| Err(anyhow::anyhow!("its thread failed"))).map(Html).map_err(|error| {
        match error {
            _ if error.is::<NotFound>() => (StatusCode::NOT_FOUND, error.to_string()),
            _ if error.is::<NoSuchAttempt>() => mistake(error),
            _ => {
                tracing::warn!(error = format!("{error:#}"), "cannot make a page");
                (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "the page cannot be made; the agent's log says why".into(),
                )
            }
        }
    })
}

/// The names of a query are those of the flags, without their dashes.
fn mistake(error: impl std::fmt::Display) -> Refusal {
    (StatusCode::BAD_REQUEST, format!("{error:#}").replace("--", ""))
}

const LISTED: usize = 200;
