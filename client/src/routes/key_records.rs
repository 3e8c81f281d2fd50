//! Looks a target's keys up in its HTTPS record, under DNSSEC.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use oblique_odoh::{Protocol, PublicKey, Suite};
use oblique_odoh_client::KeyRecords;
use oblique_odoh_client::key_trust::{Evidence, KeyList, Purpose};
use oblique_resolver::{Flush, Resolver, Source};
use oblique_service::Failure;
use oblique_upstream::{AddressLookup, ServerUrl};
use oblique_wire::{Answer, ExtendedError, Header, Question};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::https_records::{Channel, RouteRegistry, parameters, question_about, registered};
use super::signed_targets::SignedTargets;
use crate::config::Config;

/// The record of one target, shared by all the routes to it.
pub(super) struct TargetRecord {
    target: ServerUrl,
    protocol: Protocol,
    routes: RouteRegistry,
    /// The bootstrap servers, if the user has named some. The system's are never asked, since they
    /// would learn which target is used.
    bootstrap: Option<AddressLookup>,
    signed_targets: Arc<SignedTargets>,
    /// The validator asks through `channel`, so only one lookup may run at a time.
    validator: tokio::sync::Mutex<Resolver>,
    channel: Arc<CurrentChannel>,
}

#[derive(Default)]
struct CurrentChannel(Mutex<Option<Channel>>);

impl TargetRecord {
    pub(super) fn new(
        target: ServerUrl,
        protocol: Protocol,
        routes: RouteRegistry,
        signed_targets: Arc<SignedTargets>,
        config: &Config,
    ) -> Result<Self, Failure> {
        let channel = Arc::new(CurrentChannel::default());
        let validator = config.validating(channel.clone())?.into();
        let bootstrap = config.named_bootstrap()?;
        Ok(Self { target, protocol, routes, bootstrap, signed_targets, validator, channel })
    }

    async fn find(&self, is_second: bool) -> Evidence<PublicKey> {
        let Some(question) = question_about(&self.target) else { return Evidence::Absent };
        let mut channels = self.channels();
        if is_second && !channels.is_empty() {
            channels.rotate_left(1);
        }
        for channel in channels {
            if let Ok(Some(answer)) =
                timeout(LOOKUP_TIMEOUT, self.validated(&question, channel)).await
            {
                return self.read(&answer);
            }
        }
        Evidence::Unavailable
    }

    /// Returns the ways to ask, with those that show least first.
    fn channels(&self) -> Vec<Channel> {
        let mut channels: Vec<_> = Channel::ready_routes(&self.routes).take(2).collect();
        channels.extend(self.bootstrap.clone().map(Channel::Plain));
        // A key that may be an impostor's carries only the question about its own target.
        let own = registered(&self.routes).find(|route| {
            route.oblivious().is_some_and(|route| {
                *route.path().target() == self.target
                    && route.path().protocol() == self.protocol
                    && route.has_key_for(Purpose::KeyRecord)
            })
        });
        if let Some(route) = own
            && !channels
                .iter()
                .any(|other| matches!(other, Channel::Route(same, _) if Arc::ptr_eq(same, &route)))
        {
            channels.push(Channel::Route(route, Purpose::KeyRecord));
        }
        channels
    }

    /// Returns the answer if DNSSEC shows it to be genuine, or shows its zone to be unsigned.
    async fn validated(&self, question: &Question, channel: Channel) -> Option<Answer> {
        let validator = self.validator.lock().await;
        let _in_use = self.channel.set(channel);
        validator.flush(&Flush {
            name: question.name.clone(),
            subtree: false,
            failures_only: false,
        });
        let answer = validator.lookup(question).await.ok()?;
        answer.rcode().is_conclusive().then_some(answer)
    }

    /// Returns the name under which it is remembered whether this key has been signed.
    fn stored_name(&self) -> String {
        self.protocol.label(self.target.authority())
    }

    fn read(&self, answer: &Answer) -> Evidence<PublicKey> {
        let mut keys = Vec::new();
        if answer.header().has(Header::AD) {
            // The order of records is not signed, so sorting keeps it from choosing the key.
            let mut lists = parameters(answer, self.protocol.record_parameter());
            lists.sort();
            keys.extend(lists.iter().flat_map(|list| self.protocol.parse_keys(list)).flatten());
        }
        let suites = Suite::all().filter(|suite| keys.iter().any(|key| key.suite() == *suite));
        self.signed_targets.record(&self.stored_name(), suites.collect());
        if keys.is_empty() {
            return Evidence::Absent;
        }
        let ttl = Duration::from_secs(answer.lifetime().unwrap_or(0).into());
        Evidence::Listed(KeyList { keys, lifetime: ttl.min(MAX_TTL) })
    }
}

impl KeyRecords for TargetRecord {
    fn look_up(&self, is_second: bool) -> BoxFuture<'_, Evidence<PublicKey>> {
        Box::pin(self.find(is_second))
    }

    fn known_suites(&self) -> Vec<Suite> {
        self.signed_targets.suites_of(&self.stored_name())
    }
}

impl fmt::Debug for TargetRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TargetRecord").field("target", &self.target).finish_non_exhaustive()
    }
}

impl CurrentChannel {
    fn set(&self, channel: Channel) -> ChannelInUse<'_> {
        *self.0.lock() = Some(channel);
        ChannelInUse(self)
    }
}

/// Lets go of the channel when a lookup ends. Otherwise a route would keep itself alive.
struct ChannelInUse<'a>(&'a CurrentChannel);

impl Drop for ChannelInUse<'_> {
    fn drop(&mut self) {
        self.0.0.lock().take();
    }
}

impl Source for CurrentChannel {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        let channel = self.0.lock().clone();
        Box::pin(async move {
            let ended = ExtendedError::new(ExtendedError::OTHER, "the lookup has ended");
            channel.ok_or(ended)?.ask(question).await
        })
    }
}

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_TTL: Duration = Duration::from_secs(3600);
