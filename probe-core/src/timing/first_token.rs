//! Splits the wait for the first token into network, buffer and server.

use super::jitter::leader;
use crate::model::{FirstTokenSource, FirstTokenSplit, round_ms};
use crate::tcp::Delivery;

/// One account of the first piece of content. Times are the flow's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opening {
    /// `None` if it came with a backlog and the stream shows no pace, so that it can have been made at any time.
    pub generated: Option<f64>,
    /// When the sender gave it to TCP.
    pub sent: f64,
    /// When it could be read.
    pub arrived: f64,
}

/// The parts and the largest of them, as far as all `openings` agree. The first is the likeliest.
///
/// ```
/// use probe_core::model::FirstTokenSource;
/// use probe_core::tcp::Delivery;
/// use probe_core::timing::{Opening, split_first_token};
///
/// // The token was made after 3 s, held for 100 ms, and then met a queue of 5 ms. A round trip takes 20 ms.
/// let opening = Opening { generated: Some(3020.0), sent: 3120.0, arrived: 3125.0 };
/// let delivery = Delivery { network_ms: 20.0, lost_ms: 0.0, doubt_ms: 0.0 };
/// let (split, source) = split_first_token(&[opening], 0.0, delivery);
/// assert_eq!((split.network, split.buffer, split.server), (Some(25.0), Some(100.0), Some(3000.0)));
/// assert_eq!(source, FirstTokenSource::Server);
/// ```
pub fn split_first_token(
    openings: &[Opening],
    written: f64,
    delivery: Delivery,
) -> (FirstTokenSplit, FirstTokenSource) {
    let parts = |opening: &Opening, generated: f64| {
        // Nothing was made or sent before the relay had the request.
        let delivered = (written + delivery.network_ms).min(opening.arrived);
        let sent = opening.sent.clamp(delivered, opening.arrived);
        let generated = generated.clamp(delivered, sent);
        [delivered - written + opening.arrived - sent, sent - generated, generated - delivered]
    };
    // A count back that ends well before the relay had the request went by a wrong pace.
    let is_too_early = |first: &Opening| {
        first
            .generated
            .is_some_and(|at| written + delivery.network_ms - at > LEEWAY_MS.max(LEEWAY * (first.sent - at)))
    };
    let has_pace = !openings.first().is_some_and(is_too_early);
    let both_ends = |opening: &Opening| {
        let generated = opening.generated.filter(|_| has_pace);
        [generated.unwrap_or(opening.sent), generated.unwrap_or(written)].map(|at| parts(opening, at))
    };
    let delayed = openings.first().map(|first| Opening {
        generated: first.generated.map(|at| at - delivery.doubt_ms),
        sent: first.sent - delivery.doubt_ms,
        ..*first
    });
    let accounts: Vec<[f64; 3]> = openings.iter().chain(&delayed).flat_map(both_ends).collect();
    let Some(likely) = accounts.first() else {
        return (FirstTokenSplit::default(), FirstTokenSource::Unknown);
    };

    let told = |part: usize, leeway: f64| {
        let is_near =
            |account: &[f64; 3]| (account[part] - likely[part]).abs() <= LEEWAY_MS.max(leeway * likely[part]);
        accounts.iter().all(is_near).then(|| round_ms(likely[part]))
    };
    let largest = |account: &[f64; 3]| leader(*account, MARGIN * account.iter().sum::<f64>());
    let source = match largest(likely)
        .filter(|part| accounts.iter().all(|account| largest(account) == Some(*part)))
    {
        Some(part) => [FirstTokenSource::Network, FirstTokenSource::Buffer, FirstTokenSource::Server][part],
        None => FirstTokenSource::Unknown,
    };
    let (network, buffer) = (told(0, LEEWAY), told(1, LEEWAY));
    let server = told(2, if network.and(buffer).is_some() { LEEWAY } else { LEEWAY_ALONE });
    // No server answers in no time: that is an estimate of the others which ran into the request.
    let server = server.filter(|ms| *ms > 0.0 || likely[1] == 0.0 && likely[0] <= delivery.network_ms);
    (FirstTokenSplit { network, buffer, server }, source)
}

/// A part is given if no other account moves it by more than this, or by more than this share of it.
const LEEWAY_MS: f64 = 5.0;
const LEEWAY: f64 = 0.2;
/// The server's part is what the others leave. Beside one that is unknown, it stands only if that one can hardly move it.
const LEEWAY_ALONE: f64 = 0.05;
/// Of the whole wait. Two parts that are closer share it, and neither is named.
const MARGIN: f64 = 0.16;
