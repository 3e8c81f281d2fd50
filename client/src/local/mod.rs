//! What the stub answers by itself.

use std::net::IpAddr;

use futures_util::future::BoxFuture;
use ipnet::IpNet;
use oblique_resolver::Resolver;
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
