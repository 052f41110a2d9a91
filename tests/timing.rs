//! Where jitter and stalls came from.

use probe_lab::scenario::{self, GAP, Scenario, opening};
use probe_lab::{Conditions, Fault, Server, Setup, ms};

use crate::support::{Record, Rig, Turn, over_both_versions};

fn play(scenario: Scenario, setup: Setup) -> Record {
    let record = Rig::of(Turn::shared(), scenario.start(setup)).probe(&[]);
    record.completed().is("clock", "kernel").is("tcp.lost_events", 0);
    record.is("http.version", if setup.server.http2 { "HTTP/2" } else { "HTTP/1.1" });
    record
}

fn outage(setup: Setup, length_ms: u64) -> Record {
    let script = move |answer: &probe_lab::Answer| {
        opening(answer, 20)
            .inject(Fault::Outage(ms(length_ms)))
            .paced(&answer.frames[20..], GAP)
            .send(answer.closing())
    };
    Rig::new(setup, script).probe(&[])
}

/// The last token and the closing travel in one segment, which is lost.
fn lose_last_segment(setup: Setup) -> Record {
    let script = |answer: &probe_lab::Answer| {
        let last = opening(answer, 79)
            .inject(Fault::LoseInbound(1))
            .send(answer.frames[79].clone() + &answer.closing());
        last.wait(ms(600))
    };
    Rig::new(setup, script).probe(&[])
}

over_both_versions! {
    fn a_healthy_stream_has_no_jitter_and_every_phase_is_timed(setup) {
        let record = play(scenario::HEALTHY, setup);
        record.is("jitter_source", "none").is("buffered", false).count("stalls", 0).count("quirks", 0);
        record.within("tcp.rtt_ms", 19.9..30.0).is("tcp.inbound_losses", 0).is("tcp.syn_retransmits", 0);
        record.null(&["timing_ms.dns", "tcp.unreachable_after_ms"]).within("timing_ms.connect", 19.9..60.0);
        record.within("timing_ms.tls_server", 19.9..70.0).within("timing_ms.tls_local", 0.01..200.0);
        record.within("timing_ms.first_frame", 19.9..120.0).within("timing_ms.first_token", 319.0..450.0);
        record.within("timing_ms.total", 3510.0..3700.0).within("tokens.per_second", 24.0..26.0);
        record.is("tokens.output", 80).is("tokens.counted_by", "usage").is("tls.version", "TLSv1.3");
        record.is("tls.certificate_expires", "2099-01-01T00:00:00Z").has("tls.cipher", "TLS_AES");
    }

    fn uneven_model_gaps_are_charged_to_generation(setup) {
        let record = play(scenario::UNEVEN_MODEL, setup);
        record.is("jitter_source", "generation").within("jitter_ms.generation", 13.0..23.0);
        record.within("jitter_ms.network", 0.0..5.0).within("jitter_ms.buffer", 0.0..5.0);
    }

    fn uneven_path_delay_is_charged_to_the_network(setup) {
        let record = play(scenario::UNEVEN_PATH, setup);
        record.is("jitter_source", "network").within("jitter_ms.network", 8.0..17.0).is("tcp.inbound_losses", 0);
        record.within("jitter_ms.generation", 0.0..5.0).within("jitter_ms.buffer", 0.0..5.0);
    }

    fn batches_are_charged_to_a_buffer(setup) {
        let record = play(scenario::BUFFERING_PROXY, setup);
        record.is("jitter_source", "buffer").is("buffered", true).within("jitter_ms.buffer", 90.0..115.0);
        record.within("jitter_ms.network", 0.0..5.0).within("jitter_ms.generation", 0.0..5.0);
    }

    fn lost_segments_are_counted_and_charged_to_the_network(setup) {
        let record = play(scenario::PACKET_LOSS, setup);
        record.is("jitter_source", "network").is("tcp.inbound_losses", 4).is("tcp.retransmits", 0);
        record.within("jitter_ms.generation", 0.0..5.0).within("jitter_ms.buffer", 0.0..5.0).is("buffered", false);
    }

    fn a_short_outage_is_a_network_stall(setup) {
        let record = outage(setup, 1200);
        record.completed().is("jitter_source", "network").is("buffered", false).count("stalls", 1);
        record.is("stalls.0.cause", "network").is("stalls.0.after_frame", 20);
        record.within("jitter_ms.generation", 0.0..20.0).within("jitter_ms.buffer", 0.0..20.0);
    }

    fn an_outage_that_heals_after_the_flag_is_a_stall_and_not_a_drop(setup) {
        let record = outage(setup, 3200);
        record.completed().is("stalls.0.cause", "network").within("tcp.unreachable_after_ms", 2000.0..4000.0);
    }

    fn a_model_pause_is_a_generation_stall(setup) {
        let record = play(scenario::STALL, setup);
        record.is("jitter_source", "generation").count("stalls", 1).is("stalls.0.cause", "generation");
        record.is("stalls.0.after_frame", 40).within("stalls.0.duration_ms", 2450.0..2650.0);
        record.null(&["tcp.unreachable_after_ms"]).is("tcp.inbound_losses", 0);
    }

    fn a_proxy_that_holds_output_for_seconds_is_a_buffer_stall(setup) {
        let script = |answer: &probe_lab::Answer| {
            let held = opening(answer, 20).wait(GAP * 40).send(answer.frames[20..60].concat()).wait(GAP);
            held.paced(&answer.frames[60..], GAP).send(answer.closing())
        };
        Rig::new(setup, script).probe(&[]).completed().count("stalls", 1).is("stalls.0.cause", "buffer");
    }

    fn a_lost_last_segment_is_charged_to_the_network(setup) {
        lose_last_segment(setup).completed().is("jitter_source", "network").within("tcp.inbound_losses", 1.0..2.0);
    }

    fn a_lost_syn_shows_in_the_connect_time_and_not_in_the_rtt(setup) {
        let rig = Rig::new(setup, |answer| answer.paced(ms(1)));
        rig.lab.link.inject(Fault::LoseSyns(1));
        let record = rig.probe(&[]);
        record.completed().is("tcp.syn_retransmits", 1).is("tcp.retransmits", 0);
        record.within("timing_ms.connect", 1000.0..1500.0).within("tcp.rtt_ms", 19.9..40.0);
    }

    fn a_lost_request_is_our_retransmit(setup) {
        let rig = Rig::new(setup, |answer| answer.paced(ms(1)));
        rig.lab.link.inject(Fault::LoseRequest);
        rig.probe(&[]).completed().within("tcp.retransmits", 1.0..4.0).is("tcp.syn_retransmits", 0).is("tcp.inbound_losses", 0);
    }

    fn without_timestamps_only_pings_tell_an_uneven_path_from_an_uneven_model(setup) {
        for scenario in [scenario::UNEVEN_PATH, scenario::UNEVEN_MODEL] {
            let record = play(scenario, Setup { no_timestamps: true, ..setup });
            let source = scenario.jitter_source.filter(|_| setup.server.http2).unwrap_or("unknown");
            record.is("jitter_source", source).within("jitter_ms.total", 8.0..25.0);
            record.null(&["jitter_ms.network", "jitter_ms.buffer", "jitter_ms.generation"]);
        }
    }

    fn a_full_congestion_window_is_the_networks(setup) {
        let far = Setup { link: Conditions { delay: ms(100), ..setup.link }, ..setup };
        let record = Rig::new(far, |answer| answer.begin().wait(ms(600)).paced(&answer.frames, ms(6)).send(answer.closing())).probe(&[]);
        record.completed().is("jitter_source", "network").is("buffered", false);
    }

    fn nagle_is_a_buffer(setup) {
        let link = Conditions { delay: ms(40), ..setup.link };
        let setup = Setup { link, server: Server { nagle: true, ..setup.server }, ..setup };
        Rig::new(setup, |answer| answer.paced(ms(20))).probe(&[]).completed().is("jitter_source", "buffer").is("buffered", true);
    }

    fn an_answer_that_comes_all_at_once_has_no_speed(setup) {
        let rig = Rig::new(setup, |answer| answer.begin().wait(ms(500)).send(answer.frames.concat() + &answer.closing()));
        rig.probe(&[]).completed().is("buffered", true).null(&["tokens.per_second"]);
    }
}

#[test]
fn ipv6_gives_the_same_attribution() {
    for scenario in [scenario::UNEVEN_PATH, scenario::BUFFERING_PROXY, scenario::PACKET_LOSS, scenario::STALL]
    {
        let record = play(scenario, Setup { ipv6: true, ..Setup::default() });
        record.has("tcp.peer", "2001:db8").is("jitter_source", scenario.jitter_source.unwrap());
    }
}

#[test]
fn without_ids_a_lost_last_segment_is_unknown_and_an_outage_is_still_seen() {
    let setup = Setup { link: Conditions { zero_ids: true, ..Conditions::default() }, ..Setup::default() };
    lose_last_segment(setup).completed().is("jitter_source", "unknown");
    outage(setup, 1200).completed().is("stalls.0.cause", "network");
}

#[test]
fn a_megahertz_sender_clock_is_fitted() {
    let setup =
        Setup { link: Conditions { clock_rate: Some(1000.0), ..Conditions::default() }, ..Setup::default() };
    play(scenario::UNEVEN_PATH, setup)
        .is("jitter_source", "network")
        .within("jitter_ms.generation", 0.0..5.0);
}
