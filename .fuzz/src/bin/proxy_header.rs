//! A load balancer's PROXY header.
#![no_main]

use futures_util::FutureExt;

libfuzzer_sys::fuzz_target!(|tail: &[u8]| {
    for start in [&b""[..], b"PROXY ", b"\r\n\r\n\0\r\nQUIT\n"] {
        let bytes = [start, tail].concat();
        let mut rest = &bytes[..];
        if oblique_server::read_proxy_header(&mut rest).now_or_never().unwrap().is_ok() {
            let header = &bytes[..bytes.len() - rest.len()];
            let stated = || 16 + usize::from(u16::from_be_bytes([header[14], header[15]]));
            assert!(if header[0] == b'P' { header.ends_with(b"\r\n") } else { header.len() == stated() });
        }
    }
});
