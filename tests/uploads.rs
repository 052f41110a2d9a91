//! Failures that come with a request's size.

use probe_lab::link::{FAR, NEAR, ipv4};
use probe_lab::workloads::honest;
use probe_lab::{Conditions, End, Namespace, Script, Server, Setup, ms, origin_address};

use crate::support::servers::{front_url, nginx};
use crate::support::{Rig, quick};

fn ip(rig: &Rig, namespace: &Namespace, args: &str) {
    let output =
        namespace.spawn(rig.command("ip").args(args.split(' '))).unwrap().wait_with_output().unwrap();
    assert!(output.status.success(), "ip {args}: {output:?}");
}

/// The kernel routes between the lab's two links, with a smaller MTU on the second. No link carries its ICMP.
fn behind_a_narrow_router(plaintext: bool, mtu: u16) -> (Rig, String) {
    let server = Server { plaintext, ..Server::default() };
    let rig =
        Rig::raw(Setup { server, second_hop: Some(Conditions::default()), ..Setup::default() }, |request| {
            honest(request, ms(0))
        });
    let (lab, origin) = (&rig.lab, origin_address());
    lab.server.sysctl("ipv4/ip_forward", "1").unwrap();
    ip(&rig, &lab.client, &format!("route add default via {}", ipv4(0, FAR)));
    ip(&rig, lab.origin.as_ref().unwrap(), &format!("route add default via {}", ipv4(1, NEAR)));
    ip(&rig, &lab.server, &format!("route replace {}/32 via {} mtu lock {mtu}", origin.ip(), origin.ip()));
    (rig, format!("{}://{origin}", if plaintext { "http" } else { "https" }))
}

#[test]
fn a_real_mtu_black_hole_passes_the_count_and_is_named_on_a_long_prompt() {
    let (rig, url) = behind_a_narrow_router(true, 1400);
    rig.probe_url(&url, &[]).completed().is("tcp.mtu_black_hole", false);
    let record = rig.probe_url(&url, &["--workload", "context", "--idle-timeout", "3s"]);
    record
        .ended("silent_drop", "network")
        .is("tcp.mtu_black_hole", true)
        .is("tcp.working_mss", 1360)
        .has("explanation", "Clamp the MSS to 1360");
    assert_eq!(rig.lab.relay.requests(), 1, "the tests of size never make a whole request");
}

#[test]
fn one_that_swallows_the_tls_handshake_is_named_too() {
    let (rig, _) = behind_a_narrow_router(false, 1280);
    let resolve = format!("localhost:{}:{}", probe_lab::PORT, origin_address().ip());
    let record = rig.probe_url(
        &format!("https://localhost:{}", probe_lab::PORT),
        &["--connect-timeout", "3s", "--resolve", &resolve],
    );
    record.ended("tls_error", "network").is("tcp.mtu_black_hole", true).is("tcp.working_mss", 1240);
}

#[test]
fn an_outage_during_an_upload_is_no_black_hole() {
    for outage_ms in [3200, 60_000] {
        let rig = Rig::raw(Setup::default(), |request| honest(request, ms(0)));
        rig.lab
            .link
            .inject(probe_lab::Fault::OutageAtRequest(probe_lab::link::Direction::Outbound, ms(outage_ms)));
        let record = rig.probe(&["--workload", "context", "--idle-timeout", "2500ms", "--retries", "0"]);
        record.is("tcp.mtu_black_hole", false);
    }
}

#[test]
fn nginx_refuses_a_large_body_with_413() {
    let rig =
        Rig::raw(Setup { server: Server { plaintext: true, ..Server::default() }, ..quick() }, |request| {
            honest(request, ms(0))
        });
    let _nginx = nginx(&rig, "", "client_max_body_size 16k;");
    let record = rig.probe_url(&front_url(&rig), &["--workload", "context"]);
    record.ended("http_error", "gateway").has("explanation", "kB is over its limit on size");
}

#[test]
fn a_reset_is_put_down_to_size_only_if_a_small_request_passes_and_a_large_one_fails_again() {
    for (limit, last_cut, by_size) in [(5000, 9, true), (0, 9, false), (5000, 0, false)] {
        let rig = Rig::raw(quick(), move |request| {
            match request.bytes.len() > limit && request.number <= last_cut {
                true => Script { status: 0, ..Script::stream() }.end(End::Reset),
                false => honest(request, ms(0)),
            }
        });
        let record = rig.probe(&["--workload", "context", "--retries", "0"]);
        record.ended("interrupted", if by_size { "gateway" } else { "middleware" });
        assert_eq!(record["explanation"].as_str().unwrap().contains("comes with size"), by_size);
    }
}
