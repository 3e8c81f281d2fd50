//! Oblique beside its peers, in one run: `just bench [SECTION]`.

mod abe;
mod capture;
mod echo;
mod floor;
mod front;
mod generator;
mod instructions;
mod keys;
mod latency;
mod load;
mod mix;
mod plan;
mod resolver;
mod scale;
mod sealed;
mod serving;
mod sharing;
mod stub;
mod table;
mod token;
mod valgrind;
mod workers;

use oblique_testkit::scorecard::{
    self, Scorecard, load_test, median, on_other_core, pin, pin_beside_generator,
};

/// One worker, and the limits' bookkeeping on, as for a stranger, but with room for a generator.
const AS_SHIPPED: &str = "service.workers = 1\nlimits.max-lag =\nlimits.exempt = []\n\
                          limits.client-rate = 10_000_000\nlimits.client-connections = 100_000";

/// With this variable, the program is the echo server that the `floor` section starts.
const ECHO_ADDRESS: &str = "OBLIQUE_ECHO_ADDRESS";
/// With this one too, that server passes POSTs on to the target at this address.
const ECHO_UPSTREAM: &str = "OBLIQUE_ECHO_UPSTREAM";

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    if let Ok(address) = std::env::var(ECHO_ADDRESS) {
        let upstream = std::env::var(ECHO_UPSTREAM).ok().map(|text| text.parse().unwrap());
        echo::serve(address.parse().unwrap(), upstream);
        return std::process::ExitCode::FAILURE;
    }
    scorecard::run(&[
        ("serving", serving::run),
        ("scale", scale::run),
        ("floor", floor::run),
        ("instructions", instructions::run),
        ("sockets", scale::sockets),
        ("workers", workers::on_both_cores),
        ("workers-one-core", workers::on_one_core),
        ("sharing", sharing::run),
        ("front", front::run),
        ("stub", stub::run),
        ("latency", latency::run),
        ("small", stub::small),
        ("generator", generator::run),
        ("capture", capture::run),
        ("plan", plan::target),
        ("plan-dnsdist", plan::dnsdist),
        ("abe", abe::run),
        ("keys", keys::run),
        ("token", token::run),
        ("resolver", resolver::run),
        ("policy", resolver::policy),
        ("restart", resolver::restart),
    ])
}

/// The number that follows `label`.
fn after(text: &str, label: &str) -> f64 {
    let rest = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in {text}")).1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}
