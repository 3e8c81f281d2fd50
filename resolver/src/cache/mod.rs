//! The caches of answers and of links, and the bounded map in which other parts keep what they learn.

mod answers;
mod expiring;
mod flush;
mod links;

pub(crate) use answers::{AnswerCache, Hit, SavedAnswer};
pub(crate) use expiring::Expiring;
pub use flush::Flush;
pub(crate) use links::{CachedLink, LinkCache};

#[cfg(test)]
mod tests;
