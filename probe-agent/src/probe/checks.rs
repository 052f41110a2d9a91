//! After a failure that size or idleness may have caused, tries again with that one thing changed.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::{join, join_all};
use probe_core::model::{Checks, Connection, Ending, Failure, FailureKind, Head, Role};
use probe_core::probing::{Progress, Timeouts};
use probe_core::response::{Evidence, Expectation};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::attempt::{Setting, Try};
use crate::clock;
use crate::settings::Question;
use crate::transport::dial::redial;
use crate::transport::driver::Driver;
use crate::transport::tls;
use crate::transport::wire::Wire;

/// Does nothing unless the try failed before any response. `question` makes another like the one that failed.
pub async fn run(setting: Setting<'_>, connection: &Connection, question: &dyn Fn() -> Question) -> Checks {
    let (evidence, mut checks) = (Evidence::of_last(connection), Checks::default());
    let peer = connection.connect.and(connection.peer.as_deref()).and_then(|peer| peer.parse().ok());
    let Some(peer) = peer.filter(|_| evidence.exchange.head.is_none()) else { return checks };
    let rtt = Duration::from_secs_f64(connection.path.min_rtt_ms.unwrap_or(0.0) / 1e3);
    let path = Path { setting, peer, patience: LEAST_PATIENCE + ROUND_TRIPS * rtt };

    let (how, body_bytes) = (&evidence.exchange.end.how, evidence.exchange.request.body_bytes);
    let is_dead = connection.path.dead().is_some() && matches!(how, Ending::Idle | Ending::Deadline);
    if is_tls_timeout(how) || (is_dead && body_bytes > SMALL_BODY_BYTES) {
        checks.working_mss = path.working_mss().await;
    }
    if is_dead && evidence.idle_before().is_some() {
        checks.reconnects = Some(redial(peer, None, path.patience).await.is_ok());
    }
    if matches!(how, Ending::Cut(_)) && body_bytes > LARGE_BODY_BYTES && !evidence.is_reused {
        checks.is_cut_again =
            is_cut_again(Setting { keeps_body: false, kernel: None, ..setting }, question()).await;
    }
    checks
}

/// `None` unless a small request is answered first.
async fn is_cut_again(setting: Setting<'_>, large: Question) -> Option<bool> {
    let ask = async |question: Question| Try::new(setting, vec![question]).run().await.0.exchanges.pop();
    let prompt = &setting.target.prompt;
    ask(prompt.small_question(setting.refusals, Role::Probe)).await?.head.filter(Head::is_success)?;
    // With nothing expected of it, a tool call draws no second turn.
    let large = ask(Question { expectation: Expectation::Anything, ..large }).await?;
    Some(large.head.is_none() && matches!(large.end.how, Ending::Cut(_)))
}

fn is_tls_timeout(how: &Ending) -> bool {
    matches!(how, Ending::Failed(Failure { kind: FailureKind::TlsTimeout, .. }))
}

struct Path<'a> {
    setting: Setting<'a>,
    peer: SocketAddr,
    patience: Duration,
}

impl Path<'_> {
    /// Sizes are tried at the same moment, so that an outage that has just healed cannot pass for a black hole.
    async fn working_mss(&self) -> Option<u16> {
        let mss = |mtu: u16| mtu - if self.peer.is_ipv6() { IPV6_HEADERS } else { IPV4_HEADERS };
        if join(self.passes(None), self.passes(Some(mss(LEAST_MTU)))).await != (Some(false), Some(true)) {
            return None;
        }
        let (full, smaller) =
            join(self.passes(None), join_all(MTUS.map(|mtu| self.passes(Some(mss(mtu)))))).await;
        let largest = MTUS.into_iter().zip(smaller).find(|(_, passes)| *passes == Some(true));
        (full == Some(false)).then(|| mss(largest.map_or(LEAST_MTU, |(mtu, _)| mtu)))
    }

    /// Whether a handshake and several full segments get through. They are the start of a request that never ends, so they
    /// hold no key and cost no tokens. `None` if no connection comes up.
    async fn passes(&self, mss: Option<u16>) -> Option<bool> {
        let Setting { target, confidential, .. } = self.setting;
        let wire = Wire::new(redial(self.peer, mss, self.patience).await.ok()?);
        let (now, timeouts) = (clock::now(), Timeouts { connect: self.patience, ..target.timeouts });
        let give_up = now + self.patience;
        let mut driver = Driver::new(wire.clone(), Progress::new(now, give_up, timeouts, false), &|_| {});
        match target.route.tls.as_ref().filter(|_| target.route.proxy.is_none()) {
            None => send_padding(&mut driver, wire.clone()).await,
            Some(settings) => match tls::handshake(&mut driver, settings, &confidential.scrubber).await {
                Ok((stream, _)) => send_padding(&mut driver, stream).await,
                Err(how) => return is_tls_timeout(&how).then_some(false),
            },
        }
        while !wire.counters()?.is_drained() {
            if clock::now() >= give_up {
                return Some(false);
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Some(true)
    }
}

/// What came of it shows in the socket's counters.
async fn send_padding(driver: &mut Driver<'_>, mut stream: impl AsyncWrite + Unpin) {
    let padding = format!("OPTIONS * HTTP/1.1\r\nX-Mtu-Test: {}", "x".repeat(PADDING_BYTES));
    let _ = driver.run(async { stream.write_all(padding.as_bytes()).await.and(stream.flush().await) }).await;
}

/// Ethernet, PPPoE, VXLAN, WireGuard, other tunnels, and the least that IPv6 allows.
const MTUS: [u16; 9] = [1500, 1492, 1450, 1420, 1400, 1360, 1280, 1200, 1000];
const LEAST_MTU: u16 = 576;
const IPV4_HEADERS: u16 = 40;
const IPV6_HEADERS: u16 = 60;
/// More than a jumbo frame.
const PADDING_BYTES: usize = 10_000;
/// With its headers, such a request fits any path.
const SMALL_BODY_BYTES: u64 = 300;
/// Several times the small request.
const LARGE_BODY_BYTES: u64 = 1000;
/// Time for two timeouts, a handshake and slow start.
const LEAST_PATIENCE: Duration = Duration::from_millis(1500);
const ROUND_TRIPS: u32 = 8;
const LOOK_EVERY: Duration = Duration::from_millis(20);
