//! The OPT record (RFC 6891) and its options.

use std::net::IpAddr;
use std::time::Duration;

use crate::error::Error;
use crate::extended_error::ExtendedError;
use crate::header::MAX_MESSAGE;
use crate::record_type::RecordType;
use crate::records::{Record, Records, Section, read_u16};

/// What an OPT record says, as far as we act on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edns {
    /// The largest UDP reply that the sender takes.
    pub udp_payload: u16,
    /// The high bits of the response code.
    pub extended_rcode: u8,
    /// The EDNS version.
    pub version: u8,
    /// The sender wants DNSSEC records.
    pub dnssec_ok: bool,
    /// It carries a padding option (RFC 7830).
    pub padded: bool,
    /// It carries an NSID option (RFC 5001), which in a query asks which machine answers.
    pub nsid: bool,
    /// It carries a keepalive option (RFC 7828); the timeout is zero in a query.
    pub keepalive: Option<Duration>,
    /// The value of its first cookie option (RFC 7873).
    pub cookie: Option<Box<[u8]>>,
    /// Its first Extended DNS Error.
    pub error: Option<ExtendedError>,
    /// The last MAC address that a forwarder has added, as dnsmasq's `add-mac` writes it: six bytes,
    /// or those in base64, or in hexadecimal with colons.
    pub client_mac: Option<Box<[u8]>>,
    /// Its client subnet (RFC 7871), if that is one whole address.
    pub client_address: Option<IpAddr>,
}

impl Edns {
    /// Reads the OPT record of `message`, if it has one, checking every record's framing.
    pub fn of(message: &[u8]) -> Result<Option<Self>, Error> {
        let mut found = None;
        for record in Records::new(message)? {
            let record = record?;
            if record.rtype != RecordType::OPT {
                continue;
            }
            if found.is_some() {
                return Err(Error::BadOpt);
            }
            found = Some(Self::from_record(message, &record)?);
        }
        Ok(found)
    }

    /// Reads `record`, which is an OPT record of `message`.
    pub(crate) fn from_record(message: &[u8], record: &Record) -> Result<Self, Error> {
        let is_owned_by_root = message[record.start] == 0;
        if record.section != Section::Additional || !is_owned_by_root {
            return Err(Error::BadOpt);
        }
        let [extended_rcode, version, flags, _] = record.ttl.to_be_bytes();
        let mut edns = Self {
            udp_payload: record.class,
            extended_rcode,
            version,
            dnssec_ok: flags & DNSSEC_OK != 0,
            ..Self::default()
        };
        let mut options = &message[record.data.clone()];
        while !options.is_empty() {
            let (code, value, rest) = split_option(options).ok_or(Error::BadOpt)?;
            edns.note_option(code, value);
            options = rest;
        }
        Ok(edns)
    }

    fn note_option(&mut self, code: u16, value: &[u8]) {
        match code {
            NSID => self.nsid = true,
            COOKIE if self.cookie.is_none() => self.cookie = Some(value.into()),
            PADDING => self.padded = true,
            MAC | DEVICE_ID => self.client_mac = Some(value.into()),
            CLIENT_SUBNET => self.client_address = whole_address(value),
            KEEPALIVE => {
                let units = read_u16(value, 0).unwrap_or(0);
                self.keepalive = Some(KEEPALIVE_UNIT * units.into());
            }
            EXTENDED_ERROR if self.error.is_none() => self.error = ExtendedError::parse(value),
            _ => {}
        }
    }
}

/// An OPT record about to be written.
#[derive(Clone, Copy, Default)]
pub(crate) struct Opt<'a> {
    pub(crate) extended_rcode: u8,
    pub(crate) dnssec_ok: bool,
    pub(crate) nsid: Option<&'a [u8]>,
    pub(crate) cookie: Option<&'a [u8]>,
    pub(crate) keepalive: Option<Keepalive>,
    pub(crate) error: Option<&'a ExtendedError>,
    pub(crate) hides_subnet: bool,
    pub(crate) pad_to_block: Option<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum Keepalive {
    /// Asks for the server's idle timeout.
    Request,
    /// Gives ours.
    Timeout(Duration),
}

impl Opt<'_> {
    /// Its length with an empty padding option.
    pub(crate) fn least_len(&self) -> usize {
        let nsid = self.nsid.map_or(0, |id| OPTION_HEADER_LEN + id.len());
        let cookie = self.cookie.map_or(0, |cookie| OPTION_HEADER_LEN + cookie.len());
        let keepalive = match self.keepalive {
            None => 0,
            Some(Keepalive::Request) => OPTION_HEADER_LEN,
            Some(Keepalive::Timeout(_)) => OPTION_HEADER_LEN + 2,
        };
        let error =
            self.error.map_or(0, |error| OPTION_HEADER_LEN + 2 + error.clipped_text().len());
        let padding = self.pad_to_block.map_or(0, |_| OPTION_HEADER_LEN);
        let subnet = if self.hides_subnet { OPTION_HEADER_LEN + 4 } else { 0 };
        EMPTY_OPT_LEN + nsid + cookie + keepalive + error + subnet + padding
    }

    /// Appends it to the message that begins at `start` in `out`.
    pub(crate) fn append(&self, out: &mut Vec<u8>, start: usize) {
        let least_len = self.least_len();
        let unpadded = out.len() - start + least_len;
        let padded = self.pad_to_block.map_or(unpadded, |block| unpadded.next_multiple_of(block));
        let padding = padded.min(MAX_MESSAGE).saturating_sub(unpadded);
        let flags = if self.dnssec_ok { DNSSEC_OK } else { 0 };

        out.push(0);
        put(out, [RecordType::OPT.0, UDP_PAYLOAD]);
        out.extend([self.extended_rcode, 0, flags, 0]);
        put(out, [(least_len - EMPTY_OPT_LEN + padding) as u16]);
        for (code, value) in [(NSID, self.nsid), (COOKIE, self.cookie)] {
            if let Some(value) = value {
                put(out, [code, value.len() as u16]);
                out.extend(value);
            }
        }
        match self.keepalive {
            Some(Keepalive::Timeout(timeout)) => {
                let units = timeout.as_millis() / KEEPALIVE_UNIT.as_millis();
                put(out, [KEEPALIVE, 2, units.try_into().unwrap_or(u16::MAX)]);
            }
            Some(Keepalive::Request) => put(out, [KEEPALIVE, 0]),
            None => {}
        }
        if let Some(error) = self.error {
            let text = error.clipped_text();
            put(out, [EXTENDED_ERROR, 2 + text.len() as u16, error.code]);
            out.extend(text.as_bytes());
        }
        if self.hides_subnet {
            // The family is IPv4, and the prefix has no bits.
            put(out, [CLIENT_SUBNET, 4, 1, 0]);
        }
        if self.pad_to_block.is_some() {
            put(out, [PADDING, padding as u16]);
            out.resize(out.len() + padding, 0);
        }
    }
}

/// The first option's code and value, and the options after it.
fn split_option(options: &[u8]) -> Option<(u16, &[u8], &[u8])> {
    let code = read_u16(options, 0).ok()?;
    let length = read_u16(options, 2).ok()?;
    let (value, rest) = options[OPTION_HEADER_LEN..].split_at_checked(length.into())?;
    Some((code, value, rest))
}

fn whole_address(subnet: &[u8]) -> Option<IpAddr> {
    match subnet {
        [0, 1, 32, _, octets @ ..] => <[u8; 4]>::try_from(octets).ok().map(IpAddr::from),
        [0, 2, 128, _, octets @ ..] => <[u8; 16]>::try_from(octets).ok().map(IpAddr::from),
        _ => None,
    }
}

fn put<const N: usize>(out: &mut Vec<u8>, fields: [u16; N]) {
    out.extend_from_slice(fields.map(u16::to_be_bytes).as_flattened());
}

/// The UDP size that we advertise and never exceed: it crosses IPv6 links unfragmented.
pub const UDP_PAYLOAD: u16 = 1232;

const EMPTY_OPT_LEN: usize = 11;
const OPTION_HEADER_LEN: usize = 4;
const DNSSEC_OK: u8 = 0x80;
const KEEPALIVE_UNIT: Duration = Duration::from_millis(100);

const NSID: u16 = 3;
const CLIENT_SUBNET: u16 = 8;
const COOKIE: u16 = 10;
const KEEPALIVE: u16 = 11;
const PADDING: u16 = 12;
const EXTENDED_ERROR: u16 = 15;
const MAC: u16 = 65_001;
const DEVICE_ID: u16 = 65_073;
