//! Oblivious DoH messages (RFC 9230), with no I/O.
//!
//! A client seals a query to a target's [`PublicKey`] and keeps an [`AnswerOpener`]. The target
//! picks a [`PrivateKey`] by [`key_id_of`], opens the query and replies through an
//! [`AnswerSealer`]. Padding is added and removed here.

mod answer;
mod error;
mod family;
mod framing;
mod key;
mod padding;
mod suite;
mod x25519;

pub use answer::{AnswerOpener, AnswerSealer};
pub use error::Error;
pub use family::KeyFamily;
pub use key::{PrivateKey, PublicKey, key_id_of};
pub use padding::MAX_ANSWER_LEN;
pub use suite::Suite;

/// The media type of sealed queries and answers.
pub const MEDIA_TYPE: &str = "application/oblivious-dns-message";

/// Where a target publishes its key list.
pub const WELL_KNOWN_PATH: &str = "/.well-known/odohconfigs";
