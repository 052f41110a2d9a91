//! What the tap costs, beside nginx and LiteLLM as the same proxy: plain HTTP from the client, and TLS to the relay.

use std::time::Duration;

use probe_core::model::{Connection, Time};
use probe_core::response::Evidence;
use probe_core::stats::{median, percentile, sorted};
use probe_core::verdict::Judge;
use std::collections::BTreeMap;

use crate::cost::{Loopback, as_named};
use crate::support::servers::Daemon;
use crate::support::tap::{TAP_URL, Tap};
use crate::support::{AGENT, KEY, Record, Rig, memory_mb};
use crate::usage::{count_ebpf_time, programs};
use crate::{Goal, figure};

pub fn run() {
    let bench = Loopback::new(false, as_named);
    let (rig, _counting) = (&bench.rig, count_ebpf_time());
    let (tap, nginx) = (Tap::to(rig, &bench.url, &[]), nginx(rig, &bench.url));
    let (tap_pid, nginx_url) = (tap.daemon.0.id(), format!("http://127.0.0.1:{NGINX_PORT}"));

    let pairs = [(); 3]
        .map(|()| (per_frame(rig, TAP_URL, tap_pid, 50), per_frame(rig, &nginx_url, nginx.0.id(), 50)));
    let ours = median(pairs.map(|pair| pair.0)).unwrap();
    println!("50 streams of 100 frames a second; CPU for each frame:");
    figure("the tap, eBPF and judging included", ours, "µs", Goal::None);
    figure("nginx", median(pairs.map(|pair| pair.1)).unwrap(), "µs", Goal::None);
    figure(
        "the tap over nginx (median of 3 pairs)",
        median(pairs.map(|(a, b)| a / b)).unwrap(),
        "×",
        Goal::AtMost(1.0),
    );
    if let Ok(program) = std::env::var("LITELLM") {
        let litellm = litellm(rig, &program, &bench.url);
        // It cannot keep up with more streams on one core.
        let theirs = per_frame(rig, "http://127.0.0.1:4000", litellm.0.id(), 5);
        figure("LiteLLM, on 5 streams", theirs, "µs", Goal::None);
        figure(
            "the tap over LiteLLM, on 5 streams",
            per_frame(rig, TAP_URL, tap_pid, 5) / theirs,
            "×",
            Goal::AtMost(0.1),
        );
    }

    drop(tap);

    let delays = added_delays(rig, &bench.url);
    figure(
        "from a frame's arrival at the tap to its arrival at the client, P50",
        percentile(&delays, 50).unwrap(),
        "ms",
        Goal::None,
    );
    figure("the same at P99", percentile(&delays, 99).unwrap(), "ms", Goal::AtMost(0.3));

    let tap = Tap::to(rig, &bench.url, &[]);
    streams(rig, TAP_URL, "250x100", 2000, &["--no-kernel"]);
    let records = tap.records(2000);
    let timed =
        records.iter().filter(|record| record["outcome"] == "completed" && record["clock"] == "kernel");
    figure(
        "of 2,000 streams at once, those completed with kernel timing",
        timed.count() as f64,
        "",
        Goal::AtLeast(2000.0),
    );
    let peak = memory_mb(&format!("/proc/{}/status", tap.daemon.0.id()), "VmHWM:").unwrap();
    figure("their peak memory", peak, "MB", Goal::None);
}

fn streams(rig: &Rig, origin: &str, model: &str, count: usize, args: &[&str]) -> Vec<Record> {
    let mut command = rig.command(AGENT);
    command.args([
        "check",
        origin,
        "--json",
        "--key-env",
        "OPENAI_API_KEY",
        "--prompt",
        "hi",
        "--connect-timeout",
        "60s",
    ]);
    let run = rig.run(command.args(["--model", model, "--concurrency", &count.to_string()]).args(args));
    assert_eq!(run.code, 0, "{:.2000}", run.stdout);
    run.records()
}

/// Microseconds for each frame beyond the first, so that connecting does not count.
fn per_frame(rig: &Rig, origin: &str, pid: u32, count: usize) -> f64 {
    let cost = |frames: usize| {
        let before = cpu(pid);
        streams(rig, origin, &format!("{frames}x10"), count, &["--no-kernel"]);
        std::thread::sleep(Duration::from_millis(500));
        cpu(pid) - before
    };
    let (_, short, long) = (cost(1), cost(1), cost(FRAMES + 1));
    long.saturating_sub(short).as_secs_f64() * 1e6 / (count * FRAMES) as f64
}

/// Of all its threads, and of its eBPF programs.
fn cpu(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let ran = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(ran.sum()) + programs(pid).values().map(|program| program.time).sum::<Duration>()
}

/// Both ends keep a trace with the kernel's times of each frame, on one clock.
fn added_delays(rig: &Rig, upstream: &str) -> Vec<f64> {
    let tap = Tap::to(rig, upstream, &["--data-dir", "tap"]);
    streams(rig, TAP_URL, "1000x10", 10, &["--data-dir", "client"]);
    tap.stop();
    let [at_tap, at_client] = ["tap", "client"].map(|folder| {
        let records = rig.agent(&["export", "--traces", "--data-dir", folder]).records();
        let arrivals = |record: &Record| {
            let trace: Connection = serde_json::from_value(record["traces"][0].clone()).unwrap();
            let evidence = Evidence::of_last(&trace);
            let judge = Judge::new(&evidence);
            let times: Vec<Time> =
                evidence.reading.content().map(|(_, frame)| judge.at(frame.mark)).collect();
            (record["http"]["request_ids"].to_string(), times)
        };
        records.iter().map(arrivals).collect::<BTreeMap<_, _>>()
    });
    sorted(
        at_tap.iter().flat_map(|(id, times)| {
            times.iter().zip(&at_client[id]).map(|(came, left)| left.ms_since(*came))
        }),
    )
}

fn nginx(rig: &Rig, upstream: &str) -> Daemon {
    let temp_paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path tmp;"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
         http {{ access_log off; {} server {{ listen 127.0.0.1:{NGINX_PORT};
           location / {{ proxy_pass {upstream}; proxy_buffering off; proxy_http_version 1.1; proxy_ssl_protocols TLSv1.3; }} }} }}",
        temp_paths.concat()
    );
    let mut command = rig.command("nginx");
    command.args(["-e", "stderr", "-p"]).arg(rig.dir.path()).arg("-c").arg(rig.write("nginx.conf", config));
    Daemon::listening(rig, &rig.lab.client, "nginx", NGINX_PORT, &mut command)
}

fn litellm(rig: &Rig, program: &str, upstream: &str) -> Daemon {
    let route = format!(
        "model_list:\n- {{model_name: '*', litellm_params: {{model: 'hosted_vllm/*', api_base: '{upstream}/v1', api_key: x}}}}\n"
    );
    let mut command = rig.command(program);
    command.envs([
        ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
        ("LITELLM_MASTER_KEY", KEY),
        ("SSL_CERT_FILE", "ca.pem"),
        ("REPEATED_STREAMING_CHUNK_LIMIT", "1000000"),
    ]);
    command.env("HOME", rig.dir.path()).arg("--config").arg(rig.write("litellm.yaml", route));
    Daemon::listening(rig, &rig.lab.client, "litellm", 4000, &mut command)
}

const NGINX_PORT: u16 = 8080;
const FRAMES: usize = 800;
