//! A secret goes only where it was meant to, and comes back into nothing that we keep.

use std::sync::{Arc, Mutex};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use probe_lab::{Answer, Script};
use serde_json::json;

use crate::support::agent::{Agent, config, exported};
use crate::support::{AGENT, BASE_URL_VARIABLES, Rig, at_once, eventually, quick};

#[test]
fn a_providers_usual_variable_does_not_go_to_a_relay_unasked() {
    let rig = Rig::new(quick(), at_once);
    let agent = |base_url: &str, args: &[&str]| {
        rig.run(rig.command(AGENT).envs(BASE_URL_VARIABLES.map(|name| (name, base_url))).args(args))
    };
    let url = rig.lab.url();
    let check = ["check", &url, "--model", "m", "--ca-file", "ca.pem"];
    for (api, variable) in [
        ("openai-chat", "OPENAI"),
        ("openai-responses", "OPENAI"),
        ("anthropic", "ANTHROPIC"),
        ("gemini", "GEMINI"),
    ] {
        for base_url in ["", "https://other.test:8443", &url.replace("8443", "443")] {
            agent(base_url, &[&check[..], &["--api", api]].concat())
                .refuses(&format!("--key-env {variable}_API_KEY"));
        }
    }
    rig.write("agent.toml", format!("[[target]]\nname = 'a'\nurl = '{url}'\nmodel = 'm'\n"));
    agent("", &["run", "--config", "agent.toml"]).refuses("key_env = ");
    assert_eq!(rig.lab.relay.requests(), 0);

    assert_eq!(agent("", &[&check[..], &["--key-env", "OPENAI_API_KEY"]].concat()).code, 0);
    assert_eq!(agent(&format!("{url}/v1"), &check).code, 0);
}

#[test]
fn whatever_a_relay_echoes_of_the_request_stays_out_of_the_record_the_trace_and_the_page() {
    const SECRETS: [&str; 8] = [
        "C00K1E",
        "eyJhbGciOiJub25l",
        "tenant-7f3a91",
        "oauthc0de42",
        "Qm9n",
        "pathT0KEN99",
        "merger with Initech",
        "hunter22",
    ];
    let rig = Rig::raw(quick(), |request| {
        let header = |name: &str| request.header(name).unwrap();
        let decoded = percent_encoding::percent_decode_str(&request.path).decode_utf8_lossy();
        let cookie = header("cookie").split([';', '=']).nth(1).unwrap();
        let echo = match request.number / 3 {
            0 => format!("{} {decoded}", request.path),
            1 => format!("{cookie} {} {} hunter22", header("cookie"), header("x-jwt")),
            _ => request.body.to_string(),
        };
        match request.number % 3 {
            0 => Script::json(400, &json!({"error": {"message": echo}})),
            1 => Script::response(307, "text/plain")
                .header("location", &utf8_percent_encode(&echo, NON_ALPHANUMERIC).to_string()),
            _ => Script::stream().send(Answer::to(request).chunk(json!({}), format!("error {echo}").into())),
        }
    });
    let url = format!("{}/pathT0KEN99/v1?code=oauthc0de42&sig=Qm9n%2Fa%2Bb%3D", rig.lab.url());
    let args = [
        ["-H", "Cookie: s=C00K1E; theme=dark"],
        ["-H", "x-jwt: eyJhbGciOiJub25l.e30."],
        ["-H", "x-login: Basic bWU6aHVudGVyMjI="],
        ["--body", r#"{"metadata": {"account": "tenant-7f3a91"}}"#],
        ["--prompt", "Summarise the\n\"merger with Initech\" memo"],
        ["--data-dir", "data"],
        ["--count", "9"],
    ];
    let mut kept = rig.check_url(&url, &args.concat()).stdout;
    kept += &rig.agent(&["export", "--traces", "--data-dir", "data"]).stdout;
    for record in exported(&rig, "data") {
        record.has("explanation", "[redacted]");
        kept += &rig
            .agent(&["explain", record["id"].as_str().unwrap(), "--data-dir", "data", "--html", "page.html"])
            .stdout;
        kept += &std::fs::read_to_string(rig.path("page.html")).unwrap();
    }
    let kept = percent_encoding::percent_decode_str(&kept).decode_utf8_lossy();
    assert_eq!(
        SECRETS.into_iter().filter(|secret| kept.contains(secret)).collect::<Vec<_>>(),
        [""; 0],
        "{kept}"
    );
    assert_eq!(rig.lab.relay.requests(), 9);
}

#[test]
fn ordinary_words_among_the_users_values_change_no_verdict() {
    let rig = Rig::raw(quick(), |request| match request.number {
        0 => Script::json(503, &json!({"error": "No available channel"})).header("x-should-retry", "false"),
        _ => at_once(&Answer::to(request)),
    });
    let args = ["-H", "x-cache: false", "--body", r#"{"modalities": ["text"], "required": ["channel"]}"#];
    rig.probe(&args).ended("http_error", "account_pool").count("attempts", 1);
    rig.probe(&args).completed().count("quirks", 0);
}

#[test]
fn a_key_file_is_read_again_when_it_changes() {
    let seen = Arc::new(Mutex::new(String::new()));
    let rig = Rig::raw(quick(), {
        let seen = seen.clone();
        move |request| {
            let key = request.header("authorization").unwrap();
            key.clone_into(&mut seen.lock().unwrap());
            Script::json(500, &json!({"error": format!("cannot use {key}")}))
        }
    });
    rig.write("key", "first-k3y-0123\n");
    let _agent =
        Agent::start(&rig, &config(&rig, "", "interval = '50ms'\nretries = 0\nkey_file = 'key'", &["a"]));
    let is_sent = |key: &str| {
        let before = rig.lab.relay.requests();
        eventually(key, || {
            (rig.lab.relay.requests() > before + 2 && seen.lock().unwrap().ends_with(key)).then_some(())
        });
    };
    is_sent("first-k3y-0123");
    rig.write("key", "");
    is_sent("first-k3y-0123");
    rig.write("key", "second-k3y-4567");
    is_sent("second-k3y-4567");
    assert!(
        !rig.agent(&["export", "--data-dir", "data"])
            .shows("cannot use Bearer [redacted]")
            .stdout
            .contains("k3y")
    );
}
