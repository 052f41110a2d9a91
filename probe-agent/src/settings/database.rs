//! Where the fleet's PostgreSQL database is.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Url;

use super::trust;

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

impl Address {
    pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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

    /// For the client, with a connector unless TLS is off.
    pub fn settings(&self) -> Result<(Config, Option<MakeRustlsConnect>)> {
        let mut config: Config =
            self.url.parse().map_err(|_| anyhow!("the URL has an option that is unknown or not valid"))?;
        config
            .ssl_mode(if self.tls == Tls::Off { SslMode::Disable } else { SslMode::Require })
            .application_name("probe-agent");
        config
            .connect_timeout(Self::CONNECT_TIMEOUT)
            .tcp_user_timeout(DEAD_AFTER)
            .keepalives_idle(Self::CONNECT_TIMEOUT);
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

const DEAD_AFTER: Duration = Duration::from_secs(60);
