//! The PostgreSQL database that agents ship to and reports read.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use postgres::config::SslMode;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::ToSql;
use postgres::{Client, Config};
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
    uses_tls: bool,
}

pub struct Database(Client);

impl Address {
    /// Unlike libpq, every `sslmode` but `disable` means TLS with a checked certificate.
    pub fn new(text: &str, password: Option<String>, mut ca_file: Option<PathBuf>) -> Result<Self> {
        let url =
            Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        let mut url = url.context("expected a URL such as postgres://probe@db.example/probes")?;
        let mut uses_tls = true;
        for (name, value) in url.query_pairs() {
            match &name[..] {
                "sslmode" => uses_tls = value != "disable",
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
        let address = Self { url: url.into(), password, ca_file, uses_tls };
        address.settings().map(|_| address)
    }

    pub fn connect(&self) -> Result<Database> {
        let (config, tls) = self.settings()?;
        let client = match tls {
            Some(tls) => config.connect(tls),
            None => config.connect(postgres::NoTls),
        };
        Ok(Database(client.context("cannot connect to PostgreSQL")?))
    }

    fn settings(&self) -> Result<(Config, Option<MakeRustlsConnect>)> {
        let mut config: Config =
            self.url.parse().map_err(|_| anyhow!("the URL has an option that is unknown or not valid"))?;
        config
            .ssl_mode(if self.uses_tls { SslMode::Require } else { SslMode::Disable })
            .application_name("probe-agent");
        config.connect_timeout(CONNECT_TIMEOUT).tcp_user_timeout(DEAD_AFTER).keepalives_idle(CONNECT_TIMEOUT);
        if let Some(password) = &self.password {
            config.password(password);
        }
        let own_cas = self.ca_file.as_deref().map(trust::read_ca_file).transpose()?.unwrap_or_default();
        Ok((
            config,
            self.uses_tls.then(|| trust::client_config(own_cas)).transpose()?.map(MakeRustlsConnect::new),
        ))
    }
}

impl Database {
    /// Makes the tables if they are not there, and returns what tells this database from any other.
    pub fn prepare(&mut self) -> Result<String> {
        // The local outbox lets go of a record on our word that the server has it.
        self.0.batch_execute("SET synchronous_commit = on")?;
        let mut transaction = self.0.transaction()?;
        transaction.execute("SELECT pg_advisory_xact_lock(hashtext('probe-agent'))", &[])?;
        if !transaction.query_one("SELECT to_regclass('probe_schema') IS NOT NULL", &[])?.get::<_, bool>(0) {
            transaction.batch_execute(SCHEMA).context("cannot make the tables")?;
        }
        transaction.commit()?;

        let has_timescale =
            self.0.query_opt("SELECT FROM pg_extension WHERE extname = 'timescaledb'", &[])?.is_some();
        if has_timescale && let Err(error) = self.0.batch_execute(HYPERTABLE) {
            tracing::warn!(error = format!("{:#}", anyhow!(error)), "probe_records stays a plain table");
        }
        self.identity()
    }

    pub fn identity(&mut self) -> Result<String> {
        let row = self.0.query_one("SELECT version, identity::text FROM probe_schema", &[]);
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
    pub fn insert(&mut self, parcels: &[Parcel]) -> Result<()> {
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
        self.0.execute(INSERT, &[&times, &ids, &targets, &regions, &outcomes, &bad, &records, &traces])?;
        Ok(())
    }

    fn column(&mut self, query: &str, parameter: &(dyn ToSql + Sync)) -> Result<Vec<String>> {
        Ok(self.0.query(query, &[parameter])?.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
    }
}

impl History for Database {
    fn scan(&mut self, time: Range<Timestamp>, each: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let query = "SELECT record::text FROM probe_records WHERE started_at >= $1 AND started_at < $2 ORDER BY started_at";
        let mut rows = self.0.query_raw(query, [time.start, time.end].map(system_time))?;
        while let Some(row) = rows.next()? {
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
        let row = self.0.query_opt("SELECT traces FROM probe_records WHERE id = $1 LIMIT 1", &[&id])?;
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

const INSERT: &str = "
    INSERT INTO probe_records (started_at, id, target, region, outcome, bad, record, traces)
    SELECT * FROM unnest($1::timestamptz[], $2::text[], $3::text[], $4::text[], $5::text[], $6::boolean[], $7::text[]::json[], $8::bytea[])
    ON CONFLICT DO NOTHING";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEAD_AFTER: Duration = Duration::from_secs(60);
