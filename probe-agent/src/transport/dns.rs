//! Name lookups, and whose fault a failed one is.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dns_lookup::{AddrInfoHints, LookupErrorKind, SockType};
use futures_util::future::maybe_done;
use probe_core::model::{Connection, Ending, Failure, FailureKind, Span, Time};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout_at};

use super::failure::{failed, waited};
use crate::clock;

type Found = Result<Vec<IpAddr>, Ending>;

/// Notes its facts in `connection`, whether it succeeds or not.
pub async fn resolve(host: &str, give_up: Time, connection: &mut Connection) -> Found {
    let start = clock::now();
    let mut lookup = std::pin::pin!(timeout_at(clock::instant(give_up), look_up(host)));
    // A slow lookup has the resolver checked beside it, so that the check adds little to its time.
    let mut check = std::pin::pin!(maybe_done(resolver_answers(give_up)));
    let found = tokio::select! {
        found = &mut lookup => found,
        () = async { sleep(SLOW_LOOKUP).await; check.as_mut().await } => lookup.await,
    };
    let found = found
        .unwrap_or_else(|_| Err(failed(FailureKind::NoResolver, format!("no answer in {}", waited(start)))));
    match &found {
        Ok(_) => connection.dns = Some(Span { start, end: clock::now() }),
        Err(ending) if is_unanswered(ending) => {
            check.as_mut().await;
            connection.host.resolver_is_down = check.take_output() == Some(false);
        }
        Err(_) => {}
    }
    found
}

/// A relay whose own name servers are down fails a lookup just as a dead resolver does. A name that no cache can hold,
/// under a domain that is not the relay's, tells them apart: "no such name" is an answer.
async fn resolver_answers(give_up: Time) -> bool {
    let answer =
        timeout_at(clock::instant(give_up.max(clock::now() + LEAST_CHECK)), look_up(CHECK_DOMAIN)).await;
    answer.is_ok_and(|found| !found.as_ref().is_err_and(is_unanswered))
}

fn is_unanswered(ending: &Ending) -> bool {
    matches!(ending, Ending::Failed(Failure { kind: FailureKind::NoResolver, .. }))
}

/// `getaddrinfo` blocks and cannot be cancelled. So each name has a thread of its own and one lookup at a time, and names
/// that hang can neither fill a pool nor pile up.
async fn look_up(host: &str) -> Found {
    let (sender, found) = oneshot::channel();
    if join_queue(host, sender) {
        let name = host.to_owned();
        let spawned = std::thread::Builder::new()
            .name("dns".into())
            .spawn(move || answer_queue(&name, getaddrinfo(&name)));
        if let Err(error) = spawned {
            answer_queue(host, Err(failed(FailureKind::Local, error)));
        }
    }
    found.await.map_err(|error| failed(FailureKind::Local, error))?
}

/// Returns whether nobody was waiting for this name yet.
fn join_queue(host: &str, sender: oneshot::Sender<Found>) -> bool {
    let mut queues = queues();
    let is_first = !queues.contains_key(host);
    let queue = queues.entry(host.into()).or_default();
    queue.retain(|waiter| !waiter.is_closed());
    queue.push(sender);
    is_first
}

fn answer_queue(host: &str, found: Found) {
    queues().remove(host).into_iter().flatten().for_each(|waiter| _ = waiter.send(found.clone()));
}

fn queues() -> MutexGuard<'static, BTreeMap<String, Vec<oneshot::Sender<Found>>>> {
    static QUEUES: Mutex<BTreeMap<String, Vec<oneshot::Sender<Found>>>> = Mutex::new(BTreeMap::new());
    QUEUES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn getaddrinfo(host: &str) -> Found {
    let name = if host == CHECK_DOMAIN { &format!("{:016x}{host}", fastrand::u64(..)) } else { host };
    let hints = AddrInfoHints { socktype: SockType::Stream.into(), ..AddrInfoHints::default() };
    match dns_lookup::getaddrinfo(Some(name), None, Some(hints)) {
        Ok(found) => Ok(found.flatten().map(|entry| entry.sockaddr.ip()).collect()),
        Err(error) => Err(match error.kind() {
            LookupErrorKind::NoName | LookupErrorKind::NoData => failed(FailureKind::NoSuchName, host),
            LookupErrorKind::Memory | LookupErrorKind::System => {
                failed(FailureKind::Local, io::Error::from(error))
            }
            _ => failed(FailureKind::NoResolver, format!("no resolver answered for {host}")),
        }),
    }
}

/// A random label goes before it. RFC 2606 reserves the domain, and the final dot keeps search domains off.
const CHECK_DOMAIN: &str = ".example.com.";
const SLOW_LOOKUP: Duration = Duration::from_secs(1);
const LEAST_CHECK: Duration = Duration::from_secs(2);
