//! What the stub answers by itself.

use std::net::IpAddr;
use std::path::Path;

use futures_util::future::BoxFuture;
use ipnet::IpNet;
use oblique_resolver::{Resolver, Zone, Zones};
use oblique_service::Failure;
use oblique_transport::client::is_public;
use oblique_transport::server::DnsService;
use oblique_wire::{Answer, ExtendedError, Question};

use crate::config::Config;

pub(crate) struct Stub {
    allowed: Vec<IpNet>,
    resolver: Resolver,
}

impl Stub {
    pub(crate) fn new(config: &Config, resolver: Resolver) -> Self {
        Self { allowed: config.allow_clients.clone(), resolver }
    }

    fn admits(&self, client: IpAddr) -> bool {
        match self.allowed.is_empty() {
            true => client.is_loopback() || !is_public(client),
            false => self.allowed.iter().any(|network| network.contains(&client)),
        }
    }
}

impl DnsService for Stub {
    fn answer_now(&self, question: &Question, client: IpAddr) -> Option<Answer> {
        if !self.admits(client) {
            return Some(Answer::refusal(
                question,
                ExtendedError::new(ExtendedError::PROHIBITED, ""),
            ));
        }
        self.resolver.resolve_now(question)
    }

    fn answer<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer> {
        self.resolver.answer(question)
    }
}

/// Names that must never leave the machine. Were `resolver.arpa` passed on, devices would learn
/// of the target's own DoH and upgrade past the stub.
pub(crate) fn zones() -> Result<Zones, Failure> {
    let mut zones = Zones::default();
    for (apex, records) in [
        ("localhost.", "@ A 127.0.0.1\n@ AAAA ::1\n* A 127.0.0.1\n* AAAA ::1\n"),
        // A wildcard with no records of its own makes every name exist and hold nothing.
        ("resolver.arpa.", "below.* TXT \"\"\n"),
        ("onion.", ""),
    ] {
        let text = format!(
            "{apex} 3600 SOA localhost. nobody.invalid. 1 3600 1200 604800 3600\n{records}"
        );
        zones.add(Zone::parse(&text, Path::new(apex))?)?;
    }
    Ok(zones)
}
