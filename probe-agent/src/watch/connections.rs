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
        (connection.is_unwanted == 0).then_some(connection)
    }

    /// A socket that still passes the kernel's filter is taken up anew at its next packet.
    pub fn forget(&mut self, which: impl Fn(u32, &Connection) -> bool) {
        let chosen = self.0.iter().flatten().filter(|(key, connection)| {
            which(bytemuck::cast::<_, SocketKey>(*key).watch, &bytemuck::cast(*connection))
        });
        for (key, _) in chosen.collect::<Vec<_>>() {
            let _ = self.0.remove(&key);
        }
    }
}
