//! `probe-agent watch`, with unmodified clients.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;

use probe_ebpf::watch::{CONNECTIONS_PER_WATCH, Connection, SocketKey};
use probe_lab::scenario::{self, GAP, Scenario, opening};
use probe_lab::{Answer, End, Fault, Lab, Link, Namespace, Relay, Server, Setup, ms};
use rustix::process::Signal;

use crate::kernel::as_nobody;
use crate::support::agent::Agent;
use crate::support::servers::Daemon;
use crate::support::{AGENT, Record, Rig, Run, Turn, at_once, eventually, quick, sdk_streams, with_http2};

struct Watch<'a> {
    daemon: Daemon,
    rig: &'a Rig,
    name: &'static str,
}

impl<'a> Watch<'a> {
    fn start(rig: &'a Rig, args: &[&str]) -> Self {
        Self::named(
            rig,
            "watch",
            rig.command(AGENT),
            &[&["--json", "--peer", &rig.lab.address.to_string()], args].concat(),
        )
    }

    fn named(rig: &'a Rig, name: &'static str, mut program: Command, args: &[&str]) -> Self {
        rig.write(&format!("{name}.log"), "");
        let mut watch = Self {
            daemon: Daemon::start(rig, &rig.lab.client, name, program.arg("watch").args(args)),
            rig,
            name,
        };
        eventually("the watch", || {
            assert!(watch.daemon.0.try_wait().unwrap().is_none(), "{}", watch.output());
            watch.output().contains("Watching").then_some(())
        });
        watch
    }

    fn output(&self) -> String {
        std::fs::read_to_string(self.rig.path(&format!("{}.log", self.name))).unwrap()
    }

    fn stop(&mut self) -> Vec<Record> {
        self.daemon.signal(Signal::INT);
        assert!(self.daemon.0.wait().unwrap().success());
        self.output().lines().filter_map(|line| serde_json::from_str(line).ok().map(Record)).collect()
    }

    fn one(&mut self) -> Record {
        let mut lines = self.stop();
        assert_eq!(lines.len(), 1, "{}", self.output());
        lines.remove(0)
    }

    fn traces_reads(&self) -> bool {
        !descriptors(&self.daemon, "tp_name:\ttcp_rcv_space_adjust").is_empty()
    }

    fn connections_in_the_kernel(&self) -> usize {
        let info = descriptors(&self.daemon, &format!("max_entries:\t{CONNECTIONS_PER_WATCH}")).remove(0);
        let id = info.lines().find_map(|line| line.strip_prefix("map_id:\t")).unwrap().parse().unwrap();
        let map = aya::maps::Map::HashMap(aya::maps::MapData::from_id(id).unwrap());
        aya::maps::HashMap::<_, [u8; size_of::<SocketKey>()], [u8; size_of::<Connection>()]>::try_from(map)
            .unwrap()
            .keys()
            .count()
    }
}

/// What the kernel says of each of a process's descriptors that has this line.
fn descriptors(daemon: &Daemon, line: &str) -> Vec<String> {
    let all = std::fs::read_dir(format!("/proc/{}/fdinfo", daemon.0.id())).unwrap();
    let infos = all.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
    infos.filter(|info| info.lines().any(|found| found == line)).collect()
}

fn curl(rig: &Rig, origin: &str) -> Command {
    let mut command = rig.command("curl");
    command.args([
        "-sSN",
        "--cacert",
        "ca.pem",
        "--json",
        r#"{"model": "m", "stream": true}"#,
        &format!("{origin}/v1/chat/completions"),
    ]);
    command
}

fn sdk(rig: &Rig, origin: &str) -> Command {
    let mut command = sdk_streams(rig, origin);
    command.args(["m", "1"]);
    command
}

const RESET: Scenario =
    Scenario { script: |answer| opening(answer, 30).end(End::Reset), ..scenario::HEALTHY };

fn assert_faults_are_named(setup: Setup, client: fn(&Rig, &str) -> Command, process: &str) {
    let watch = |scenario: Scenario| {
        let rig = Rig::of(Turn::shared(), scenario.start(setup));
        let mut watch = Watch::start(&rig, &[]);
        let child = rig.lab.client.spawn(&mut client(&rig, &rig.lab.url())).unwrap();
        let pid = child.id();
        Run::of(child);
        let line = watch.one();
        line.is("pid", pid)
            .has("process", process)
            .within("timing_ms.connect", 19.9..80.0)
            .within("tcp.rtt_ms", 19.9..55.0);
        line
    };
    watch(scenario::UNEVEN_PATH)
        .is("jitter_source", "network")
        .within("jitter_ms.network", 8.0..17.0)
        .is("tcp.inbound_losses", 0);
    watch(scenario::UNEVEN_MODEL)
        .is("jitter_source", "generation")
        .within("jitter_ms.network", 0.0..5.0)
        .count("stalls", 0);
    watch(scenario::PACKET_LOSS)
        .is("jitter_source", "network")
        .is("tcp.inbound_losses", 4)
        .is("tcp.end", "local");
    watch(RESET).is("tcp.end", "rst").is("jitter_source", "none");
}

#[test]
fn curls_faults_are_named() {
    assert_faults_are_named(with_http2(Setup::default()), curl, "curl");
}

#[test]
fn the_python_sdks_faults_are_named() {
    assert_faults_are_named(Setup::default(), sdk, "python");
}

#[test]
fn stalls_have_their_causes_on_both_ip_versions_and_a_lost_syn_is_counted() {
    for ipv6 in [false, true] {
        let rig =
            Rig::of(Turn::shared(), scenario::OUTAGE_AND_PAUSE.start(Setup { ipv6, ..Setup::default() }));
        let mut watch = Watch::start(&rig, &[]);
        rig.lab.link.inject(Fault::LoseSyns(1));
        rig.run(&mut curl(&rig, &rig.lab.url()));
        let line = watch.one();
        line.count("stalls", 2)
            .is("stalls.0.cause", "network")
            .is("stalls.1.cause", "generation")
            .is("tcp.syn_retransmits", 1);
        line.is("tcp.peer", rig.lab.address.to_string());
    }
}

#[test]
fn a_pooled_connection_that_idles_between_requests_and_thinks_raises_nothing() {
    let rig = Rig::new(Setup::default(), |answer| {
        answer.begin().wait(ms(1300)).paced(&answer.frames, GAP).send(answer.closing())
    });
    let mut watch = Watch::start(&rig, &[]);
    let url = format!("{}/v1/chat/completions", rig.lab.url());
    rig.run(curl(&rig, &rig.lab.url()).args(["--rate", "6/m", &url]));
    assert_eq!(rig.lab.relay.requests(), 2);
    watch
        .one()
        .count("stalls", 0)
        .is("jitter_source", "none")
        .is("tcp.end", "local")
        .within("timing_ms.total", 12_000.0..17_000.0);
}

#[test]
fn the_python_sdks_idle_pool_raises_nothing_and_is_listed_as_open() {
    let rig = Rig::new(Setup::default(), |answer| answer.paced(ms(10)));
    let mut watch = Watch::start(&rig, &[]);
    let _client = Daemon::start(
        &rig,
        &rig.lab.client,
        "client",
        sdk(&rig, &rig.lab.url()).arg("60").env("PYTHONUNBUFFERED", "1"),
    );
    eventually("the answer", || {
        std::fs::read_to_string(rig.path("client.log")).unwrap().contains("]]").then_some(())
    });
    std::thread::sleep(ms(3000));
    let line = watch.one();
    line.is("open", true).null(&["tcp.end"]);
    line.count("stalls", 0).is("jitter_source", "none").is("tcp.inbound_losses", 0);
}

#[test]
fn other_peers_and_other_namespaces_produce_no_event() {
    let rig = Rig::new(quick(), at_once);
    // The port is this test's alone, so that watching every namespace sees no other test.
    let relay = |port: u16| {
        rig.lab
            .server
            .run(|| {
                Relay::start(([0; 4], port).into(), Server::default(), &rig.lab.pki, None, |r| {
                    at_once(&Answer::to(r))
                })
            })
            .unwrap()
    };
    let _relays = [relay(7001), relay(7002)];
    let _second_address = Link::new(&rig.lab.client, &rig.lab.server, 1, quick().link).unwrap();
    let elsewhere = Lab::start(quick(), |_| probe_lab::Script::stream()).unwrap();
    let twin = || {
        Relay::start(([0; 4], 7001).into(), Server::default(), &rig.lab.pki, None, |r| {
            at_once(&Answer::to(r))
        })
    };
    let _twin = elsewhere.server.run(twin).unwrap();

    let args = ["--json", "--peer", "198.18.0.1:7001"];
    let mut here = Watch::named(&rig, "here", as_nobody(&rig, ",+bpf,+perfmon"), &args);
    let mut everywhere =
        Watch::named(&rig, "everywhere", rig.command(AGENT), &[&args[..], &["--all-namespaces"]].concat());
    let fetch = |namespace: &Namespace, origin: &str| {
        let child = namespace.spawn(&mut curl(&rig, origin)).unwrap();
        let pid = child.id();
        Run::of(child).shows("[DONE]");
        serde_json::Value::from(pid)
    };
    fetch(&rig.lab.client, "https://198.18.0.1:7002");
    fetch(&rig.lab.client, "https://198.18.1.1:7001");
    let (outsider, insider) = (
        fetch(&elsewhere.client, "https://198.18.0.1:7001"),
        fetch(&rig.lab.client, "https://198.18.0.1:7001"),
    );
    here.one().is("pid", insider.clone());
    assert_eq!(
        everywhere.stop().iter().map(|line| line["pid"].clone()).collect::<Vec<_>>(),
        [outsider, insider]
    );
}

#[test]
fn open_connections_are_picked_up_and_a_pid_or_cgroup_narrows_them() {
    let rig = Rig::new(Setup::default(), |answer| answer.begin().forever(&answer.frames[1], GAP));
    let clients = ["one", "two"]
        .map(|name| Daemon::start(&rig, &rig.lab.client, name, &mut curl(&rig, &rig.lab.url())));
    eventually("both requests", || (rig.lab.relay.requests() == 2).then_some(()));
    let [first, second] = clients.each_ref().map(|client| client.0.id());

    // The cgroup hierarchy is mounted in this test's own mount namespace, and the new cgroup is removed at its end.
    std::fs::create_dir(rig.path("cgroups")).unwrap();
    let group = format!("cgroups/probe-agent-test-{second}");
    let in_group = format!(
        "mount -t cgroup2 none cgroups && mkdir {group} && echo {second} >{group}/cgroup.procs && \"$@\" --cgroup {group}
         kill {second}; until rmdir {group}; do sleep 0.1; done"
    );
    let watch = |program: &mut Command, args: &[&str]| {
        rig.run(
            program
                .args(["watch", "--json", "--duration", "1500ms", "--peer", &rig.lab.address.to_string()])
                .args(args),
        )
        .records()
    };
    let mut pids: Vec<f64> = watch(&mut rig.command(AGENT), &[])
        .iter()
        .map(|line| line.null(&["timing_ms.connect", "tcp.end"]).number("pid"))
        .collect();
    pids.sort_by(f64::total_cmp);
    assert_eq!(pids, [first.min(second), first.max(second)].map(f64::from));

    let by_pid = watch(&mut rig.command(AGENT), &["--pid", &first.to_string()]);
    let by_cgroup = watch(rig.command("unshare").args(["--mount", "sh", "-c", &in_group, "sh", AGENT]), &[]);
    assert_eq!((by_pid.len(), by_cgroup.len()), (1, 1));
    by_pid[0].is("pid", first).is("process", "curl").is("jitter_source", "none");
    by_cgroup[0].is("pid", second);
    rig.agent(&["watch", "--peer", "198.18.0.1", "--cgroup", "nowhere"]).refuses("not a cgroup");
    rig.agent(&["watch"]).refuses("--peer");
}

#[test]
fn it_follows_the_peers_dns_and_prints_a_table() {
    let rig = Rig::new(quick(), at_once);
    rig.write("hosts", "198.18.0.99 relay.test\n");
    let mut program = rig.command("unshare");
    program.args(["--mount", "sh", "-c", "mount --bind hosts /etc/hosts && exec \"$@\"", "sh", AGENT]);
    let mut watch = Watch::named(&rig, "watch", program, &["--peer", "relay.test:8443"]);
    rig.run(&mut curl(&rig, &rig.lab.url()));
    std::thread::sleep(ms(500));
    assert!(!watch.output().contains("curl"));

    rig.write("hosts", "198.18.0.1 relay.test\n");
    eventually("the new address", || {
        rig.run(&mut curl(&rig, &rig.lab.url()));
        std::thread::sleep(ms(500));
        watch.output().contains("curl").then_some(())
    });
    watch.stop();
    assert!(
        watch.output().contains("pid  process") && !watch.output().contains('\x1b'),
        "{}",
        watch.output()
    );
}

#[test]
fn run_exports_watched_connections_apart_from_its_own_probes() {
    let rig = Rig::new(Setup::default(), |answer| match &answer.model[..] {
        "probed" => at_once(answer),
        _ => opening(answer, 20)
            .inject(Fault::LoseInbound(1))
            .paced(&answer.frames[20..30], GAP)
            .wait(ms(1200))
            .paced(&answer.frames[30..50], GAP)
            .end(End::Reset),
    });
    let section = format!("[[watch]]\nname = 'app'\npeer = '{}'\n", rig.lab.address);
    let agent = Agent::start(&rig, &section);
    let sum = |agent: &Agent, name: &str, labels: &[&str]| {
        agent.metric(&format!("relay_watch_{name}"), &[labels, &["watch='app'"]].concat())
    };
    rig.run(&mut curl(&rig, &rig.lab.url()));
    agent.reaches("relay_watch_connections_total", &["end='rst'"], 1.0);
    for (name, labels) in [
        ("stalls_total", &["generation"][..]),
        ("tcp_inbound_losses_total", &[]),
        ("tcp_resets_total", &[]),
        ("tcp_rtt_seconds_count", &[]),
    ] {
        assert_eq!(sum(&agent, name, labels), Some(1.0), "{name}");
    }
    drop(agent);

    let agent = Agent::start(
        &rig,
        &(crate::support::agent::config(&rig, "", "interval = '200ms'", &["probed"]) + &section),
    );
    agent.reaches("relay_probes_total", &["completed"], 5.0);
    assert_eq!(sum(&agent, "connections_total", &[]), Some(0.0));
}

/// A connection whose two ends the test holds: the client's, and the server's.
fn connect(rig: &Rig, listener: &TcpListener) -> (TcpStream, TcpStream) {
    let client = rig.lab.client.run(|| Ok(TcpStream::connect(listener.local_addr()?)?)).unwrap();
    (client, listener.accept().unwrap().0)
}

#[test]
fn the_hosts_reads_are_traced_only_while_an_owner_is_sought() {
    let rig = Rig::new(quick(), at_once);
    let listener = rig.lab.server.run(|| Ok(TcpListener::bind("198.18.0.1:7003")?)).unwrap();
    let (mut reader, mut to_reader) = connect(&rig, &listener);
    let (leaver, mut to_leaver) = connect(&rig, &listener);
    let args = ["--json", "--peer", "198.18.0.1:7003", "--pid", &std::process::id().to_string()];
    let mut watch = Watch::named(&rig, "watch", as_nobody(&rig, ",+bpf,+perfmon"), &args);
    let until = |traces: bool| eventually("the hook", || (watch.traces_reads() == traces).then_some(()));
    assert!(!watch.traces_reads());

    to_reader.write_all(b"1").unwrap();
    until(true);
    std::thread::sleep(ms(2500));
    assert!(watch.traces_reads(), "it gave up before the owner read");
    reader.read_exact(&mut [0]).unwrap();
    until(false);

    to_leaver.write_all(b"1").unwrap();
    until(true);
    drop(leaver);
    until(false);

    to_reader.write_all(b"23").unwrap();
    reader.read_exact(&mut [0; 2]).unwrap();
    watch.one().is("pid", std::process::id()).is("bytes", 2).is("tcp.lost_events", 0);
}

#[test]
fn a_socket_that_is_read_after_its_close_leaves_nothing_in_the_kernel() {
    let rig = Rig::new(quick(), at_once);
    let listener = rig.lab.server.run(|| Ok(TcpListener::bind("198.18.0.1:7004")?)).unwrap();
    let (_unread, mut to_unread) = connect(&rig, &listener);
    let watch = Watch::named(&rig, "watch", rig.command(AGENT), &["--json", "--peer", "198.18.0.1:7004"]);
    let holds =
        |count: usize| eventually("the map", || (watch.connections_in_the_kernel() == count).then_some(()));
    to_unread.write_all(b"1").unwrap();
    eventually("the hook", || watch.traces_reads().then_some(()));

    let (mut client, mut server) = connect(&rig, &listener);
    holds(2);
    client.shutdown(Shutdown::Write).unwrap();
    server.write_all(b"late").unwrap();
    drop(server);
    holds(1);
    client.read_exact(&mut [0; 4]).unwrap();
    assert_eq!(watch.connections_in_the_kernel(), 1);
}

#[test]
fn eight_watches_share_one_program_and_each_counts_its_own_connections() {
    let rig = Rig::new(quick(), at_once);
    let _second_address = Link::new(&rig.lab.client, &rig.lab.server, 1, quick().link).unwrap();
    let [first, second, other_port] = ["198.18.0.1:7005", "198.18.1.1:7005", "198.18.0.1:7006"]
        .map(|address| rig.lab.server.run(|| Ok(TcpListener::bind(address)?)).unwrap());
    let ours = format!("pid = {}", std::process::id());
    let watches = [
        ("first", "198.18.0.1:7005", "", 1.0),
        ("not-ours", "198.18.0.1:7005", "pid = 1", 0.0),
        ("second", "198.18.1.1:7005", "", 2.0),
        ("ours", "198.18.0.1:7005", &ours, 1.0),
        ("unused-port", "198.18.1.1:7006", "", 0.0),
        ("unused-address", "198.18.2.1:7005", "", 0.0),
        ("everywhere", "198.18.1.1:7005", "all_namespaces = true", 2.0),
        ("other-port", "198.18.0.1:7006", "", 3.0),
    ];
    let sections =
        watches.map(|(name, peer, more, _)| format!("[[watch]]\nname = '{name}'\npeer = '{peer}'\n{more}\n"));
    let agent = Agent::start(&rig, &sections.concat());
    assert_eq!(descriptors(&agent.daemon, "tp_name:\ttcp_probe").len(), 1);

    for listener in [&first, &second, &second, &other_port, &other_port, &other_port] {
        drop(connect(&rig, listener));
    }
    agent.reaches("relay_watch_connections_total", &["watch='other-port'"], 3.0);
    for (name, _, _, expected) in watches {
        let of = |metric: &str| agent.metric(metric, &[&format!("watch='{name}'")]);
        assert_eq!(of("relay_watch_connections_total"), Some(expected), "{name}");
        assert_eq!(of("relay_watch_lost_kernel_events_total"), Some(0.0), "{name}");
    }
}

#[test]
fn a_cgroup_is_followed_when_its_service_restarts() {
    let rig = Rig::new(Setup::default(), |answer| answer.paced(ms(100)));
    std::fs::create_dir(rig.path("cgroups")).unwrap();
    let group = format!("cgroups/probe-agent-test-{}", std::process::id());
    // The agent is stopped while the cgroup is made anew, so the client connects before it can know.
    let script = format!(
        "mount -t cgroup2 none cgroups && mkdir {group} || exit
         {AGENT} watch --json --peer {peer} --cgroup {group} 2>log & agent=$!
         until grep -q Watching log || ! kill -0 $agent; do sleep 0.1; done
         kill -STOP $agent; rmdir {group}; mkdir {group}
         \"$@\" >outsider & outsider=$!
         sh -c 'echo $$ >{group}/cgroup.procs; exec \"$@\"' sh \"$@\" >insider & insider=$!
         until [ -s insider ] || ! kill -0 $insider; do sleep 0.1; done
         kill -CONT $agent; wait $insider $outsider; kill -INT $agent; wait $agent
         rmdir {group}; echo $insider >pid",
        peer = rig.lab.address
    );
    let client = curl(&rig, &rig.lab.url());
    let mut command = rig.command("unshare");
    let lines = rig
        .run(command.args(["--mount", "sh", "-c", &script, "sh", "curl"]).args(client.get_args()))
        .records();
    let insider: u32 = std::fs::read_to_string(rig.path("pid")).unwrap().trim().parse().unwrap();
    assert_eq!(lines.len(), 1, "{:?}", std::fs::read_to_string(rig.path("log")));
    lines[0].is("pid", insider).null(&["timing_ms.connect"]).is("tcp.lost_events", 0);
}

#[test]
fn each_way_to_end_is_named_and_an_end_before_the_watch_is_not() {
    let rig = Rig::new(quick(), at_once);
    let listener = rig.lab.server.run(|| Ok(TcpListener::bind("198.18.0.1:7007")?)).unwrap();
    let closed_by_the_peer = || {
        let (mut client, _) = connect(&rig, &listener);
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
        client
    };
    let early = closed_by_the_peer();
    let mut watch = Watch::named(&rig, "watch", rig.command(AGENT), &["--json", "--peer", "198.18.0.1:7007"]);
    drop(early);
    drop(closed_by_the_peer());
    drop(connect(&rig, &listener));

    let (mut unheard, _server) = connect(&rig, &listener);
    drop(listener);
    rig.lab.client.run(|| Ok(TcpStream::connect("198.18.0.1:7007")?)).unwrap_err();
    socket2::SockRef::from(&unheard).set_tcp_user_timeout(Some(ms(300))).unwrap();
    rig.lab.link.inject(Fault::BlackHole);
    unheard.write_all(b"anyone?").and_then(|()| unheard.read(&mut [0])).unwrap_err();

    let ends: Vec<_> = watch.stop().iter().map(|line| line.is("open", false)["tcp.end"].clone()).collect();
    assert_eq!(ends, ["fin", "local", "rst", "timeout"]);
}
