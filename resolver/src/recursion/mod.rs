//! Recursion: following delegations from the root to the servers of a name's zone.
//!
//! [`Recursor`] walks down from zone to zone. In each zone, `ask` sends the queries, `selection`
//! chooses the servers by what `health` knows of them, and `classify` judges their replies.
//!
//! Only a parent is believed about a zone's servers, and glue only from a zone above its name.
//! Glue finds servers and is never an answer. So no reply can affect a name outside the zone that
//! sent it, whether the cache is cold or warm.

mod addresses;
mod ask;
mod classify;
mod delegation;
mod exchange;
mod failures;
mod flooded;
mod health;
mod hints;
mod local_root;
mod minimise;
mod pending;
mod priming;
mod probe;
mod recursor;
mod saved;
mod selection;
mod walk;

pub(crate) use classify::Fetched;
pub(crate) use hints::root_servers;
pub(crate) use local_root::LocalRoot;
pub(crate) use recursor::{Recursor, ZoneAsked};
pub(crate) use saved::SavedServers;
