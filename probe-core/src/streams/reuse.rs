//! Several exchanges on one connection.

use super::*;

#[test]
fn each_exchange_has_its_own_verdict_and_times_and_only_the_first_has_the_handshake() {
    let asked = asked(Api::OpenaiChat);
    let mut connection = asked.timed(&[(400.0, asked.stream(numbers(200..240), claim("stop", 80)))]);
    connection.connect = Some(Span { start: Time(0), end: mark(30.0).read });
    connection.exchanges[0].request.written = Some(mark(30.0).read);
    let mut second =
        asked.timed(&[(5250.0, asked.stream(numbers(200..220), claim("stop", 40)))]).exchanges.remove(0);
    second.request.written = Some(mark(5000.0).read);
    connection.exchanges.push(second);

    let [first, second] = [0, 1].map(|index| crate::verdict::judge(&Evidence::new(&connection, index)));
    assert_verdict!(first, "completed");
    assert_verdict!(second, "truncated middleware");
    assert_eq!((first.timing_ms.connect, first.timing_ms.first_token), (Some(30.0), Some(370.0)));
    assert_eq!((second.timing_ms.connect, second.timing_ms.first_token), (None, Some(250.0)));
}
