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
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::render::html;
use crate::settings::Query;
use crate::store::sqlite::{DamageAlarm, Store};
use crate::store::{History, NotFound};

/// Where pages come from.
#[derive(Clone)]
pub struct Pages {
    pub data_dir: PathBuf,
    pub damage: DamageAlarm,
}

/// One page is made at a time, because a report can take a hundred megabytes.
type Source = State<Arc<Mutex<Pages>>>;
type Answer = Result<Html<String>, Refusal>;
type Refusal = (StatusCode, String);

impl Pages {
    pub fn router(self) -> Router {
        Router::new()
            .route("/", get(list))
            .route("/probes", get(list))
            .route("/probes/{id}", get(probe))
            .route("/report", get(report))
            .with_state(Arc::new(Mutex::new(self)))
    }
}

async fn list(source: Source) -> Answer {
    make(source, |history, _| Ok(html::explain::list(&history.bad_probes(LISTED)?))).await
}

async fn probe(source: Source, Path(id): Path<String>, RawQuery(query): RawQuery) -> Answer {
    #[derive(Deserialize)]
    struct Which {
        attempt: Option<usize>,
    }

    let Which { attempt } = serde_html_form::from_str(&query.unwrap_or_default()).map_err(mistake)?;
    make(source, move |history, _| Ok(html::explain::render(&history.explain(&id, attempt)?))).await
}

async fn report(source: Source, RawQuery(query): RawQuery) -> Answer {
    let query = serde_html_form::from_str::<Query>(&query.unwrap_or_default());
    let query = query
        .map_err(|error| mistake(error.to_string().replace("unknown field `", "this page has no `--")))?;
    let (time, settings) = (query.time().map_err(mistake)?, query.settings().map_err(mistake)?);
    make(source, move |history, alarm| {
        let (report, damage) = history.report(time, &settings)?;
        damage.iter().for_each(|error| alarm.check(error));
        Ok(html::report::render(&report, &settings.zone, true))
    })
    .await
}

/// On a thread of its own, since it reads the disk and can take seconds.
async fn make(
    State(source): Source,
    render: impl FnOnce(&mut dyn History, &DamageAlarm) -> Result<String> + Send + 'static,
) -> Answer {
    let source = source.lock_owned().await;
    let made = spawn_blocking(move || {
        let page = Store::open(&source.data_dir).and_then(|mut store| render(&mut store, &source.damage));
        page.inspect_err(|error| source.damage.check(error))
    });
    made.await.unwrap_or_else(|_| Err(anyhow::anyhow!("its thread failed"))).map(Html).map_err(|error| {
        match error {
            _ if error.is::<NotFound>() => (StatusCode::NOT_FOUND, format!("{error}\n")),
            _ if error.is::<NoSuchAttempt>() => mistake(error),
            _ => {
                tracing::warn!(error = format!("{error:#}"), "cannot make a page");
                (
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "the page cannot be made; the agent's log says why\n".into(),
                )
            }
        }
    })
}

fn mistake(error: impl std::fmt::Display) -> Refusal {
    (StatusCode::BAD_REQUEST, format!("{error:#}\n"))
}

const LISTED: u32 = 200;
