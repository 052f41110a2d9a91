//! CPU for each frame, over TLS on loopback.

use std::process::Command;
use std::time::Duration;

use probe_core::stats::{median, percentile, sorted};
use probe_lab::{Answer, Lab, Relay, Request, Script, Server, Step, ms};

use crate::support::{AGENT, Record, Rig, Turn, quick, sdk_streams};
use crate::usage::{Usage, measure};
use crate::{Goal, figure};

/// A relay in the client's own namespace.
pub struct Loopback {
    pub rig: Rig,
    pub url: String,
    _relay: Relay,
}

impl Loopback {
    pub fn new(http2: bool, script: fn(&Request) -> Script) -> Self {
        let rig = Rig::of(Turn::alone(), Lab::start(quick(), script));
        let server = Server { heavy: true, http2, ..Server::default() };
        let relay = rig
            .lab
            .client
            .run(|| Relay::start(([127, 0, 0, 1], 0).into(), server, &rig.lab.pki, Vec::new(), script))
            .unwrap();
        Self { rig, url: format!("https://{}", relay.address), _relay: relay }
    }

    fn agent(&self, model: &str, streams: usize) -> Command {
        let mut command = self.rig.command(AGENT);
        command.args([
            "check",
            &self.url,
            "--json",
            "--key-env",
            "OPENAI_API_KEY",
            "--prompt",
            "hi",
            "--ca-file",
            "ca.pem",
            "--connect-timeout",
            "60s",
        ]);
        command.args(["--model", model, "--concurrency", &streams.to_string()]);
        command
    }

    /// Microseconds for each frame beyond the first, so that starting up and connecting do not count.
    fn per_frame(
        &self,
        streams: usize,
        frames: usize,
        gap_ms: u64,
        client: impl Fn(&str, usize) -> Command,
    ) -> (f64, Usage) {
        let run = |frames: usize| measure(&self.rig, &mut client(&format!("{frames}x{gap_ms}"), streams));
        let (short, long) = (run(1), run(frames + 1));
        (long.cpu.saturating_sub(short.cpu).as_secs_f64() * 1e6 / (streams * frames) as f64, long)
    }
}

/// The model's name says what to send: `500x10` is 500 frames, 10 ms apart. Each stream has a phase of its own.
pub fn as_named(request: &Request) -> Script {
    let (frames, gap) = request.body["model"].as_str().unwrap().split_once('x').unwrap();
    let (frames, gap): (usize, Duration) = (frames.parse().unwrap(), ms(gap.parse().unwrap()));
    let answer = Answer::of(request, vec![" word".into()]);
    let mut script = answer.begin().wait(gap.mul_f64(fastrand::f64()));
    script.steps.extend(
        std::iter::repeat_n([Step::Send(answer.frames[0].clone().into()), Step::Wait(gap)], frames).flatten(),
    );
    script.send(answer.closing_after(frames))
}

pub fn against_others() {
    let bench = Loopback::new(false, as_named);
    let (rig, url) = (&bench.rig, &bench.url);
    let curl = |model: &str, streams: usize| {
        let mut command = rig.command("curl");
        command.args([
            "-sSN",
            "--parallel",
            "--parallel-immediate",
            "--parallel-max",
            "300",
            "--cacert",
            "ca.pem",
            "--json",
        ]);
        command.arg(format!(r#"{{"model": "{model}", "stream": true}}"#));
        (0..streams)
            .for_each(|_| _ = command.args([&format!("{url}/v1/chat/completions"), "-o", "/dev/null"]));
        command
    };
    let sdk = |model: &str, streams: usize| {
        let mut command = sdk_streams(rig, url);
        command.args([model, &streams.to_string()]);
        command
    };
    let aiperf = |model: &str, streams: usize| {
        let mut command =
            rig.command(std::env::var("AIPERF").expect("AIPERF is not set: run `cargo xtask bench`"));
        command.args([
            "profile",
            "--url",
            url,
            "--model",
            model,
            "--endpoint-type",
            "chat",
            "--streaming",
            "--use-server-token-count",
        ]);
        command.args([
            "--tokenizer",
            TOKENIZER,
            "--ui",
            "none",
            "--no-gpu-telemetry",
            "--no-server-metrics",
            "--isl",
            "8",
        ]);
        command.args(["--concurrency", &streams.to_string(), "--request-count", &streams.to_string()]);
        command.env("SSL_CERT_FILE", rig.path("ca.pem")).env("HOME", rig.dir.path());
        command
    };

    let pairs = [(); 3].map(|()| {
        (
            bench.per_frame(50, 1000, 10, |model, streams| bench.agent(model, streams)).0,
            bench.per_frame(50, 1000, 10, curl).0,
        )
    });
    println!("50 streams of 100 frames a second; CPU for each frame:");
    figure("probe-agent, eBPF included", median(pairs.map(|pair| pair.0)).unwrap(), "µs", Goal::None);
    figure("curl -N --parallel", median(pairs.map(|pair| pair.1)).unwrap(), "µs", Goal::None);
    figure(
        "probe-agent over curl (median of 3 pairs; the aim is 0.5)",
        median(pairs.map(|(a, b)| a / b)).unwrap(),
        "×",
        Goal::AtMost(1.0),
    );
    if crate::option("only-curl").is_none() {
        figure("OpenAI Python SDK", bench.per_frame(50, 2000, 10, sdk).0, "µs", Goal::None);
        figure("aiperf", bench.per_frame(50, 2000, 10, aiperf).0, "µs", Goal::None);
    }
}

pub fn at_scale() {
    let bench = Loopback::new(false, as_named);
    let cost = |streams: usize, frames: usize| {
        bench.per_frame(streams, frames, 40, |model, streams| bench.agent(model, streams))
    };
    let ((few, _), (many, usage), (long, _)) = (cost(200, 250), cost(2000, 250), cost(200, 2500));
    let records: Vec<Record> =
        usage.stdout.lines().map(|line| Record(serde_json::from_str(line).unwrap())).collect();
    let all = |path: &str| sorted(records.iter().map(|record| record.number(path)));

    println!("Streams of 25 frames a second:");
    figure(
        "of 2,000 at once, those completed with kernel timing",
        records.iter().filter(|r| r["clock"] == "kernel").count() as f64,
        "",
        Goal::AtLeast(2000.0),
    );
    figure("their lost kernel events", all("tcp.lost_events").iter().sum(), "", Goal::AtMost(0.0));
    figure(
        "their frames a second, P5",
        percentile(&all("tokens.per_second"), 5).unwrap(),
        "",
        Goal::AtLeast(24.0),
    );
    figure("peak memory", usage.peak_mb, "MB", Goal::AtMost(200.0));
    figure("CPU for each frame, 200 streams of 250", few, "µs", Goal::None);
    figure("2,000 streams over 200", many / few, "×", Goal::AtMost(FLAT));
    figure("streams ten times as long over those", long / few, "×", Goal::AtMost(FLAT));
}

/// aiperf would download its own, and the lab has no route out.
const TOKENIZER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../benches/tokenizer");
/// The run-to-run noise of a CPU time here.
const FLAT: f64 = 1.25;
