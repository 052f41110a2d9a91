//! `[defaults]` and `[[target]]`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use jiff::Timestamp;
use probe_core::api::Api;
use probe_core::budget::{Budget, DEFAULT_DAILY_TOKENS};
use probe_core::record::Price;
use probe_core::score::FIRST_TOKEN_TARGET_MS;
use strum::VariantArray;

use super::reader::{Table, Value};
use crate::target::options::{self, MAX_RETRIES, Period};
use crate::target::{HttpVersion, Options, Setting, Target, endpoint};

/// A target and how to probe it.
pub struct Plan {
    pub target: Target,
    pub interval: Duration,
    pub burst: Option<Burst>,
    pub daily_tokens: u64,
    pub first_token_target_ms: f64,
    pub baseline: Option<String>,
    pub price: Option<Price>,
}

impl Plan {
    /// With nothing spent, and probes at their guessed cost.
    pub fn budget(&self, now: Timestamp) -> Budget {
        Budget::new(self.daily_tokens, self.burst_size() * self.target.cost_model().guess(), now)
    }

    pub fn burst_size(&self) -> u64 {
        self.burst.map_or(0, |burst| burst.size)
    }
}

#[derive(Clone, Copy)]
pub struct Burst {
    pub size: u64,
    pub interval: Duration,
}

/// The settings that a target can inherit.
#[derive(Clone, Default)]
pub struct Shared {
    options: Options,
    model: Option<String>,
    interval: Option<Duration>,
    burst_size: Option<u64>,
    burst_interval: Option<Duration>,
    daily_tokens: Option<u64>,
    first_token_target: Option<Period>,
    baseline: Option<String>,
}

impl Shared {
    /// These settings, with the table's over them.
    pub fn under(&self, table: &Table) -> Result<Self> {
        let this = self.clone();
        Ok(Self {
            options: options(table, this.options)?,
            model: table.read("model", name)?.or(this.model),
            interval: table.read("interval", interval)?.or(this.interval),
            burst_size: table.read("burst_size", |value| value.count(0..=MAX_BURST))?.or(this.burst_size),
            burst_interval: table.read("burst_interval", interval)?.or(this.burst_interval),
            daily_tokens: table.read("daily_tokens", |value| value.count(1..=1 << 50))?.or(this.daily_tokens),
            first_token_target: table.parse("first_token_target")?.or(this.first_token_target),
            baseline: table.read("baseline", name)?.or(this.baseline),
        })
    }
}

pub fn plan(table: &Table, defaults: &Table, inherited: &Shared) -> Result<Plan> {
    let shared = inherited.under(table)?;
    let name = table.read("name", name)?;
    let url = table.read("url", |value| value.text().and_then(|url| endpoint::parse(url).map(|_| url)))?;
    let prices = (table.read("input_price", Value::amount)?, table.read("output_price", Value::amount)?);
    table.refuse_other_keys()?;

    let missing = |key: &str| table.error(format!("{key}: this [[target]] has no {key}"));
    let (name, url) = (name.ok_or_else(|| missing("name"))?, url.ok_or_else(|| missing("url"))?);
    let model = shared.model.ok_or_else(|| missing("model"))?;
    let price = match prices {
        (Some(input), Some(output)) => Some(Price { input, output }),
        (None, None) => None,
        (None, Some(_)) => return Err(missing("input_price")),
        (Some(_), None) => return Err(missing("output_price")),
    };
    let blame = |keys: &[&'static str], message: String| {
        let place =
            [table, defaults].into_iter().find_map(|table| keys.iter().find_map(|key| table.get(key)));
        place.map_or_else(|| table.error(format!("target {name}: {message}")), |value| value.error(&message))
    };
    let target = Target::new(Some(&name), url, &model, &shared.options).map_err(|error| {
        blame(error.downcast_ref::<Setting>().map_or(&[], |setting| setting.keys), format!("{error:#}"))
    })?;

    let burst = shared.burst_size.filter(|size| *size > 0);
    let daily_tokens = shared.daily_tokens.unwrap_or(DEFAULT_DAILY_TOKENS);
    let at_once = target.cost_model().guess() * burst.unwrap_or(1);
    if at_once > daily_tokens {
        let what = if burst.is_some() { "burst" } else { "probe" };
        return Err(blame(
            &["daily_tokens"],
            format!("one {what} takes about {at_once} tokens, and daily_tokens is {daily_tokens}"),
        ));
    }
    Ok(Plan {
        interval: shared.interval.unwrap_or(INTERVAL),
        burst: burst.map(|size| Burst { size, interval: shared.burst_interval.unwrap_or(BURST_INTERVAL) }),
        daily_tokens,
        first_token_target_ms: shared.first_token_target.map_or(FIRST_TOKEN_TARGET_MS, Period::ms),
        // A baseline named in the defaults is not its own.
        baseline: shared.baseline.filter(|baseline| *baseline != name),
        price,
        target,
    })
}

fn options(table: &Table, mut old: Options) -> Result<Options> {
    if chooses_one(table, &["key_env", "key_file", "key_credential", "no_key"])? {
        (old.key_env, old.key_file, old.no_key) = (None, None, false);
    }
    if chooses_one(table, &["prompt", "prompt_file"])? {
        (old.prompt, old.prompt_file) = (None, None);
    }
    let text = |key: &'static str| table.read(key, |value| value.text().map(String::from));
    let key_file = table.read("key_file", Value::path)?.or(table.read("key_credential", credential)?);
    let mut body = old.body;
    if let Some(extra) = table.read("body", body_fields)? {
        overlay(body.get_or_insert_default(), &extra);
    }
    let mut headers = old.headers;
    for line in table.get("headers").map(header_lines).transpose()?.unwrap_or_default() {
        headers.retain(|old| !same_header(old, &line));
        headers.push(line);
    }
    Ok(Options {
        api: table.read("api", api)?.or(old.api),
        key_env: text("key_env")?.or(old.key_env),
        key_file: key_file.or(old.key_file),
        key_header: table.parse("key_header")?.or(old.key_header),
        no_key: table.read("no_key", Value::flag)?.unwrap_or(old.no_key),
        prompt: text("prompt")?.or(old.prompt),
        prompt_file: table.read("prompt_file", Value::path)?.or(old.prompt_file),
        expect: table.read("expect", |value| Ok(value.text()?.parse()?))?.or(old.expect),
        max_tokens: table.read("max_tokens", |value| value.count(1..=u32::MAX.into()))?.or(old.max_tokens),
        headers,
        body,
        ca_file: table.read("ca_file", Value::path)?.or(old.ca_file),
        http: table.read("http", http_version)?.or(old.http),
        resolve: table
            .read("resolve", |value| value.items().map(Value::parse).collect())?
            .unwrap_or(old.resolve),
        proxy: text("proxy")?.or(old.proxy),
        no_keepalive: table.read("no_keepalive", Value::flag)?.unwrap_or(old.no_keepalive),
        retries: table
            .read("retries", |value| Ok(value.count(0..=MAX_RETRIES.into())? as u32))?
            .or(old.retries),
        connect_timeout: table.parse("connect_timeout")?.or(old.connect_timeout),
        first_token_timeout: table.parse("first_token_timeout")?.or(old.first_token_timeout),
        idle_timeout: table.parse("idle_timeout")?.or(old.idle_timeout),
        timeout: table.parse("timeout")?.or(old.timeout),
    })
}

/// Whether the table sets one of some keys that exclude each other.
fn chooses_one(table: &Table, keys: &[&'static str]) -> Result<bool> {
    let set: Vec<Value> =
        keys.iter().filter_map(|key| table.get(key)).filter(|value| value.flag().unwrap_or(true)).collect();
    match set[..] {
        [first, second, ..] => Err(second.error(format!("cannot be used together with {}", first.key))),
        _ => Ok(!set.is_empty()),
    }
}

/// A name that goes into labels, logs and reports.
pub fn name(value: Value) -> Result<String> {
    let name = value.text()?.trim();
    ensure!(!name.is_empty() && name.chars().count() <= 200, "a name must have 1 to 200 characters");
    ensure!(probe_core::text::printable(name) == name, "the name has a control or invisible character");
    Ok(name.into())
}

fn interval(value: Value) -> Result<Duration> {
    let Period(interval) = value.parse()?;
    ensure!(interval >= SHORTEST_INTERVAL, "the shortest interval is 10ms");
    Ok(interval)
}

fn api(value: Value) -> Result<Api> {
    let names: Vec<&str> = Api::VARIANTS.iter().map(Into::into).collect();
    value.parse().map_err(|_| anyhow!("expected one of {}", names.join(", ")))
}

fn http_version(value: Value) -> Result<HttpVersion> {
    HttpVersion::from_str(&value.parse::<String>()?, false).map_err(|_| anyhow!("expected \"1.1\" or \"2\""))
}

pub fn credential(value: Value) -> Result<std::path::PathBuf> {
    let folder = std::env::var_os("CREDENTIALS_DIRECTORY")
        .context("CREDENTIALS_DIRECTORY is not set; systemd sets it for a unit that has LoadCredential=")?;
    Ok(Path::new(&folder).join(value.text()?))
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

/// A table, or JSON in a string, since TOML has no `null` to remove a field with.
fn body_fields(value: Value) -> Result<serde_json::Value> {
    match value.text() {
        Ok(json) => options::json_object(json),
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

const INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const BURST_INTERVAL: Duration = Duration::from_secs(3600);
const MAX_BURST: u64 = 2000;
