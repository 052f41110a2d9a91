//! Decides in the kernel which sockets are watched. Every TCP socket on the host passes through here.

use aya_ebpf::bindings::{BPF_NOEXIST, bpf_pidns_info};
use aya_ebpf::helpers::{
    bpf_get_current_ancestor_cgroup_id, bpf_get_current_comm, bpf_get_current_pid_tgid,
    bpf_get_ns_current_pid_tgid, bpf_get_socket_cookie, bpf_probe_read_kernel,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use bytemuck::Zeroable;
use probe_ebpf::watch::{Address, Connection, MAX_ADDRESSES, MAX_CONNECTIONS, Settings};

// SAFETY: the loader finds this symbol by name and fills it in, and nothing else defines it.
#[unsafe(no_mangle)]
// SAFETY: `Settings` is plain numbers, for which zero is valid.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a setting so that the compiler cannot assume its zero. The verifier sees it as a constant.
macro_rules! setting {
    ($($field:ident).+) => {
        // SAFETY: it is a field of a static that nothing writes once the programs are loaded.
        unsafe { core::ptr::read_volatile(&raw const $crate::filter::SETTINGS.$($field).+) }
    };
}
macro_rules! offset {
    ($field:ident) => {
        $crate::filter::setting!(offsets.$field)
    };
}
pub(crate) use {offset, setting};

#[map]
static ADDRESSES: HashMap<Address, u8> = HashMap::with_max_entries(MAX_ADDRESSES, 0);

#[map]
static CONNECTIONS: HashMap<u64, Connection> = HashMap::with_max_entries(MAX_CONNECTIONS, 0);

/// Whose task is running. Packets and timers run in anyone's.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    Owner,
    Anyone,
}

pub struct Watched {
    pub sock: *const u8,
    pub cookie: u64,
    connection: *mut Connection,
}

impl Watched {
    #[inline(always)]
    pub fn find(sock: *const u8, caller: Caller) -> Option<Self> {
        if field::<u16>(sock, offset!(sock_port)) != setting!(port) {
            return None;
        }
        let peer: Address = bytemuck::cast(match field::<u16>(sock, offset!(sock_family)) {
            AF_INET => [0, 0, u32::from_ne_bytes([0, 0, 0xff, 0xff]), field(sock, offset!(sock_ipv4))],
            _ => {
                let at = offset!(sock_ipv6);
                [field(sock, at), field(sock, at + 4), field(sock, at + 8), field(sock, at + 12)]
            }
        });
        ADDRESSES.get_ptr(peer)?;
        let namespace: u32 = read(read(sock, offset!(sock_net))?, offset!(net_inode))?;
        let wanted = setting!(net_namespace);
        if (wanted != 0 && namespace != wanted) || read::<u16>(sock, offset!(sock_protocol))? != IPPROTO_TCP {
            return None;
        }

        // SAFETY: each tracepoint has a `struct sock *` first, which the verifier checks by BTF.
        let cookie = unsafe { bpf_get_socket_cookie(sock.cast_mut().cast()) };
        if CONNECTIONS.get_ptr(cookie).is_none() {
            // Until its owner shows, nothing tells whether a connection passes a filter on processes.
            if caller == Caller::Anyone && (setting!(pid) != 0 || setting!(cgroup) != 0) {
                return None;
            }
            let _ =
                CONNECTIONS.insert(cookie, Connection { peer, ..Connection::zeroed() }, BPF_NOEXIST.into());
        }
        let watched = Self { sock, cookie, connection: CONNECTIONS.get_ptr_mut(cookie)? };
        if caller == Caller::Owner {
            watched.change(learn_owner);
        }
        Some(watched)
    }

    /// The connection as its next event shows it. `None` if it has no more.
    #[inline(always)]
    pub fn next(&self) -> Option<Connection> {
        self.change(|connection| {
            let shown = *connection;
            connection.serial = connection.serial.wrapping_add(1);
            (shown.is_muted == 0).then_some(shown)
        })
    }

    #[inline(always)]
    pub fn mute(&self) {
        self.change(|connection| connection.is_muted = 1);
    }

    #[inline(always)]
    pub fn forget(self) {
        let _ = CONNECTIONS.remove(self.cookie);
    }

    #[inline(always)]
    fn change<T>(&self, change: impl FnOnce(&mut Connection) -> T) -> T {
        // SAFETY: a map value stays valid while the program runs, and every hook runs under its socket's lock.
        change(unsafe { &mut *self.connection })
    }
}

#[inline(always)]
fn learn_owner(connection: &mut Connection) {
    if connection.has_owner != 0 {
        return;
    }
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, inode) = (setting!(pid_namespace_device), setting!(pid_namespace_inode));
    // SAFETY: the helper writes at most the given size, which is that of `ids`. It leaves zeros if it fails.
    unsafe { bpf_get_ns_current_pid_tgid(device, inode, &mut ids, size_of::<bpf_pidns_info>() as u32) };
    let pid = if setting!(sees_all_pids) != 0 { (bpf_get_current_pid_tgid() >> 32) as u32 } else { ids.tgid };
    let (only_pid, only_cgroup) = (setting!(pid), setting!(cgroup));
    // SAFETY: the helper has no preconditions.
    let is_inside = only_cgroup == 0
        || (0..DEEPEST_CGROUP)
            .any(|level| unsafe { bpf_get_current_ancestor_cgroup_id(level) } == only_cgroup);
    connection.is_muted |=
        u32::from(pid == setting!(own_pid) || (only_pid != 0 && pid != only_pid) || !is_inside);
    (connection.pid, connection.has_owner) = (pid, 1);
    connection.process = bpf_get_current_comm().unwrap_or_default();
}

/// A plain load, which is far cheaper than [`read`].
#[inline(always)]
fn field<T>(sock: *const u8, offset: u32) -> T {
    // SAFETY: the offset is a constant, so the verifier checks it against the type of `sock`, or refuses the program.
    unsafe { sock.add(offset as usize).cast::<T>().read_volatile() }
}

#[inline(always)]
pub fn read<T>(base: *const u8, offset: u32) -> Option<T> {
    // SAFETY: the helper fails rather than fault, and every `T` here is valid for any bytes.
    unsafe { bpf_probe_read_kernel(base.wrapping_add(offset as usize).cast()) }.ok()
}

const AF_INET: u16 = 2;
const IPPROTO_TCP: u16 = 6;
/// Kubernetes nests about six deep.
const DEEPEST_CGROUP: i32 = 16;
