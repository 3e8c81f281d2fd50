//! Sends sealed queries through one proxy to one target.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::StatusCode;
use oblique_odoh::PublicKey;
use oblique_odoh::key_headers::KEY_CHECK;
use oblique_service::Throttle;
use oblique_upstream::{Dialer, Error, HttpConnection, Pool};
use oblique_wire::{Answer, QueryStyle, Question};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::key_fetcher::Checked;
use crate::key_trust::{Basis, Confirmation, KeyTrust, Outcome, Purpose, Refusal};
use crate::{Carrier, Cause, Hop, KeyFetcher, Path, RouteError, metrics};

/// A proxy, a target, and the target's key as learnt through that proxy. Clones share everything.
#[derive(Clone)]
pub struct Route(Arc<Inner>);

struct Inner {
    path: Path,
    first_hop: Arc<Pool<HttpConnection>>,
    fetcher: KeyFetcher,
    trust: Mutex<KeyTrust<Arc<PublicKey>>>,
    /// The check that is running, or else the last one. It is locked after `trust`.
    latest_check: Mutex<Option<SharedCheck>>,
    check_ended: Notify,
    warning: Throttle,
}

type SharedCheck = Shared<BoxFuture<'static, Option<RouteError>>>;

/// How long each step of one query took.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the steps of RFC 9230")]
pub struct Timings {
    pub seal: Duration,
    pub exchange: Duration,
    pub open: Duration,
}

impl Route {
    /// Makes a route. `first_hop` connects to the path's first hop, and routes through one proxy
    /// may share it.
    pub fn new(path: Path, first_hop: Arc<Pool<HttpConnection>>, fetcher: KeyFetcher) -> Self {
        metrics::register();
        let trust = fetcher.new_trust(&path, Instant::now()).into();
        Self(Arc::new(Inner {
            path,
            first_hop,
            fetcher,
            trust,
            latest_check: Mutex::default(),
            check_ended: Notify::new(),
            warning: Throttle::new(),
        }))
    }

    /// Returns its proxy and target.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Returns its connections.
    pub fn pool(&self) -> &Pool<HttpConnection> {
        &self.0.first_hop
    }

    /// Asks with a query built from the question alone. The caller sets the deadline.
    pub async fn ask(&self, question: &Question) -> Result<(Answer, Timings), RouteError> {
        let key = self.key().await?;
        let outcome = self.exchange(&key, question).await;
        // Old targets and some gateways say only 400 to a stale key, and some relays turn a 401 into
        // an empty 200.
        let is_rejected = outcome.as_ref().is_err_and(|error| {
            matches!(error.cause, Cause::StaleKey | Cause::Empty | Cause::Status(400))
        });
        if !is_rejected || !self.0.trust.lock().handle_rejection(&key, Instant::now()) {
            return outcome;
        }
        let key = self.key().await?;
        Box::pin(self.exchange(&key, question)).await
    }

    /// Returns the key for queries. An expired key serves out its grace while it is replaced.
    pub async fn key(&self) -> Result<Arc<PublicKey>, RouteError> {
        // A second or third turn is for a key that is given up as soon as it has been found.
        for _ in 0..3 {
            let check = {
                let now = Instant::now();
                let mut trust = self.0.trust.lock();
                self.start_if_due(&mut trust, now);
                if let Some(key) = trust.key_for(Purpose::Query, now) {
                    return Ok(key.clone());
                }
                self.0.latest_check.lock().clone()
            };
            if let Some(check) = check
                && let Some(error) = check.await
                && !self.has_key()
            {
                return Err(error);
            }
        }
        Err(self.path().blame(Hop::Target, Cause::StaleKey))
    }

    /// Starts a check of the key if one is due, and does not wait for it.
    pub fn start_check(&self) {
        self.start_if_due(&mut self.0.trust.lock(), Instant::now());
    }

    /// Starts from the confirmation that an earlier run had.
    pub fn resume(&self, earlier: Confirmation<Arc<PublicKey>>) {
        self.0.trust.lock().handle_earlier_run(earlier, Instant::now());
    }

    /// Waits until a check has ended since the last call, and returns what a later run may resume.
    pub async fn confirmation_after_check(&self) -> Option<Confirmation<Arc<PublicKey>>> {
        self.0.check_ended.notified().await;
        self.0.trust.lock().confirmation()
    }

    /// Returns why its key is trusted, if it has one now.
    pub fn key_basis(&self) -> Option<Basis> {
        self.0.trust.lock().basis(Instant::now())
    }

    /// Whether it has a key for queries now.
    pub fn has_key(&self) -> bool {
        self.key_basis().is_some()
    }

    /// Asks with the key at hand, and never waits for a check.
    pub async fn ask_now(
        &self,
        question: &Question,
        purpose: Purpose,
    ) -> Result<Answer, RouteError> {
        let key = self.0.trust.lock().key_for(purpose, Instant::now()).cloned();
        let key = key.ok_or_else(|| self.path().blame(Hop::Target, Cause::StaleKey))?;
        Ok(self.exchange(&key, question).await?.0)
    }

    /// Makes the error for a query whose time ran out.
    pub fn timed_out(&self) -> RouteError {
        self.path().timed_out(self.pool())
    }

    /// Drops its connections and session tickets, after a change of network or a sleep.
    pub fn reset(&self, slept: Duration) {
        self.pool().reset();
        let mut trust = self.0.trust.lock();
        trust.handle_network_change(Instant::now());
        trust.handle_sleep(slept, Instant::now());
    }

    async fn exchange(
        &self,
        key: &Arc<PublicKey>,
        question: &Question,
    ) -> Result<(Answer, Timings), RouteError> {
        let path = self.path();
        let query = &question.to_query(QueryStyle::BARE);
        let is_enforced = self.0.trust.lock().is_enforced();
        let name = &is_enforced.then(|| self.0.fetcher.name(key));
        // Each try is sealed afresh, so that no two requests can be matched.
        let sending = self.pool().run(|connection| async move {
            let started = Instant::now();
            let (sealed, opener) = path.seal(key, query).map_err(Error::protocol)?;
            let seal = started.elapsed();
            let mut request = path.request(sealed.into());
            request.headers_mut().extend(name.clone().map(|name| (KEY_CHECK, name)));
            let response = connection.send(request, Path::MAX_REPLY).await?;
            let exchange = started.elapsed() - seal;
            Ok((response, opener, Timings { seal, exchange, ..Timings::default() }))
        });
        let sent = sending.await.map_err(|error| path.blame(Hop::Proxy, error));
        let (response, opener, mut timings) = sent?;
        if response.status() == StatusCode::CONFLICT && response.headers().contains_key(KEY_CHECK) {
            if let Some(copy) = self.0.fetcher.copy_in_refusal(path, &response) {
                self.0.trust.lock().handle_new_copy(key, copy, Instant::now());
            }
            return Err(path.blame(Hop::Target, Cause::StaleKey));
        }
        let sealed = path.sealed_answer(response).map_err(|error| match error.cause {
            Cause::Status(413) if key.suite().is_post_quantum() => {
                RouteError { cause: Cause::PostQuantumTooLarge, ..error }
            }
            _ => error,
        })?;

        let started = Instant::now();
        let reply = path.open(&opener, &sealed)?;
        timings.open = started.elapsed();
        let answer = Answer::from_reply(reply, question);
        Ok((answer.map_err(|error| path.blame(Hop::Target, Error::from(error)))?, timings))
    }

    fn start_if_due(&self, trust: &mut KeyTrust<Arc<PublicKey>>, now: Instant) {
        if trust.start_check(now) {
            *self.0.latest_check.lock() = Some(self.spawn_check());
        }
    }

    /// The check runs as a task of its own, so that it outlives a caller who gives up.
    fn spawn_check(&self) -> SharedCheck {
        let route = self.clone();
        let task = tokio::spawn(async move {
            let Inner { fetcher, trust, path, first_hop, .. } = &*route.0;
            let carrier = Arc::new(route.clone());
            let checked = fetcher.run_check(trust, path, first_hop, Some(carrier)).await;
            route.report(&checked);
            route.0.check_ended.notify_one();
            checked.error
        });
        task.map(|joined| joined.ok().flatten()).boxed().shared()
    }

    /// Queries see nothing of a failed check while the old key lasts, so it is logged here.
    fn report(&self, checked: &Checked) {
        metrics::count_key_check(checked.outcome);
        match (checked.outcome, &checked.error) {
            (Outcome::Trusted { basis, is_step_down: true }, _) => tracing::warn!(
                server = self.path().target().authority(),
                basis = basis.name(),
                "the target's key now rests on weaker evidence than before"
            ),
            (Outcome::Refused(Refusal::Unavailable | Refusal::NoSharedCopy), _) => {}
            (_, Some(error)) if self.0.warning.is_due() => tracing::warn!("refused a key: {error}"),
            _ => {}
        }
    }
}

impl Carrier for Route {
    fn path(&self) -> &Path {
        &self.0.path
    }

    fn dialer(&self) -> &Dialer {
        self.pool().connector().dialer()
    }

    fn carry<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Result<Answer, RouteError>> {
        Box::pin(self.ask_now(question, Purpose::KeyRecord))
    }
}
