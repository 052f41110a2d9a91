//! What the agent fixes as it loads `watch`'s programs, and kernel memory read by those offsets.

use aya_ebpf::helpers::bpf_probe_read_kernel;
use probe_ebpf::watch::Settings;

// SAFETY: the loader finds this symbol by name and fills it in, and nothing else defines it.
#[unsafe(no_mangle)]
// SAFETY: `Settings` is plain numbers, for which zero is valid.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

/// Reads a setting so that the compiler cannot assume its zero. The verifier sees it as a constant.
macro_rules! setting {
    ($($place:tt)+) => {
        // SAFETY: it is a field of a static that nothing writes once the programs are loaded.
        unsafe { core::ptr::read_volatile(&raw const $crate::settings::SETTINGS.$($place)+) }
    };
}
macro_rules! offset {
    ($field:ident) => {
        $crate::settings::setting!(offsets.$field)
    };
}
/// A field of one watch's `Scope`.
macro_rules! scope {
    ($watch:expr, $field:ident) => {
        $crate::settings::setting!(scopes[$watch as usize % probe_ebpf::watch::MAX_WATCHES].$field)
    };
}
pub(crate) use {offset, scope, setting};

/// A plain load, which is far cheaper than [`read`].
#[inline(always)]
pub fn field<T>(sock: *const u8, offset: u32) -> T {
    // SAFETY: the offset is a constant, so the verifier checks it against the type of `sock`, or refuses the program.
    unsafe { sock.add(offset as usize).cast::<T>().read_volatile() }
}

#[inline(always)]
pub fn read<T>(base: *const u8, offset: u32) -> Option<T> {
    // SAFETY: the helper fails rather than fault, and every `T` here is valid for any bytes.
    unsafe { bpf_probe_read_kernel(base.wrapping_add(offset as usize).cast()) }.ok()
}
