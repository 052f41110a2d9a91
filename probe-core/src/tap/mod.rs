//! Follows another program's HTTP/1.1 as it passes through the tap: where messages begin and end, what a request asks, and
//! what of a reply may be kept.
//!
//! Nothing here rewrites a body or its framing. [`Requests`] changes only the `Host`, and [`keep_redirect_local`] only a
//! redirect's `Location`.

mod call;
mod framing;
mod privacy;
mod requests;
mod responses;
#[cfg(test)]
mod tests;

pub use self::call::Call;
pub use self::privacy::Private;
pub use self::requests::{BadRequest, RequestHead, RequestPart, Requests};
pub use self::responses::{ResponseHead, ResponsePart, Responses, keep_redirect_local};
