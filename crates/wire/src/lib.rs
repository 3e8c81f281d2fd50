//! DNS messages, read and patched in their wire form. Nothing here does I/O.
//!
//! Read these three types first. A listener parses a [`Query`], a resolver finds the [`Answer`] to
//! its [`Question`], and [`Query::write_reply`] joins the two into a reply. Record data is not
//! decoded on that path, so record types that we do not know pass through untouched.
//!
//! [`Name`] and [`RecordType`] are the types that every other crate uses for names and record types.

mod answer;
mod edns;
mod error;
mod extended_error;
mod header;
mod name;
mod query;
mod question;
mod record_type;
mod records;
mod reply;

pub use answer::Answer;
pub use edns::{Edns, UDP_PAYLOAD};
pub use error::Error;
pub use extended_error::ExtendedError;
pub use header::{HEADER_LEN, Header, MAX_MESSAGE, Rcode};
pub use name::{InvalidName, Name};
pub use query::{Query, Rejection};
pub use question::{InvalidQuestion, QUERY_BLOCK, QueryStyle, Question};
pub use record_type::{InvalidRecordType, RecordType};
pub use records::{Record, Records, Section, decompress_name};
pub use reply::{REPLY_BLOCK, ReplyStyle};
