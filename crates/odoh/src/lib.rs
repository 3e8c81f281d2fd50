//! Seals DNS queries and answers, for Oblivious DoH and for Oblivious HTTP, with no I/O.
//!
//! Read [`Protocol`] first, which says how the two envelopes differ. A client seals a query to a
//! target's [`PublicKey`] and keeps an [`AnswerOpener`]. The target opens the query with a
//! [`KeyFamily`], and replies through an [`AnswerSealer`]. Padding is added and removed here.

mod answer;
pub mod binary_http;
mod error;
mod family;
mod framing;
mod key;
pub mod key_headers;
mod key_list;
mod ohttp_key_list;
mod padding;
mod protocol;
mod suite;
mod x25519;

pub use answer::{AnswerOpener, AnswerSealer};
pub use error::Error;
pub use family::KeyFamily;
pub use key::{PrivateKey, PublicKey};
pub use padding::MAX_ANSWER_LEN;
pub use protocol::{KEY_PROBLEM, PROBLEM_TYPE, Protocol};
pub use suite::Suite;
