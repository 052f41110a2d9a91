//! Where a request goes.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use percent_encoding::percent_decode_str;
use probe_core::model::Api;
use probe_core::text::Scrubber;
use url::{Host, Url};

use super::options::Resolve;

/// The host that the TCP connection is made to.
#[derive(Clone, Debug)]
pub struct Hop {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    /// Set if no DNS lookup is needed.
    pub addresses: Option<Vec<IpAddr>>,
}

impl Hop {
    pub fn to(url: &Url, resolve: &[Resolve]) -> Result<Self> {
        let port = url.port_or_known_default().unwrap_or(SOCKS_PORT);
        let (host, literal) = match url.host().context("the URL has no host")? {
            // Under a scheme that the URL standard does not know, an IPv4 address is parsed as a name.
            Host::Domain(name) => (name.to_owned(), name.parse().ok().map(|address| vec![address])),
            Host::Ipv4(address) => (address.to_string(), Some(vec![address.into()])),
            Host::Ipv6(address) => (address.to_string(), Some(vec![address.into()])),
        };
        let fixed =
            resolve.iter().find(|entry| (entry.host == host || entry.host == "*") && entry.port == port);
        Ok(Self { addresses: fixed.map(|entry| entry.addresses.clone()).or(literal), host, port })
    }
}

pub struct Proxy {
    pub url: Url,
    /// The user and the password.
    pub login: Option<(String, String)>,
}

impl Proxy {
    pub fn parse(text: &str, scrubber: &mut Scrubber) -> Result<Self> {
        let url = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "socks5" | "socks5h") && url.has_host());
        let url =
            url.context("the proxy must be an http:// or socks5:// URL, such as http://proxy.example:3128")?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let login = (!url.username().is_empty())
            .then(|| (decode(url.username()), decode(url.password().unwrap_or(""))));
        if let Some(login) = &login {
            scrubber.add(&login.1);
            scrubber.add(&basic_token(login));
        }
        Ok(Self { url, login })
    }

    pub fn is_socks(&self) -> bool {
        self.url.scheme() != "http"
    }

    /// The value of `Proxy-Authorization`.
    pub fn authorization(&self) -> Option<String> {
        self.login.as_ref().map(|login| format!("Basic {}", basic_token(login)))
    }
}

fn basic_token((user, password): &(String, String)) -> String {
    base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"))
}

/// The errors never quote the URL, in which people sometimes leave a key.
pub fn parse(pasted: &str) -> Result<Url> {
    let pasted = pasted.trim();
    ensure!(
        pasted.contains("://"),
        "the URL must start with https:// or http://, as in https://relay.example/v1"
    );
    let url = Url::parse(pasted).context("the URL is not valid")?;
    if !matches!(url.scheme(), "https" | "http") {
        bail!("the URL must start with https:// or http://, not {}://", url.scheme());
    }
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "the URL holds a user name or password; give the key in an environment variable instead"
    );
    Ok(url)
}

/// The API's endpoint under a pasted URL. Its query is kept, as Azure's `api-version` must be.
pub fn complete(mut url: Url, api: Api, model: &str) -> Url {
    let dialect = api.dialect();
    url.set_path(&dialect.path(url.path(), model));
    url.set_fragment(None);
    if let Some((name, value)) = dialect.facts().query
        && !url.query_pairs().any(|(present, _)| present == name)
    {
        url.query_pairs_mut().append_pair(name, value);
    }
    url
}

const SOCKS_PORT: u16 = 1080;
