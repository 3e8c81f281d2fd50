//! The DoH request and response inside Oblivious HTTP, as padded binary HTTP (RFC 9292).

use std::io::Cursor;

use bhttp::{ControlData, Message, Mode};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use oblique_wire::{QUERY_BLOCK, REPLY_BLOCK};

use crate::Error;

/// Writes a DoH POST. Its one header is the same for all clients, and its length tells only in which
/// block of 128 bytes the query ends.
pub fn write_request(authority: &str, path: &str, dns: &[u8]) -> Result<Vec<u8>, Error> {
    let mut message =
        Message::request("POST".into(), "https".into(), authority.into(), path.into());
    message.put_header("content-type", DNS_MESSAGE);
    message.write_content(dns);
    let head_len = HEAD_ALLOWANCE + authority.len() + path.len();
    write_padded(&message, head_len + dns.len().next_multiple_of(QUERY_BLOCK))
}

/// Reads a request. Its scheme and authority are dropped, since a gateway serves only itself.
pub fn read_request(bytes: &[u8]) -> Result<Request<Bytes>, Error> {
    const MALFORMED: Error = Error::MalformedOhttp("request");
    let message = Message::read_bhttp(&mut Cursor::new(bytes)).map_err(|_| MALFORMED)?;
    let ControlData::Request { method, path, .. } = message.control() else {
        return Err(MALFORMED);
    };
    if !path.starts_with(b"/") || message.header().len() > MAX_HEADERS {
        return Err(MALFORMED);
    }
    let mut request = Request::builder().method(&method[..]).uri(&path[..]);
    for field in message.header().fields() {
        request = request.header(field.name(), field.value());
    }
    request.body(Bytes::copy_from_slice(message.content())).map_err(|_| MALFORMED)
}

/// Writes a response. Its length tells only in which block of 468 bytes the body ends, so that an
/// error looks like a short answer.
pub fn write_response(response: &Response<Bytes>) -> Result<Vec<u8>, Error> {
    let status = response.status().as_u16().try_into();
    let mut message = Message::response(status.map_err(|_| Error::MalformedOhttp("response"))?);
    for (name, value) in response.headers() {
        message.put_header(name.as_str(), value.as_bytes());
    }
    message.write_content(response.body());
    let body_len = response.body().len().max(1).next_multiple_of(REPLY_BLOCK);
    write_padded(&message, 2 * HEAD_ALLOWANCE + body_len)
}

/// Returns the status and the body of a response.
pub fn read_response(bytes: &[u8]) -> Result<(StatusCode, Vec<u8>), Error> {
    const MALFORMED: Error = Error::MalformedOhttp("response");
    let message = Message::read_bhttp(&mut Cursor::new(bytes)).map_err(|_| MALFORMED)?;
    let status = message.control().status().ok_or(MALFORMED)?;
    let status = StatusCode::from_u16(status.code()).map_err(|_| MALFORMED)?;
    Ok((status, message.content().to_vec()))
}

fn write_padded(message: &Message, padded_len: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::with_capacity(padded_len);
    message.write_bhttp(Mode::KnownLength, &mut bytes).map_err(|_| Error::Library)?;
    bytes.resize(padded_len.max(bytes.len()), 0);
    Ok(bytes)
}

const DNS_MESSAGE: &str = "application/dns-message";
/// Room for the framing and the headers of a request, whose exact length depends on its content. A
/// response has twice as much.
const HEAD_ALLOWANCE: usize = 64;
const MAX_HEADERS: usize = 64;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn lengths_tell_only_the_block() {
        let request_len = |len| write_request("t.test", "/dns-query", &vec![1; len]).unwrap().len();
        assert!((1..=128).all(|len| request_len(len) == request_len(1)));
        assert_eq!(request_len(129), request_len(1) + 128);

        let response_len = |status: u16, max_age: u32, len| {
            let response = Response::builder()
                .status(status)
                .header("content-type", DNS_MESSAGE)
                .header("cache-control", format!("max-age={max_age}"));
            write_response(&response.body(vec![1; len].into()).unwrap()).unwrap().len()
        };
        assert_eq!(response_len(404, 0, 0), response_len(200, u32::MAX, 468));
        assert_eq!(response_len(200, 0, 469), response_len(200, 0, 468) + 468);
    }

    #[test]
    fn a_request_may_have_64_headers() {
        let with_headers = |count| {
            let mut message = Message::request("GET".into(), "https".into(), vec![], "/".into());
            (0..count).for_each(|number| message.put_header(format!("h{number}"), ""));
            read_request(&write_padded(&message, 0).unwrap()).is_ok()
        };
        assert_eq!([with_headers(64), with_headers(65)], [true, false]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9292), cases: 4096, ..Default::default() })]

        #[test]
        fn a_damaged_request_is_refused_or_stays_on_this_server(
            changes in prop::collection::vec((0..80usize, any::<u8>()), 1..4),
            len in 0..200usize,
        ) {
            let mut bytes = write_request("t.test", "/dns-query", &[7; 30]).unwrap();
            changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            bytes.truncate(len);
            if let Ok(request) = read_request(&bytes) {
                prop_assert!(request.uri().authority().is_none() && request.body().len() < len);
            }
        }
    }
}
