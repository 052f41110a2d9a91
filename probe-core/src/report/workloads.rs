//! Each relay's workloads, side by side.

use std::collections::{BTreeMap, BTreeSet};

use super::standing::Standing;
use crate::model::Workload;

/// A table with a row for each relay and model, and a column for each workload.
pub struct SideBySide<'a> {
    /// Those that any standing has.
    pub workloads: BTreeSet<Workload>,
    /// By relay and model. Targets that differ only in a key or a setting share a row.
    pub rows: BTreeMap<(&'a str, Option<&'a str>), Vec<&'a Standing>>,
}

impl<'a> SideBySide<'a> {
    /// `None` if all have one workload.
    pub fn of(standings: &'a [Standing]) -> Option<Self> {
        let mut rows: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for standing in standings {
            let relay = standing.relay.as_deref().unwrap_or(&standing.target);
            rows.entry((relay, standing.model.as_deref())).or_default().push(standing);
        }
        let workloads: BTreeSet<Workload> = standings.iter().map(|standing| standing.workload).collect();
        (workloads.len() > 1).then_some(Self { workloads, rows })
    }
}
