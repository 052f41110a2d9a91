//! Decides in the kernel which sockets are watched. Every TCP socket on the host passes through here.

use aya_ebpf::bindings::{BPF_NOEXIST, bpf_pidns_info};
use aya_ebpf::helpers::{
    bpf_get_current_ancestor_cgroup_id, bpf_get_current_comm, bpf_get_current_pid_tgid,
    bpf_get_ns_current_pid_tgid, bpf_get_socket_cookie, bpf_probe_read_kernel,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap};
use bytemuck::Zeroable;
use probe_ebpf::watch::{Address, Connection, MAX_ADDRESSES, MAX_CONNECTIONS, SLOTS, Settings, owner, slot};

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

/// Not zero in the slot of each of the [`ADDRESSES`]. The kernel inlines a lookup in an array, but not in a hash map.
#[map]
static SLOTS_IN_USE: Array<u8> = Array::with_max_entries(SLOTS, 0);

#[map]
static CONNECTIONS: HashMap<u64, Connection> = HashMap::with_max_entries(MAX_CONNECTIONS, 0);

pub struct Watched {
    pub sock: *const u8,
    pub cookie: u64,
    connection: *mut Connection,
}

impl Watched {
    /// Takes the socket up, if it is new and passes the filter.
    #[inline(always)]
    pub fn find(sock: *const u8) -> Option<Self> {
        let peer: Address = peer(sock)?;
        let namespace: u32 = read(read(sock, offset!(sock_net))?, offset!(net_inode))?;
        let wanted = setting!(net_namespace);
        if (wanted != 0 && namespace != wanted) || read::<u16>(sock, offset!(sock_protocol))? != IPPROTO_TCP {
            return None;
        }
        Self::lookup(sock).or_else(|| {
            let connection = Connection { peer, ..Connection::zeroed() };
            let _ = CONNECTIONS.insert(cookie(sock), connection, BPF_NOEXIST.into());
            Self::lookup(sock)
        })
    }

    /// Only a socket that has been taken up. One can be read after its close, and nothing would remove it again.
    #[inline(always)]
    pub fn known(sock: *const u8) -> Option<Self> {
        peer(sock).and_then(|_| Self::lookup(sock))
    }

    #[inline(always)]
    fn lookup(sock: *const u8) -> Option<Self> {
        let cookie: u64 = cookie(sock);
        Some(Self { sock, cookie, connection: CONNECTIONS.get_ptr_mut(cookie)? })
    }

    /// The connection as its next event shows it. `None` if it has none to give.
    #[inline(always)]
    pub fn next(&self) -> Option<Connection> {
        self.change(|connection| {
            // Until its owner shows, nothing tells whether a connection passes a filter on processes.
            let is_undecided =
                connection.owner != owner::KNOWN && (setting!(pid) != 0 || setting!(cgroup) != 0);
            if is_undecided || connection.is_muted != 0 {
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
        self.change(learn_owner);
    }

    #[inline(always)]
    pub fn mute(&self) {
        self.change(|connection| connection.is_muted = 1);
    }

    #[inline(always)]
    fn change<T>(&self, change: impl FnOnce(&mut Connection) -> T) -> T {
        // SAFETY: a map value stays valid while the program runs, and every hook runs under its socket's lock.
        change(unsafe { &mut *self.connection })
    }
}

/// It asks for no address, since a muted connection can outlive that of its peer.
#[inline(always)]
pub fn forget(sock: *const u8) {
    if has_port(sock) {
        let _ = CONNECTIONS.remove(cookie(sock));
    }
}

/// The socket's peer, if it is the watched one. Nearly every other is turned away before the first function call.
#[inline(always)]
fn peer(sock: *const u8) -> Option<Address> {
    if !has_port(sock) {
        return None;
    }
    let peer: Address = bytemuck::cast(match field::<u16>(sock, offset!(sock_family)) {
        AF_INET => [0, 0, u32::from_ne_bytes([0, 0, 0xff, 0xff]), field(sock, offset!(sock_ipv4))],
        _ => {
            let at = offset!(sock_ipv6);
            [field(sock, at), field(sock, at + 4), field(sock, at + 8), field(sock, at + 12)]
        }
    });
    (*SLOTS_IN_USE.get(slot(peer))? != 0 && ADDRESSES.get_ptr(peer).is_some()).then_some(peer)
}

#[inline(always)]
fn has_port(sock: *const u8) -> bool {
    field::<u16>(sock, offset!(sock_port)) == setting!(port)
}

#[inline(always)]
fn cookie(sock: *const u8) -> u64 {
    // SAFETY: each tracepoint has a `struct sock *` first, which the verifier checks by BTF.
    unsafe { bpf_get_socket_cookie(sock.cast_mut().cast()) }
}

#[inline(always)]
fn learn_owner(connection: &mut Connection) {
    if connection.owner == owner::KNOWN {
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
    (connection.pid, connection.owner) = (pid, owner::KNOWN);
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
