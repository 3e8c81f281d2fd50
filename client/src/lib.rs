//! The stub: takes plain DNS from this machine or its network, and asks obliviously.

mod config;
mod daemon;
mod doctor;
mod lists;
mod live;
mod local;
mod plain;
mod routes;

pub use daemon::Args;
pub use doctor::{DoctorArgs, doctor};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(53),
        ..Default::default()
    }
}
