use std::future::poll_fn;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The work that one question to one zone is waiting for: queries, and lookups that help them.
///
/// A query that has timed out stays here, since its reply may only be late.
pub(super) struct Pending<'a, T> {
    /// Oldest first. Each holds a socket.
    queries: Vec<BoxFuture<'a, T>>,
    lookups: Vec<BoxFuture<'a, T>>,
    /// Every socket but the first needs a permit from this, which the whole resolver shares.
    spare_sockets: &'a Semaphore,
    permits: Vec<SemaphorePermit<'a>>,
}

impl<'a, T> Pending<'a, T> {
    pub(super) fn new(spare_sockets: &'a Semaphore) -> Self {
        Self { queries: Vec::new(), lookups: Vec::new(), spare_sockets, permits: Vec::new() }
    }

    /// Gives up an earlier query if there is no socket to spare.
    pub(super) fn push_query(&mut self, query: BoxFuture<'a, T>) {
        if self.queries.len() > self.permits.len() && !self.take_permit() {
            // The oldest is kept if possible, as it is the first that a slow server will answer.
            let given_up = usize::from(self.queries.len() > 1);
            drop(self.queries.remove(given_up));
        }
        self.queries.push(query);
    }

    pub(super) fn push_lookup(&mut self, lookup: BoxFuture<'a, T>) {
        self.lookups.push(lookup);
    }

    pub(super) fn has_queries(&self) -> bool {
        !self.queries.is_empty()
    }

    pub(super) fn has_lookups(&self) -> bool {
        !self.lookups.is_empty()
    }

    /// The result of whatever finishes first. With nothing pending, it never returns.
    pub(super) async fn next(&mut self) -> T {
        poll_fn(|cx| {
            let finished = take_finished(&mut self.queries, cx);
            finished
                .or_else(|| take_finished(&mut self.lookups, cx))
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn take_permit(&mut self) -> bool {
        if self.queries.len() >= MAX_QUERIES {
            return false;
        }
        let Ok(permit) = self.spare_sockets.try_acquire() else { return false };
        self.permits.push(permit);
        true
    }
}

fn take_finished<T>(futures: &mut Vec<BoxFuture<'_, T>>, cx: &mut Context<'_>) -> Option<T> {
    for index in 0..futures.len() {
        if let Poll::Ready(output) = futures[index].as_mut().poll(cx) {
            drop(futures.remove(index));
            return Some(output);
        }
    }
    None
}

const MAX_QUERIES: usize = 4;
