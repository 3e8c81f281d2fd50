//! Cache, local zones, forwarding, recursion and validation.

mod cache;
mod config;
mod flights;
mod forward;
mod front;
mod source;
mod zone;

pub use cache::CacheSettings;
pub use config::Config;
pub use forward::Forwarder;
pub use front::Resolver;
pub use source::Source;
pub use zone::{Zone, Zones};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1035),
        ..Default::default()
    }
}
