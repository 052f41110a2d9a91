//! Connections that have sat idle in a pool.

use probe_lab::{Answer, End, Script, Server, Setup, ms};

use crate::support::servers::{front_url, nginx};
use crate::support::{Rig, at_once, over_both_versions, quick};

fn plaintext() -> Setup {
    Setup { server: Server { plaintext: true, ..Server::default() }, ..Setup::default() }
}

over_both_versions! {
    fn a_reused_connection_has_exact_times_and_no_handshake(setup) {
        let rig = Rig::new(setup, |answer| answer.begin().wait(ms(1200)).paced(&answer.frames, ms(20)).send(answer.closing()));
        let record = rig.probe(&["--reuse-after", "3s", "--frames"]);
        record.completed().is("connection.reused", true).within("connection.idle_ms", 3000.0..3500.0).is("clock", "kernel");
        record.null(&["timing_ms.connect", "timing_ms.tls", "connection.closed_idle_after_ms"]).is("tcp.inbound_losses", 0);
        record.within("first_token_split_ms.server", 1150.0..1350.0).within("first_token_split_ms.network", 19.0..90.0);
        assert_eq!((record.arrivals().len(), rig.lab.relay.requests()), (80, 2));
    }

    fn a_connection_that_a_real_conntrack_forgot_is_named(setup) {
        let rig = Rig::new(setup, at_once);
        let rules = "table inet t { chain c { type filter hook input priority 0; ct state invalid drop; }; }";
        let added = rig.lab.server.spawn(rig.command("nft").arg(rules)).unwrap().wait_with_output().unwrap();
        assert!(added.status.success(), "{added:?}");
        rig.lab.server.sysctl("netfilter/nf_conntrack_tcp_loose", "0").unwrap();
        rig.lab.server.sysctl("netfilter/nf_conntrack_tcp_timeout_established", "2").unwrap();

        rig.probe(&["--reuse-after", "300ms"]).completed().is("connection.reused", true);
        let record = rig.probe(&["--reuse-after", "3s", "--idle-timeout", "3s"]);
        record.ended("silent_drop", "network").is("connection.reused", true).is("tcp.mtu_black_hole", false);
        record.has("explanation", "has forgotten it").has("explanation", "pool under 3.0 s");
        assert_eq!(record["attempts"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_path_that_died_meanwhile_is_not_called_a_nat() {
    let rig = Rig::new(Setup::default(), |answer| {
        let ended = at_once(answer).step(probe_lab::Step::Raw("0\r\n\r\n".into()));
        ended.wait(ms(200)).inject(probe_lab::Fault::BlackHole).end(End::Hang)
    });
    let record = rig.probe(&["--reuse-after", "1s", "--idle-timeout", "3s"]);
    record.ended("silent_drop", "network").has("explanation", "The path went dead");
}

#[test]
fn one_lost_request_after_a_long_idle_time_is_only_a_retransmit() {
    let rig = Rig::new(Setup::default(), |answer| {
        at_once(answer)
            .inject(probe_lab::Fault::OutageAtRequest(probe_lab::link::Direction::Outbound, ms(1000)))
    });
    rig.probe(&["--reuse-after", "4s", "--idle-timeout", "3s"])
        .completed()
        .null(&["tcp.unreachable_after_ms"])
        .is("first_token_source", "network");
}

#[test]
fn nginx_closes_an_idle_connection_politely_and_the_probe_connects_again() {
    for (listen, how) in [("", "fin"), ("http2", "goaway")] {
        let rig = Rig::new(plaintext(), at_once);
        let _nginx = nginx(&rig, listen, "proxy_buffering off; keepalive_timeout 1s;");
        let record = rig.probe_url(&front_url(&rig), &["--reuse-after", "20s"]);
        record
            .completed()
            .is("connection.reused", false)
            .is("connection.closed_idle_by", how)
            .has("explanation", "politely");
        record
            .within("connection.closed_idle_after_ms", 800.0..1600.0)
            .within("timing_ms.connect", 19.0..200.0);
    }
}

#[test]
fn a_reset_on_reuse_is_named() {
    let rig = Rig::raw(quick(), |request| match request.number {
        0 => at_once(&Answer::to(request)),
        _ => Script { status: 0, ..Script::stream() }.end(End::Reset),
    });
    let record = rig.probe(&["--reuse-after", "200ms"]);
    record
        .ended("interrupted", "gateway")
        .is("connection.reused", true)
        .has("explanation", "was reset when we used it again");
}

#[test]
fn a_close_long_after_the_request_is_not_put_down_to_idleness() {
    let rig = Rig::raw(quick(), |request| match request.number {
        0 => at_once(&Answer::to(request)),
        _ => Script { status: 0, delay: ms(1500), ..Script::stream() }.end(End::Close),
    });
    rig.probe(&["--reuse-after", "200ms", "--retries", "0"]).ended("interrupted", "middleware");
}

#[test]
fn a_first_request_that_fails_is_what_the_record_tells_of() {
    let rig = Rig::raw(quick(), |_| Script::response(502, "text/plain").send("bad gateway"));
    let record = rig.probe(&["--reuse-after", "1h", "--retries", "0"]);
    record
        .ended("http_error", "gateway")
        .is("connection.reused", false)
        .has("explanation", "The first request failed");
}
