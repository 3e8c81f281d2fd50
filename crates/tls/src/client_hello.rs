//! ClientHello messages, taken apart and put together.

/// A ClientHello's fields, as they are on the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClientHello<'a> {
    /// The legacy version, then the random.
    pub(crate) start: &'a [u8],
    pub(crate) session_id: &'a [u8],
    suites: &'a [u8],
    compression: &'a [u8],
    pub(crate) extensions: Vec<(u16, &'a [u8])>,
}

impl<'a> ClientHello<'a> {
    /// Reads one from the front of `reader`.
    pub(crate) fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let start = reader.take(34)?;
        let session_id = reader.bytes8()?;
        let suites = reader.bytes16()?;
        let compression = reader.bytes8()?;
        let mut list = Reader(reader.bytes16()?);
        let mut extensions = Vec::new();
        while !list.0.is_empty() {
            extensions.push((list.u16()?, list.bytes16()?));
        }
        Some(Self { start, session_id, suites, compression, extensions })
    }

    pub(crate) fn extension(&self, wanted: u16) -> Option<&'a [u8]> {
        self.extensions.iter().find(|(kind, _)| *kind == wanted).map(|(_, data)| *data)
    }

    /// Returns the whole handshake message, or `None` if it has grown too long.
    pub(crate) fn message(&self) -> Option<Vec<u8>> {
        let mut extensions = Vec::new();
        for (kind, data) in &self.extensions {
            extensions.extend(kind.to_be_bytes().into_iter().chain(prefixed16(data)?));
        }
        let body = [
            self.start,
            &prefixed8(self.session_id)?,
            &prefixed16(self.suites)?,
            &prefixed8(self.compression)?,
            &prefixed16(&extensions)?,
        ]
        .concat();
        Some([&[CLIENT_HELLO, 0], &prefixed16(&body)?[..]].concat())
    }
}

/// Reads the fields of a TLS message. It holds the bytes that are left.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(*self.take(2)?.first_chunk()?))
    }

    /// Reads bytes that follow an 8-bit length.
    pub(crate) fn bytes8(&mut self) -> Option<&'a [u8]> {
        let length = self.take(1)?[0];
        self.take(length.into())
    }

    /// Reads bytes that follow a 16-bit length.
    pub(crate) fn bytes16(&mut self) -> Option<&'a [u8]> {
        let length = self.u16()?;
        self.take(length.into())
    }
}

/// Puts an 8-bit length before `bytes`, if it can say theirs.
pub(crate) fn prefixed8(bytes: &[u8]) -> Option<Vec<u8>> {
    Some([&[u8::try_from(bytes.len()).ok()?], bytes].concat())
}

/// Puts a 16-bit length before `bytes`, if it can say theirs.
pub(crate) fn prefixed16(bytes: &[u8]) -> Option<Vec<u8>> {
    Some([&u16::try_from(bytes.len()).ok()?.to_be_bytes(), bytes].concat())
}

/// What a client has sent at the start of a connection.
pub(crate) enum FirstFlight<'a> {
    Unfinished,
    /// It is left for the TLS library to turn down.
    Malformed,
    /// A ClientHello's body, and what follows its last record.
    Whole(Vec<u8>, &'a [u8]),
}

impl<'a> FirstFlight<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Self {
        let mut records = Reader(bytes);
        let mut message = Vec::new();
        for _ in 0..MAX_RECORDS {
            if records.0.first().is_some_and(|kind| *kind != HANDSHAKE) {
                return Self::Malformed;
            }
            let Some(fragment) = records.take(3).and_then(|_| records.bytes16()) else {
                return if bytes.len() < MAX_FIRST_FLIGHT {
                    Self::Unfinished
                } else {
                    Self::Malformed
                };
            };
            message.extend(fragment);
            match message[..] {
                [CLIENT_HELLO, 0, high, low, ref body @ ..] => {
                    match body.len().cmp(&u16::from_be_bytes([high, low]).into()) {
                        std::cmp::Ordering::Less => {}
                        std::cmp::Ordering::Equal => return Self::Whole(body.to_vec(), records.0),
                        std::cmp::Ordering::Greater => return Self::Malformed,
                    }
                }
                [_, _, _, _, ..] => return Self::Malformed,
                _ => {}
            }
        }
        Self::Malformed
    }
}

/// Returns whether the first suite of the hello that these bytes begin is one of TLS 1.3's with AES.
pub(crate) fn prefers_aes(bytes: &[u8]) -> bool {
    const BEFORE_SESSION_ID: usize = 5 + 4 + 34;
    let mut reader = Reader(bytes);
    let suites =
        reader.take(BEFORE_SESSION_ID).and_then(|_| reader.bytes8()).and_then(|_| reader.bytes16());
    matches!(suites, Some([0x13, 1 | 2, ..]))
}

pub(crate) fn is_unfinished(bytes: &[u8]) -> bool {
    matches!(FirstFlight::parse(bytes), FirstFlight::Unfinished)
}

/// Splits a handshake message into records.
pub(crate) fn records(message: &[u8]) -> Vec<u8> {
    message
        .chunks(MAX_RECORD)
        .flat_map(|piece| {
            [&[HANDSHAKE, 3, 1], &(piece.len() as u16).to_be_bytes()[..], piece].concat()
        })
        .collect()
}

pub(crate) const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
pub(crate) const MAX_RECORD: usize = 16_384;
const MAX_RECORDS: usize = 64;
const MAX_FIRST_FLIGHT: usize = 16_384;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hello_is_awaited_only_up_to_16_kib() {
        let message = [&[CLIENT_HELLO, 0, 0xff, 0xff][..], &[0; 0xffff]].concat();
        let bytes = records(&message);
        assert!(is_unfinished(&bytes[..16_383]));
        assert!(!is_unfinished(&bytes[..16_384]));
    }
}
