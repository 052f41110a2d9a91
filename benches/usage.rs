//! What a process and its eBPF programs cost.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::{Rig, memory_mb};

pub struct Usage {
    pub wall: Duration,
    /// User and system time, its reaped children's too, and the time in its eBPF programs.
    pub cpu: Duration,
    pub peak_mb: f64,
    pub stdout: String,
}

/// Runs a command to its end in the client's namespace. It must succeed.
pub fn measure(rig: &Rig, command: &mut Command) -> Usage {
    let _counting = count_ebpf_time();
    let file = |name: &str| std::fs::File::create(rig.path(name)).unwrap();
    let (before, start) = (children_cpu(), Instant::now());
    let mut child = rig.lab.client.spawn(command.stdout(file("stdout")).stderr(file("stderr"))).unwrap();
    let (mut peak_mb, mut ebpf) = (0.0_f64, Duration::ZERO);
    let status = loop {
        if let Some(status) = child.try_wait().unwrap() {
            break status;
        }
        peak_mb = peak_mb.max(memory_mb(&format!("/proc/{}/status", child.id()), "VmHWM:").unwrap_or(0.0));
        ebpf = ebpf.max(programs(child.id()).values().map(|program| program.time).sum());
        std::thread::sleep(
            (start.elapsed() / 50).clamp(Duration::from_millis(1), Duration::from_millis(100)),
        );
    };
    let read = |name: &str| String::from_utf8_lossy(&std::fs::read(rig.path(name)).unwrap()).into_owned();
    let (wall, cpu) = (start.elapsed(), children_cpu() - before + ebpf);
    assert!(status.success(), "{command:?} failed: {}{:.2000}", read("stderr"), read("stdout"));
    Usage { wall, cpu, peak_mb, stdout: read("stdout") }
}

/// The kernel times eBPF programs for as long as the result is held.
pub fn count_ebpf_time() -> std::os::fd::OwnedFd {
    aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap()
}

pub struct Program {
    pub runs: u64,
    pub time: Duration,
}

/// The eBPF programs that a process holds, by name. They are among its first descriptors.
pub fn programs(pid: u32) -> BTreeMap<String, Program> {
    let program = |fd: u32| {
        let info = std::fs::read_to_string(format!("/proc/{pid}/fdinfo/{fd}")).ok()?;
        let field =
            |name: &str| info.lines().find_map(|line| line.strip_prefix(name))?.trim().parse::<u64>().ok();
        let (runs, time, id) =
            (field("run_cnt:")?, Duration::from_nanos(field("run_time_ns:")?), field("prog_id:")?);
        let loaded =
            aya::programs::loaded_programs().flatten().find(|program| u64::from(program.id()) == id)?;
        Some((loaded.name_as_str()?.to_owned(), Program { runs, time }))
    };
    (3..60).filter_map(program).collect()
}

fn children_cpu() -> Duration {
    // SAFETY: `rusage` is plain numbers, for which zero is valid, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
        .sum()
}
