//! The running stub. The resolver answers its questions, with a [`ClientView`] for each.

mod activity;
mod blocks;
mod portal;
mod tasks;
mod view;

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use arc_swap::{ArcSwap, Guard};
use futures_util::future::BoxFuture;
use oblique_server::{Asker, Client, DnsService};
use oblique_service::metrics::{IntCounter, counters};
use oblique_wire::{Answer, ExtendedError, Question};

use crate::blocking::Overrides;
use crate::live::Live;
pub(crate) use activity::{Activity, Counts, Lookups, RecentQuery};
pub(crate) use blocks::{Cause, Finding};
pub(crate) use portal::Portal;
pub(crate) use view::ClientView;

/// A stub that has started. Its parts other than `live` outlive a reload.
pub struct Stub {
    live: ArcSwap<Live>,
    pub(crate) overrides: Arc<Overrides>,
    pub(crate) portal: Arc<Portal>,
    pub(crate) activity: Activity,
}

impl Stub {
    pub(crate) fn new(live: Live) -> Self {
        LazyLock::force(&BLOCKED);
        Self {
            live: ArcSwap::from_pointee(live),
            overrides: Arc::default(),
            portal: Arc::default(),
            activity: Activity::default(),
        }
    }

    pub(crate) fn live(&self) -> Guard<Arc<Live>> {
        self.live.load()
    }

    pub(crate) fn view_of(&self, client: IpAddr) -> ClientView {
        ClientView::new(self, self.live.load_full(), Some(client))
    }

    /// Answers as if there were no block lists.
    pub(crate) async fn resolve_unfiltered(&self, live: &Arc<Live>, question: &Question) -> Answer {
        let view = ClientView::new(self, live.clone(), None);
        live.resolver.resolve_in(question, Some(&view)).await
    }

    fn count(&self, view: &ClientView, question: &Question, client: IpAddr, answer: &Answer) {
        // A target may block names too.
        let is_blocked =
            answer.error.as_ref().is_some_and(|error| error.code == ExtendedError::BLOCKED)
                && view.take_finding().is_some_and(|finding| finding.blocks());
        if is_blocked {
            BLOCKED.inc();
            self.activity.count_block();
        }
        self.activity.record(question, client, answer, view.live.config.page.recent_queries);
    }
}

impl DnsService for Stub {
    fn answer_now(&self, question: &Question, asker: Asker<'_>) -> Option<Answer> {
        let client = asker.address;
        let view = self.view_of(client);
        let answer = view.live.resolver.resolve_now(question, Some(&view))?;
        self.count(&view, question, client, &answer);
        Some(answer)
    }

    fn answer<'a>(
        &'a self,
        question: &'a Question,
        asker: Asker<'a>,
        _: &'a Client,
    ) -> BoxFuture<'a, Answer> {
        let client = asker.address;
        let view = self.view_of(client);
        Box::pin(async move {
            let answer = view.live.resolver.resolve_slowly(question, Some(&view)).await;
            self.activity.record_lookup(&answer);
            self.count(&view, question, client, &answer);
            answer
        })
    }
}

static BLOCKED: LazyLock<IntCounter> = LazyLock::new(|| {
    counters("oblique_blocked_queries_total", "Queries that a block list stopped.", &[])
        .with_label_values::<&str>(&[])
});
