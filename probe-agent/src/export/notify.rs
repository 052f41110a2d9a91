//! Posts a notice to one webhook, in its service's format.

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, ensure};
use probe_core::model::counted;
use probe_core::report::{Event, Notice};
use reqwest::blocking::Client;
use serde_json::{Value, json};
use url::Url;

use super::client::client;
use crate::settings::{Format, Receiver, digest};

pub struct Webhook {
    /// Names it in the history, which must not hold its URL.
    pub key: String,
    receiver: Receiver,
    client: Client,
    pages: Option<Url>,
    region: Option<String>,
}

impl Webhook {
    /// `pages` is where the agent serves them, if it does.
    pub fn new(receiver: Receiver, pages: Option<Url>, region: Option<String>) -> Result<Self> {
        let key = format!("{:x}", u64::from_be_bytes(digest(receiver.url.as_str())));
        let (client, pages) =
            (client(receiver.ca_file.as_deref(), TIMEOUT)?, receiver.pages_url.clone().or(pages));
        Ok(Self { key, receiver, client, pages, region })
    }

    pub fn host(&self) -> &str {
        self.receiver.url.host_str().unwrap_or_default()
    }

    /// The least time between two posts. DingTalk silences a robot that sends over 20 in a minute.
    pub fn pause(&self) -> Duration {
        Duration::from_secs(if self.receiver.format == Format::Dingtalk { 4 } else { 1 })
    }

    /// The error has no part of the URL, nor of the reply's text.
    pub fn post(&self, notice: &Notice) -> Result<()> {
        let request = self
            .client
            .post(self.receiver.url.clone())
            .header("content-type", "application/json; charset=utf-8");
        let reply =
            request.body(self.body(notice).to_string()).send().map_err(reqwest::Error::without_url)?;
        ensure!(reply.status().is_success(), "it answered HTTP {}", reply.status().as_u16());
        // These two refuse with a 200.
        let field = match self.receiver.format {
            Format::Feishu => "code",
            Format::Dingtalk => "errcode",
            Format::Json | Format::Slack => return Ok(()),
        };
        let reply: Value = serde_json::from_reader(reply.take(REPLY_BYTES)).unwrap_or_default();
        let code = reply[field].as_i64().unwrap_or(0);
        ensure!(code == 0, "it answered with {field} {code}");
        Ok(())
    }

    fn body(&self, notice: &Notice) -> Value {
        let (text, link) = (self.text(notice), self.link(notice));
        // Each service makes its mentions and links of these characters, and a name may have them.
        let inert = || text.replace('<', "‹").replace('>', "›").replace('@', "＠");
        let chat = || [inert()].into_iter().chain(link.clone()).collect::<Vec<_>>().join("\n");
        match self.receiver.format {
            Format::Slack => json!({"text": chat().replace('&', "&amp;"), "mrkdwn": false}),
            Format::Feishu => json!({"msg_type": "text", "content": {"text": chat()}}),
            Format::Dingtalk => json!({"msgtype": "text", "text": {"content": chat()}}),
            Format::Json => {
                let mut body = json!(notice);
                (body["region"], body["text"], body["link"]) = (json!(self.region), json!(text), json!(link));
                body
            }
        }
    }

    fn text(&self, notice: &Notice) -> String {
        let Notice { target, start, last_bad, outcome, scope, .. } = notice;
        let from = self.region.as_ref().map_or(String::new(), |region| format!(" from {region}"));
        let what = notice
            .blame
            .map_or("stalls or slow first tokens".into(), |blame| format!("{outcome} (blame: {blame})"));
        let (count, [start, last_bad]) =
            (counted(notice.bad_probes, "bad probe"), [start, last_bad].map(|at| at.strftime("%F %T")));
        match notice.event {
            Event::Opened => format!(
                "probe-agent: {target} is bad{from}, since {start} UTC. It has had {count}, mostly {what}. Scope: {scope}; {}.",
                scope.evidence()
            ),
            Event::Ended => format!(
                "probe-agent: {target} has recovered{from}. It had {count} from {start} to {last_bad} UTC, mostly {what}. Scope: {scope}."
            ),
        }
    }

    fn link(&self, notice: &Notice) -> Option<String> {
        let mut link = self.pages.clone()?;
        link.path_segments_mut().ok()?.pop_if_empty().push("probes");
        let since = notice.start.strftime("%FT%TZ").to_string();
        link.query_pairs_mut().append_pair("target", &notice.target).append_pair("since", &since);
        if notice.event == Event::Ended {
            let until = notice.last_bad.saturating_add(Duration::from_secs(1)).ok()?;
            link.query_pairs_mut().append_pair("until", &until.strftime("%FT%TZ").to_string());
        }
        Some(link.into())
    }
}

const TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_BYTES: u64 = 64 << 10;
