//! `[postgres]` and `[otlp]`.

use anyhow::{Context, Result};

use super::reader::{Table, Value};
use super::target::credential;
use crate::fleet::database::Address;
use crate::fleet::otlp::Collector;
use crate::target::{endpoint, read_text, trust};

pub fn postgres(table: &Table) -> Result<Option<Address>> {
    let from_file =
        |path: std::path::PathBuf| Ok(read_text(&path, "password file")?.trim_end_matches('\n').to_owned());
    let passwords = [
        table.read("password_env", |value| {
            std::env::var(value.text()?).ok().context("that variable is not set")
        })?,
        table.read("password_file", |value| from_file(value.path()?))?,
        table.read("password_credential", |value| from_file(credential(value)?))?,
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

fn ca_file(value: Value) -> Result<std::path::PathBuf> {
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
