//! The kernel's map of watched connections.

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData};
use probe_ebpf::watch::{Connection, SocketKey};

pub struct Connections(HashMap<MapData, [u8; size_of::<SocketKey>()], [u8; size_of::<Connection>()]>);

impl Connections {
    pub fn new(map: Map) -> Result<Self> {
        Ok(Self(map.try_into()?))
    }

    /// `None` if it will have no more events.
    pub fn live(&self, key: SocketKey) -> Option<Connection> {
        let connection: Connection = bytemuck::cast(self.0.get(&bytemuck::cast(key), 0).ok()?);
        (!connection.is_muted()).then_some(connection)
    }

    /// Forgets the open connections whose owners a watch has ruled out, so that their next packets take them up anew.
    pub fn reconsider(&mut self, watch: u32) {
        let ruled_out = self.0.iter().flatten().filter_map(|(key, value)| {
            let connection: Connection = bytemuck::cast(value);
            let is_ours = bytemuck::cast::<_, SocketKey>(key).watch == watch;
            (is_ours && connection.is_unwanted != 0 && connection.has_ended == 0).then_some(key)
        });
        for key in ruled_out.collect::<Vec<_>>() {
            let _ = self.0.remove(&key);
        }
    }
}
