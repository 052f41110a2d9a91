//! `[postgres]` and `[otlp]`.

use std::path::PathBuf;

use anyhow::Result;
use url::Url;

use super::reader::{Table, Value};
use crate::settings::database::Address;
use crate::settings::text_file::read_text;
use crate::settings::{endpoint, trust};

/// Where spans go.
#[derive(Clone, PartialEq)]
pub struct Collector {
    /// The whole URL of the traces endpoint.
    pub url: Url,
    pub ca_file: Option<PathBuf>,
}

pub fn postgres(table: &Table) -> Result<Option<Address>> {
    let from_file = |path: PathBuf| Ok(read_text(&path, "password file")?.trim_end_matches('\n').to_owned());
    let passwords = [
        table.read("password_env", Value::variable)?,
        table.read("password_file", |value| from_file(value.path()?))?,
        table.read("password_credential", |value| from_file(value.credential()?))?,
    ];
    let (password, ca_file) = (passwords.into_iter().flatten().next(), table.read("ca_file", ca_file)?);
    let address = table.read("url", |value| Address::new(value.text()?, password, ca_file))?;
    needs(table, "url", address)
}

pub fn otlp(table: &Table) -> Result<Option<Collector>> {
    let ca_file = table.read("ca_file", ca_file)?;
    let collector = table.read("endpoint", |value| {
        let mut url = endpoint::parse(value.text()?)?;
        url.set_path(&format!("{}{TRACES}", url.path().trim_end_matches('/').trim_end_matches(TRACES)));
        Ok(Collector { url, ca_file })
    })?;
    needs(table, "endpoint", collector)
}

pub fn ca_file(value: Value) -> Result<PathBuf> {
    let path = value.path()?;
    trust::read_ca_file(&path).map(|_| path)
}

/// An empty table turns nothing on, but one with settings must have `key`.
fn needs<T>(table: &Table, key: &str, found: Option<T>) -> Result<Option<T>> {
    table.refuse_other_keys()?;
    match (found, table.values().next()) {
        (None, Some(_)) => Err(table.error(format!("{key}: this table has no {key}"))),
        (found, _) => Ok(found),
    }
}

const TRACES: &str = "/v1/traces";
