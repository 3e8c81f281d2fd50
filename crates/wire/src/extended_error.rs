use std::borrow::Cow;
use std::fmt;

/// An Extended DNS Error (RFC 8914): why an answer failed, or is not the usual one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtendedError {
    /// The registered code.
    pub code: u16,
    /// Words for a person. At most 200 bytes are sent.
    pub text: Cow<'static, str>,
}

#[expect(missing_docs, reason = "the codes carry their names from the IANA registry")]
impl ExtendedError {
    pub const OTHER: u16 = 0;
    pub const UNSUPPORTED_DNSKEY_ALGORITHM: u16 = 1;
    pub const UNSUPPORTED_DS_DIGEST: u16 = 2;
    pub const STALE_ANSWER: u16 = 3;
    pub const DNSSEC_INDETERMINATE: u16 = 5;
    pub const DNSSEC_BOGUS: u16 = 6;
    pub const SIGNATURE_EXPIRED: u16 = 7;
    pub const SIGNATURE_NOT_YET_VALID: u16 = 8;
    pub const DNSKEY_MISSING: u16 = 9;
    pub const RRSIGS_MISSING: u16 = 10;
    pub const NO_ZONE_KEY_BIT: u16 = 11;
    pub const NSEC_MISSING: u16 = 12;
    pub const CACHED_ERROR: u16 = 13;
    pub const NOT_READY: u16 = 14;
    pub const BLOCKED: u16 = 15;
    pub const CENSORED: u16 = 16;
    pub const FILTERED: u16 = 17;
    pub const PROHIBITED: u16 = 18;
    pub const STALE_NXDOMAIN: u16 = 19;
    pub const NOT_SUPPORTED: u16 = 21;
    pub const NO_REACHABLE_AUTHORITY: u16 = 22;
    pub const NETWORK_ERROR: u16 = 23;
    pub const INVALID_DATA: u16 = 24;
    pub const UNSUPPORTED_NSEC3_ITERATIONS: u16 = 27;
    pub const SYNTHESIZED: u16 = 29;
}

impl ExtendedError {
    /// Pairs a code with its explanation.
    pub fn new(code: u16, text: impl Into<Cow<'static, str>>) -> Self {
        Self { code, text: text.into() }
    }

    /// Whether it says that the data failed DNSSEC validation, which is a verdict and no outage.
    pub fn is_bogus(&self) -> bool {
        (Self::DNSSEC_INDETERMINATE..=Self::NSEC_MISSING).contains(&self.code)
    }

    /// Whether it marks an expired answer that stands in for a failure.
    pub fn is_stale(&self) -> bool {
        matches!(self.code, Self::STALE_ANSWER | Self::STALE_NXDOMAIN)
    }

    pub(crate) fn parse(value: &[u8]) -> Option<Self> {
        let (code, text) = value.split_first_chunk()?;
        // A peer's words end up in terminals and logs.
        let text = String::from_utf8_lossy(&text[..text.len().min(MAX_TEXT)])
            .replace(char::is_control, "");
        Some(Self::new(u16::from_be_bytes(*code), text))
    }

    pub(crate) fn clipped_text(&self) -> &str {
        &self.text[..self.text.floor_char_boundary(MAX_TEXT)]
    }
}

impl fmt::Display for ExtendedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (extended error {})", self.text, self.code)
    }
}

impl std::error::Error for ExtendedError {}

/// This leaves room for the longest question in a reply of 512 bytes.
const MAX_TEXT: usize = 200;
