//! The report and the probes' pages, made from the history on request.

use std::path::PathBuf;

use anyhow::Result;
use http::{StatusCode, Uri};
use percent_encoding::percent_decode_str;

use super::server::{Page, page, plain};
use crate::command::report::Query;
use crate::dossier::Dossier;
use crate::page::{explain, report};
use crate::store::Store;
use crate::store::history::{History, NotFound};
use crate::store::writer::DamageAlarm;

/// Where pages come from.
#[derive(Clone)]
pub struct Pages {
    pub data_dir: PathBuf,
    pub damage: DamageAlarm,
}

pub fn is_page(path: &str) -> bool {
    matches!(path, "/" | "/report" | "/probes") || path.starts_with("/probes/")
}

/// This reads the disk, and can take seconds.
pub fn answer(source: &Pages, uri: &Uri) -> Page {
    match render(source, uri) {
        Ok(Ok(html)) => page(StatusCode::OK, "text/html; charset=utf-8", html),
        Ok(Err(mistake)) => plain(StatusCode::BAD_REQUEST, &mistake),
        Err(error) if error.is::<NotFound>() => plain(StatusCode::NOT_FOUND, &error.to_string()),
        Err(error) => {
            source.damage.check(&error);
            tracing::warn!(error = format!("{error:#}"), "cannot make a page");
            plain(StatusCode::INTERNAL_SERVER_ERROR, "the history cannot be read; the agent's log says why")
        }
    }
}

/// The inner error is a mistake in the request.
fn render(source: &Pages, uri: &Uri) -> Result<Result<String, String>> {
    let history: &mut dyn History = &mut Store::open(&source.data_dir)?;
    let mut pairs = url::form_urlencoded::parse(uri.query().unwrap_or("").as_bytes()).into_owned();
    if let Some(id) = uri.path().strip_prefix("/probes/") {
        let (record, traces) = history.probe(&percent_decode_str(id).decode_utf8_lossy())?;
        let attempt = pairs.find(|(name, _)| name == "attempt").and_then(|(_, number)| number.parse().ok());
        return Ok(Dossier::new(record, &traces, attempt)
            .map(|dossier| explain::render(&dossier))
            .map_err(|error| error.to_string()));
    }
    if uri.path() != "/report" {
        return Ok(Ok(explain::list(&history.bad_probes(LISTED)?)));
    }
    match Query::from_pairs(pairs)
        .map_err(anyhow::Error::from)
        .and_then(|query| Ok((query.time()?, query.settings()?)))
    {
        Ok((time, settings)) => {
            let (report, damage) = history.report(time, &settings)?;
            damage.iter().for_each(|error| source.damage.check(error));
            Ok(Ok(report::render(&report, &settings.zone, true)))
        }
        Err(mistake) => Ok(Err(format!("{mistake:#}"))),
    }
}

const LISTED: u32 = 200;
