//! What the kernel remembers of each watched connection: its owner, and how many events it has had.

use aya_ebpf::bindings::{BPF_NOEXIST, bpf_pidns_info};
use aya_ebpf::helpers::{
    bpf_get_current_ancestor_cgroup_id, bpf_get_current_comm, bpf_get_current_pid_tgid,
    bpf_get_ns_current_pid_tgid, bpf_get_socket_cookie,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray};
use bytemuck::Zeroable;
use probe_ebpf::tcp_state;
use probe_ebpf::watch::{CONNECTIONS_PER_WATCH, Connection, MAX_WATCHES, SocketKey, owner};

use crate::filter::each_watch;
use crate::settings::{field, offset, scope, setting};

#[map]
static CONNECTIONS: HashMap<SocketKey, Connection> = HashMap::with_max_entries(CONNECTIONS_PER_WATCH, 0);

/// The id of each watch's cgroup.
#[map]
static CGROUPS: Array<u64> = Array::with_max_entries(MAX_WATCHES as u32, 0);

/// For each watch, the connections that began while there was no room for them.
#[map]
static UNFIT: PerCpuArray<u64> = PerCpuArray::with_max_entries(MAX_WATCHES as u32, 0);

/// A socket as one watch sees it.
pub struct Watched {
    pub sock: *const u8,
    pub key: SocketKey,
    connection: *mut Connection,
}

impl Watched {
    /// Takes the socket up for each watch to which it is new, unless it has begun to close: then its story cannot be
    /// told, and nothing might remove it again. The kernel calls us just before it changes a socket's state.
    #[inline(always)]
    pub fn each(sock: *const u8, is_connecting: bool, then: impl Fn(Self)) {
        each_watch(sock, |peer| {
            // SAFETY: each tracepoint has a `struct sock *` first, which the verifier checks by BTF.
            let key = SocketKey::new(unsafe { bpf_get_socket_cookie(sock.cast_mut().cast()) }, peer.watch);
            let is_open: bool = is_connecting || tcp_state::is_open(field(sock, offset!(sock_state)));
            if is_open && CONNECTIONS.get_ptr(key).is_none() {
                let connection = Connection { peer: peer.address, ..Connection::zeroed() };
                let is_unfit: bool = CONNECTIONS.insert(key, connection, BPF_NOEXIST.into()).is_err();
                if is_unfit
                    && is_connecting
                    && let Some(count) = UNFIT.get_ptr_mut(peer.watch)
                {
                    // SAFETY: a map value stays valid while the program runs, and this one is this CPU's own.
                    unsafe { *count += 1 };
                }
            }
            if let Some(connection) = CONNECTIONS.get_ptr_mut(key) {
                then(Self { sock, key, connection });
            }
        });
    }

    /// The connection as its next event shows it. `None` if it has none to give.
    #[inline(always)]
    pub fn next(&self) -> Option<Connection> {
        let is_narrowed: bool = scope!(self.key.watch, pid) != 0 || scope!(self.key.watch, has_cgroup) != 0;
        self.change(|connection| {
            // Until its owner shows, nothing tells whether a connection passes a filter on processes.
            if (is_narrowed && connection.owner != owner::KNOWN) || connection.is_unwanted != 0 {
                return None;
            }
            let shown = *connection;
            connection.serial = connection.serial.wrapping_add(1);
            Some(shown)
        })
    }

    /// Calls `ask` each time that the owner is unknown, until it succeeds.
    #[inline(always)]
    pub fn seek_owner(&self, ask: impl FnOnce() -> bool) {
        self.change(|connection| {
            if connection.owner == owner::UNKNOWN && ask() {
                connection.owner = owner::SOUGHT;
            }
        });
    }

    /// Call this only in the owner's own task. Packets and timers run in anyone's.
    #[inline(always)]
    pub fn meet_owner(&self) {
        self.change(|connection| {
            if connection.owner != owner::KNOWN {
                (connection.pid, connection.owner) = (current_pid(), owner::KNOWN);
                connection.process = bpf_get_current_comm().unwrap_or_default();
                connection.is_unwanted = u32::from(!is_wanted(connection.pid, self.key.watch));
            }
        });
    }

    #[inline(always)]
    pub fn forget(self) {
        let _ = CONNECTIONS.remove(self.key);
    }

    #[inline(always)]
    fn change<T>(&self, change: impl FnOnce(&mut Connection) -> T) -> T {
        // SAFETY: a map value stays valid while the program runs, and every hook runs under its socket's lock.
        change(unsafe { &mut *self.connection })
    }
}

#[inline(always)]
fn current_pid() -> u32 {
    if setting!(sees_all_pids) != 0 {
        return (bpf_get_current_pid_tgid() >> 32) as u32;
    }
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, inode) = (setting!(pid_namespace_device), setting!(pid_namespace_inode));
    // SAFETY: the helper writes at most the given size, which is that of `ids`. It leaves zeros if it fails.
    unsafe { bpf_get_ns_current_pid_tgid(device, inode, &mut ids, size_of::<bpf_pidns_info>() as u32) };
    ids.tgid
}

/// Whether the current task, whose process has this id, passes a watch's filter on processes.
#[inline(always)]
fn is_wanted(pid: u32, watch: u32) -> bool {
    let (only_pid, only_cgroup) = (scope!(watch, pid), CGROUPS.get(watch).map_or(0, |id| *id));
    // SAFETY: the helper has no preconditions. Past the task's own depth it gives 0.
    let is_at =
        |level: i32| only_cgroup != 0 && unsafe { bpf_get_current_ancestor_cgroup_id(level) } == only_cgroup;
    pid != setting!(own_pid)
        && (only_pid == 0 || pid == only_pid)
        && (scope!(watch, has_cgroup) == 0 || (0..DEEPEST_CGROUP).any(is_at))
}

/// Kubernetes nests about six deep.
const DEEPEST_CGROUP: i32 = 16;
