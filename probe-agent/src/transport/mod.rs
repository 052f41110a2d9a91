//! One connection to a relay, read so that every parsed thing is tied to the TCP bytes that completed it.

pub mod decode;
pub mod dial;
mod dns;
pub mod driver;
pub mod exchange;
pub mod proxy;
pub mod rest;
mod socket;
pub mod tls;
mod unit;
pub mod wire;

use probe_core::trace::{Ending, Failure, FailureKind};
use probe_core::units::{Time, human_ms};

fn failed(kind: FailureKind, detail: impl ToString) -> Ending {
    Ending::Failed(Failure { kind, detail: detail.to_string() })
}

fn waited(since: Time) -> String {
    human_ms(crate::clock::now().ms_since(since))
}

/// The first error of this type among an error's causes, also where an `io::Error` wraps it.
fn cause<'a, T: std::error::Error + 'static>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a T> {
    std::iter::successors(Some(error), |error| error.source()).find_map(|error| {
        error.downcast_ref().or_else(|| error.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref())
    })
}
