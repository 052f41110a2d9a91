//! A report's time and memory, over 100,000 and 1,000,000 records.

use std::io::{BufWriter, Write};
use std::process::Stdio;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::support::{AGENT, Rig, Run, at_once, quick};
use crate::usage::measure;
use crate::{Goal, figure};

pub fn run() {
    let rig = Rig::new(quick(), at_once);
    let real = rig.probe(&[]).0;
    let [small, large] = [100_000, 1_000_000].map(|count| {
        let folder = count.to_string();
        fill(&rig, &folder, count, real.clone());
        let report = || {
            measure(
                &rig,
                rig.command(AGENT).args([
                    "report",
                    "--since",
                    "31d",
                    "--json",
                    "--html",
                    "page.html",
                    "--data-dir",
                    &folder,
                ]),
            )
        };
        let best = (0..3).map(|_| report()).min_by_key(|usage| usage.wall).unwrap();
        let targets = serde_json::from_str::<Value>(&best.stdout).unwrap()["targets"].take();
        let counted =
            |target: &Value| target["probes"].as_i64().unwrap() + target["excluded"].as_i64().unwrap();
        assert_eq!(targets.as_array().unwrap().iter().map(counted).sum::<i64>(), count);
        best
    });
    figure("100,000 records", small.wall.as_secs_f64(), "s", Goal::None);
    figure("1,000,000 records", large.wall.as_secs_f64(), "s", Goal::None);
    figure("the ratio of the two", large.wall.div_duration_f64(small.wall), "×", Goal::AtMost(12.0));
    figure("peak memory for 1,000,000", large.peak_mb, "MB", Goal::AtMost(300.0));
}

/// Thirty days of eight targets from three regions, with a bad hour now and then.
fn fill(rig: &Rig, folder: &str, count: i64, mut record: Value) {
    let mut import = rig
        .lab
        .client
        .spawn(rig.command(AGENT).args(["import", "-", "--data-dir", folder]).stdin(Stdio::piped()))
        .unwrap();
    let mut input = BufWriter::new(import.stdin.take().unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let (month, now) = (SignedDuration::from_hours(30 * 24), Timestamp::now());
    for n in 0..count {
        let at = now - month + month.mul_f64(n as f64 / count as f64);
        let failed = rng.u8(..100) == 0 || (at.as_second() / 3600 % 50 == n % 8 && rng.bool());
        record["id"] = format!("{:032x}", rng.u128(..)).into();
        (record["target"], record["baseline"]) =
            (format!("relay-{}", n % 8).into(), (n % 8 > 0).then_some("relay-0").into());
        (record["region"], record["started_at"]) =
            (format!("region-{}", n / 8 % 3).into(), at.to_string().into());
        record["timing_ms"]["first_token"] = (f64::from(rng.u32(300_000..1_200_000)) / 1e3).into();
        record["outcome"] = if failed { "interrupted" } else { "completed" }.into();
        record["attempts"][0]["outcome"] = record["outcome"].clone();
        writeln!(input, "{record}").unwrap();
    }
    drop(input);
    assert_eq!(Run::of(import).code, 0);
}
