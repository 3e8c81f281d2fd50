//! Puts an answer together from links: aliases, and then data or a denial.
//!
//! [`Walk`] goes from link to link, and the name that was asked is only the first. For each one,
//! `decide` says who may speak for it, before anything is fetched, and then screens its addresses.
//! `upstream` gets a link that nobody here has, and `chain` writes the answer. `shared` says whether
//! a cached answer spares a client all that.

mod chain;
mod decide;
mod dns64;
mod shared;
mod upstream;
mod view;
mod walk;

pub(crate) use decide::Engine;
pub use view::{Action, Place, Ruling, View};
pub(crate) use walk::{Outcome, Patience, Walk};
