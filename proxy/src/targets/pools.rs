//! The connections to one target, which are divided among the workers.
//!
//! A worker must not simply use its own: the target could then sort clients by their worker. So a
//! request goes to a pool that is drawn at random, and that pool's worker sends it. A quiet proxy
//! draws from one pool alone, which mixes its clients best and keeps its writes batched. The
//! busier it is, the more pools it draws from, and the more of the target's workers it reaches.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use oblique_service::workers;
use oblique_upstream::{Connector, Error, HttpConnection, Pool, PoolLimits};
use tokio::time::{Instant, timeout_at};

pub(super) struct Pools {
    pools: Box<[Arc<Pool<HttpConnection>>]>,
    /// The worker of the first pool. It differs among targets, so that quiet ones are spread too.
    first_worker: usize,
}

impl Pools {
    /// `limits` hold for all the pools together.
    pub(super) fn new(connector: &Connector, limits: PoolLimits) -> Self {
        let count = workers::count().min(limits.connections);
        let limits = PoolLimits {
            connections: limits.connections / count,
            requests: limits.requests / count,
            ..limits
        };
        Self {
            pools: (0..count).map(|_| Pool::new(connector.sibling(), limits).into()).collect(),
            first_worker: rand::random_range(0..workers::count()),
        }
    }

    pub(super) fn connector(&self) -> &Connector {
        self.pools[0].connector()
    }

    /// Returns about how many more requests they could carry at once, with so many `in_flight`.
    pub(super) fn room(&self, in_flight: usize) -> usize {
        self.pools[self.draw(in_flight)].room() * self.pools.len()
    }

    /// Sends what `request` makes, and reads at most `limit` bytes of the reply's body.
    pub(super) async fn send(
        &self,
        in_flight: usize,
        request: impl Fn() -> Request<Bytes>,
        limit: usize,
        deadline: Instant,
    ) -> Result<Response<Bytes>, Error> {
        let index = self.draw(in_flight);
        let worker = self.first_worker + index;
        if workers::is_current(worker) {
            return exchange(&self.pools[index], request, limit, deadline).await;
        }
        let sending = {
            let (pool, request) = (self.pools[index].clone(), request());
            let sending = async move { exchange(&pool, || request.clone(), limit, deadline).await };
            workers::spawn(worker, sending)
        };
        sending.await.unwrap_or(Err(Error::Closed))
    }

    /// Nothing about the client, its connection or its worker may have a say in this.
    fn draw(&self, in_flight: usize) -> usize {
        let count = self.pools.len();
        let drawn = match count.min(1 + in_flight / REQUESTS_FOR_ANOTHER_POOL) {
            1 => 0,
            in_use => rand::random_range(0..in_use),
        };
        (drawn..count).chain(0..drawn).find(|index| self.pools[*index].room() > 0).unwrap_or(drawn)
    }
}

async fn exchange(
    pool: &Pool<HttpConnection>,
    request: impl Fn() -> Request<Bytes>,
    limit: usize,
    deadline: Instant,
) -> Result<Response<Bytes>, Error> {
    let request = &request;
    let sending =
        pin!(pool.run(|connection| async move { connection.send(request(), limit).await }));
    timeout_at(deadline, sending).await.unwrap_or(Err(Error::Timeout))
}

/// So many oblivious queries are under two milliseconds of work for one of a target's workers.
const REQUESTS_FOR_ANOTHER_POOL: usize = 32;
