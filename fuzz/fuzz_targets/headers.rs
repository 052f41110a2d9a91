//! The TCP option walk of the kernel program, TLS record boundaries, and Retry-After.
#![no_main]

#[path = "../../probe-agent/src/transport/framing.rs"]
mod framing;
#[path = "../../probe-ebpf/src/programs/options.rs"]
mod options;

use probe_core::model::{Exchange, Head};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let header = &input[..input.len().min(60)];
    let load = |offset: u32| {
        Some(*header.get(offset as usize..).and_then(<[u8]>::first_chunk).expect("inside the header"))
    };
    options::has_dsack(header.len() as u32, 0, load);
    if let Some(tsval) =
        options::timestamps_at(header.len() as u32, load).and_then(load).map(u32::from_be_bytes)
    {
        let [a, b, c, d] = tsval.to_be_bytes();
        assert!(header[20..].windows(6).any(|option| option == [8, 10, a, b, c, d]));
    }

    for framing in [framing::Framing::TlsRecord, framing::Framing::Line, framing::Framing::Http2] {
        assert!(framing.len_in(framing.inert_bytes(input.len())).is_none_or(|len| len == 1));
        assert!(framing.len_in(input).is_none_or(|len| (1..=input.len()).contains(&len)));
    }

    let headers = [("retry-after".into(), String::from_utf8_lossy(input).into())].into();
    let head = Head { status: 429, version: String::new(), headers, mark: Default::default() };
    let now = Default::default();
    let exchange = Exchange { head: Some(head), ..Exchange::default() };
    let wait = probe_core::probing::retry_wait(&exchange, 0, now, 0.5);
    assert!(wait.as_secs() <= 120 || !probe_core::probing::is_retryable(&exchange, now));
});
