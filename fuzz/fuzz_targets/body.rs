//! SSE, the four dialects and the error shapes: any split gives the same facts, and any facts can be judged.
#![no_main]

use probe_core::api::Api;
use probe_core::judge::judge;
use probe_core::reply::{Count, Expectation, Reader, Reply, read_error_body};
use probe_core::text::Scrubber;
use probe_core::trace::{End, Ending, Head, Mark, Trace};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, body @ ..] = input else { return };
    let api = [Api::OpenaiChat, Api::OpenaiResponses, Api::Anthropic, Api::Gemini][usize::from(choice % 4)];
    let mut scrubber = Scrubber::default();
    scrubber.add(KEY);
    let read = |size: usize| -> Reply {
        let mut reader = Reader::new(api, &scrubber);
        let _ = body.chunks(size).try_for_each(|piece| reader.feed(piece, Mark::default()).map(drop));
        reader.finish(&Expectation::Count(Count::from_random(0)))
    };
    let whole = read(usize::MAX);
    if whole.broken.as_ref().is_none_or(|broken| !broken.contains("nested")) {
        assert_eq!(whole, read(usize::from(choice / 4) + 1));
    }

    for (status, reply) in [(200, whole), (403, read_error_body(body, &scrubber))] {
        let head =
            Head { status, version: String::new(), headers: Default::default(), mark: Mark::default() };
        let end = End { how: Ending::BodyEnd, ..End::default() };
        let trace = Trace { head: Some(head), reply, end, ..Trace::default() };
        let finding = judge(&trace);
        assert!(!finding.explanation.contains(char::is_control));
        assert!(!serde_json::to_string(&(finding, trace)).unwrap().contains(KEY));
    }
});

const KEY: &str = "sk-secret-0123";
