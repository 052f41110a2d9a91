//! Undoes a `Content-Encoding` as the bytes come, so that no amount of expansion is ever held in memory.

use std::io::{self, Write};

/// Wraps `sink` in a decoder for each listed coding. Flush after each write to get all that can be decoded.
pub(super) fn decompressor<'a>(codings: &str, sink: impl Write + 'a) -> io::Result<Box<dyn Write + 'a>> {
    let codings: Vec<String> = codings.split(',').map(|coding| coding.trim().to_ascii_lowercase()).collect();
    if codings.len() > MAX_CODINGS {
        return Err(io::Error::other("more than two codings are stacked"));
    }
    codings.iter().try_fold(Box::new(sink) as Box<dyn Write>, |inner, coding| {
        Ok(match coding.as_str() {
            "gzip" | "x-gzip" => Box::new(flate2::write::MultiGzDecoder::new(inner)) as Box<dyn Write>,
            "deflate" => Box::new(flate2::write::ZlibDecoder::new(inner)),
            "br" => Box::new(brotli_decompressor::DecompressorWriter::new(inner, 4096)),
            "zstd" => {
                let mut decoder = zstd::stream::write::Decoder::new(inner)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
            // Clients pass over codings that they do not know, and some servers put a charset here.
            _ => inner,
        })
    })
}

const MAX_CODINGS: usize = 2;
/// 8 MiB, the most that RFC 9659 allows in HTTP.
const ZSTD_WINDOW_LOG: u32 = 23;
