//! Everything that a reload replaces, and the service that listeners hold.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use oblique_dnstap::Tap;
use oblique_resolver::{Resolver, WayOut};
use oblique_server::{Asked, Asker, BoxFuture, Client, DnsService, Tokens};
use oblique_service::{Failure, Shutdown, Status};
use oblique_traces as traces;
use oblique_wire::{Answer, Question, Rcode, RecordType};

use crate::config::Config;
use crate::discovery::Discovery;

/// What the config's reloadable part turns into.
pub(crate) struct Live {
    pub(crate) resolver: Resolver,
    pub(crate) tokens: Tokens,
    server_id: Option<Arc<str>>,
    dnstap: Option<oblique_dnstap::Settings>,
}

impl Live {
    pub(crate) fn new(config: &Config) -> Result<Self, Failure> {
        let server_id = config.server_id()?;
        Ok(Self {
            resolver: Resolver::new(config.resolver_settings()?)?,
            tokens: Tokens::load(config.tokens.as_deref())?,
            dnstap: config
                .dnstap
                .as_ref()
                .map(|table| table.settings(server_id.clone()))
                .transpose()?,
            server_id,
        })
    }

    /// Answers `id.server` (RFC 4892), and its older form, if the operator has named this machine.
    fn identify(&self, question: &Question) -> Option<Answer> {
        let is_asked = question.qclass == Question::CH
            && question.qtype == RecordType::TXT
            && ID_NAMES.contains(&question.name.wire());
        let id = self.server_id.as_ref().filter(|_| is_asked)?;
        let mut answer = Answer::empty(question, Rcode::NOERROR);
        answer.push(RecordType::TXT, 0, &[&[id.len() as u8], id.as_bytes()].concat());
        Some(answer)
    }
}

/// Answers the queries of every listener.
pub(crate) struct Target {
    pub(crate) live: ArcSwap<Live>,
    pub(crate) discovery: OnceLock<Discovery>,
    way_out: WayOut,
    tap: ArcSwapOption<Tap>,
    /// Whether there is a tap. It is cheaper to read, and is read for every reply.
    is_tapped: AtomicBool,
    shutdown: Shutdown,
}

impl Target {
    pub(crate) fn start(live: Live, shutdown: &Shutdown) -> Arc<Self> {
        let target = Arc::new(Self {
            live: ArcSwap::from_pointee(live),
            discovery: OnceLock::new(),
            way_out: WayOut::default(),
            tap: ArcSwapOption::empty(),
            is_tapped: AtomicBool::new(false),
            shutdown: shutdown.clone(),
        });
        target.update_tap();
        let watched = target.clone();
        let watching = async move { watched.way_out.keep_watching(|| watched.resolver()).await };
        shutdown.spawn_background(watching);
        target
    }

    /// Switches to `live`, which takes the cache over. Lookups in flight finish on the old one.
    pub(crate) fn reload(&self, mut live: Live) {
        live.resolver.inherit(&self.resolver());
        self.live.store(Arc::new(live));
        self.update_tap();
    }

    pub(crate) fn resolver(&self) -> Resolver {
        self.live.load().resolver.clone()
    }

    pub(crate) fn report(&self, status: &mut Status) {
        self.resolver().report(status);
        self.way_out.report(status);
        if let Some(tap) = &*self.tap.load() {
            tap.report(status);
        }
    }

    /// The answer to a question about the target's own listeners.
    pub(crate) fn discovery_answer(&self, question: &Question) -> Option<Answer> {
        self.discovery.get()?.answer(question)
    }

    fn update_tap(&self) {
        let wanted = self.live.load().dnstap.clone();
        if self.tap.load().as_deref().map(Tap::settings) != wanted.as_ref() {
            self.is_tapped.store(wanted.is_some(), Relaxed);
            self.tap.store(wanted.map(|settings| Arc::new(Tap::start(settings, &self.shutdown))));
        }
    }
}

impl DnsService for Target {
    fn answer_now(&self, question: &Question, _: Asker<'_>) -> Option<Answer> {
        let live = self.live.load();
        self.discovery_answer(question)
            .or_else(|| live.identify(question))
            .or_else(|| live.resolver.resolve_now(question, None))
    }

    fn answer<'a>(
        &'a self,
        question: &'a Question,
        _: Asker<'a>,
        _: &'a Client,
    ) -> BoxFuture<'a, Answer> {
        let resolver = self.resolver();
        let parent = traces::Parent::current().or_else(traces::Parent::sampled);
        let resolving = async move {
            let answer = resolver.resolve_slowly(question, None).await;
            self.way_out.note(&resolver, question, &answer);
            answer
        };
        Box::pin(traces::span(parent, "resolve", resolving))
    }

    fn server_id(&self) -> Option<Arc<str>> {
        self.live.load().server_id.clone()
    }

    fn on_reply(&self, asked: &Asked, reply: &[u8]) {
        if self.is_tapped.load(Relaxed)
            && let Some(tap) = &*self.tap.load()
        {
            crate::dnstap::record(tap, asked, reply);
        }
    }
}

const ID_NAMES: [&[u8]; 2] = [b"\x02id\x06server\0", b"\x08hostname\x04bind\0"];
