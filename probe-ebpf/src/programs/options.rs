//! Finds the sender's timestamp among a segment's TCP options.

/// Bytes of a TCP header before its options.
pub const FIXED_HEADER: u32 = 20;

/// `load` gives the four bytes at an offset into the TCP header.
#[inline(always)]
pub fn tsval(header_len: u32, load: impl Fn(u32) -> Option<[u8; 4]>) -> Option<u32> {
    let mut offset: u32 = FIXED_HEADER;
    for _ in 0..MAX_STEPS {
        if offset + u32::from(TIMESTAMP_LEN) > header_len {
            break;
        }
        offset += match load(offset)? {
            [NOP, NOP, TIMESTAMP, TIMESTAMP_LEN] if offset + 12 <= header_len => {
                return load(offset + 4).map(u32::from_be_bytes);
            }
            [TIMESTAMP, TIMESTAMP_LEN, ..] => return load(offset + 2).map(u32::from_be_bytes),
            [NOP, ..] => 1,
            [END, ..] | [_, 0 | 1, ..] => break,
            [_, len, ..] => u32::from(len),
        };
    }
    None
}

const END: u8 = 0;
const NOP: u8 = 1;
const TIMESTAMP: u8 = 8;
const TIMESTAMP_LEN: u8 = 10;

/// Twice the options and padding that any stack puts before a timestamp. Each step more slows the verifier, and so the start.
const MAX_STEPS: u32 = 12;
