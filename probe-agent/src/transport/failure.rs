//! Errors, as the facts of an ending.

use probe_core::model::{Ending, Failure, FailureKind, Time, human_ms};

pub fn failed(kind: FailureKind, detail: impl ToString) -> Ending {
    Ending::Failed(Failure { kind, detail: detail.to_string() })
}

pub fn waited(since: Time) -> String {
    human_ms(crate::clock::now().ms_since(since))
}

/// The first error of this type among an error's causes, also where an `io::Error` wraps it.
pub fn cause<'a, T: std::error::Error + 'static>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a T> {
    std::iter::successors(Some(error), |error| error.source()).find_map(|error| {
        error.downcast_ref().or_else(|| error.downcast_ref::<std::io::Error>()?.get_ref()?.downcast_ref())
    })
}
