//! What the stub does besides answering: it starts, reloads, and keeps its lists fresh.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use oblique_download::{HostResolver, keep_only};
use oblique_resolver::{Flush, Source};
use oblique_service::{Failure, Span, Throttle, printable, state_dir, unix_time};
use oblique_upstream::{Dialer, Error, TlsOptions};
use oblique_wire::{Answer, Name, Question, Rcode, RecordType};
use tokio::time::sleep;

use super::Stub;
use crate::blocking::{LoadedList, OverrideRules, Scope, Subscription, Watched};
use crate::live::Live;
use crate::routes::server_lists;
use crate::rules::watch_interface;

impl Stub {
    pub(crate) fn start(live: Live) -> Result<Arc<Self>, Failure> {
        let stub = Arc::new(Self::new(live));
        stub.start_tasks(&stub.live())?;
        Ok(stub)
    }

    /// Switches to a new config. Queries in flight finish on the old one.
    pub(crate) fn replace(self: &Arc<Self>, mut live: Live) -> Result<(), Failure> {
        self.start_tasks(&live)?;
        live.resolver.inherit(&self.live().resolver);
        let keeps_queries = live.config.page.recent_queries > 0;
        let old = self.live.swap(live.into());
        if !keeps_queries {
            self.activity.forget_recent();
        }
        let stub = self.clone();
        tokio::spawn(async move {
            old.tasks.drain(Duration::ZERO).await;
            tokio::task::spawn_blocking(move || stub.remove_unused_lists());
        });
        Ok(())
    }

    /// Removes the stored copies of lists that the config no longer names. It blocks.
    pub(crate) fn remove_unused_lists(&self) {
        let live = self.live();
        let Ok(folder) = state_dir(live.config.state_dir.as_deref()) else { return };
        let block_lists = Subscription::files(live.blocking.lists());
        let in_use: Vec<_> = block_lists.chain(server_lists::copies(&live.config)).collect();
        keep_only(&folder, "client", &in_use, |path| {
            Subscription::is_known_file(path) || server_lists::is_known_copy(path)
        });
    }

    /// Opens the portal, unless a route works and there is no need. Says whether it did.
    pub(crate) async fn open_portal(self: &Arc<Self>) -> bool {
        if self.route_works().await {
            return false;
        }
        if self.portal.open() {
            let stub = self.clone();
            tokio::spawn(async move { stub.portal.watch(|| stub.route_works()).await });
        }
        true
    }

    async fn route_works(&self) -> bool {
        let routes = self.live().routes.clone();
        routes.lookup(&Question::new(Name::localhost(), RecordType::A)).await.is_ok()
    }

    fn start_tasks(self: &Arc<Self>, live: &Live) -> Result<(), Failure> {
        let tls = live.config.tls_options()?;
        if live.config.group.iter().any(|table| table.clients.has_macs()) {
            self.neighbours.start()?;
        }
        let (stub, changes) = (self.clone(), live.network_changes.clone());
        live.routes.start_upkeep(&live.tasks, move || {
            // An answer that was made for this stub alone would link the new network to the old.
            stub.live().resolver.flush(&Flush::zone(Name::root()));
            changes.fetch_add(1, Relaxed);
        });
        for rule in &live.config.rule {
            let Some(interface) = rule.interface.clone() else { continue };
            let stub = self.clone();
            let forget = move |zone| _ = stub.live().resolver.flush(&Flush::zone(zone));
            live.tasks.spawn_background(watch_interface(rule.zone.clone(), interface, forget));
        }
        if !live.config.list.is_empty() {
            live.tasks.spawn_background(self.clone().keep_server_lists_fresh());
        }
        live.tasks.spawn_background(live.search_domains.clone().keep_current());
        for list in live.blocking.lists() {
            live.tasks.spawn_background(self.keep_fresh(list, live, &tls));
        }
        for watched in self.overrides.lists.watched() {
            self.keep_added_list_fresh(watched, live, &tls);
        }
        let stub = self.clone();
        live.tasks.spawn_background(async move {
            loop {
                stub.activity.close_period(unix_time());
                sleep(COUNTING_PERIOD).await;
            }
        });
        Ok(())
    }

    /// Subscribes to a block list that the config does not name.
    pub(crate) fn add_list(self: &Arc<Self>, url: &str) -> Result<(), Failure> {
        let live = self.live();
        let tls = live.config.tls_options()?;
        let watched = self.overrides.lists.add(url, &live.blocking, &live.config)?;
        self.keep_added_list_fresh(watched, &live, &tls);
        Ok(())
    }

    pub(crate) fn restore_overrides(
        self: &Arc<Self>,
        rules: &OverrideRules,
    ) -> Result<(), Failure> {
        self.overrides.restore(rules)?;
        let scopes = rules.allowed.iter().map(|rule| &rule.key.1);
        if scopes.chain(rules.pause.iter().map(|rule| &rule.key)).any(Scope::names_a_mac) {
            self.neighbours.start()?;
        }
        rules.lists.iter().try_for_each(|url| self.add_list(url))
    }

    fn keep_added_list_fresh(
        self: &Arc<Self>,
        (list, mut presence): Watched,
        live: &Live,
        tls: &TlsOptions,
    ) {
        let keeping_fresh = self.keep_fresh(&list, live, tls);
        live.tasks.spawn_background(async move {
            tokio::select! {
                () = keeping_fresh => {}
                _removed = presence.changed() => {}
            }
        });
    }

    /// It ends at once for a list that is a file.
    fn keep_fresh(
        self: &Arc<Self>,
        list: &Arc<LoadedList>,
        live: &Live,
        tls: &TlsOptions,
    ) -> impl Future<Output = ()> + use<> {
        let interval = live.config.list_refresh.unwrap_or(Span::seconds(86_400)).0;
        let (subscription, network) = (Subscription::of(list, tls), live.network_changes.clone());
        let stub = self.clone();
        async move {
            if let Some(subscription) = subscription {
                subscription.keep_fresh(stub, interval, network).await;
            }
        }
    }

    async fn keep_server_lists_fresh(self: Arc<Self>) {
        let warning = Throttle::new();
        let mut retry = Duration::from_secs(1);
        loop {
            if let Err(error) = self.refresh_server_lists().await
                && warning.is_due()
            {
                tracing::warn!(%error, "cannot refresh a list of servers");
            }
            retry = MAX_LIST_RETRY.min(2 * retry);
            let has_no_route = self.live().routes.all().is_empty();
            sleep(if has_no_route { retry } else { LIST_CHECK }).await;
        }
    }

    async fn refresh_server_lists(self: &Arc<Self>) -> Result<(), Failure> {
        let config = self.live().config.clone();
        if !server_lists::refresh(&config).await? {
            return Ok(());
        }
        let old = self.live.load_full();
        let rebuilding = old.clone();
        let live = tokio::task::spawn_blocking(move || rebuilding.with_new_routes()).await??;
        // A reload may have come in between, and must not be undone.
        if Arc::ptr_eq(&old, &self.live()) {
            self.replace(live)?;
        }
        Ok(())
    }
}

impl HostResolver for Stub {
    fn first_hop(&self) -> Result<Option<Dialer>, Error> {
        let config = &self.live().config;
        config.via.as_ref().map(|_| config.dialer().map_err(Error::protocol)).transpose()
    }

    fn addresses<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<Vec<IpAddr>, Error>> {
        Box::pin(async move {
            if self.portal.remaining().is_some() {
                return Err(Error::Lookup("a captive portal is in the way".into()));
            }
            let live = self.live.load_full();
            let name: Name = host.parse().map_err(Error::protocol)?;
            let [v4, v6] =
                [RecordType::A, RecordType::AAAA].map(|qtype| Question::new(name.clone(), qtype));
            let (v4, v6) = tokio::join!(
                self.resolve_unfiltered(&live, &v4),
                self.resolve_unfiltered(&live, &v6)
            );
            // Each family gets its turn among the few addresses that are tried.
            let addresses: Vec<_> = v4.addresses().take(2).chain(v6.addresses().take(2)).collect();
            if addresses.is_empty() {
                return Err(Error::Lookup(why_no_address(&v4)));
            }
            Ok(addresses)
        })
    }
}

fn why_no_address(answer: &Answer) -> String {
    match &answer.error {
        Some(error) if !error.text.is_empty() => printable(&error.text),
        _ if answer.rcode() == Rcode::NOERROR => "the name has none".into(),
        _ => answer.rcode().to_string(),
    }
}

const COUNTING_PERIOD: Duration = Duration::from_secs(60);
const MAX_LIST_RETRY: Duration = Duration::from_secs(30);
const LIST_CHECK: Duration = Duration::from_secs(600);
