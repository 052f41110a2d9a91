//! The grader of answers, the scrubber, and pasted URL paths.
#![no_main]

use probe_core::model::{Api, Count, Grade};
use probe_core::response::Expectation;
use probe_core::text::Scrubber;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if Expectation::Count(Count::from_random(0)).grade(text) == Grade::Whole {
        assert!((100..140).all(|number| text.contains(&number.to_string())));
    }

    let mut scrubber = Scrubber::default();
    scrubber.add(KEY);
    for clean in [scrubber.clean(text, 20), scrubber.clean_tail(text, 20)] {
        assert!(
            !clean.contains(&KEY[..10]) && !clean.contains(char::is_control) && clean.chars().count() <= 21
        );
    }

    for api in [Api::OpenaiChat, Api::OpenaiResponses, Api::Anthropic, Api::Gemini] {
        let path = api.dialect().path(text, "m");
        assert_eq!((Api::of_endpoint(&path), &api.dialect().path(&path, "m")), (Some(api), &path));
    }
});

const KEY: &str = "sk-secret-0123";
