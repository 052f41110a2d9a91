//! Frame gaps against a packet capture, on a saturated host.

use probe_core::stats::median;
use probe_lab::{Answer, Conditions, Lab, Server, Setup, ms};
use serde_json::Value;

use crate::support::capture::{even_relay, gap_error};
use crate::support::{Record, Rig, Turn, sdk_streams};
use crate::{Goal, figure};

pub fn run() {
    let rig = even_relay(2000);
    let ours = gap_error(&rig, || rig.probe(&["--frames", "--prompt", "hi"]).arrivals());
    let sdk = gap_error(&rig, || {
        let run = rig.run(sdk_streams(&rig, &rig.lab.url()).args(["m", "1"]));
        serde_json::from_str::<Vec<Vec<f64>>>(&run.stdout).unwrap().remove(0)
    });
    figure("probe-agent: P99 error of 2,000 gaps", ours, "ms", Goal::AtMost(0.1));
    figure("OpenAI Python SDK: the same", sdk, "ms", Goal::None);
    figure("how many times closer the agent is", sdk / ours, "×", Goal::AtLeast(50.0));
}

/// With 40 streams the agent coalesces its reads, unless one of them is too fast for that, or for its round trip.
pub fn coalescing() {
    for (nagle, delay_ms) in [(false, 0), (true, 0), (true, 15)] {
        let setup = Setup {
            link: Conditions { delay: ms(delay_ms), ..Conditions::default() },
            server: Server { nagle, ..Server::default() },
            ..Setup::default()
        };
        // Two runs alike differ by as much as the bound, so the streams of several pairs are taken together.
        let (mut eager, mut coalescing) = (Vec::new(), Vec::new());
        for _ in 0..PAIRS {
            let rig = Rig::of(
                Turn::alone(),
                Lab::start(setup, |request| {
                    let (frames, gap) = if request.number == 0 { (1100, 4) } else { (400, 10) };
                    Answer::of(request, vec!["x".into(); frames]).paced(ms(gap))
                }),
            );
            for records in [&mut eager, &mut coalescing] {
                let run = rig.check(&["--json", "--frames", "--prompt", "hi", "--concurrency", "40"]);
                records.extend(run.records().into_iter().filter(|record| record["tokens.output"] == 400));
            }
        }
        let typical = |records: &[Record], path: &str| {
            median(records.iter().map(|record| record.number(path))).unwrap()
        };
        let of_frames = |part: fn(&Value) -> Option<f64>| {
            let frames = coalescing.iter().flat_map(|record| record["frames"].as_array().unwrap());
            median(frames.filter(|frame| frame["kind"] == "text").map(|frame| part(frame).unwrap())).unwrap()
        };
        let wait = of_frames(|frame| Some(frame["read_ms"].as_f64()? - frame["arrived_ms"].as_f64()?));
        let verdicts = |records: &[Record]| {
            records.iter().filter(|record| record["buffered"] == true).count() as f64 / records.len() as f64
        };

        println!("100 frames a second, Nagle {}, RTT {} ms:", if nagle { "on" } else { "off" }, 2 * delay_ms);
        figure("  a frame's wait to be read while coalescing, median", wait, "ms", Goal::None);
        figure(
            "  the part of it that counts as local",
            of_frames(|frame| frame["local_ms"].as_f64()),
            "ms",
            Goal::AtMost(0.5),
        );
        let jitter = typical(&eager, "jitter_ms.total");
        figure("  jitter when reading at once", jitter, "ms", Goal::None);
        figure(
            "  its change when coalescing",
            (typical(&coalescing, "jitter_ms.total") - jitter).abs(),
            "ms",
            Goal::AtMost(TICK_NOISE_MS),
        );
        figure(
            "  the change in the share of streams called buffered",
            (verdicts(&coalescing) - verdicts(&eager)).abs(),
            "",
            Goal::AtMost(0.0),
        );
    }
}

const PAIRS: usize = 5;
/// What a 1 kHz sender clock adds to every part of jitter anyway.
const TICK_NOISE_MS: f64 = 0.41;
