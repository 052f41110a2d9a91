//! Real LiteLLM and Ollama. `cargo xtask interop` installs them and runs these.

use probe_lab::workloads::{arguments, calling, reading, tool_name};
use probe_lab::{Answer, Server, Setup, ms};
use serde_json::{Value, json};

use crate::support::servers::{Daemon, FRONT_PORT, front_url, nginx_at};
use crate::support::{AGENT, KEY, Record, Rig};

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run `cargo xtask interop`"))
}

fn probe(rig: &Rig, port: u16, model: &str, api: &str, args: &[&str]) -> Record {
    let url = format!("http://{}:{port}", rig.lab.address.ip());
    let record = rig
        .run(
            rig.command(AGENT)
                .args(["check", &url, "--json", "--model", model, "--api", api])
                .args(["--key-env", "OPENAI_API_KEY"])
                .args(args),
        )
        .record();
    println!("{model} on {api}: {}, {}", record["outcome"], record["explanation"]);
    record
}

#[test]
#[ignore = "run by cargo xtask interop"]
fn litellm_passes_healthy_streams_and_its_forged_ending_is_caught() {
    let setup = Setup { server: Server { plaintext: true, ..Server::default() }, ..Setup::default() };
    let rig = Rig::raw(setup, |request| {
        // LiteLLM turns some texts into lists of parts, and asks again in its own words.
        let text = |message: &Value| match &message["content"] {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            content => content.as_str().unwrap_or("").to_owned(),
        };
        let (messages, has_tools) =
            (request.body["messages"].as_array().unwrap(), request.body.get("tools").is_some());
        let mut plain = request.clone();
        plain.body["messages"] = json!([{"content": text(&messages[0])}]);
        let answer = Answer::to(&plain);
        match messages.iter().find(|message| message["role"] == "tool") {
            _ if request.body["model"] == "dying" => answer.begin().paced(&answer.frames[..40], ms(10)),
            Some(result) => Answer::counting(request, &text(result)).paced(ms(2)),
            None if has_tools => calling(&plain, tool_name(request), &arguments(&plain), ms(10)),
            None => reading(&plain, plain.prompt(), ms(2)),
        }
    });
    let models = ["healthy", "dying"].map(|name| {
        format!("- {{model_name: {name}, litellm_params: {{model: hosted_vllm/{name}, api_base: 'http://127.0.0.1:8443/v1', api_key: x}}}}\n")
    });
    let config = rig.write("litellm.yaml", format!("model_list:\n{}", models.concat()));
    let mut command = rig.command(variable("LITELLM"));
    command
        .envs([("LITELLM_LOCAL_MODEL_COST_MAP", "True"), ("LITELLM_MASTER_KEY", KEY)])
        .env("HOME", rig.dir.path());
    let _litellm =
        Daemon::listening(&rig, &rig.lab.server, "litellm", 4000, command.arg("--config").arg(config));

    for api in ["openai-chat", "openai-responses", "anthropic", "gemini"] {
        for workload in ["count", "long", "context", "tool"] {
            probe(&rig, 4000, "healthy", api, &["--workload", workload]).completed().is("clock", "kernel");
        }
        probe(&rig, 4000, "healthy", api, &["--reuse-after", "1s"]).completed().is("connection.reused", true);
    }
    probe(&rig, 4000, "dying", "openai-chat", &[]).ended("truncated", "middleware");
}

#[test]
#[ignore = "run by cargo xtask interop"]
fn ollama_streams_a_real_model_on_three_apis_and_is_buffered_only_behind_nginx() {
    let rig = Rig::new(Setup::default(), crate::support::at_once);
    let ollama = |host: &str| {
        let mut command = rig.command(variable("OLLAMA"));
        command.env("HOME", rig.dir.path()).envs([("OLLAMA_HOST", host), ("OLLAMA_NO_CLOUD", "1")]);
        command
    };
    let _server =
        Daemon::listening(&rig, &rig.lab.server, "ollama", 11434, ollama("0.0.0.0:11434").arg("serve"));
    let template = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n";
    rig.write(
        "Modelfile",
        format!("FROM {}\nTEMPLATE \"\"\"{template}\"\"\"\n", variable("OLLAMA_MODEL_DIR")),
    );
    let created = rig.run(ollama(&format!("{}:11434", rig.lab.address.ip())).args(["create", "smol"]));
    assert_eq!(created.code, 0, "{created:?}");

    // This model cannot count. The first prompt runs into our cap; the second can end by itself.
    for api in ["openai-chat", "openai-responses", "anthropic"] {
        for (prompt, cap) in [("Tell a long story about a lighthouse.", "30"), ("Say hello.", "300")] {
            let record = probe(&rig, 11434, "smol", api, &["--prompt", prompt, "--max-tokens", cap]);
            record.completed().is("tokens.counted_by", "usage").is("parse_success", true);
        }
    }

    let story = ["--prompt", "Tell a long story about a lighthouse.", "--max-tokens", "200"];
    let _nginx = nginx_at(&rig, FRONT_PORT, ([127, 0, 0, 1], 11434).into(), "", "");
    probe(&rig, 11434, "smol", "openai-chat", &story)
        .completed()
        .is("buffered", false)
        .is("first_token_source", "server");
    let mut check = rig.command(AGENT);
    check.args(["check", &front_url(&rig), "--json", "--model", "smol", "--no-key", "--ca-file", "ca.pem"]);
    let proxied = rig.run(check.args(story)).record();
    println!("through nginx: {} {}", proxied["explanation"], proxied["first_token_split_ms"]);
    proxied.completed().is("buffered", true);
}
