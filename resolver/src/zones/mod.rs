//! Zones that are answered here: those from the operator's master files, and special-use names.

mod lookup;
mod special;
mod zone;

pub(crate) use lookup::Zones;
pub use special::private_reverse_zones;
pub(crate) use special::{always_local, never_recursed};
pub(crate) use zone::Zone;

#[cfg(test)]
pub(crate) mod tests;
