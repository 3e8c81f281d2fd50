//! A caching, validating DNS resolver, which recurses from the root or forwards to other resolvers.
//!
//! Read [`Settings`] and [`Resolver`] first. A question passes through these modules in order:
//!
//! 1. `resolver` answers it from `zones` or the `cache` if it can, and otherwise starts a lookup,
//!    whose budget and errors are in `lookup`.
//! 2. `chase` follows its aliases one link at a time.
//! 3. `upstreams` fetches each link, from a [`Source`] or by `recursion`.
//! 4. `dnssec` validates each link.
//! 5. `policy` may then change the answer.
//!
//! Authoritative servers are reached through the [`Network`] trait, and all waiting uses tokio's
//! clock, so the tests run on a simulated network in simulated time.

mod cache;
mod chase;
mod dnssec;
mod error;
mod lookup;
mod master_file;
mod metrics;
mod nat64_prefix;
mod network;
mod policy;
mod records;
mod recursion;
mod resolver;
mod settings;
mod source;
mod upstreams;
mod zones;

pub use cache::Flush;
pub use dnssec::NegativeAnchor;
pub use error::{ControlError, RootZoneError, SetupError};
pub use lookup::{Step, StepKind};
pub use master_file::MasterFileError;
pub use nat64_prefix::{InvalidNat64Prefix, Nat64Prefix};
pub use network::{Internet, IpProtocol, Network, NetworkError};
pub use policy::MissLimit;
pub use resolver::{CacheHandover, Resolver, ZoneCount};
pub use settings::{
    BlockReason, CacheSettings, DnssecSettings, PolicyZoneSettings, RecursionSettings, Rule,
    RuleSettings, RuleUpstream, Settings,
};
pub use source::{Source, UpstreamStatus};
pub use upstreams::Forwarder;
pub use zones::private_reverse_zones;

/// Makes a property test choose the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1035),
        failure_persistence: None,
        ..Default::default()
    }
}
