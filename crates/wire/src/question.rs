use std::fmt;

use crate::edns::{Keepalive, Opt};
use crate::error::Error;
use crate::header::{HEADER_LEN, Header, QUESTIONS};
use crate::name::{InvalidName, Name};
use crate::record_type::{InvalidRecordType, RecordType};
use crate::records::read_u16;

/// Everything in a query that decides its answer, and nothing that tells one client from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Question {
    /// The name asked about.
    pub name: Name,
    /// The type asked for.
    pub qtype: RecordType,
    /// The class asked in.
    pub qclass: u16,
    /// DNSSEC records are wanted (DO).
    pub dnssec_ok: bool,
    /// Validation is not wanted (CD).
    pub checking_disabled: bool,
}

impl Question {
    /// The Internet class.
    pub const IN: u16 = 1;
    /// The Chaos class, in which servers answer questions about themselves.
    pub const CH: u16 = 3;

    /// Asks for `qtype` at `name`, in the Internet class.
    pub fn new(name: Name, qtype: RecordType) -> Self {
        Self { name, qtype, qclass: Self::IN, dnssec_ok: false, checking_disabled: false }
    }

    /// Reads a name and a type as a user gives them. The type is A unless given. An address stands
    /// for its reverse name, and then the type is PTR unless given.
    pub fn from_text(name: &str, qtype: Option<&str>) -> Result<Self, InvalidQuestion> {
        let (name, usual_type) = match name.parse() {
            Ok(address) => (Name::reverse_of(address), RecordType::PTR),
            Err(_) => (name.parse()?, RecordType::A),
        };
        Ok(Self::new(name, qtype.map_or(Ok(usual_type), str::parse)?))
    }

    /// Another question with the same DO and CD bits.
    pub fn about(&self, name: Name, qtype: RecordType) -> Self {
        Self { name, qtype, ..*self }
    }

    /// Reads the first question of `message`, and its name as it was spelt.
    pub(crate) fn parse(message: &[u8]) -> Result<(Self, &[u8]), Error> {
        let name = Name::from_wire(message.get(HEADER_LEN..).unwrap_or_default())?;
        let name_end = HEADER_LEN + name.wire().len();
        let qtype = RecordType(read_u16(message, name_end)?);
        let qclass = read_u16(message, name_end + 2)?;
        Ok((Self { qclass, ..Self::new(name, qtype) }, &message[HEADER_LEN..name_end]))
    }

    /// Builds a query for it, with ID 0.
    pub fn to_query(&self, style: QueryStyle) -> Vec<u8> {
        // AD asks a validating server to say what it found (RFC 6840, section 5.7).
        let header = Header { id: 0, flags: 0, counts: [1, 0, 0, style.edns.into()] }
            .with(Header::RD | Header::AD, style.recursive)
            .with(Header::CD, self.checking_disabled);
        let mut out = Vec::with_capacity(QUERY_BLOCK);
        self.write_start(header, &mut out);
        if style.edns {
            let opt = Opt {
                dnssec_ok: self.dnssec_ok,
                keepalive: style.keepalive.then_some(Keepalive::Request),
                hides_subnet: style.hides_subnet,
                pad_to_block: style.padded.then_some(QUERY_BLOCK),
                ..Opt::default()
            };
            opt.append(&mut out, 0);
        }
        out
    }

    /// Whether `message` is a reply that repeats this question, in any case of letters.
    pub fn is_answered_by(&self, message: &[u8]) -> bool {
        let Ok(header) = Header::parse(message) else { return false };
        let name_end = HEADER_LEN + self.name.wire().len();
        let Some(name) = message.get(HEADER_LEN..name_end) else { return false };
        header.has(Header::QR)
            && header.counts[QUESTIONS] == 1
            && name.eq_ignore_ascii_case(self.name.wire())
            && read_u16(message, name_end) == Ok(self.qtype.0)
            && read_u16(message, name_end + 2) == Ok(self.qclass)
    }

    /// Where the question section ends in a message that holds this question.
    pub fn end(&self) -> usize {
        HEADER_LEN + self.name.wire().len() + 4
    }

    pub(crate) fn write_start(&self, header: Header, out: &mut Vec<u8>) {
        out.extend(header.to_bytes());
        out.extend_from_slice(self.name.wire());
        out.extend(self.qtype.to_bytes());
        out.extend(self.qclass.to_be_bytes());
    }
}

/// Leaves the name out, so that it cannot slip into a log.
impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Question").field("qtype", &self.qtype).finish_non_exhaustive()
    }
}

/// Text that is not a question.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the errors inside say it")]
pub enum InvalidQuestion {
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error(transparent)]
    Type(#[from] InvalidRecordType),
}

/// What a query carries besides its question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueryStyle {
    /// Sets RD and AD.
    pub recursive: bool,
    /// Adds an OPT record, without which the fields below do nothing.
    pub edns: bool,
    /// Pads the query to a multiple of 128 bytes (RFC 8467).
    pub padded: bool,
    /// Asks for the server's idle timeout (RFC 7828).
    pub keepalive: bool,
    /// Asks the server to tell nobody our subnet (RFC 7871, section 7.1.2).
    pub hides_subnet: bool,
}

impl QueryStyle {
    /// For a resolver, in the clear or inside ODoH, which pads by itself.
    pub const BARE: Self =
        Self { recursive: true, edns: true, padded: false, keepalive: false, hides_subnet: false };
    /// For a resolver over DoH or DoQ.
    pub const PADDED: Self = Self { padded: true, ..Self::BARE };
    /// For a resolver over DoT.
    pub const DOT: Self = Self { keepalive: true, ..Self::PADDED };
    /// For an authoritative server.
    pub const ITERATIVE: Self = Self { recursive: false, ..Self::BARE };
}

/// RFC 8467's block size for padded queries.
pub const QUERY_BLOCK: usize = 128;
