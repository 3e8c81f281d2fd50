//! The stub: takes plain DNS from this machine or its network, and asks obliviously.

mod config;
mod daemon;
mod local;
mod routes;

pub use daemon::Args;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(53),
        ..Default::default()
    }
}
