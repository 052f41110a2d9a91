//! What is asked of each API, and the parts of their answers that only one of them has.

use std::sync::{Arc, Mutex};

use probe_lab::answer::{data, named};
use probe_lab::{Answer, Request, Script};
use serde_json::json;

use crate::support::{KEY, Rig, at_once, quick};

fn request(path: &str, args: &[&str], prepare: impl Fn(&Rig)) -> Request {
    let seen = Arc::new(Mutex::new(None));
    let rig = Rig::raw(quick(), {
        let seen = seen.clone();
        move |request| at_once(&Answer::to(seen.lock().unwrap().insert(request.clone())))
    });
    prepare(&rig);
    rig.probe_url(&(rig.lab.url() + path), args).completed();
    seen.lock().unwrap().take().unwrap()
}

#[test]
fn each_api_gets_its_path_key_and_cap() {
    let bearer = format!("Bearer {KEY}");
    for (api, path, key_header, key, cap) in [
        ("openai-chat", "/p/v1/chat/completions", "authorization", &bearer[..], "/max_tokens"),
        ("openai-responses", "/p/v1/responses", "authorization", &bearer, "/max_output_tokens"),
        ("anthropic", "/p/v1/messages", "x-api-key", KEY, "/max_tokens"),
        (
            "gemini",
            "/p/v1beta/models/m:streamGenerateContent?alt=sse",
            "x-goog-api-key",
            KEY,
            "/generationConfig/maxOutputTokens",
        ),
    ] {
        let request = request("/p/", &["--api", api, "--max-tokens", "777"], |_| {});
        assert_eq!((&request.path[..], request.header(key_header)), (path, Some(key)));
        assert_eq!(request.body.pointer(cap), Some(&json!(777)));
        assert_eq!(request.header("accept-encoding"), Some("gzip, deflate"));
        assert_eq!(request.header("anthropic-version").is_some(), api == "anthropic");
    }
}

#[test]
fn a_whole_endpoint_needs_no_api_flag() {
    assert_eq!(request("/v1/messages", &[], |_| {}).header("x-api-key"), Some(KEY));
}

#[test]
fn azure_takes_its_query_key_header_and_extra_fields() {
    let args =
        ["--key-header", "api-key", "-H", "x-team: sre", "--body", r#"{"seed": 7, "stream_options": null}"#];
    let request = request("/openai/deployments/d?api-version=2024-10-21", &args, |_| {});
    assert_eq!(request.path, "/openai/deployments/d/chat/completions?api-version=2024-10-21");
    assert_eq!(
        ["api-key", "authorization", "x-team"].map(|name| request.header(name)),
        [Some(KEY), None, Some("sre")]
    );
    assert_eq!((&request.body["seed"], request.body.get("stream_options")), (&json!(7), None));
}

#[test]
fn files_saved_on_windows_give_the_same_request() {
    let prompt = "Résumé\n".repeat(200_000);
    let request = request("", &["--prompt-file", "prompt.txt", "--key-file", "key.txt"], |rig| {
        rig.write("prompt.txt", format!("\u{feff}{}", prompt.replace('\n', "\r\n")));
        rig.write("key.txt", "\u{feff}file-key \r\n");
        rig.write("ca.pem", format!("\u{feff}{}", rig.lab.pki.ca.replace('\n', "\r\n")));
    });
    assert!(request.prompt() == prompt);
    assert_eq!(request.header("authorization"), Some("Bearer file-key"));
}

#[test]
fn the_default_cap_works_whichever_name_the_server_refuses() {
    for refused in ["max_tokens", "max_completion_tokens"] {
        let rig = Rig::raw(quick(), move |request| match request.body.get(refused) {
            Some(_) => Script::json(
                400,
                &json!({"error": {"message": format!("Unsupported parameter: '{refused}'")}}),
            ),
            None => at_once(&Answer::to(request)),
        });
        let records = rig.check(&["--json", "--count", "3"]).records();
        records.iter().for_each(|record| _ = record.completed().count("attempts", 1));
        assert_eq!(
            (records.len(), rig.lab.relay.requests()),
            (3, if refused == "max_tokens" { 4 } else { 3 })
        );
    }
}

#[test]
fn reasoning_and_tool_calls_are_read_in_every_api() {
    let events = |answer: &Answer, path: &str| match path {
        "/v1/responses" => {
            let mut events = answer.call("f", &json!({"a": 1}));
            events.insert(1, named(json!({"type": "response.reasoning_summary_text.delta", "delta": "hm"})));
            events.concat()
        }
        "/v1/messages" => {
            let mut events = answer.call("f", &json!({"a": 1}));
            events[1..].iter_mut().for_each(|event| *event = event.replace("\"index\":0", "\"index\":1"));
            let block = json!({"type": "thinking", "thinking": "hm"});
            events
                .insert(1, named(json!({"type": "content_block_start", "index": 0, "content_block": block})));
            events.concat()
        }
        _ => {
            [json!({"text": "hm", "thought": true}), json!({"functionCall": {"name": "f", "args": {}}})]
                .map(|part| data(&json!({"candidates": [{"content": {"parts": [part]}}]})))
                .concat()
                + &answer.closing_after(0)
        }
    };
    let rig =
        Rig::raw(quick(), move |request| Script::stream().send(events(&Answer::to(request), &request.path)));
    for (api, opening) in [("openai-responses", 1), ("anthropic", 1), ("gemini", 0)] {
        let record = rig.probe(&["--api", api, "--frames", "--prompt", "hi"]);
        record
            .completed()
            .is(&format!("frames.{opening}.kind"), "reasoning")
            .is(&format!("frames.{}.kind", opening + 1), "tool")
            .null(&["timing_ms.first_text"]);
    }
}

#[test]
fn our_own_cap_is_recognised_in_every_api() {
    let rig = Rig::new(quick(), |answer| {
        let closing =
            answer.closing_after(40).replace("end_turn", "max_tokens").replace("STOP", "MAX_TOKENS");
        let incomplete = r#""incomplete_details":{"reason":"max_output_tokens"},"status":"incomplete""#;
        let closing = closing
            .replace(r#""status":"completed","usage""#, &format!("{incomplete},\"usage\""))
            .replace(".completed", ".incomplete");
        answer.begin().send(answer.frames[..40].concat()).send(closing)
    });
    for api in ["openai-responses", "anthropic", "gemini"] {
        rig.probe(&["--api", api, "--max-tokens", "40"]).completed().has("quirks", "token cap");
        rig.probe(&["--api", api])
            .ended("truncated", "middleware")
            .has("explanation", "claims a token limit");
    }
}
