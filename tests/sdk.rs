//! Holds the record's `sdk_raises` to the real packages.

use probe_lab::{Answer, Lab};
use serde_json::Value;

use crate::field_cases::CASES;
use crate::support::{Rig, Turn, python, quick};

#[test]
fn the_record_says_exactly_when_the_official_sdk_raises() {
    let lab = Lab::start(quick(), |request| {
        let case = CASES.iter().find(|case| Some(case.name) == request.header("x-case")).unwrap();
        (case.script)(&Answer::to(request))
    });
    let rig = Rig::of(Turn::alone(), lab);
    let mut command = rig.command(python());
    command.arg(rig.write("read.py", include_str!("python/read_streams.py"))).arg(rig.lab.url());
    let run = rig.run(
        command
            .env("SSL_CERT_FILE", "ca.pem")
            .args(CASES.iter().map(|case| format!("{}:{}", case.api, case.name))),
    );
    let raised: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"));

    let disagreements = CASES.iter().filter_map(|case| {
        let header = format!("x-case: {}", case.name);
        let record = rig.probe(&["--api", case.api, "--retries", "0", "--no-kernel", "--header", &header]);
        let (ours, theirs) = (&record["sdk_raises"], &raised[case.name]);
        (*ours != theirs.is_string())
            .then(|| format!("{}: we say {ours}, the SDK raised {theirs}", case.name))
    });
    assert_eq!(disagreements.collect::<Vec<_>>(), Vec::<String>::new());
}
