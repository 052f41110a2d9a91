//! Gives up what the agent needed only to attach.

use anyhow::{Context, Result};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, clear_ambient_capability_set,
    remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};

/// Capabilities belong to a thread, so this must come before any other is started.
///
/// `has_access` says whether the agent can reach its files. If root cannot without overriding their permissions,
/// as with a config in someone's home, it keeps that one capability.
pub fn drop_all(uses_ebpf: bool, has_access: impl Fn() -> bool) -> Result<()> {
    let held = capabilities(None)?;
    if held.effective.contains(CapabilitySet::SETPCAP) {
        // A capability that this kernel does not know is not there to remove.
        CapabilitySet::all().iter().for_each(|one| _ = remove_capability_from_bounding_set(one));
    }
    let set = |effective: CapabilitySet, permitted: CapabilitySet| {
        let sets = CapabilitySets { effective, permitted, inheritable: CapabilitySet::empty() };
        set_capabilities(None, sets).context("cannot drop capabilities")
    };
    set(CapabilitySet::empty(), held.permitted)?;

    let mut kept = CapabilitySet::empty();
    if !has_access() {
        kept |= CapabilitySet::DAC_OVERRIDE;
    }
    if uses_ebpf && super::requirements::release().1 < MAPS_NEED_NO_CAPABILITY {
        kept |= if held.permitted.contains(CapabilitySet::BPF) {
            CapabilitySet::BPF
        } else {
            CapabilitySet::SYS_ADMIN
        };
    }
    set(kept & held.permitted, kept & held.permitted)?;
    clear_ambient_capability_set()?;
    Ok(set_no_new_privs(true)?)
}

/// Before this version, marking a socket in a map that is already open still takes CAP_BPF.
const MAPS_NEED_NO_CAPABILITY: (u32, u32) = (5, 19);
