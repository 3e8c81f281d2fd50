//! The one error type of this crate.

/// Why a key or a message was refused. No variant holds any part of a DNS message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Lengths do not add up, or a field has an impossible value.
    #[error("malformed ODoH {0}")]
    Malformed(&'static str),
    /// The same, in a message or a key list of Oblivious HTTP.
    #[error("malformed OHTTP {0}")]
    MalformedOhttp(&'static str),
    /// A query came where an answer was due, or the reverse.
    #[error("ODoH message has type {received}, expected {expected}")]
    MessageType {
        /// The type that was due.
        expected: u8,
        /// The type that came.
        received: u8,
    },
    /// The query was sealed to another key.
    #[error("the query is sealed to an unknown key")]
    UnknownKey,
    /// The message was altered, or belongs to another exchange.
    #[error("the sealed message does not decrypt")]
    Decryption,
    /// The padding holds something other than zeros.
    #[error("ODoH padding is not all zeros")]
    Padding,
    /// There is no DNS message to seal, or none inside what was opened.
    #[error("ODoH message holds no DNS message")]
    Empty,
    /// The DNS message does not fit the format's 16-bit lengths.
    #[error("a DNS message of {len} bytes is over the ODoH limit of {max}")]
    TooLong {
        /// The message's length.
        len: usize,
        /// The most that fits.
        max: usize,
    },
    /// A well-formed key list has no entry that can be used.
    #[error("no usable key; the list offers {offered}")]
    NoUsableKey {
        /// The entries, described for the operator.
        offered: String,
    },
    /// The public key is a point of small order, which would hide nothing.
    #[error("the public key is not safe to seal to")]
    WeakKey,
    /// A seed is too short to make a key from.
    #[error("an ODoH key seed needs at least 32 bytes, not {0}")]
    ShortSeed(usize),
    /// A suite's name is not one of ours.
    #[error(
        "unknown suite {0:?}; join x25519 or xwing to aes128gcm, aes256gcm or \
         chacha20poly1305 with a hyphen"
    )]
    UnknownSuite(String),
    /// A protocol's name is not one of ours.
    #[error("unknown mode {0:?}; give odoh or ohttp")]
    UnknownProtocol(String),
    /// The cryptographic library failed, for want of memory or randomness.
    #[error("the cryptographic library failed")]
    Library,
}

impl Error {
    /// Makes the error for a key list that has only the `skipped` entries.
    pub(crate) fn no_usable_key(skipped: &[String]) -> Self {
        let named = &skipped[..skipped.len().min(MAX_NAMED_OFFERS)];
        let offered = if named.is_empty() { "nothing".to_owned() } else { named.join("; ") };
        Self::NoUsableKey { offered }
    }
}

impl From<aws_lc_rs::error::Unspecified> for Error {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self::Library
    }
}

/// This keeps the error for a list of thousands of entries to one line.
const MAX_NAMED_OFFERS: usize = 8;
