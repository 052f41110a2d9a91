//! What a user asks to watch, in the kernel's terms.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use probe_ebpf::watch::{MAX_WATCHES, Scope, Settings};

use crate::settings::{Filter, cgroup_id};

fn scope(filter: &Filter) -> Result<Scope> {
    if let Some(pid) = filter.pid {
        let process = rustix::process::Pid::from_raw(pid as i32).map(rustix::process::test_kill_process);
        ensure!(
            process.is_some_and(|found| found != Err(rustix::io::Errno::SRCH)),
            "no process has the id {pid}"
        );
    }
    let (release, version) = crate::kernel::requirements::release();
    ensure!(
        filter.cgroup.is_none() || version >= OLDEST_FOR_CGROUPS,
        "watching a cgroup needs Linux {}.{} or later, and this is {release}; watch a pid instead",
        OLDEST_FOR_CGROUPS.0,
        OLDEST_FOR_CGROUPS.1
    );
    Ok(Scope {
        has_cgroup: filter.cgroup.as_deref().map(cgroup_id).transpose()?.is_some().into(),
        net_namespace: if filter.all_namespaces { 0 } else { own_namespace("net")?.ino() as u32 },
        pid: filter.pid.unwrap_or(0),
        port: filter.peer.port.to_be(),
    })
}

pub fn settings(filters: &[&Filter]) -> Result<Settings> {
    let mut scopes = [Scope::zeroed(); MAX_WATCHES];
    for (index, filter) in filters.iter().enumerate() {
        scopes[index] = scope(filter).with_context(|| format!("cannot watch {}", filter.peer))?;
    }
    let pids = own_namespace("pid")?;
    Ok(Settings {
        scopes,
        watches: filters.len() as u32,
        // The kernel keeps a device's major number above 20 bits of minor.
        pid_namespace_device: u64::from(rustix::fs::major(pids.dev())) << 20
            | u64::from(rustix::fs::minor(pids.dev())),
        pid_namespace_inode: pids.ino(),
        own_pid: std::process::id(),
        sees_all_pids: (pids.ino() == HOST_PID_NAMESPACE).into(),
        offsets: crate::kernel::naming_the_fix(super::offsets::find)?,
    })
}

fn own_namespace(kind: &str) -> Result<Metadata> {
    std::fs::metadata(format!("/proc/thread-self/ns/{kind}")).context("cannot read /proc")
}

/// Where tracing programs gained `bpf_get_current_ancestor_cgroup_id`.
const OLDEST_FOR_CGROUPS: (u32, u32) = (5, 14);
/// A fixed inode number, since Linux 3.8.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
