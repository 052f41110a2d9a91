//! The marked sockets, and the ring that carries their events.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, RingBuf};
use bytemuck::Zeroable;
use probe_ebpf::{Event, MAX_SOCKETS, RING_BYTES, Tally};

#[map]
static SOCKETS: HashMap<u64, Tally> = HashMap::with_max_entries(MAX_SOCKETS, 0);

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

/// An event of a marked socket, not yet submitted.
pub struct Draft {
    pub event: Event,
    tally: *mut Tally,
}

impl Draft {
    /// Stamps the time. `None` for a socket that the agent did not mark.
    #[inline(always)]
    pub fn begin(socket: u64, kind: u8) -> Option<Self> {
        let tally: *mut Tally = SOCKETS.get_ptr_mut(socket)?;
        // SAFETY: the helper has no preconditions.
        let at: u64 = unsafe { bpf_ktime_get_ns() };
        Some(Self { event: Event { socket, at, kind, ..Event::zeroed() }, tally })
    }

    #[inline(always)]
    pub fn submit(self) {
        let Some(mut slot) = EVENTS.reserve::<Event>(0) else { return self.lose() };
        slot.write(self.event);
        // The agent drains the ring when a probe ends, so it needs waking only to make room.
        let filling: bool = EVENTS.query(BPF_RB_AVAIL_DATA.into()) > WAKE_AT_BYTES;
        slot.submit(if filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
        // SAFETY: a map value stays valid while the program runs.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(&raw mut (*self.tally).submitted, 1) };
    }

    #[inline(always)]
    pub fn lose(self) {
        // SAFETY: a map value stays valid while the program runs.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(&raw mut (*self.tally).lost, 1) };
    }
}

/// Leaves seven eighths of the ring for the time that the agent takes to wake.
const WAKE_AT_BYTES: u64 = RING_BYTES as u64 / 8;
