//! The two envelopes in which a query can travel, and what tells them apart.

use std::fmt;
use std::str::FromStr;

use crate::framing::{Envelope, QUERY, TAG_LEN};
use crate::{Error, Suite};

/// How a query is sealed. Keys, routes and limits work alike for both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// Oblivious DoH (RFC 9230), which seals a DNS message.
    #[default]
    Odoh,
    /// DoH over Oblivious HTTP (RFC 9458 and 9540), which seals a whole HTTP request.
    Ohttp,
}

impl Protocol {
    /// Every protocol, in the order above, so that `protocol as u8` is its index.
    pub const ALL: [Self; 2] = [Self::Odoh, Self::Ohttp];

    /// Returns its name in flags and configs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Odoh => "odoh",
            Self::Ohttp => "ohttp",
        }
    }

    /// Returns its name as a sentence would have it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Odoh => "ODoH",
            Self::Ohttp => "OHTTP",
        }
    }

    /// Returns a label for `subject` that no other protocol shares. Stored data depends on it.
    pub fn label(self, subject: impl fmt::Display) -> String {
        match self {
            Self::Odoh => subject.to_string(),
            Self::Ohttp => format!("ohttp {subject}"),
        }
    }

    /// Whether a gateway opens its queries (RFC 9458). A gateway has a URL apart from DoH's, a relay's
    /// URL may stand for it, and it refuses an unknown key with [`KEY_PROBLEM`].
    pub fn uses_gateway(self) -> bool {
        match self {
            Self::Odoh => false,
            Self::Ohttp => true,
        }
    }

    /// Whether two keys may have the same id. OHTTP numbers a key with one byte.
    pub(crate) fn has_ambiguous_key_ids(self) -> bool {
        match self {
            Self::Odoh => false,
            Self::Ohttp => true,
        }
    }

    /// Returns the media type of a sealed query.
    pub const fn query_type(self) -> &'static str {
        match self {
            Self::Odoh => "application/oblivious-dns-message",
            Self::Ohttp => "message/ohttp-req",
        }
    }

    /// Returns the media type of a sealed answer.
    pub const fn answer_type(self) -> &'static str {
        match self {
            Self::Odoh => self.query_type(),
            Self::Ohttp => "message/ohttp-res",
        }
    }

    /// Returns the media type of a key list.
    pub fn key_list_type(self) -> &'static str {
        match self {
            Self::Odoh => "application/octet-stream",
            Self::Ohttp => "application/ohttp-keys",
        }
    }

    /// Returns the path of a target's key list. An OHTTP gateway takes its queries there too.
    pub fn well_known_path(self) -> &'static str {
        match self {
            Self::Odoh => "/.well-known/odohconfigs",
            Self::Ohttp => "/.well-known/ohttp-gateway",
        }
    }

    /// Returns the path and query at which our target lists its key of that suite.
    pub fn key_list_path(self, suite: Suite) -> String {
        let path = self.well_known_path();
        if suite == Suite::MANDATORY { path.to_owned() } else { format!("{path}?suite={suite}") }
    }

    /// Returns the number of the private parameter that holds a key list in an HTTPS record.
    pub fn record_parameter(self) -> u16 {
        match self {
            // Early drafts of ODoH chose this number.
            Self::Odoh => 32_769,
            // No standard has one, so this is the first of those for private use.
            Self::Ohttp => 65_280,
        }
    }

    /// Returns the number of the empty parameter that announces it in an HTTPS record (RFC 9540).
    pub fn record_flag(self) -> Option<u16> {
        match self {
            Self::Odoh => None,
            Self::Ohttp => Some(8),
        }
    }

    /// Checks a sealed query's framing, and returns the id of the key that it is sealed to.
    pub fn key_id_of(self, sealed_query: &[u8]) -> Result<&[u8], Error> {
        Ok(self.split_query(sealed_query)?.label)
    }

    pub(crate) fn split_query(self, sealed: &[u8]) -> Result<Envelope<'_>, Error> {
        match self {
            Self::Odoh => Some(Envelope::parse(QUERY, sealed)?)
                .filter(|query| !query.body.is_empty())
                .ok_or(Error::Malformed("message")),
            Self::Ohttp => sealed
                .split_at_checked(OHTTP_HEADER_LEN)
                .filter(|(_, body)| body.len() >= MIN_OHTTP_BODY_LEN)
                .map(|(label, body)| Envelope { head: &[], label, body })
                .ok_or(Error::MalformedOhttp("request")),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL
            .into_iter()
            .find(|protocol| protocol.title().eq_ignore_ascii_case(name.trim()))
            .ok_or_else(|| Error::UnknownProtocol(name.to_owned()))
    }
}

/// The body of a gateway's reply to a request that is sealed to a key which it lacks.
pub const KEY_PROBLEM: &str = r#"{"type":"https://iana.org/assignments/http-problem-types#ohttp-key","title":"key identifier unknown"}"#;
/// The media type of [`KEY_PROBLEM`].
pub const PROBLEM_TYPE: &str = "application/problem+json";

const OHTTP_HEADER_LEN: usize = 7;
/// No KEM has a shorter key share than X25519.
const MIN_OHTTP_BODY_LEN: usize = 32 + TAG_LEN;
