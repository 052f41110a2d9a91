//! Predicts whether an SDK's streaming helper, `.stream()`, can put a stream's events together into one answer.
//!
//! A helper needs more than plain iteration does: an opening event, and a start for each block that a delta goes into.
//! A differential test holds this to the real packages.

mod anthropic;
mod breach;
mod chat;
mod dispatch;
mod responses;

pub(crate) use self::breach::Breach;
pub(crate) use self::dispatch::Helper;
