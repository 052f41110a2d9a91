//! `check --strict`

use probe_lab::{Answer, Script, ms};

use crate::support::{Rig, at_once, quick};

#[test]
fn it_runs_the_fewest_probes_that_can_pass_and_fails_on_any_goal() {
    let rig = Rig::new(quick(), |answer| Script { delay: ms(20), ..at_once(answer) });
    assert_eq!((rig.check(&["--strict"]).shows("20 of 20").code, rig.lab.relay.requests()), (0, 20));
    assert_eq!(rig.check(&["--strict", "--min-success", "90%"]).shows("35 of 35").code, 0);
    assert_eq!(rig.check(&["--strict", "--first-token-target", "10ms"]).shows("P95 first token is").code, 1);
}

#[test]
fn a_count_that_is_too_small_is_told_how_many_it_takes() {
    let rig = Rig::new(quick(), at_once);
    let run = rig.check(&["--strict", "--min-success", "99%", "--count", "25"]);
    assert!(run.shows("that takes 381 probes").code == 1 && run.stderr.contains("at least 381"), "{run:?}");
    let run = rig.check(&["--strict", "--count", "2", "--json"]);
    assert!(run.code == 1 && run.records().len() == 2 && run.stderr.contains("it takes 20"), "{run:?}");
    rig.check(&["--strict", "--min-success", "99%"]).refuses("give --count 381");
    rig.check(&["--strict", "--min-success", "100%"]).refuses("no number of probes");
}

#[test]
fn a_probe_that_only_a_retry_saved_counts_against_the_gate() {
    let rig = Rig::raw(quick(), |request| match request.number % 5 {
        0 => Script::response(503, "text/plain").header("retry-after-ms", "1"),
        _ => at_once(&Answer::to(request)),
    });
    assert_eq!([&["--count", "20"][..], &["--strict"]].map(|args| rig.check(args).code), [0, 1]);
}
