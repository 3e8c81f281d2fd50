//! What another program's config asks for, and ours has no key for.

use std::net::IpAddr;

use oblique_service::Failure;

use super::endpoint::Endpoint;

/// Each field is empty or false for a config of our own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Imported {
    /// Settings that have no effect here, and no bearing on privacy.
    pub(super) ignored: Vec<String>,
    pub(crate) never_resume: bool,
    /// Asks a direct server not to pass our subnet on (RFC 7871, section 7.1.2).
    pub(crate) hides_subnet: bool,
    /// The relays through which each target may be reached. Either name may be `*`.
    pub(super) relays_by_target: Vec<(String, Vec<String>)>,
}

/// Which entries of a list of servers may be used, and under which names.
#[derive(Clone, Debug, Default)]
pub(crate) struct EntryFilter {
    pub(crate) prefix: String,
    pub(super) drops_ipv4: bool,
    pub(super) drops_ipv6: bool,
    pub(super) needs_dnssec: bool,
}

impl Imported {
    /// Names the settings that have no effect in one sentence, if there are any.
    pub(crate) fn describe_ignored(&self) -> Option<String> {
        let names = self.ignored.join(", ");
        (!names.is_empty()).then(|| format!("these settings are not honoured: {names}"))
    }

    pub(crate) fn may_pair(&self, proxy: &Endpoint, target: &Endpoint) -> bool {
        let relays_of = |name: &str| self.relays_by_target.iter().find(|(own, _)| own == name);
        match relays_of(&target.name).or_else(|| relays_of("*")) {
            Some((_, relays)) => relays.iter().any(|relay| relay == "*" || *relay == proxy.name),
            None => self.relays_by_target.is_empty(),
        }
    }
}

impl EntryFilter {
    pub(crate) fn admits(&self, endpoint: &Endpoint) -> bool {
        let is_dropped = match endpoint.known_address() {
            Some(IpAddr::V4(_)) => self.drops_ipv4,
            Some(IpAddr::V6(_)) => self.drops_ipv6,
            None => false,
        };
        let validates = endpoint.url.stamp.as_ref().is_some_and(|stamp| stamp.properties.dnssec);
        !is_dropped && (validates || !self.needs_dnssec)
    }
}

/// Makes the failure for a setting that protects its user in a way that the stub does not.
pub(super) fn unsafe_to_ignore(advice: &str) -> Failure {
    Failure::new(format_args!("it is not honoured, and may bear on privacy; {advice}"))
}
