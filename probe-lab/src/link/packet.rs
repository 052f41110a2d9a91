//! Reads and rewrites the few header fields that the link cares about.

use std::ops::Range;

pub struct TcpPacket<'a> {
    bytes: &'a mut [u8],
    /// Where the TCP header starts.
    tcp: usize,
}

impl<'a> TcpPacket<'a> {
    /// The packets come from this host's own kernel, so they are well formed.
    pub fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        let (protocol, tcp) = match bytes.first()? >> 4 {
            4 => (bytes[9], usize::from(bytes[0] & 0x0f) * 4),
            _ => (bytes[6], 40),
        };
        (i32::from(protocol) == libc::IPPROTO_TCP).then_some(Self { bytes, tcp })
    }

    /// The destination port, or else the source port.
    pub fn port(&self, destination: bool) -> u16 {
        let at = self.tcp + if destination { 2 } else { 0 };
        u16::from_be_bytes([self.bytes[at], self.bytes[at + 1]])
    }

    pub fn seq(&self) -> u32 {
        u32::from_be_bytes(std::array::from_fn(|n| self.bytes[self.tcp + 4 + n]))
    }

    /// With its IP header.
    pub fn wire_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_syn(&self) -> bool {
        self.bytes[self.tcp + 13] & 2 != 0
    }

    pub fn data(&self) -> &[u8] {
        &self.bytes[self.options().end..]
    }

    pub fn has_data(&self) -> bool {
        !self.data().is_empty()
    }

    /// Clears what could betray a retransmission: the IPv4 id, or the IPv6 flow label.
    pub fn zero_id(&mut self) {
        if self.bytes[0] >> 4 == 4 {
            self.rewrite(4, &[0, 0], 10);
        } else {
            self.bytes[1] &= 0xf0;
            self.bytes[2..4].fill(0);
        }
    }

    pub fn map_tsval(&mut self, map: impl FnOnce(u32) -> u32) {
        self.map_timestamp(2, map);
    }

    pub fn map_tsecr(&mut self, map: impl FnOnce(u32) -> u32) {
        self.map_timestamp(6, map);
    }

    fn map_timestamp(&mut self, field: usize, map: impl FnOnce(u32) -> u32) {
        let Range { start: mut at, end } = self.options();
        while at < end && !matches!(self.bytes[at], 0 | 8) {
            at += if self.bytes[at] == 1 { 1 } else { usize::from(self.bytes[at + 1]) };
        }
        if at < end
            && self.bytes[at] == 8
            && let Some(old) = self.bytes[at + field..].first_chunk()
        {
            self.rewrite(at + field, &map(u32::from_be_bytes(*old)).to_be_bytes(), self.tcp + 16);
        }
    }

    fn options(&self) -> Range<usize> {
        self.tcp + 20..self.tcp + usize::from(self.bytes[self.tcp + 12] >> 4) * 4
    }

    fn rewrite(&mut self, at: usize, new: &[u8], checksum: usize) {
        let old_sum = [self.bytes[checksum], self.bytes[checksum + 1]];
        let field = &mut self.bytes[at..at + new.len()];
        let sum = internet_checksum::update(old_sum, field, new);
        field.copy_from_slice(new);
        self.bytes[checksum..checksum + 2].copy_from_slice(&sum);
    }
}
