//! The PostgreSQL database that agents ship to and reports read.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::TryStreamExt;
use jiff::Timestamp;
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use crate::clock::system_time;
use crate::store::history::History;
use crate::store::outbox::Parcel;
use crate::target::trust;

/// How to reach the database. It can hold a password, so it has no `Debug` and no error quotes it.
#[derive(Clone, PartialEq)]
pub struct Address {
    url: String,
    password: Option<String>,
    ca_file: Option<PathBuf>,
    tls: Tls,
}

#[derive(Clone, Copy, PartialEq)]
enum Tls {
    Off,
    /// `verify-ca`, for servers whose certificate does not carry the name that they are reached by.
    AnyName,
    Full,
}

/// Every call has a time limit, since a server can accept a connection and then hang.
pub struct Database {
    client: Client,
    runtime: Runtime,
}

impl Address {
    /// Unlike libpq, every `sslmode` but `disable` means TLS with a checked certificate. As in libpq, `verify-ca`
    /// leaves its name unchecked.
    pub fn new(text: &str, password: Option<String>, mut ca_file: Option<PathBuf>) -> Result<Self> {
        let url =
            Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        let mut url = url.context("expected a URL such as postgres://probe@db.example/probes")?;
        let mut tls = Tls::Full;
        for (name, value) in url.query_pairs() {
            match &name[..] {
                "sslmode" if value == "disable" => tls = Tls::Off,
                "sslmode" if value == "verify-ca" => tls = Tls::AnyName,
                "sslrootcert" if value != "system" => ca_file = Some(value.into_owned().into()),
                _ => {}
            }
        }
        let others = url
            .query()
            .unwrap_or("")
            .split('&')
            .filter(|pair| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert="));
        let query = others.collect::<Vec<_>>().join("&");
        url.set_query(Some(&query[..]).filter(|query| !query.is_empty()));
        let address = Self { url: url.into(), password, ca_file, tls };
        address.settings().map(|_| address)
    }

    pub fn connect(&self) -> Result<Database> {
        let (config, tls) = self.settings()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connecting = async {
            Ok(match tls {
                Some(tls) => config.connect(tls).await.map(|(client, line)| (client, tokio::spawn(line)))?.0,
                None => config.connect(NoTls).await.map(|(client, line)| (client, tokio::spawn(line)))?.0,
            })
        };
        match within(&runtime, CONNECT_TIMEOUT, connecting) {
            Ok(client) => Ok(Database { client, runtime }),
            Err(error) => {
                // A lookup that hangs cannot be cancelled, and dropping the runtime would wait for it.
                runtime.shutdown_background();
                Err(error.context("cannot connect to PostgreSQL"))
            }
        }
    }

    fn settings(&self) -> Result<(Config, Option<MakeRustlsConnect>)> {
        let mut config: Config =
            self.url.parse().map_err(|_| anyhow!("the URL has an option that is unknown or not valid"))?;
        config
            .ssl_mode(if self.tls == Tls::Off { SslMode::Disable } else { SslMode::Require })
            .application_name("probe-agent");
        config.connect_timeout(CONNECT_TIMEOUT).tcp_user_timeout(DEAD_AFTER).keepalives_idle(CONNECT_TIMEOUT);
        if let Some(password) = &self.password {
            config.password(password);
        }
        let own_cas = self.ca_file.as_deref().map(trust::read_ca_file).transpose()?.unwrap_or_default();
        let tls = match self.tls {
            Tls::Off => None,
            Tls::AnyName => Some(trust::client_config_for_any_name(own_cas)?),
            Tls::Full => Some(trust::client_config(own_cas)?),
        };
        Ok((config, tls.map(MakeRustlsConnect::new)))
    }
}

impl Database {
    /// Makes the tables if they are not there, and returns what tells this database from any other.
    pub fn prepare(&mut self) -> Result<String> {
        let Self { client, runtime } = self;
        let has_timescale = within(runtime, ANSWER_TIMEOUT, async {
            // The local outbox lets go of a record on our word that the server has it.
            client.batch_execute("SET synchronous_commit = on").await?;
            let transaction = client.transaction().await?;
            transaction.execute("SELECT pg_advisory_xact_lock(hashtext('probe-agent'))", &[]).await?;
            if transaction.query_one("SELECT to_regclass('probe_schema') IS NULL", &[]).await?.get(0) {
                transaction.batch_execute(SCHEMA).await?;
            }
            transaction.commit().await?;
            Ok(client
                .query_opt("SELECT FROM pg_extension WHERE extname = 'timescaledb'", &[])
                .await?
                .is_some())
        });
        if has_timescale.context("cannot make the tables")?
            && let Err(error) = within(runtime, CONVERSION_TIMEOUT, client.batch_execute(HYPERTABLE))
        {
            tracing::warn!(error = format!("{error:#}"), "probe_records stays a plain table");
        }
        self.identity()
    }

    pub fn identity(&mut self) -> Result<String> {
        let row = self.wait(self.client.query_one("SELECT version, identity::text FROM probe_schema", &[]));
        let row =
            row.context("cannot read the table probe_schema; the first agent that ships here makes it")?;
        let version: i32 = row.try_get(0)?;
        ensure!(
            version <= VERSION,
            "a newer probe-agent made this database (schema {version}; this one reads up to {VERSION})"
        );
        Ok(row.try_get(1)?)
    }

    /// Stores all or none. A record that is already there is left as it is.
    ///
    /// If the record with the id `last` is missing, it stores none and returns `false`.
    pub fn insert_after(&mut self, last: Option<&str>, parcels: &[Parcel]) -> Result<bool> {
        // PostgreSQL's text cannot hold NUL, and one record that cannot be stored would block all behind it.
        let text = |pick: fn(&Parcel) -> Option<&str>| {
            parcels
                .iter()
                .map(|parcel| pick(parcel).map(|text| text.replace('\0', "\u{fffd}")))
                .collect::<Vec<_>>()
        };
        let times: Vec<SystemTime> = parcels.iter().map(|parcel| system_time(parcel.started_at)).collect();
        let bad: Vec<bool> = parcels.iter().map(|parcel| parcel.bad).collect();
        let traces: Vec<Option<&[u8]>> = parcels.iter().map(|parcel| parcel.traces.as_deref()).collect();
        let (ids, targets, regions) =
            (text(|p| Some(&p.id)), text(|p| Some(&p.target)), text(|p| p.region.as_deref()));
        let (outcomes, records) = (text(|p| Some(&p.outcome)), text(|p| Some(&p.json)));
        let last = last.map(|id| id.replace('\0', "\u{fffd}"));
        let values: [&(dyn ToSql + Sync); 9] =
            [&times, &ids, &targets, &regions, &outcomes, &bad, &records, &traces, &last];
        Ok(self.wait(self.client.query_one(INSERT, &values))?.try_get(0)?)
    }

    fn column(&self, query: &str, parameter: &(dyn ToSql + Sync)) -> Result<Vec<String>> {
        let rows = self.wait(self.client.query(query, &[parameter]))?;
        Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
    }

    fn wait<T>(&self, answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        within(&self.runtime, ANSWER_TIMEOUT, answer)
    }
}

fn within<T>(
    runtime: &Runtime,
    limit: Duration,
    answer: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let answer = runtime.block_on(async { tokio::time::timeout(limit, answer).await });
    Ok(answer.map_err(|_| anyhow!("timed out: PostgreSQL gave no answer in {} s", limit.as_secs()))??)
}

impl History for Database {
    fn scan(&mut self, time: Range<Timestamp>, each: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let query = "SELECT record::text FROM probe_records WHERE started_at >= $1 AND started_at < $2 ORDER BY started_at";
        let mut rows =
            std::pin::pin!(self.wait(self.client.query_raw(query, [time.start, time.end].map(system_time)))?);
        while let Some(row) = self.wait(rows.try_next())? {
            each(row.try_get(0)?)?;
        }
        Ok(())
    }

    fn starting_with(&mut self, prefix: &str) -> Result<Vec<String>> {
        self.column("SELECT record::text FROM probe_records WHERE id >= $1 AND id < $1 || chr(1114111) ORDER BY id LIMIT 2", &prefix)
    }

    fn latest_bad(&mut self, count: u32) -> Result<Vec<String>> {
        self.column(
            "SELECT record::text FROM probe_records WHERE bad ORDER BY started_at DESC LIMIT $1",
            &i64::from(count),
        )
    }

    fn traces(&mut self, id: &str) -> Result<Option<Vec<u8>>> {
        let row = self
            .wait(self.client.query_opt("SELECT traces FROM probe_records WHERE id = $1 LIMIT 1", &[&id]))?;
        Ok(row.map(|row| row.try_get(0)).transpose()?.flatten())
    }
}

const VERSION: i32 = 1;

/// TimescaleDB asks that the time column is NOT NULL and part of every unique index, and that no key refers here.
const SCHEMA: &str = r#"
    CREATE TABLE probe_schema AS SELECT 1 AS version, gen_random_uuid() AS identity;
    CREATE TABLE probe_records (
        started_at timestamptz NOT NULL,
        id text COLLATE "C" NOT NULL,
        target text NOT NULL,
        region text,
        outcome text NOT NULL,
        bad boolean NOT NULL,
        record json NOT NULL,
        traces bytea,
        PRIMARY KEY (id, started_at)
    );
    CREATE INDEX ON probe_records (started_at DESC);
"#;

const HYPERTABLE: &str = "SELECT create_hypertable('probe_records', by_range('started_at'), if_not_exists => true, migrate_data => true)";

/// One statement, so that no restore can come between the check and the insert.
const INSERT: &str = "
    WITH mark AS (SELECT $9::text IS NULL OR EXISTS (SELECT FROM probe_records WHERE id = $9) AS is_there),
    inserted AS (
        INSERT INTO probe_records (started_at, id, target, region, outcome, bad, record, traces)
        SELECT * FROM unnest($1::timestamptz[], $2::text[], $3::text[], $4::text[], $5::text[], $6::boolean[], $7::text[]::json[], $8::bytea[])
        WHERE (SELECT is_there FROM mark)
        ON CONFLICT DO NOTHING
    )
    SELECT is_there FROM mark";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a statement, or for the next row of a long result.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Making a hypertable moves every row.
const CONVERSION_TIMEOUT: Duration = Duration::from_secs(3600);
const DEAD_AFTER: Duration = Duration::from_secs(60);
