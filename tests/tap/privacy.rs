//! Nothing that passes through the tap is kept.

use probe_lab::answer::data;
use probe_lab::{Answer, Script};
use serde_json::json;

use crate::support::agent::{Agent, exported};
use crate::support::tap::TAP_URL;
use crate::support::{KEY, Rig, quick};

const PROMPT: &str = "The merger with Zanzibar Holdings closes on Thursday";
const ANSWER: &str = "Quokkas will audit the ledger before anyone else";

#[test]
fn no_key_prompt_or_answer_reaches_the_history_the_log_the_metrics_or_a_page() {
    let rig = Rig::raw(quick(), |request| {
        let echo = format!(
            "bad request {} {} {}",
            request.header("authorization").unwrap(),
            request.path,
            request.prompt()
        );
        let answer = Answer::of(request, vec![ANSWER.into()]);
        let begun = answer.begin().header("location", &request.path).send(&answer.frames[0]);
        match request.number {
            0 => Script::json(400, &json!({"error": {"message": echo}})),
            1 => begun.send(data(&json!({"error": {"message": format!("{echo} after {ANSWER}")}}))),
            2 => begun.send(answer.frames[0].replace("}],", "")),
            3 => Script::response(200, "text/plain").send(ANSWER),
            4 => Script::response(502, "text/html").send(format!("<title>{echo}</title>")),
            _ => begun.send(answer.closing()),
        }
    });
    let config =
        format!("[history]\ntrace_sample = 1\n[[tap]]\nurl = '{}'\nca_file = 'ca.pem'\n", rig.lab.url());
    let agent = Agent::start(&rig, &config);
    let body = json!({"model": "m", "stream": true, "messages": [{"role": "user", "content": PROMPT}]});
    let mut curl = rig.command("curl");
    curl.args([
        "-so",
        "/dev/null",
        "--json",
        &body.to_string(),
        "-H",
        &format!("authorization: Bearer {KEY}"),
    ]);
    rig.run(curl.arg(format!("{TAP_URL}/v1/chat/completions?sig=Xq77wombatSig&n=[1-6]")));
    agent.reaches("probe_agent_stored_records_total", &[], 6.0);

    let pages = exported(&rig, "data")
        .into_iter()
        .map(|record| format!("/probes/{}", record["id"].as_str().unwrap()));
    let pages =
        pages.chain(["/", "/probes", "/report", "/metrics"].map(String::from)).map(|path| agent.get(&path).1);
    let stored = rig.agent(&["export", "--data-dir", "data", "--traces"]).stdout;
    assert!(stored.contains("bad request") && stored.contains("exchanges"), "{stored}");
    for text in pages.chain([stored, std::fs::read_to_string(rig.path("agent.log")).unwrap()]) {
        for secret in [&KEY[8..], "Zanzibar", "merger", "Quokkas", "ledger", "wombat"] {
            assert!(!text.contains(secret), "{secret} in {text}");
        }
    }
}
