//! The keys of a target that are also flags of `check`. [`Options`] lists them, and says how each is read.

use anyhow::Result;
use clap::Args;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::reader::{Table, Value};
use crate::settings::options::{self, Options};

/// The values so far, each of which has been checked.
#[derive(Clone, Default)]
pub struct Layers(Map<String, Json>);

impl Layers {
    /// These values, with the table's over them. Headers and body fields are merged one by one.
    pub fn under(mut self, table: &Table) -> Result<Self> {
        for group in
            [&["key_env", "key_file", "key_credential", "no_key"][..], &["prompt", "prompt_file", "workload"]]
        {
            if chooses_one(table, group)? {
                self.0.retain(|key, _| !group.contains(&key.as_str()));
            }
        }
        let flags = Options::augment_args(clap::Command::new(""));
        for value in flags.get_arguments().filter_map(|flag| table.get(flag.get_id().as_str())) {
            let slot = self.0.entry(value.key).or_insert(Json::Null);
            match value.key {
                "body" => overlay(slot, &value.with(body_fields)?),
                "headers" => {
                    let (old, new) =
                        (Vec::<String>::deserialize(&*slot).unwrap_or_default(), header_lines(value)?);
                    let kept = old.iter().filter(|old| !new.iter().any(|new| same_header(old, new)));
                    *slot = kept.chain(&new).cloned().collect();
                }
                key if key.ends_with("_file") => *slot = json!(value.with(Value::path)?.to_string_lossy()),
                _ => *slot = value.with(checked)?,
            }
        }
        if let Some(path) = table.read("key_credential", Value::credential)? {
            self.0.insert("key_file".into(), json!(path.to_string_lossy()));
        }
        Ok(self)
    }

    pub fn options(self) -> Result<Options> {
        Ok(Options::deserialize(self.0)?)
    }
}

/// Each value is read alone first, so that an error can name its line.
fn checked(value: Value) -> Result<Json> {
    let json = value.json()?;
    match Options::deserialize(json!({value.key: json})) {
        // Serde's own error would quote the value. All but the text options have errors of their own.
        Err(error) if error.to_string().starts_with("invalid type") => value.text().map(Json::from),
        checked => Ok(checked.map(|_| json)?),
    }
}

/// Whether the table sets one of some keys that exclude each other.
fn chooses_one(table: &Table, keys: &[&str]) -> Result<bool> {
    let set: Vec<Value> =
        keys.iter().filter_map(|key| table.get(key)).filter(|value| value.flag().unwrap_or(true)).collect();
    match set[..] {
        [first, second, ..] => Err(second.error(format!("cannot be used together with {}", first.key))),
        _ => Ok(!set.is_empty()),
    }
}

fn header_lines(value: Value) -> Result<Vec<String>> {
    let line = |header: Value| {
        let line = format!("{}: {}", header.key, header.text()?);
        options::header(&line).map(|_| line)
    };
    value.with(Value::table)?.values().map(|header| header.with(line)).collect()
}

fn same_header(a: &str, b: &str) -> bool {
    a.split(':').next().zip(b.split(':').next()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
}

/// A table, or JSON in a string, since TOML has no `null` to remove a field with. Or `@FILE`.
fn body_fields(value: Value) -> Result<serde_json::Value> {
    match value.text() {
        Ok(text) => match options::body(text)? {
            Json::String(path) => Ok(json!(value.beside_config(&path)?.to_string_lossy())),
            fields => Ok(fields),
        },
        Err(_) => value.table().and_then(|_| value.json()),
    }
}

/// Merges two sets of extra fields. It keeps `null`, which has yet to reach the body.
fn overlay(old: &mut serde_json::Value, new: &serde_json::Value) {
    match (old.as_object_mut(), new.as_object()) {
        (Some(old), Some(new)) => {
            new.iter().for_each(|(name, value)| overlay(old.entry(name).or_insert(().into()), value))
        }
        _ => *old = new.clone(),
    }
}
