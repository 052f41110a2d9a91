//! A relay to probe: its checked settings, and what earlier probes have taught us about it.

pub mod endpoint;
mod key;
pub mod options;
mod secrets;
pub mod trust;

use std::cell::{Cell, RefCell};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{HeaderMap, header};
use probe_core::api::{self, Api};
use probe_core::cost::CostModel;
use probe_core::progress::Timeouts;
use probe_core::reply::{Count, Expectation};
use probe_core::text::Scrubber;
use regex::Regex;
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::Value;
use url::Url;

use self::endpoint::{Hop, Proxy};
use self::options::Period;
pub use self::options::{HttpVersion, Options};
use self::secrets::{Confidential, Secrets};

/// It holds the key, so it has no `Debug`.
pub struct Target {
    pub name: String,
    pub model: String,
    pub api: Api,
    pub url: Url,
    pub hop: Hop,
    pub proxy: Option<Proxy>,
    pub tls: Option<(Arc<rustls::ClientConfig>, ServerName<'static>)>,
    pub http: Option<HttpVersion>,
    pub timeouts: Timeouts,
    pub retries: u32,
    pub keepalive: bool,
    /// We added the API version to the path that the user gave.
    pub guessed_path: bool,
    /// A probe with these settings has completed.
    pub proven: Cell<bool>,
    /// A digest of the settings that could make a request wrong. The key is no part of it.
    pub fingerprint: String,
    secrets: Secrets,
    prompt: Option<String>,
    expect: Option<Regex>,
    max_tokens: u64,
    extra_body: Option<Value>,
    /// The server's refusals of body fields, each of which rewrites every later body.
    refusals: RefCell<Vec<String>>,
}

/// An error that the config's keys for one setting are to blame for.
#[derive(Debug)]
pub struct Setting {
    pub keys: &'static [&'static str],
    message: String,
}

impl Setting {
    fn blame(keys: &'static [&'static str]) -> impl Fn(anyhow::Error) -> anyhow::Error {
        move |error| anyhow::Error::msg(Self { keys, message: format!("{error:#}") })
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

/// What one attempt asks.
pub struct Question {
    pub confidential: Arc<Confidential>,
    pub body: Bytes,
    pub expectation: Expectation,
    pub token_cap: Option<u64>,
    /// How the body differs from the default, because the server refused that.
    pub adaptations: Vec<&'static str>,
}

impl Target {
    /// Without a `name`, the URL gives one.
    pub fn new(name: Option<&str>, url: &str, model: &str, options: &Options) -> Result<Self> {
        let own_cas = options
            .ca_file
            .as_deref()
            .map(trust::read_ca_file)
            .transpose()
            .map_err(Setting::blame(&["ca_file"]))?;
        Self::trusting(own_cas.unwrap_or_default(), name, url, model, options)
    }

    pub fn trusting(
        own_cas: Vec<CertificateDer<'static>>,
        name: Option<&str>,
        url: &str,
        model: &str,
        options: &Options,
    ) -> Result<Self> {
        let pasted = endpoint::parse(url)?;
        ensure!(!model.trim().is_empty(), "the model's name is empty");
        let api = options.api.or_else(|| Api::of_endpoint(pasted.path())).unwrap_or_default();
        let versions = |url: &Url| url.path().matches(api.dialect().facts().version).count();
        let url = endpoint::complete(pasted.clone(), api, model);
        let guessed_path = versions(&url) > versions(&pasted);
        url.as_str().parse::<http::Uri>().context("the URL is not valid")?;

        let (mut headers, mut scrubber) = (HeaderMap::new(), Scrubber::default());
        let proxy = options.proxy.as_deref().map(|proxy| Proxy::parse(proxy, &mut scrubber));
        let proxy = proxy.transpose().map_err(Setting::blame(&["proxy"]))?;
        let origin = Hop::to(&url, &options.resolve)?;
        let tls = match url.scheme() {
            "https" => {
                let mut config = trust::client_config(own_cas).map_err(Setting::blame(&["ca_file"]))?;
                config.alpn_protocols = match options.http {
                    None => vec![b"h2".into(), b"http/1.1".into()],
                    Some(HttpVersion::Http1) => vec![b"http/1.1".into()],
                    Some(HttpVersion::Http2) => vec![b"h2".into()],
                };
                Some((
                    Arc::new(config),
                    origin.host.clone().try_into().context("the URL's host is not valid")?,
                ))
            }
            _ => None,
        };
        if let (Some(Proxy { credentials: Some(credentials), .. }), None, false) =
            (&proxy, &tls, options.http == Some(HttpVersion::Http2))
        {
            headers.insert(header::PROXY_AUTHORIZATION, credentials.parse()?);
        }

        let prompt = options.prompt_file.as_deref().map(|path| read_text(path, "prompt file"));
        let prompt =
            prompt.transpose().map_err(Setting::blame(&["prompt_file"]))?.or_else(|| options.prompt.clone());
        ensure!(prompt.as_ref().is_none_or(|prompt| !prompt.trim().is_empty()), "the prompt is empty");
        prompt.iter().for_each(|prompt| scrubber.add_prose(prompt));
        let secrets = Secrets::new(Confidential { headers, scrubber }, &url, api, model, options)?;
        let seconds =
            |period: Option<Period>, default: u64| period.map_or(Duration::from_secs(default), |p| p.0);
        let Options { resolve, ca_file, http, max_tokens, key_header, body, headers: extra_headers, .. } =
            options;
        let settings = (
            url.as_str(),
            model,
            &prompt,
            resolve,
            ca_file,
            http,
            max_tokens,
            key_header,
            body,
            extra_headers,
        );
        Ok(Self {
            fingerprint: digest(&format!("{settings:?}")).map(|byte| format!("{byte:02x}")).concat(),
            name: name.map_or_else(|| url.authority().into(), String::from),
            model: model.into(),
            api,
            hop: proxy.as_ref().map_or(Ok(origin), |proxy| Hop::to(&proxy.url, &options.resolve))?,
            url,
            proxy,
            tls,
            http: options.http,
            timeouts: Timeouts {
                connect: seconds(options.connect_timeout, 10),
                first_token: seconds(options.first_token_timeout, 120),
                idle: seconds(options.idle_timeout, 30),
                total: seconds(options.timeout, 300),
            },
            retries: options.retries.unwrap_or(3),
            keepalive: !options.no_keepalive,
            guessed_path,
            secrets,
            proven: Cell::new(false),
            prompt,
            expect: options.expect.clone(),
            max_tokens: options.max_tokens.unwrap_or(2048),
            extra_body: options.body.clone(),
            refusals: RefCell::default(),
        })
    }

    /// The endpoint, for people: no query and no secret.
    pub fn shown_url(&self) -> String {
        self.secrets.current().scrubber.clean(&self.url[..url::Position::AfterPath], 200)
    }

    /// Whether a proxy is asked for a tunnel. Plain HTTP/1.1 is handed to it instead, as curl does.
    pub fn tunnels(&self) -> bool {
        self.proxy.is_some() && (self.tls.is_some() || self.http == Some(HttpVersion::Http2))
    }

    pub fn question(&self) -> Question {
        let mut count = Count::from_random(fastrand::u32(..));
        let (body, adaptations) = self.body(self.prompt.as_deref().unwrap_or(&count.prompt()));
        count.offers_tools = ["tools", "functions"].iter().any(|name| body.get(name).is_some());
        let replaces_prompt =
            |extra: &Value| ["messages", "input", "contents"].iter().any(|name| extra.get(name).is_some());
        let expectation = match &self.expect {
            Some(pattern) => Expectation::Pattern(pattern.clone()),
            None if self.prompt.is_some() || self.extra_body.as_ref().is_some_and(replaces_prompt) => {
                Expectation::Anything
            }
            None => Expectation::Count(count),
        };
        Question {
            confidential: self.secrets.current(),
            token_cap: self.api.dialect().token_cap(&body),
            body: body.to_string().into(),
            expectation,
            adaptations,
        }
    }

    pub fn prompt_bytes(&self) -> u64 {
        self.prompt.as_ref().map_or_else(|| Count::from_random(0).prompt().len(), String::len) as u64
    }

    /// What a probe may cost, as far as is known before it.
    pub fn cost_model(&self) -> CostModel {
        let question = self.question();
        CostModel {
            request_bytes: question.body.len() as u64,
            token_cap: question.token_cap.unwrap_or(self.max_tokens),
        }
    }

    /// Learns from an error's text. Returns whether the next question will differ from `asked`.
    pub fn learn(&self, refusal: &str, asked: &Question) -> bool {
        let (mut body, known) = self.body("");
        let is_new = self.api.dialect().adapt(&mut body, refusal).is_some();
        if is_new {
            self.refusals.borrow_mut().push(refusal.into());
        }
        // A probe that ran beside this one may have learnt it first.
        is_new || known.len() > asked.adaptations.len()
    }

    fn body(&self, prompt: &str) -> (Value, Vec<&'static str>) {
        let dialect = self.api.dialect();
        let mut body = dialect.body(&self.model, prompt, self.max_tokens);
        if let Some(extra) = &self.extra_body {
            api::merge(&mut body, extra);
        }
        let adaptations =
            self.refusals.borrow().iter().filter_map(|refusal| dialect.adapt(&mut body, refusal)).collect();
        (body, adaptations)
    }
}

/// Stable across hosts and versions.
pub fn digest(text: &str) -> [u8; 8] {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    std::array::from_fn(|index| hash.as_ref()[index])
}

/// A small UTF-8 file, less the byte order mark and carriage returns that an editor may have added.
pub fn read_text(path: &Path, what: &str) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the {what} {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the {what} {} is over 16 MiB", path.display());
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.with_context(|| format!("the {what} {} is not UTF-8 text; save it as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// About four million tokens of prompt.
const MAX_FILE_BYTES: u64 = 16 << 20;
