//! Keeps a zone current from a file, a primary or a URL, and falls back on its last good copy.
//!
//! Read [`Feed`] first: it decides which edition of a zone is in force. `follow` asks the source on
//! the SOA's timers, by `transfer` or by a download, and `copy` stores the result. A [`ZoneKind`]
//! turns the records into what queries read, which is a policy zone or the local root zone.

mod changes;
mod copy;
mod edition;
mod feed;
mod follow;
mod key_file;
mod receiver;
mod root;
mod transfer;
mod tsig;
mod zone_data;

pub(crate) use copy::is_known_copy;
pub(crate) use edition::ZoneKind;
pub(crate) use feed::Feed;
pub(crate) use follow::AnyFeed;
pub(crate) use root::RootZone;

#[cfg(test)]
mod tests;
