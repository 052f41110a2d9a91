//! The order and shape of events: what the SDKs cannot read, and what real providers send.

use probe_lab::answer::{DONE, data, named};

use super::*;

fn whole(asked: &Asked) -> String {
    asked.stream(numbers(200..240), claim("stop", 80))
}

fn without(stream: &str, event: &str) -> String {
    let kept: String = stream.split_inclusive("\n\n").filter(|one| !one.contains(event)).collect();
    assert!(kept.len() < stream.len());
    kept
}

/// A stream that is one call, with this taken out of its JSON.
fn calling(asked: &Asked, change: impl Fn(&str) -> String) -> Finding {
    asked.judge(&change(&asked.answer(Vec::new()).call("read_file", &json!({"path": "a.txt"})).concat()))
}

#[test]
fn anthropic_events_with_no_names_are_malformed() {
    let asked = asked(Api::Anthropic);
    let unnamed = |which: &str| -> String {
        whole(&asked)
            .split_inclusive('\n')
            .filter(|line| !line.starts_with(&format!("event: {which}")))
            .collect()
    };
    for which in ["", "content_block_delta", "message_start"] {
        let finding = asked.judge(&unnamed(which));
        assert_verdict!(finding, "malformed middleware");
        assert_eq!(finding.parse_success, Some(false));
    }
    let finding = asked.judge(&unnamed("message_stop"));
    assert_verdict!(finding, "completed");
    assert!(finding.quirks[0].contains("event:"));
}

#[test]
fn a_list_that_the_sdk_does_not_give_as_text_is_no_answer() {
    let (anthropic, chat) = (asked(Api::Anthropic), asked(Api::OpenaiChat));
    for (own, other) in
        [("event: content_block_delta", "event: ping"), ("\"type\":\"text_delta\"", "\"x\":1")]
    {
        assert_verdict!(anthropic.judge(&whole(&anthropic).replace(own, other)), "malformed middleware");
    }
    assert_verdict!(chat.judge(&whole(&chat).replace("\"content\"", "\"refusal\"")), "wrong_answer unknown");
}

#[test]
fn an_order_that_the_streaming_helper_cannot_read_is_malformed() {
    for (api, event) in [
        (Api::Anthropic, "message_start"),
        (Api::Anthropic, "content_block_start"),
        (Api::OpenaiResponses, "response.created"),
        (Api::OpenaiResponses, "output_item.added"),
        (Api::OpenaiResponses, "content_part.added"),
    ] {
        let finding = asked(api).judge(&without(&whole(&asked(api)), event));
        assert_verdict!(finding, "malformed middleware");
        assert_eq!(
            (finding.sdk_raises, finding.sdk_raises_in),
            (Some(true), Some(SdkUse::Helper)),
            "{event}"
        );
    }
}

#[test]
fn an_order_that_the_helper_survives_is_a_quirk() {
    let asked = asked(Api::Anthropic);
    let answer = asked.answer(numbers(200..240));
    let start = answer.opening.split_inclusive("\n\n").next().unwrap();
    let finding = asked.judge(&[&answer.opening, &answer.frames.concat(), start, &answer.closing()].concat());
    assert_verdict!(finding, "completed");
    assert_eq!((finding.sdk_raises, finding.quirks.len()), (Some(false), 1));
}

#[test]
fn a_comment_after_an_id_makes_the_openai_sdk_raise() {
    for asked in [asked(Api::OpenaiChat), asked(Api::OpenaiResponses)] {
        let raises = |id: &str, ping: &str| {
            let stream = whole(&asked).replace("data: ", &format!("{id}data: "));
            asked.judge(&stream.replacen("\n\n", &format!("\n\n{ping}"), 1)).sdk_raises
        };
        assert_eq!(raises("id: 7\n", ": ping\n\n"), Some(true));
        assert_eq!(
            [raises("id: 7\n", ""), raises("", ": ping\n\n"), raises("id:\n", ": ping\n\n")],
            [Some(false); 3]
        );
    }
}

#[test]
fn a_tool_call_that_cannot_be_sent_back_is_malformed() {
    for asked in all_apis() {
        assert_verdict!(calling(&asked, |call| call.replace("read_file", "")), "malformed middleware");
        if asked.api != Api::Gemini {
            assert_verdict!(calling(&asked, |call| call.replace("call_1", "")), "malformed middleware");
            assert_verdict!(calling(&asked, |call| call.replace("\\\":", "\\\"")), "malformed middleware");
        }
    }
    let untyped = calling(&asked(Api::OpenaiChat), |call| call.replace("\"type\":\"function\"", "\"x\":1"));
    assert_verdict!(untyped, "malformed middleware");
}

#[test]
fn a_tool_call_is_an_answer_unless_the_count_was_asked_for_with_no_tool_offered() {
    for asked in all_apis() {
        let mut count = Count::from_random(100);
        count.offers_tools = true;
        assert_verdict!(calling(&asked, str::to_owned), "wrong_answer unknown");
        assert_verdict!(
            calling(&Asked { expectation: Expectation::Count(count), ..asked }, str::to_owned),
            "completed"
        );
    }
}

#[test]
fn expect_sees_tool_names_and_arguments() {
    for asked in all_apis() {
        for pattern in ["^read_file$", r"a\.txt", "read_file.*path"] {
            assert_verdict!(calling(&asked.clone().expecting(pattern), str::to_owned), "completed");
        }
        assert_verdict!(calling(&asked.expecting("write_file"), str::to_owned), "wrong_answer unknown");
    }
}

#[test]
fn output_in_an_opening_event_or_a_built_in_tools_item_is_a_first_token() {
    let call = json!({"type": "tool_use", "id": "t", "name": "roll", "input": {"sides": 6}});
    let message = json!({"content": [call], "stop_reason": "tool_use", "usage": {"output_tokens": 9}});
    let anthropic =
        named(json!({"type": "message_start", "message": message})) + &named(json!({"type": "message_stop"}));
    let item = json!({"type": "local_shell_call", "id": "i", "call_id": "c"});
    let responses = [
        json!({"type": "response.created", "response": {"id": "r", "output": []}}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": "r", "status": "completed", "output": [item]}}),
    ];
    let code = json!({"content": {"parts": [{"executableCode": {"code": "1"}}]}, "finishReason": "STOP"});
    for (api, body) in [
        (Api::Anthropic, anthropic),
        (Api::OpenaiResponses, responses.map(named).concat()),
        (Api::Gemini, data(&json!({"candidates": [code]}))),
    ] {
        let finding = asked(api).own_prompt().judge(&body);
        assert_verdict!(finding, "completed");
        assert_eq!((finding.timing_ms.first_token, finding.sdk_raises), (Some(100.0), Some(false)));
    }
}

#[test]
fn text_that_comes_as_a_json_number_is_read_with_a_quirk() {
    let asked = asked(Api::OpenaiChat);
    let body = edit(&whole(&asked), |event| {
        if let Some(content) = event.pointer_mut("/choices/0/delta/content")
            && let Ok(number) = content.as_str().unwrap().trim().parse::<u32>()
        {
            *content = number.into();
        }
    });
    let finding = asked.judge(&body);
    assert_verdict!(finding, "completed");
    assert!(finding.quirks[0].contains("JSON number"));
}

#[test]
fn unseen_reasoning_is_read_from_usage_and_kept_out_of_the_speed() {
    for asked in all_apis() {
        let answer = asked.answer(numbers(200..240));
        let mut pieces = vec![(0.0, answer.opening.clone())];
        pieces.extend((0..).zip(&answer.frames).map(|(n, frame)| (f64::from(n) * 20.0, frame.clone())));
        pieces.push((780.0, asked.closing(&answer, Claim { reasoning: Some(200), ..claim("stop", 240) })));
        let tokens = judge(&asked.timed(&pieces)).tokens;
        assert_eq!((tokens.output, tokens.reasoning, tokens.per_second), (Some(240), Some(200), Some(50.0)));
    }
}

#[test]
fn usage_is_found_wherever_a_provider_puts_it() {
    let asked = asked(Api::OpenaiChat);
    let answer = asked.answer(numbers(200..240));
    let usage = json!({"prompt_tokens": 31, "completion_tokens": 87});
    for last in [
        json!({"x_groq": {"usage": usage}}),
        json!({"choices": [{"usage": usage}]}),
        json!({"usage": {"input_tokens": 31, "output_tokens": 87}}),
        json!({"timings": {"prompt_n": 31, "predicted_n": 87}}),
    ] {
        let tokens = asked.judge(&(answer.frames.concat() + &data(&last) + DONE)).tokens;
        assert_eq!((tokens.prompt, tokens.output), (Some(31), Some(87)), "{last}");
    }
}
