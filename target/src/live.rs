//! Everything that a reload replaces, and the service that listeners hold.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, ArcSwapOption};
use oblique_dnstap::Tap;
use oblique_resolver::{Resolver, WayOut};
use oblique_server::{Asked, Asker, BoxFuture, Client, DnsService, Tokens};
use oblique_service::{Failure, Shutdown, Status, state_dir};
use oblique_traces as traces;
use oblique_upstream::stamp::Properties;
use oblique_wire::{Answer, Question, Rcode, RecordType};

use crate::config::Config;
use crate::discovery::{Discovery, Stamp};
use crate::views::Views;

/// What the config's reloadable part turns into.
pub(crate) struct Live {
    pub(crate) resolver: Resolver,
    pub(crate) views: Views,
    /// The resolver as each of those has it. This is empty until the cache has been taken over.
    by_view: Vec<Resolver>,
    promises: Properties,
    state_dir: Option<PathBuf>,
    pub(crate) tokens: Tokens,
    server_id: Option<Arc<str>>,
    dnstap: Option<oblique_dnstap::Settings>,
}

impl Live {
    pub(crate) fn new(config: &Config) -> Result<Self, Failure> {
        let server_id = config.server_id()?;
        Ok(Self {
            views: Views::new(&config.view)?,
            by_view: Vec::new(),
            promises: config.stamp_properties(),
            state_dir: state_dir(config.state_dir.as_deref()).ok(),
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

    fn start(mut self, shutdown: &Shutdown) -> Arc<Self> {
        self.by_view = self.resolver.views();
        self.views.start_counting();
        self.resolver.follow_zones(self.state_dir.as_deref(), shutdown);
        Arc::new(self)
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
            live: ArcSwap::new(live.start(shutdown)),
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
        self.live.store(live.start(&self.shutdown));
        self.update_tap();
    }

    pub(crate) fn resolver(&self) -> Resolver {
        self.live.load().resolver.clone()
    }

    pub(crate) fn report(&self, status: &mut Status) {
        self.resolver().report(status);
        self.live.load().views.report(status);
        self.way_out.report(status);
        if let Some(tap) = &*self.tap.load() {
            tap.report(status);
        }
    }

    /// The answer that a client of the view `name` gets about the target's own listeners.
    pub(crate) fn discovery_answer(&self, question: &Question, name: &str) -> Option<Answer> {
        let views = &self.live.load().views;
        self.discovery.get()?.answer(question, views, views.by_name(name)?, None)
    }

    pub(crate) fn stamps(&self) -> Vec<Stamp> {
        let live = self.live.load();
        let stamps = |discovery: &Discovery| discovery.stamps(&live.views, live.promises);
        self.discovery.get().map(stamps).unwrap_or_default()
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
    fn answer_now(&self, question: &Question, asker: Asker<'_>) -> Option<Answer> {
        let live = self.live.load();
        let place = live.views.choose(&asker);
        let view = &live.views.all()[place];
        let address = (!asker.is_oblivious).then_some(asker.address);
        let answer = (self.discovery.get())
            .and_then(|discovery| discovery.answer(question, &live.views, view, address))
            .or_else(|| live.identify(question))
            .or_else(|| live.by_view[place].resolve_now(question, None))?;
        view.count(&answer);
        Some(answer)
    }

    fn answer<'a>(
        &'a self,
        question: &'a Question,
        asker: Asker<'a>,
        client: &'a Client,
    ) -> BoxFuture<'a, Answer> {
        let live = self.live.load_full();
        let place = live.views.choose(&asker);
        let parent = traces::Parent::current().or_else(traces::Parent::sampled);
        let resolving = async move {
            let resolver = &live.by_view[place];
            let answer = resolver.resolve_slowly(question, None, client.requester()).await;
            self.way_out.note(resolver, question, &answer);
            live.views.all()[place].count(&answer);
            answer
        };
        Box::pin(traces::span(parent, "resolve", resolving))
    }

    fn has_path(&self, path: &str) -> bool {
        self.live.load().views.have_path(path)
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
