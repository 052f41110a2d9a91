//! When to try again, and after how long, by the rules of the OpenAI and Anthropic SDKs.

use std::time::Duration;

use jiff::Timestamp;

use crate::trace::{Ending, FailureKind, Head, Trace};

pub fn is_retryable(trace: &Trace, now: Timestamp) -> bool {
    let Some(head) = &trace.head else {
        use FailureKind::{BadCertificate, NoHttp2, NotTls, ProxyDenied, UnknownIssuer, WrongName};
        return match &trace.end.how {
            // The SDKs repeat these too, but no wait can mend them.
            Ending::Failed(failure) => !matches!(
                failure.kind,
                UnknownIssuer | WrongName | BadCertificate | NotTls | NoHttp2 | ProxyDenied
            ),
            _ => true,
        };
    };
    match head.header("x-should-retry") {
        _ if head.is_success() || asked_wait(head, now).is_some_and(|wait| wait > LONGEST_ASKED_WAIT) => {
            false
        }
        Some("true") => true,
        Some("false") => false,
        _ => matches!(head.status, 408 | 409 | 429 | 500..),
    }
}

/// The wait before retry number `retry`, counted from 0. `random` is in `0..1`.
pub fn wait(head: Option<&Head>, retry: u32, now: Timestamp, random: f64) -> Duration {
    head.and_then(|head| asked_wait(head, now)).unwrap_or_else(|| {
        FIRST_WAIT.saturating_mul(2u32.saturating_pow(retry)).min(LONGEST_WAIT).mul_f64(1.0 - JITTER * random)
    })
}

fn asked_wait(head: &Head, now: Timestamp) -> Option<Duration> {
    let number = |name: &str| head.header(name)?.parse::<f64>().ok().filter(|number| number.is_finite());
    let date = || {
        let date =
            jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(head.header("retry-after")?).ok()?;
        Some(date.duration_since(now).as_secs_f64())
    };
    let seconds =
        number("retry-after-ms").map(|ms| ms / 1e3).or_else(|| number("retry-after")).or_else(date)?;
    (seconds > 0.0).then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
const JITTER: f64 = 0.25;
/// The OpenAI SDK gives up when it is told to wait longer.
const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(120);

#[cfg(test)]
mod tests {
    use super::*;

    fn head(status: u16, headers: &[(&str, &str)]) -> Head {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Head { status, version: "1.1".into(), headers, mark: Default::default() }
    }

    fn retryable(status: u16, headers: &[(&str, &str)]) -> bool {
        is_retryable(&Trace { head: Some(head(status, headers)), ..Trace::default() }, Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn statuses_and_the_override_header_decide() {
        assert!([408, 409, 429, 500, 529].iter().all(|&status| retryable(status, &[])));
        assert!([200, 302, 400, 401, 404].iter().all(|&status| !retryable(status, &[])));
        assert!(retryable(400, &[("x-should-retry", "true")]));
        assert!(!retryable(200, &[("x-should-retry", "true")]));
        assert!(!retryable(503, &[("x-should-retry", "false")]));
        assert!(!retryable(429, &[("retry-after", "1e300")]));
    }

    #[test]
    fn the_wait_is_the_one_asked_for_or_else_doubles_to_a_ceiling() {
        let ms = |headers: &[(&str, &str)], retry, random| {
            wait(Some(&head(429, headers)), retry, Timestamp::UNIX_EPOCH, random).as_millis()
        };
        assert_eq!([0, 1, 2, 9, 99].map(|retry| ms(&[], retry, 0.0)), [500, 1000, 2000, 8000, 8000]);
        assert_eq!(ms(&[], 0, 1.0), 375);
        assert_eq!(ms(&[("retry-after-ms", "30"), ("retry-after", "2")], 0, 0.0), 30);
        assert_eq!(ms(&[("retry-after", "Thu, 01 Jan 1970 00:00:07 GMT")], 0, 0.0), 7000);
        assert_eq!(ms(&[("retry-after", "NaN")], 0, 0.0), 500);
    }
}
