//! Whose fault a slow first token is, and streams that are shaped like real ones.

use probe_lab::link::Direction;
use probe_lab::scenario::{GAP, opening};
use probe_lab::{Answer, Conditions, End, Fault, Script, Setup, ms};

use crate::support::agent::{Agent, config, exported};
use crate::support::{Record, Rig, eventually, over_both_versions};

fn after(answer: &Answer, wait_ms: u64) -> Script {
    answer.begin().wait(ms(wait_ms)).paced(&answer.frames, ms(10)).send(answer.closing())
}

fn firewalled(setup: Setup) -> Setup {
    Setup { link: Conditions { drops_keepalives: true, ..setup.link }, ..setup }
}

#[track_caller]
fn adds_up(record: &Record) {
    let parts =
        ["network", "buffer", "server"].map(|part| record.number(&format!("first_token_split_ms.{part}")));
    assert!((parts.iter().sum::<f64>() - record.number("timing_ms.first_token")).abs() < 0.01, "{parts:?}");
}

over_both_versions! {
    fn a_relay_that_sits_on_the_request_is_the_server(setup) {
        let record = Rig::new(setup, |answer| after(answer, 2000).header("openai-processing-ms", "250")).probe(&[]);
        record.completed().is("first_token_source", "server").is("timing_ms.upstream_reported", 250.0);
        record.within("first_token_split_ms.server", 1900.0..2200.0).within("first_token_split_ms.network", 19.0..90.0);
        adds_up(record.has("explanation", "mostly at the server"));
    }

    fn a_lost_request_is_the_networks_and_a_lost_ack_is_not(setup) {
        for (way, source) in [(Direction::Outbound, "network"), (Direction::Inbound, "server")] {
            let wait_ms = if way == Direction::Outbound { 100 } else { 3500 };
            let rig = Rig::new(setup, move |answer| Script { delay: ms(wait_ms), ..after(answer, 0) });
            rig.lab.link.inject(Fault::OutageAtRequest(way, ms(1200)));
            rig.probe(&[]).completed().is("first_token_source", source).within("tcp.retransmits", 2.0..20.0);
        }
    }

    fn an_outage_as_the_first_tokens_leave_is_the_networks(setup) {
        let script = |answer: &Answer| opening(answer, 0).inject(Fault::Outage(ms(3000))).paced(&answer.frames, GAP).send(answer.closing());
        let record = Rig::new(setup, script).probe(&[]);
        record.completed().is("first_token_source", "network").has("explanation", "mostly in the network");
        assert_ne!(record["buffered"], true);
    }

    fn a_firewall_that_drops_keepalives_does_not_end_a_long_think(setup) {
        let record = Rig::new(firewalled(setup), |answer| after(answer, 5000)).probe(&["--idle-timeout", "2s"]);
        record.completed().is("first_token_source", "server").is("tcp.inbound_losses", 0).null(&["tcp.unreachable_after_ms"]);
    }
}

#[test]
fn the_data_that_tests_such_a_path_is_harmless_without_tls_too() {
    for http2 in [false, true] {
        let server = probe_lab::Server { plaintext: true, http2, ..Default::default() };
        let rig = Rig::new(firewalled(Setup { server, ..Setup::default() }), |answer| after(answer, 4500));
        rig.probe(&["--idle-timeout", "2s", "--http", if http2 { "2" } else { "1.1" }]).completed();
    }
}

#[test]
fn silence_behind_such_a_firewall_is_a_stall_and_no_drop() {
    let rig = Rig::new(firewalled(Setup::default()), |answer| opening(answer, 20).end(End::Hang));
    rig.probe(&["--idle-timeout", "3s"])
        .ended("stalled", "unknown")
        .has("explanation", "Something drops our keepalives");
}

#[test]
fn a_path_that_dies_after_it_has_passed_the_test_is_a_silent_drop() {
    let script = |answer: &Answer| {
        let begun = answer.begin().wait(ms(4500)).paced(&answer.frames[..20], GAP);
        begun.inject(Fault::BlackHole).end(End::Hang)
    };
    Rig::new(firewalled(Setup::default()), script)
        .probe(&["--idle-timeout", "2s"])
        .ended("silent_drop", "network");
}

#[test]
fn a_reset_that_our_test_may_have_caused_is_not_the_relays() {
    let script =
        |answer: &Answer| answer.begin().wait(ms(4500)).paced(&answer.frames[..20], GAP).end(End::Reset);
    let record = Rig::new(firewalled(Setup::default()), script).probe(&["--idle-timeout", "2s"]);
    record.ended("interrupted", "probe_host").has("explanation", "--no-keepalive");
}

#[test]
fn a_held_opening_is_a_buffer() {
    let script = |answer: &Answer| {
        let held = opening(answer, 0).wait(GAP * 39).send(answer.frames[..40].concat()).wait(GAP);
        held.paced(&answer.frames[40..], GAP).send(answer.closing())
    };
    let record = Rig::new(Setup::default(), script).probe(&[]);
    record.within("tokens.per_second", 22.0..28.0);
    adds_up(record.is("first_token_source", "buffer").within("first_token_split_ms.buffer", 1400.0..1750.0));
}

#[test]
fn speculative_decoding_is_not_a_buffer() {
    let script = |answer: &Answer| {
        let (mut rng, mut script, mut rest) =
            (fastrand::Rng::with_seed(3), opening(answer, 0), &answer.frames[..]);
        while let Some(step) =
            rest.split_off(..rng.usize(1..=5).min(rest.len())).filter(|step| !step.is_empty())
        {
            script = script.paced(step, ms(0)).wait(ms(45));
        }
        script.send(answer.closing())
    };
    let record = Rig::new(Setup::default(), script).probe(&[]);
    assert!(record.completed()["buffered"] != true && record["jitter_source"] != "buffer", "{}", record.0);
}

#[test]
fn a_backlog_in_one_frame_is_a_buffer() {
    let script = |answer: &Answer| {
        let merged =
            opening(answer, 15).wait(GAP * 49).send(answer.token(&answer.tokens[15..65].concat())).wait(GAP);
        merged.paced(&answer.frames[65..], GAP).send(answer.closing())
    };
    Rig::new(Setup::default(), script)
        .probe(&[])
        .completed()
        .is("stalls.0.cause", "buffer")
        .is("jitter_source", "buffer");
}

#[test]
fn a_merged_segment_before_a_pause_is_no_loss() {
    let setup = Setup { link: Conditions { merges: true, ..Conditions::default() }, ..Setup::default() };
    let rig = Rig::new(setup, |answer| {
        let long = format!(":{}\n\n{}", "x".repeat(2300), answer.frames[20]);
        opening(answer, 20)
            .send(long)
            .wait(ms(600))
            .paced(&answer.frames[21..], ms(20))
            .send(answer.closing())
    });
    let record = rig.probe(&["--data-dir", "data"]);
    record.completed().is("tcp.inbound_losses", 0).within("jitter_ms.network", 0.0..10.0);
    let traces = rig.agent(&["export", "--traces", "--data-dir", "data"]).stdout;
    assert!(traces.contains(r#""packets":2"#), "no segment was merged");
}

#[test]
fn check_and_explain_show_the_split_and_the_baseline_shows_whose_it_is() {
    let rig = Rig::raw(Setup::default(), |request| {
        after(&Answer::to(request), if request.body["model"] == "direct" { 100 } else { 1700 })
    });
    let run = rig.check(&[]);
    run.shows("network 2")
        .shows("server 1.7")
        .shows("buffer 0.00 ms")
        .shows("over the 1.5 s target; mostly server");

    let config = config(&rig, "", "interval = '3s'", &["direct", "slow"]) + "baseline = 'direct'\n";
    let _agent = Agent::start(&rig, &config);
    let id = eventually("a slow probe beside a direct one", || {
        let records = exported(&rig, "data");
        let find = |target: &str| records.iter().find(|record| record["target"] == target);
        find("direct").and(find("slow")).map(|record| record["id"].as_str().unwrap().to_owned())
    });
    let explained = rig.agent(&["explain", &id, "--data-dir", "data"]);
    assert!(explained.shows("So the wait was the relay's.").words().starts_with("The first token took 1.7"));
    rig.agent(&["report", "--data-dir", "data"])
        .shows("first token, P50 / P95 network buffer server baseline's server");
}

#[test]
fn a_baseline_that_does_not_batch_shows_a_short_timer_to_be_a_buffer() {
    let rig = Rig::raw(Setup::default(), |request| {
        let answer = Answer::to(request);
        let size = if request.body["model"] == "direct" { 1 } else { 4 };
        let batches = answer.frames.chunks(size);
        batches
            .fold(answer.begin(), |script, batch| script.wait(ms(8) * size as u32).send(batch.concat()))
            .send(answer.closing())
    });
    let config = config(&rig, "history.trace_sample = 1.0", "interval = '1s'", &["direct", "timer"])
        + "baseline = 'direct'\n";
    let _agent = Agent::start(&rig, &config);
    let record = eventually("some probes of each", || {
        Some(exported(&rig, "data"))
            .filter(|records| records.len() >= 10)?
            .into_iter()
            .find(|record| record["target"] == "timer")
    });
    record.null(&["buffered"]);
    rig.agent(&["explain", record["id"].as_str().unwrap(), "--data-dir", "data"])
        .shows("So a buffer at the relay made them.");
}
