//! What other programs' TCP traffic pays while the agent is attached.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use probe_core::stats::sorted;
use probe_lab::ms;

use crate::support::agent::{Agent, config};
use crate::support::{Rig, quick};
use crate::usage::{count_ebpf_time, programs};
use crate::{Goal, figure};

pub fn run() {
    let rig = Rig::new(quick(), |answer| answer.paced(ms(2)));
    let idle = config(&rig, "", "interval = '1000d'", &["a"]);
    throughput_lost(&rig, "`run`", &idle, 1.0);
    // The worst case for the filter: the unrelated traffic has the watched port.
    let watch = format!("[[watch]]\npeer = '198.18.0.1:{PORT}'\n");
    throughput_lost(&rig, "`run` with a watch", &watch, 2.0);

    let _counting = count_ebpf_time();
    let watching = Agent::start(&rig, &watch);
    rig.lab.client.run(|| Ok(bulk())).unwrap();
    hooks("watch", &watching);
    drop(watching);
    let agent = Agent::start(&rig, &config(&rig, "", "interval = '100ms'", &["a"]));
    rig.lab.client.run(|| Ok(std::iter::repeat_with(pair).take(20_000).count())).unwrap();
    agent.reaches("relay_probes_total", &[], 30.0);
    hooks("probe", &agent);
}

/// The figures include the two clock readings with which the kernel times a program.
fn hooks(object: &str, agent: &Agent) {
    for (name, program) in programs(agent.daemon.0.id()).iter().filter(|(_, program)| program.runs > 1000) {
        figure(
            &format!("each run of the {object} program {name}"),
            program.time.as_nanos() as f64 / program.runs as f64,
            "ns",
            Goal::None,
        );
    }
}

/// Noise between two runs is larger than the effect, so this takes the median over many pairs, in alternating order.
fn throughput_lost(rig: &Rig, name: &str, config: &str, most: f64) {
    let measure = |attached: bool| {
        let _agent = attached.then(|| Agent::start(rig, config));
        std::thread::sleep(ms(50));
        rig.lab.client.run(|| Ok(bulk())).unwrap()
    };
    let lost = sorted((0..PAIRS).map(|pair| {
        let (first, second) = (measure(pair % 2 == 0), measure(pair % 2 == 1));
        100.0 * (1.0 - if pair % 2 == 0 { first / second } else { second / first })
    }));
    let reach = (PAIRS as f64).sqrt().ceil() as usize;
    let interval = format!("95% interval {:.1} to {:.1}", lost[PAIRS / 2 - reach], lost[PAIRS / 2 + reach]);
    figure(&format!("throughput lost beside {name} ({interval})"), lost[PAIRS / 2], "%", Goal::AtMost(most));
}

/// Writes a second over one loopback connection, with both ends on one thread so that no scheduling comes into it.
fn bulk() -> f64 {
    let (mut sender, mut receiver) = pair();
    let mut block = vec![0; BLOCK_BYTES];
    let rates = sorted((0..25).map(|_| {
        let (start, mut blocks) = (Instant::now(), 0.0);
        while start.elapsed() < Duration::from_millis(10) {
            sender.write_all(&block).and_then(|()| receiver.read_exact(&mut block)).unwrap();
            blocks += 1.0;
        }
        blocks / start.elapsed().as_secs_f64()
    }));
    rates[rates.len() / 2]
}

fn pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind(("127.0.0.1", PORT)).unwrap();
    let sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    sender.set_nodelay(true).unwrap();
    socket2::SockRef::from(&sender).set_linger(Some(Duration::ZERO)).unwrap();
    (sender, listener.accept().unwrap().0)
}

const PORT: u16 = 443;
const PAIRS: usize = 101;
/// One full TLS record.
const BLOCK_BYTES: usize = 16 << 10;
