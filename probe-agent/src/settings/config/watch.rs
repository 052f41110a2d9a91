//! `[[watch]]`.

use anyhow::Result;
use probe_ebpf::watch::MAX_WATCHES;

use super::reader::{Table, Value};
use crate::settings::watch::{Filter, cgroup_id};

#[derive(Clone, PartialEq)]
pub struct Watch {
    pub name: String,
    pub filter: Filter,
}

pub fn all(tables: &[Table]) -> Result<Vec<Watch>> {
    let mut watches: Vec<Watch> = Vec::new();
    for table in tables {
        let (name, peer) = (table.read("name", Value::name)?, table.parse("peer")?);
        let pid = table.read("pid", |value| Ok(value.count(1..=i32::MAX as u64)? as u32))?;
        let cgroup = table.read("cgroup", |value| {
            value.text().and_then(|path| cgroup_id(path.as_ref()).map(|_| path.into()))
        })?;
        let all_namespaces = table.read("all_namespaces", Value::flag)?.unwrap_or(false);
        table.refuse_other_keys()?;

        let filter = Filter {
            peer: peer.ok_or_else(|| table.error("peer: this [[watch]] has no peer"))?,
            pid,
            cgroup,
            all_namespaces,
        };
        let name = name.unwrap_or_else(|| filter.peer.to_string());
        if watches.iter().any(|earlier| earlier.name == name) {
            return Err(table.error(format!("name: an earlier [[watch]] is already named {name}")));
        }
        if watches.len() == MAX_WATCHES {
            return Err(table.error(format!("there can be at most {MAX_WATCHES} of [[watch]]")));
        }
        watches.push(Watch { name, filter });
    }
    Ok(watches)
}
