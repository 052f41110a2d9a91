//! The verdicts that are to be expected.

use crate::model::{Blame, Outcome};

/// The blames that an outcome mostly comes with. Counters for these exist from the start, so that a first one shows in a rate.
pub fn usual_blames(outcome: Outcome) -> &'static [Option<Blame>] {
    use Blame::*;
    match outcome {
        Outcome::Completed => &[None],
        Outcome::DnsError | Outcome::ConnectError | Outcome::TlsError => {
            &[Some(Network), Some(Gateway), Some(Config)]
        }
        Outcome::HttpError => &[Some(Gateway), Some(AccountPool), Some(Config)],
        Outcome::ErrorInStream => &[Some(Middleware), Some(Upstream), Some(AccountPool)],
        Outcome::NotAStream | Outcome::Malformed | Outcome::Empty => &[Some(Middleware)],
        Outcome::Truncated | Outcome::Interrupted => &[Some(Middleware), Some(Unknown)],
        Outcome::Stalled => &[Some(Upstream), Some(Unknown)],
        // No probe ends so.
        Outcome::Cancelled | Outcome::Unjudged => &[],
        Outcome::SilentDrop => &[Some(Network)],
        Outcome::WrongAnswer | Outcome::TimedOut => &[Some(Unknown)],
    }
}
