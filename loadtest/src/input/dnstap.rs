//! dnstap files: protocol buffers in Frame Streams.
//!
//! The crates for Frame Streams only write it, so its frames, which are each a length and some
//! bytes, are read here.

use std::io::{self, BufRead, ErrorKind};
use std::net::IpAddr;

use oblique_dnstap::schema::{AUTH_QUERY, CLIENT_QUERY, Dnstap, Message};
use prost::Message as _;

use super::entry::{CUT_SHORT, NOT_QUERIES, Origin, Sink};
use super::error::Problem;

pub(super) fn read(mut stream: impl BufRead, sink: &mut Sink<'_>) -> Result<(), Problem> {
    let mut frame = Vec::new();
    loop {
        match next_data_frame(&mut stream, &mut frame) {
            Ok(true) => take_frame(&frame, sink)?,
            Ok(false) => return Ok(()),
            Err(Problem::Read(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                sink.warn(CUT_SHORT);
                return Ok(());
            }
            Err(problem) => return Err(problem),
        }
    }
}

/// Fills `frame`, or returns false at the end of the stream.
fn next_data_frame(stream: &mut impl BufRead, frame: &mut Vec<u8>) -> Result<bool, Problem> {
    while !stream.fill_buf()?.is_empty() {
        // A length of zero announces a control frame, which starts or ends a stream.
        let data_length = read_length(stream)?;
        let length = if data_length == 0 { read_length(stream)? } else { data_length };
        if length > MAX_FRAME {
            return Err(Problem::damaged("dnstap", "a frame is over 1 MiB"));
        }
        frame.resize(length, 0);
        stream.read_exact(frame)?;
        if data_length > 0 {
            return Ok(true);
        }
    }
    Ok(false)
}

fn read_length(stream: &mut impl BufRead) -> io::Result<usize> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    Ok(u32::from_be_bytes(length) as usize)
}

fn take_frame(frame: &[u8], sink: &mut Sink<'_>) -> Result<(), Problem> {
    let dnstap = Dnstap::decode(frame).map_err(|error| Problem::damaged("dnstap", error))?;
    match &dnstap.message {
        Some(message) if [CLIENT_QUERY, AUTH_QUERY].contains(&message.kind) => {
            sink.message(message.query_message(), || origin(message))
        }
        _ => {
            sink.leave_out(NOT_QUERIES);
            Ok(())
        }
    }
}

fn origin(message: &Message) -> Result<Origin, Problem> {
    let seconds =
        message.query_time_sec.filter(|seconds| *seconds < 1 << 40).ok_or(Problem::NoTime)?;
    let time_us = seconds * 1_000_000 + u64::from(message.query_time_nsec() / 1000);
    let bytes = message.query_address();
    let address = <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .map_err(|_| Problem::NoClient)?;
    let has_connection = !DATAGRAM_PROTOCOLS.contains(&message.socket_protocol());
    let port = message.query_port.filter(|_| has_connection).map(|port| port as u16);
    Ok(Origin::new(time_us, address, port))
}

/// None given, UDP, and DNSCrypt over UDP.
const DATAGRAM_PROTOCOLS: [i32; 3] = [0, 1, 5];
const MAX_FRAME: usize = 1 << 20;
