//! SSE, the four dialects and the error shapes: any split gives the same facts, and any facts can be judged.
#![no_main]

use probe_core::explain::Explanation;
use probe_core::model::{Api, Connection, Count, End, Ending, Exchange, Head, Mark, Request, parse_traces};
use probe_core::response::{Decoder, Evidence, Expectation};
use probe_core::text::Scrubber;
use probe_core::verdict::judge;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, body @ ..] = input else { return };
    let api = [Api::OpenaiChat, Api::OpenaiResponses, Api::Anthropic, Api::Gemini][usize::from(choice % 4)];
    let mut scrubber = Scrubber::default();
    scrubber.add(KEY);
    let count = Count::from_random(0);
    let decode = |head: &Head, size: usize| {
        let mut decoder = Decoder::new(api, head, &scrubber).recording();
        let _ = body.chunks(size).try_for_each(|piece| decoder.feed(piece, Mark::default(), drop));
        decoder.finish(&Expectation::Count(count))
    };

    for status in [200, 403] {
        let head = Head { status, ..Head::default() };
        let (whole, recorder) = decode(&head, usize::MAX);
        if status == 200 && whole.broken.as_ref().is_none_or(|broken| !broken.contains("nested")) {
            assert_eq!(whole, decode(&head, usize::from(choice / 4) + 1).0);
        }
        let (request, end) = (
            Request { api, count: Some(count), ..Request::default() },
            End { how: Ending::BodyEnd, ..End::default() },
        );
        let exchange = Exchange { request, head: Some(head), body: whole.into(), end, ..Exchange::default() };
        let mut connection = Connection { exchanges: vec![exchange], ..Connection::default() };
        let finding = judge(&Evidence::of_last(&connection));
        assert!(!finding.explanation.contains(char::is_control));

        recorder.unwrap().keep_in(&mut connection.exchanges[0], &scrubber);
        let stored = serde_json::to_string(&[connection]).unwrap();
        assert!(!stored.contains(KEY) && !serde_json::to_string(&finding).unwrap().contains(KEY));
        let record = serde_json::from_str(RECORD).unwrap();
        let explanation = Explanation::new(record, &parse_traces(&stored).unwrap(), &[], None).unwrap();
        assert_eq!(
            (explanation.finding.outcome, explanation.finding.blame),
            (finding.outcome, finding.blame)
        );
        let mut lines = explanation.response.iter().flat_map(|response| &response.lines);
        assert!(!lines.any(|line| line.text.contains(char::is_control)));
    }
});

const KEY: &str = "sk-secret-0123";
const RECORD: &str =
    r#"{"schema":1,"id":"a","target":"t","started_at":"2027-01-01T00:00:00Z","outcome":"empty"}"#;
