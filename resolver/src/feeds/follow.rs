//! Asks a feed's source for news, on the timers of the zone's SOA record.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use oblique_download::{Downloaded, Downloader, Route, Validators};
use oblique_service::{Context, Failure, release_free_memory};
use oblique_upstream::{Error, ServerUrl, TlsOptions};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::changes::Changes;
use super::copy::Facts;
use super::edition::{Edition, Whereabouts, ZoneKind};
use super::feed::{Feed, Supply};
use super::receiver::{Reply, Request};
use super::transfer::{MAX_ZONE_BYTES, Primary, TransferError};
use super::zone_data::{Digest, ZoneData, is_later};

/// What a daemon does with a feed, whatever kind of zone it has.
pub(crate) trait AnyFeed: Send + Sync {
    fn name(&self) -> &str;

    /// Where its last good copy is stored.
    fn copy(&self) -> Option<PathBuf>;

    /// Keeps it current and stored, until it is retired.
    fn follow(self: Arc<Self>) -> BoxFuture<'static, ()>;

    fn retire(&self);

    /// Says why a file that the config names for it was refused.
    fn refusal(&self) -> Option<String>;

    /// Puts the edition that has been held back into force, stores it, and returns its serial.
    fn accept(self: Arc<Self>) -> BoxFuture<'static, Option<u32>>;
}

impl<K: ZoneKind> AnyFeed for Feed<K> {
    fn name(&self) -> &str {
        &self.reader.name
    }

    fn copy(&self) -> Option<PathBuf> {
        self.copy.as_ref().map(|copy| copy.0.clone())
    }

    fn follow(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            tokio::select! {
                biased;
                () = self.retired.notified() => {}
                () = self.keep_current() => {}
            }
        })
    }

    fn retire(&self) {
        self.retired.notify_one();
    }

    fn refusal(&self) -> Option<String> {
        match self.supply {
            Supply::File | Supply::Barred(_) => self.describe_problem(&self.state.lock()),
            Supply::Primary(_) | Supply::Url(_) => None,
        }
    }

    fn accept(self: Arc<Self>) -> BoxFuture<'static, Option<u32>> {
        Box::pin(async move {
            let serial = self.take_held()?;
            self.take_news(Ok(News::None)).await;
            Some(serial)
        })
    }
}

enum News {
    /// The source was not asked.
    None,
    /// It still has the edition with this digest.
    Same(Digest),
    Records(ZoneData),
    Text(Vec<u8>, Validators),
}

impl<K: ZoneKind> Feed<K> {
    async fn keep_current(self: &Arc<Self>) {
        let mut first_retry = Duration::from_secs(1);
        loop {
            let news = match &self.supply {
                Supply::File => return self.take_news(Ok(News::None)).await,
                Supply::Primary(primary) => {
                    self.transfer(primary).await.context(format!("the primary {}", primary.address))
                }
                Supply::Url(host) => self.download(&host.0, &host.1).await.context(&host.0.host),
                Supply::Barred(cause) => Err(cause.clone()),
            };
            let started = Instant::now();
            self.take_news(news).await;
            let wait = self.timer().unwrap_or(first_retry);
            first_retry = MAX_FIRST_RETRY.min(2 * first_retry);
            // A large zone with a short timer must not keep a core busy.
            let due = Instant::now() + wait.max(REST * started.elapsed());
            while Instant::now() < due {
                sleep_until(due.min(Instant::now() + EXPIRY_CHECK)).await;
                self.publish(&self.state.lock());
            }
        }
    }

    /// Reading a million records and writing them take seconds, and queries must not wait.
    async fn take_news(self: &Arc<Self>, news: Result<News, Failure>) {
        let feed = self.clone();
        let taking = spawn_blocking(move || {
            let is_large = !matches!(news, Ok(News::Same(_)) | Err(_));
            match news {
                Ok(News::None) => {}
                Ok(News::Same(digest)) => feed.confirm(digest),
                Ok(News::Records(data)) => feed.offer(feed.reader.read_records(data)),
                Ok(News::Text(body, validators)) => {
                    feed.offer(feed.reader.read_download(body, validators));
                }
                Err(cause) => feed.offer(Err(cause)),
            }
            feed.store();
            if is_large {
                release_free_memory(true);
            }
        });
        if let Err(error) = taking.await {
            self.offer(Err(error.into()));
        }
    }

    /// The SOA's refresh time, or its retry time after a failure.
    fn timer(&self) -> Option<Duration> {
        let state = self.state.lock();
        let soa = state.good.as_ref()?.facts.soa;
        Some(if state.problem.is_none() { soa.refresh_after() } else { soa.retry_after() })
    }

    /// The good edition and the held one, as far as they came from this source and are at hand.
    fn known(&self) -> [Option<Facts>; 2] {
        let state = self.state.lock();
        let facts_of = |edition: &Edition<K::Zone>| {
            let is_at_hand = !matches!(edition.records, Whereabouts::Lost);
            (is_at_hand && edition.facts.server == self.reader.server)
                .then(|| edition.facts.clone())
        };
        [state.good.as_ref().and_then(facts_of), state.held.as_ref().and_then(facts_of)]
    }

    async fn download(&self, url: &ServerUrl, tls: &TlsOptions) -> Result<News, Failure> {
        let [good, held] = self.known();
        let latest = held.or(good);
        let validators = latest.as_ref().map(|facts| facts.validators.clone()).unwrap_or_default();
        let mut body = Vec::new();
        let downloader = Downloader { route: Route::System, tls };
        Ok(match downloader.download(url, &validators, &mut body).await? {
            Downloaded::New(validators) => News::Text(body, validators),
            Downloaded::Unchanged => latest.map_or(News::None, |facts| News::Same(facts.digest)),
        })
    }

    async fn transfer(self: &Arc<Self>, primary: &Primary) -> Result<News, TransferError> {
        let Reply::Serial(serial) = primary.ask(Request::Soa).await? else {
            return Err(TransferError::Malformed);
        };
        let [good, held] = self.known();
        if let Some(same) = good.iter().chain(&held).find(|facts| facts.soa.serial == serial) {
            return Ok(News::Same(same.digest));
        }
        // Whatever goes wrong with the changes, the whole zone may still be had.
        if let Some(base) = good.filter(|facts| is_later(serial, facts.soa.serial)) {
            let data = match primary.ask(Request::Ixfr(base.soa.serial)).await {
                Ok(Reply::Whole(data)) => Some(data),
                Ok(Reply::Changes(changes)) => {
                    let feed = self.clone();
                    let applying = spawn_blocking(move || feed.apply(changes, base.digest));
                    applying.await.map_err(Error::protocol)?
                }
                Ok(Reply::Serial(_)) | Err(_) => None,
            };
            if let Some(data) = data {
                return Ok(News::Records(data));
            }
            tracing::info!(zone = self.name(), "IXFR has failed, so the whole zone is fetched");
        }
        match primary.ask(Request::Axfr).await? {
            Reply::Whole(data) => Ok(News::Records(data)),
            Reply::Serial(_) | Reply::Changes(_) => Err(TransferError::Malformed),
        }
    }

    /// Another daemon may have replaced the stored copy, so its digest must be `base`. It blocks.
    fn apply(&self, changes: Changes, base: Digest) -> Option<ZoneData> {
        let good = self.state.lock().good.clone()?;
        let (digest, data) = match good.records {
            Whereabouts::Memory(data) => (good.facts.digest, ZoneData(data.0.clone())),
            Whereabouts::Disk | Whereabouts::Lost => {
                let (facts, data, _) = self.copy.as_ref()?.load().ok()??;
                (facts.digest, data)
            }
        };
        let changed = (digest == base).then(|| changes.apply(data))??;
        (changed.0.len() <= MAX_ZONE_BYTES).then_some(changed)
    }
}

/// Until a zone has come once, its timers are not known.
const MAX_FIRST_RETRY: Duration = Duration::from_mins(5);
/// How many times as long a feed rests as it has worked.
const REST: u32 = 4;
const EXPIRY_CHECK: Duration = Duration::from_mins(1);
