//! Real clients meet the same bytes and exceptions through the tap as without it.

use std::process::Command;

use probe_lab::{Answer, Lab, Script, Step};
use serde_json::Value;

use crate::field_cases::CASES;
use crate::support::tap::{TAP_URL, Tap, curl};
use crate::support::{Rig, Turn, python, quick};

/// Every field case, and each whole stream in gzip too. A client may lose what it had not read when a reset came, so
/// each is given a moment.
fn lab() -> (Rig, Vec<String>) {
    let lab = Lab::start(quick(), |request| {
        let name = request.header("x-case").unwrap();
        let case = CASES.iter().find(|case| case.name == name.trim_end_matches("-gzip")).unwrap();
        let script: Script = (case.script)(&Answer::to(request));
        let script = if name.ends_with("-gzip") { probe_lab::reseller::gzip(script, false) } else { script };
        if script.end == probe_lab::End::Reset { script.step(Step::Wait(probe_lab::ms(300))) } else { script }
    });
    let zipped = CASES.iter().take(12).map(|case| format!("{}:{}-gzip", case.api, case.name));
    (
        Rig::of(Turn::shared(), lab),
        CASES.iter().map(|case| format!("{}:{}", case.api, case.name)).chain(zipped).collect(),
    )
}

fn assert_same(client: impl Fn(&Rig) -> Command) {
    let (rig, cases) = lab();
    let tap = Tap::start(&rig, &[]);
    let [direct, tapped] = [&rig.lab.url()[..], TAP_URL].map(|origin| {
        let run = rig.run(
            client(&rig)
                .arg(origin)
                .args(&cases)
                .envs([("SSL_CERT_FILE", "ca.pem"), ("NODE_EXTRA_CA_CERTS", "ca.pem")]),
        );
        serde_json::from_str::<serde_json::Map<String, Value>>(&run.stdout)
            .unwrap_or_else(|_| panic!("{run:?}"))
    });
    let differences: Vec<_> = direct
        .iter()
        .filter(|(name, result)| tapped[*name] != **result)
        .map(|(name, result)| (name, result, &tapped[name]))
        .collect();
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(direct.values().filter(|result| result[1].is_string()).count() > 15);
    let records = tap.stop();
    assert_eq!(records.len(), direct.len());
    assert!(records.iter().filter(|record| record["connection"]["reused"] == true).count() > 5);
}

fn python_sdks(rig: &Rig, how: &str) -> Command {
    let mut command = rig.command(python());
    command.arg(rig.write("pooled.py", include_str!("../python/pooled.py"))).arg(how);
    command
}

#[test]
fn the_python_sdks() {
    assert_same(|rig| python_sdks(rig, "sync"));
}

#[test]
fn the_async_python_sdks() {
    assert_same(|rig| python_sdks(rig, "async"));
}

#[test]
fn nodes_openai_sdk() {
    assert_same(|rig| {
        let mut command =
            rig.command(std::env::var("NODE").expect("NODE is not set: run `cargo xtask test`"));
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/node/pooled.js"));
        command
    });
}

#[test]
fn curl_gets_the_same_bytes_and_fails_alike() {
    let (rig, cases) = lab();
    let _tap = Tap::start(&rig, &[]);
    for name in cases.iter().filter_map(|case| case.strip_prefix("openai-chat:")) {
        let [direct, tapped] = [&rig.lab.url()[..], TAP_URL].map(|origin| {
            let _ = std::fs::remove_file(rig.path("body"));
            let code =
                rig.run(curl(&rig, origin, "m").args(["-o", "body", "-H", &format!("x-case: {name}")])).code;
            // Its number for a cut depends on whether it speaks TLS itself.
            (code == 0, std::fs::read(rig.path("body")).ok())
        });
        assert!(direct == tapped, "{name}: {} directly and {} through the tap", direct.0, tapped.0);
    }
}
