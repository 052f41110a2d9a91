//! Holds the record's `sdk_raises` to the real packages, under plain iteration and under their streaming helpers.

use std::sync::Arc;

use probe_lab::{Answer, Lab, Request, Script};
use serde_json::{Value, json};

use crate::field_cases::CASES;
use crate::support::{Rig, Turn, python, quick};

/// `cases` are each an API, and a name that the relay gets in `x-case`. Returns how many made an SDK raise.
fn assert_agreement(rig: &Rig, cases: &[(&str, String)]) -> usize {
    let mut command = rig.command(python());
    command.arg(rig.write("read.py", include_str!("python/read_streams.py"))).arg(rig.lab.url());
    let run = rig.run(
        command.env("SSL_CERT_FILE", "ca.pem").args(cases.iter().map(|(api, name)| format!("{api}:{name}"))),
    );
    let raised: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"));
    let raised_in =
        |name: &str| ["iteration", "helper"].into_iter().find(|how| raised[name][how].is_string());

    let disagreements = cases.iter().filter_map(|(api, name)| {
        let record = rig.probe(&[
            "--api",
            api,
            "--retries",
            "0",
            "--no-kernel",
            "--header",
            &format!("x-case: {name}"),
        ]);
        let (ours, theirs) = (json!([record["sdk_raises"], record["sdk_raises_in"]]), raised_in(name));
        (ours != json!([theirs.is_some(), theirs]))
            .then(|| format!("{name}: we say {ours}, the SDK {}", raised[name]))
    });
    let disagreements: Vec<String> = disagreements.collect();
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    cases.iter().filter_map(|(_, name)| raised_in(name)).count()
}

#[test]
fn the_record_says_exactly_when_the_official_sdk_raises() {
    let lab = Lab::start(quick(), |request| {
        let case = CASES.iter().find(|case| Some(case.name) == request.header("x-case")).unwrap();
        (case.script)(&Answer::to(request))
    });
    let cases: Vec<_> = CASES.iter().map(|case| (case.api, case.name.into())).collect();
    assert!(assert_agreement(&Rig::of(Turn::alone(), lab), &cases) > 30);
}

/// Each is a name and a body: the stream with one event dropped, doubled or moved, or one field taken out.
fn mutants(events: &[String]) -> Vec<(String, String)> {
    let mut all = Vec::new();
    for (at, event) in events.iter().enumerate() {
        let mut with = |name: String, instead: String, skipped: usize| {
            let rest = events.get(at + skipped..).unwrap_or_default().concat();
            all.push((format!("{name}-{at}"), events[..at].concat() + &instead + &rest));
        };
        with("drop".into(), String::new(), 1);
        with("double".into(), event.repeat(2), 1);
        with("swap".into(), events.get(at + 1).cloned().unwrap_or_default() + event, 2);
        let (head, data) = event.split_once("data: ").unwrap();
        for field in FIELDS {
            let (mut json, (parent, name)) =
                (serde_json::from_str::<Value>(data).unwrap_or_default(), field.rsplit_once('/').unwrap());
            if json
                .pointer_mut(parent)
                .and_then(Value::as_object_mut)
                .and_then(|fields| fields.remove(name))
                .is_some()
            {
                with(format!("no{field}"), format!("{head}data: {json}\n\n"), 1);
            }
        }
    }
    all
}

const FIELDS: &[&str] = &[
    "/choices",
    "/choices/0/delta",
    "/choices/0/delta/tool_calls/0/index",
    "/choices/0/index",
    "/content_block/text",
    "/content_index",
    "/index",
    "/item/call_id",
    "/message/content",
    "/message/usage",
    "/object",
    "/response/id",
    "/usage",
];

#[test]
fn the_record_follows_the_streaming_helpers_through_every_small_breach() {
    let mut bodies = Vec::new();
    for (api, path) in [
        ("openai-chat", "/"),
        ("openai-responses", "/responses"),
        ("anthropic", "/messages"),
        ("gemini", "GenerateContent"),
    ] {
        let request = Request {
            number: 0,
            path: path.into(),
            headers: Default::default(),
            bytes: Default::default(),
            body: json!({}),
        };
        let answer = Answer::of(&request, vec!["Hello".into()]);
        let text = answer.opening.clone() + &answer.frames.concat() + &answer.closing();
        let streams = [
            ("text", text.split_inclusive("\n\n").map(String::from).collect()),
            ("call", answer.call("f", &json!({"a": 1}))),
        ];
        for (kind, events) in streams {
            bodies.extend(
                mutants(&events).into_iter().map(|(name, body)| (api, format!("{api}-{kind}-{name}"), body)),
            );
        }
    }
    let cases: Vec<_> = bodies.iter().map(|(api, name, _)| (*api, name.clone())).collect();
    let bodies = Arc::new(bodies);
    let rig = Rig::raw(quick(), move |request| {
        Script::stream()
            .send(&bodies.iter().find(|(_, name, _)| Some(&name[..]) == request.header("x-case")).unwrap().2)
    });
    assert!((50..cases.len() - 50).contains(&assert_agreement(&rig, &cases)));
}
