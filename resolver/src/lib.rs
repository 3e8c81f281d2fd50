//! A caching, validating DNS resolver, which recurses from the root or forwards to other resolvers.
//!
//! Read [`Settings`] and [`Resolver`] first. A question passes through these modules in order:
//!
//! 1. `resolver` answers it from the `cache` if it can.
//! 2. `chase` goes through its links, and decides who speaks for each: the client's [`View`],
//!    `policy`, local `zones`, or an upstream.
//! 3. `fetch` looks an upstream's link up, within the budget that `lookup` keeps for the question.
//!    `floods` may refuse that.
//! 4. `upstreams` asks for the link, from a [`Source`] or by `recursion`.
//! 5. `dnssec` validates it.
//!
//! Beside that path, `feeds` keeps the policy zones and the local root zone current.
//!
//! Authoritative servers are reached through the [`Network`] trait, and all waiting uses tokio's
//! clock, so the tests run on a simulated network in simulated time.

mod cache;
mod chase;
mod dnssec;
mod error;
mod feeds;
mod fetch;
mod floods;
mod lookup;
mod master_file;
mod metrics;
mod nat64_prefix;
mod network;
mod policy;
mod public_suffix;
mod records;
mod recursion;
mod resolver;
mod settings;
mod source;
mod upstreams;
mod zones;

pub use cache::Flush;
pub use chase::{Action, Place, Ruling, View};
pub use dnssec::NegativeAnchor;
pub use error::{ControlError, RootZoneError, SetupError, Wildcard};
pub use floods::MissLimit;
pub use lookup::{Step, StepKind};
pub use master_file::MasterFileError;
pub use nat64_prefix::{InvalidNat64Prefix, Nat64Prefix};
pub use network::{Internet, IpProtocol, Network, NetworkError};
pub use resolver::{CacheHandover, Resolver, ResolverRules, WayOut, ZoneCount};
pub use settings::{
    BlockReason, CacheSettings, DnssecSettings, PolicyZoneSettings, RecursionSettings, Rule,
    RuleSettings, RuleUpstream, Settings, ViewSettings, WhenDown, ZoneSource,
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
