//! Record sets: reading them out of replies, and writing them into answers.

mod addresses;
mod known;
mod link;
mod reply;
mod rrset;
mod rrsig;
mod writer;

pub(crate) use addresses::addresses_of;
pub(crate) use known::{KnownLink, MAX_ALIASES, Status};
pub(crate) use link::{Found, Link, Origin, may_be_from_wildcard, reusable_seconds};
pub(crate) use reply::{Reply, decompress_data};
pub(crate) use rrset::{RrSet, canonical_data};
pub(crate) use rrsig::Rrsig;
pub(crate) use writer::AnswerWriter;
