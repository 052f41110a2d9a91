//! Finds the timestamps and a duplicate SACK among a segment's TCP options.

/// Bytes of a TCP header before its options.
pub const FIXED_HEADER: u32 = 20;

/// The offset of the timestamp, which its echo follows. `load` gives the four bytes at an offset into the TCP header.
#[inline(always)]
pub fn timestamps_at(header_len: u32, load: impl Fn(u32) -> Option<[u8; 4]>) -> Option<u32> {
    let mut offset: u32 = FIXED_HEADER;
    for _ in 0..MAX_STEPS {
        if offset + u32::from(TIMESTAMP_LEN) > header_len {
            break;
        }
        offset += match load(offset)? {
            [NOP, NOP, TIMESTAMP, TIMESTAMP_LEN] if offset + 12 <= header_len => return Some(offset + 4),
            [TIMESTAMP, TIMESTAMP_LEN, ..] => return Some(offset + 2),
            [NOP, ..] => 1,
            [END, ..] | [_, 0 | 1, ..] => break,
            [_, len, ..] => u32::from(len),
        };
    }
    None
}

/// Whether the first SACK block lies before `ack`, which reports bytes that came twice (RFC 2883). Stacks put their SACK
/// first or just after the timestamps.
#[inline(always)]
pub fn has_dsack(header_len: u32, ack: u32, load: impl Fn(u32) -> Option<[u8; 4]>) -> bool {
    let is_at = |offset: u32| {
        offset + 12 <= header_len
            && matches!(load(offset), Some([NOP, NOP, SACK, _]))
            && load(offset + 4).is_some_and(|start| (u32::from_be_bytes(start).wrapping_sub(ack) as i32) < 0)
    };
    is_at(FIXED_HEADER) || is_at(FIXED_HEADER + 12)
}

const END: u8 = 0;
const NOP: u8 = 1;
const SACK: u8 = 5;
const TIMESTAMP: u8 = 8;
const TIMESTAMP_LEN: u8 = 10;

/// Twice the options and padding that any stack puts before a timestamp. Each step more slows the verifier, and so the start.
const MAX_STEPS: u32 = 12;
