//! The scenario's scripted servers, and its clock.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use domain::rdata::dnssec::Timestamp;
use futures_util::future::BoxFuture;
use oblique_resolver::{IpProtocol, Network, NetworkError};
use oblique_wire::{Question, RecordType};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::entry::Entry;
use crate::parse::{Range, Scenario};

pub(crate) struct Servers {
    ranges: Vec<Range>,
    /// Each of these answers one query, up to its step.
    one_shots: Mutex<Vec<(u64, Entry)>>,
    step: AtomicU64,
    started: Instant,
    start_time: u64,
}

impl Servers {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let replies = scenario.steps.iter().filter(|step| step.words[0] == "REPLY");
        Self {
            ranges: scenario.ranges.clone(),
            one_shots: Mutex::new(replies.map(|step| (step.id, step.entry.clone())).collect()),
            step: AtomicU64::new(0),
            started: Instant::now(),
            start_time: start_time(scenario),
        }
    }

    pub(crate) fn set_step(&self, step: u64) {
        self.step.store(step, Relaxed);
    }

    fn entry_for(&self, server: IpAddr, question: &Question) -> Option<Entry> {
        let step = self.step.load(Relaxed);
        // As in Deckard, an address that no range names is served by any range.
        let is_named = self.ranges.iter().any(|range| range.addresses.contains(&server));
        let serves = |range: &&Range| {
            let is_its_address = range.addresses.is_empty() || range.addresses.contains(&server);
            range.steps.contains(&step) && (is_its_address || !is_named)
        };
        if let Some(range) = self.ranges.iter().find(serves) {
            let matching =
                |question: &Question| range.entries.iter().find(|entry| entry.matches(question));
            return matching(question).cloned().or_else(|| {
                let ns_question = question.about(question.name.clone(), RecordType::NS);
                matching(&ns_question)
                    .filter(|_| question.qtype == RecordType::A)
                    .map(Entry::as_reply_to_a)
            });
        }
        // Scripts of single replies do not expect a priming query.
        if question.name.is_root() && question.qtype == RecordType::NS {
            return None;
        }
        let mut one_shots = self.one_shots.lock();
        let index =
            one_shots.iter().position(|(id, entry)| *id >= step && entry.matches(question))?;
        Some(one_shots.remove(index).1)
    }
}

impl Network for Servers {
    fn exchange<'a>(
        &'a self,
        server: SocketAddr,
        question: &'a Question,
        _: Vec<u8>,
        _: IpProtocol,
    ) -> BoxFuture<'a, Result<Vec<u8>, NetworkError>> {
        let entry = self.entry_for(server.ip(), question);
        if std::env::var_os("OBLIQUE_TRACE").is_some() {
            let said = entry
                .as_ref()
                .map(|entry| (entry.words.join(" "), entry.sections.each_ref().map(Vec::len)));
            eprintln!("  {} {} {}: {said:?}", server.ip(), question.name, question.qtype);
        }
        let entry = entry.unwrap_or_else(Entry::server_failure);
        Box::pin(async move {
            if entry.has("do_not_answer") {
                return std::future::pending().await;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(entry.reply_to(question))
        })
    }

    fn unix_time(&self) -> u64 {
        self.start_time + self.started.elapsed().as_secs()
    }
}

fn start_time(scenario: &Scenario) -> u64 {
    let seconds =
        scenario.values("val-override-timestamp").find_map(|seconds| seconds.parse().ok());
    let date = scenario.values("val-override-date").find_map(|date| date.parse::<Timestamp>().ok());
    seconds.or(date.map(|date| date.into_int().into())).unwrap_or_else(oblique_service::unix_time)
}
