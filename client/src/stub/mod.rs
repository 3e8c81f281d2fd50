//! The running stub. The resolver answers its questions, with a [`ClientView`] for each.

mod activity;
mod blocks;
mod portal;
mod tasks;
mod view;

use std::sync::{Arc, LazyLock};

use arc_swap::{ArcSwap, Guard};
use futures_util::future::BoxFuture;
use oblique_server::{Asker, Client, DnsService};
use oblique_service::metrics::{IntCounter, counters};
use oblique_service::{Failure, Throttle};
use oblique_wire::{Answer, ExtendedError, Question};

use crate::blocking::Overrides;
use crate::devices::{Device, DeviceName, Neighbours, Origin};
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
    pub(crate) neighbours: Neighbours,
}

impl Stub {
    pub(crate) fn new(live: Live) -> Self {
        LazyLock::force(&BLOCKED);
        Self {
            live: ArcSwap::from_pointee(live),
            overrides: Arc::default(),
            portal: Arc::default(),
            activity: Activity::default(),
            neighbours: Neighbours::default(),
        }
    }

    pub(crate) fn live(&self) -> Guard<Arc<Live>> {
        self.live.load()
    }

    /// Finds out what can be known of a device that the user has named.
    pub(crate) async fn device_named(&self, name: DeviceName) -> Result<Device, Failure> {
        match name {
            DeviceName::Address(address) => self.neighbours.device(Origin::at(address)).await,
            DeviceName::Mac(mac) => Ok(Device { address: None, mac: Some(mac) }),
        }
    }

    /// Answers as if there were no block lists.
    pub(crate) async fn resolve_unfiltered(&self, live: &Arc<Live>, question: &Question) -> Answer {
        let view = ClientView::new(self, live, None);
        live.resolver.resolve_in(question, Some(&view)).await
    }

    fn answer_at_once(
        &self,
        live: &Arc<Live>,
        question: &Question,
        device: Device,
    ) -> Option<Answer> {
        let view = ClientView::new(self, live, Some(device));
        let answer = live.resolver.resolve_now(question, Some(&view))?;
        self.count(&view, question, device, &answer);
        Some(answer)
    }

    fn count(&self, view: &ClientView<'_>, question: &Question, device: Device, answer: &Answer) {
        // A target may block names too.
        let is_blocked =
            answer.error.as_ref().is_some_and(|error| error.code == ExtendedError::BLOCKED)
                && view.take_finding().is_some_and(|finding| finding.blocks());
        if is_blocked {
            BLOCKED.inc();
            self.activity.count_block();
        }
        self.activity.record(question, device, answer, view.live.config.page.recent_queries);
    }
}

impl DnsService for Stub {
    fn answer_now(&self, question: &Question, asker: Asker<'_>) -> Option<Answer> {
        let live = self.live();
        let origin = Origin::of(asker, &live.config.trusted_forwarders);
        self.answer_at_once(&live, question, self.neighbours.device_now(origin)?)
    }

    fn answer<'a>(
        &'a self,
        question: &'a Question,
        asker: Asker<'a>,
        source: &'a Client,
    ) -> BoxFuture<'a, Answer> {
        let live = self.live.load_full();
        let origin = Origin::of(asker, &live.config.trusted_forwarders);
        Box::pin(async move {
            let device = match self.neighbours.device_now(origin) {
                Some(device) => device,
                None => match self.neighbours.device(origin).await {
                    Ok(device) => match self.answer_at_once(&live, question, device) {
                        Some(answer) => return answer,
                        None => device,
                    },
                    Err(error) => return of_unknown_device(question, &error),
                },
            };
            let view = ClientView::new(self, &live, Some(device));
            let answer =
                live.resolver.resolve_slowly(question, Some(&view), source.requester()).await;
            self.activity.record_lookup(&answer);
            self.count(&view, question, device, &answer);
            answer
        })
    }
}

fn of_unknown_device(question: &Question, error: &Failure) -> Answer {
    static WARNING: Throttle = Throttle::new();
    if WARNING.is_due() {
        tracing::warn!(%error, "a query has failed, since its group is not known");
    }
    Answer::failure(question, ExtendedError::new(ExtendedError::OTHER, error.to_string()))
}

static BLOCKED: LazyLock<IntCounter> = LazyLock::new(|| {
    counters("oblique_blocked_queries_total", "Queries that a block list stopped.", &[])
        .with_label_values::<&str>(&[])
});
