//! Follows each watched cgroup by its path. A service that restarts gets a new one there, with another id.

use std::path::PathBuf;

use anyhow::Result;
use aya::maps::{Array, Map, MapData};

use crate::settings::{Filter, cgroup_id};

pub struct Cgroups {
    ids: Array<MapData, u64>,
    /// With the watch that each is of.
    paths: Vec<(u32, PathBuf)>,
}

impl Cgroups {
    pub fn new(ids: Map, filters: &[&Filter]) -> Result<Self> {
        let paths = (0..).zip(filters).filter_map(|(watch, filter)| Some((watch, filter.cgroup.clone()?)));
        let mut cgroups = Self { ids: ids.try_into()?, paths: paths.collect() };
        cgroups.refresh();
        Ok(cgroups)
    }

    /// Returns the watches whose cgroup is new. One that is missing for now keeps its id.
    pub fn refresh(&mut self) -> Vec<u32> {
        let renewed = self.paths.iter().filter_map(|(watch, path)| {
            let id = cgroup_id(path).ok().filter(|id| self.ids.get(watch, 0).is_ok_and(|old| old != *id))?;
            self.ids.set(*watch, id, 0).ok().map(|()| *watch)
        });
        renewed.collect()
    }
}
