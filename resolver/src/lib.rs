//! Cache, local zones, forwarding, recursion and validation.

mod source;

pub use source::Source;
