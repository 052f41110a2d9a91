//! Frame gaps against a packet capture, on a saturated host.

use crate::support::capture::{even_relay, gap_error};
use crate::support::sdk_streams;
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
