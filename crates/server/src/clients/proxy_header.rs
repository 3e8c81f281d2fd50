//! HAProxy's PROXY protocol, versions 1 and 2, by which a load balancer tells a client's address.

use std::io::{self, ErrorKind};
use std::net::IpAddr;

use ::proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::{AsyncRead, AsyncReadExt};

/// Reads the header and nothing more, and returns the client's address. `None` stands for the
/// balancer's own health check.
#[cfg_attr(not(fuzzing), expect(unreachable_pub, reason = "public for the fuzzer"))]
pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<IpAddr>> {
    let mut header = vec![0; SHORTEST];
    stream.read_exact(&mut header).await?;
    loop {
        match parse(&header) {
            Ok((client, _)) => return Ok(client),
            Err(Error::BufferTooShort) => {}
            Err(_) => return Err(ErrorKind::InvalidData.into()),
        }
        // Version 2 gives its length after 14 bytes. Version 1 ends with its line.
        let length = header.len();
        let wanted = match (header[0], &header[14..]) {
            (b'\r', &[high, low, ..]) => FIXED + usize::from(u16::from_be_bytes([high, low])),
            _ => length + 1,
        };
        // A header may state a length that is too short for its own addresses.
        if wanted <= length || wanted > FIXED + MAX_LENGTH {
            return Err(ErrorKind::InvalidData.into());
        }
        header.resize(wanted, 0);
        stream.read_exact(&mut header[length..]).await?;
    }
}

/// Returns the client that a balancer's datagram names, and the rest of the datagram.
///
/// One with no header is whole and is the balancer's own, since many send the header only over
/// TCP. Either signature would be an unknown opcode in a query.
pub(crate) fn split(datagram: &[u8]) -> (Option<IpAddr>, &[u8]) {
    parse(datagram).map_or((None, datagram), |(client, length)| (client, &datagram[length..]))
}

/// Returns the client, and the header's length.
fn parse(bytes: &[u8]) -> Result<(Option<IpAddr>, usize), Error> {
    let config = ParseConfig { include_tlvs: false, ..ParseConfig::default() };
    let (header, length) = ProxyHeader::parse(bytes, config)?;
    Ok((header.proxied_address().map(|proxied| proxied.source.ip().to_canonical()), length))
}

const SHORTEST: usize = "PROXY UNKNOWN\r\n".len();
/// The part of version 2 that its length leaves out.
const FIXED: usize = 16;
const MAX_LENGTH: usize = 4096;

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const SIGNATURE: &[u8; 12] = b"\r\n\r\n\0\r\nQUIT\n";
    const PROXY: u8 = 0x21;

    #[test]
    fn a_whole_header_gives_the_source_and_leaves_the_rest() {
        let fields = [PROXY, 0x11, 0, 13, 192, 0, 2, 1, 10, 0, 0, 1, 0, 99, 1, 187, 0];
        for (header, client) in [
            (&[&SIGNATURE[..], &fields].concat()[..], "192.0.2.1"),
            (&[&SIGNATURE[..], &[0x20, 0, 0, 0]].concat(), "none"),
            (b"PROXY TCP4 192.0.2.1 10.0.0.1 99 443\r\n", "192.0.2.1"),
            (b"PROXY TCP6 ::ffff:192.0.2.1 ::1 99 443\r\n", "192.0.2.1"),
            (b"PROXY TCP6 2001:db8::1 ::1 99 443\r\n", "2001:db8::1"),
            (b"PROXY UNKNOWN\r\n", "none"),
        ] {
            let (bytes, client) = ([header, b"rest"].concat(), client.parse().ok());
            let mut rest = &bytes[..];
            assert_eq!(read(&mut rest).now_or_never().unwrap().unwrap(), client);
            assert_eq!(rest, b"rest");
            assert_eq!(split(&bytes), (client, rest));
            for cut in 0..header.len() {
                assert!(read(&mut &bytes[..cut]).now_or_never().unwrap().is_err());
                assert_eq!(split(&bytes[..cut]), (None, &bytes[..cut]));
            }
        }
    }

    #[test]
    fn a_header_too_short_for_its_addresses_is_refused() {
        for (command, length) in [(0x20, 0), (PROXY, 0), (PROXY, 35)] {
            let bytes = [&SIGNATURE[..], &[command, 0x21, 0, length], &[1; 100]].concat();
            let error = read(&mut &bytes[..]).now_or_never().unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidData);
            assert_eq!(split(&bytes), (None, &bytes[..]));
        }
    }

    #[test]
    fn a_proxy_header_over_4_kib_is_refused() {
        let outcome = |length: u16| {
            let head = [&SIGNATURE[..], &[PROXY, 0x11], &length.to_be_bytes()].concat();
            let header = [head, vec![0; length.into()]].concat();
            read(&mut &header[..]).now_or_never().unwrap().is_ok()
        };
        assert_eq!([outcome(4096), outcome(4097)], [true, false]);

        let line = format!("PROXY UNKNOWN {}\r\n", "x".repeat(100));
        assert!(read(&mut line.as_bytes()).now_or_never().unwrap().is_err());
    }
}
