//! Looks a target's keys up in its HTTPS record, under DNSSEC.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use oblique_odoh::{Protocol, PublicKey, Suite};
use oblique_odoh_client::key_trust::{Evidence, KeyList, Lookup};
use oblique_odoh_client::{Carrier, KeyRecords, Path};
use oblique_resolver::{DnssecSettings, Flush, Resolver, Source};
use oblique_service::Failure;
use oblique_upstream::{AddressLookup, ServerUrl};
use oblique_wire::{Answer, ExtendedError, Header, Question};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::early_chain::EarlyChain;
use super::https_records::{
    Channel, RouteRegistry, leads_to, parameters, question_about, ready_routes,
};
use super::signed_targets::SignedTargets;
use crate::config::{Config, validating};

/// Returns what looks for the signed key of a path's target over that path alone, and remembers
/// nothing. Without `trust_anchors`, it trusts the root's.
pub fn signed_record(
    path: &Path,
    trust_anchors: &[PathBuf],
) -> Result<Arc<dyn KeyRecords>, Failure> {
    let dnssec =
        DnssecSettings { trust_anchors: trust_anchors.to_vec(), ..DnssecSettings::default() };
    Ok(Arc::new(TargetRecord::alone(path.target().clone(), path.protocol(), dnssec)?))
}

/// The record of one target, shared by all the routes to it.
pub(super) struct TargetRecord {
    target: ServerUrl,
    protocol: Protocol,
    routes: RouteRegistry,
    /// The bootstrap servers, if the user has named some. The system's are never asked, since they
    /// would learn which target is used.
    bootstrap: Option<AddressLookup>,
    signed_targets: Option<Arc<SignedTargets>>,
    /// The validator asks through `channel`, so only one lookup may run at a time.
    validator: tokio::sync::Mutex<Resolver>,
    channel: Arc<CurrentChannel>,
    /// The validator has been used, and so may have the chain of trust.
    has_asked: AtomicBool,
}

#[derive(Default)]
struct CurrentChannel(Mutex<Option<(Channel, EarlyChain)>>);

impl TargetRecord {
    pub(super) fn new(
        target: ServerUrl,
        protocol: Protocol,
        routes: RouteRegistry,
        signed_targets: Arc<SignedTargets>,
        config: &Config,
    ) -> Result<Self, Failure> {
        Ok(Self {
            routes,
            bootstrap: config.named_bootstrap()?,
            signed_targets: Some(signed_targets),
            ..Self::alone(target, protocol, config.dnssec_settings())?
        })
    }

    fn alone(
        target: ServerUrl,
        protocol: Protocol,
        dnssec: DnssecSettings,
    ) -> Result<Self, Failure> {
        let channel = Arc::new(CurrentChannel::default());
        let validator = validating(channel.clone(), dnssec)?.into();
        let routes = RouteRegistry::default();
        Ok(Self {
            target,
            protocol,
            routes,
            bootstrap: None,
            signed_targets: None,
            validator,
            channel,
            has_asked: AtomicBool::new(false),
        })
    }

    async fn find(&self, own: Arc<dyn Carrier>, lookup: Lookup) -> Evidence<PublicKey> {
        let Some(question) = question_about(&self.target) else { return Evidence::Absent };
        let wait = own.dialer().stretch(LOOKUP_TIMEOUT);
        let mut channels = self.channels(own, lookup.may_leave_route);
        channels.rotate_left(lookup.is_second.into());
        for channel in channels {
            if let Ok(Some(answer)) = timeout(wait, self.validated(&question, channel)).await {
                return self.read(&answer);
            }
        }
        Evidence::Unavailable
    }

    /// Returns the ways to ask, with those that show least first. No other target is among them,
    /// since it would learn which targets this stub uses.
    fn channels(&self, own: Arc<dyn Carrier>, may_leave_route: bool) -> Vec<Channel> {
        let other = ready_routes(&self.routes).find(|route| {
            let proxy = route.oblivious().and_then(|route| route.path().proxy());
            leads_to(route, &self.target) && proxy != own.path().proxy()
        });
        let plain = self.bootstrap.clone().filter(|_| may_leave_route);
        let channels =
            [Some(Channel::Own(own)), other.map(Channel::Route), plain.map(Channel::Plain)];
        channels.into_iter().flatten().collect()
    }

    /// Returns the answer if DNSSEC shows it to be genuine, or shows its zone to be unsigned.
    async fn validated(&self, question: &Question, channel: Channel) -> Option<Answer> {
        let validator = self.validator.lock().await;
        let _in_use = self.channel.set(self.ask_early(&channel), channel);
        validator.flush(&Flush {
            name: question.name.clone(),
            subtree: false,
            failures_only: false,
        });
        let answer = validator.lookup(question).await.ok()?;
        answer.rcode().is_conclusive().then_some(answer)
    }

    /// Only the first lookup asks ahead, so that no reply can give a stub a habit of it.
    fn ask_early(&self, channel: &Channel) -> EarlyChain {
        let is_first = !self.has_asked.swap(true, Relaxed);
        match self.target.host.to_string().parse() {
            Ok(host) if is_first => EarlyChain::ask(&host, channel),
            _ => EarlyChain::default(),
        }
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
        if let Some(signed_targets) = &self.signed_targets {
            signed_targets.record(&self.stored_name(), suites.collect());
        }
        if keys.is_empty() {
            return Evidence::Absent;
        }
        let lifetime = Duration::from_secs(answer.lifetime().unwrap_or(0).into());
        Evidence::Listed(KeyList { keys, lifetime, next: None, is_enforced: false })
    }
}

impl KeyRecords for TargetRecord {
    fn look_up(&self, own: Arc<dyn Carrier>, lookup: Lookup) -> BoxFuture<'_, Evidence<PublicKey>> {
        Box::pin(self.find(own, lookup))
    }

    fn known_suites(&self) -> Vec<Suite> {
        self.signed_targets.iter().flat_map(|known| known.suites_of(&self.stored_name())).collect()
    }
}

impl fmt::Debug for TargetRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TargetRecord").field("target", &self.target).finish_non_exhaustive()
    }
}

impl CurrentChannel {
    fn set(&self, early: EarlyChain, channel: Channel) -> ChannelInUse<'_> {
        *self.0.lock() = Some((channel, early));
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
        let current =
            self.0.lock().as_mut().map(|(channel, early)| (channel.clone(), early.take(question)));
        Box::pin(async move {
            let ended = || ExtendedError::new(ExtendedError::OTHER, "the lookup has ended");
            let mut answer = match current.ok_or_else(ended)? {
                (_, Some(reply)) => reply.await.map_err(|_| ended())??,
                (channel, None) => channel.ask(question).await?,
            };
            // Where the validator has no anchor, it would pass the upstream's word on as its own.
            answer.set_flag(Header::AD, false);
            Ok(answer)
        })
    }
}

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
