//! Stopping in good order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Tells listeners when to start and stop taking work, and waits for what they have taken.
#[derive(Clone, Debug, Default)]
pub struct Shutdown {
    /// Present if the listeners must wait for [`open`](Self::open).
    opened: Option<CancellationToken>,
    begun: CancellationToken,
    /// A copy of the token's flag. The token keeps its own behind a lock, which every connection
    /// would have to take.
    has_begun: Arc<AtomicBool>,
    tasks: TaskTracker,
}

impl Shutdown {
    /// Makes one whose listeners take no work until it is opened. So a process that fails in its
    /// start has taken no client from the one that it was to replace.
    pub fn unopened() -> Self {
        Self { opened: Some(CancellationToken::new()), ..Self::default() }
    }

    /// Lets the listeners take work.
    pub fn open(&self) {
        self.opened.iter().for_each(CancellationToken::cancel);
    }

    /// Completes when the listeners may take work.
    pub fn opened(&self) -> impl Future<Output = ()> + Send + use<> {
        let opened = self.opened.clone();
        async move {
            if let Some(opened) = opened {
                opened.cancelled().await;
            }
        }
    }

    /// Runs a task from the opening until draining begins. Draining waits for it to notice, since
    /// it may have just taken work that it has not spawned yet.
    pub fn spawn_listener(&self, task: impl Future<Output = ()> + Send + 'static) {
        let opened = self.opened();
        self.spawn(self.begun.clone().run_until_cancelled_owned(async {
            opened.await;
            task.await;
        }));
    }

    /// Runs a task that draining waits for.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Runs a background task that is dropped when draining begins.
    pub fn spawn_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.begun.clone().run_until_cancelled_owned(task));
    }

    /// Completes when draining begins.
    pub fn begun(&self) -> impl Future<Output = ()> + Send + use<> {
        self.begun.clone().cancelled_owned()
    }

    /// Returns whether draining has begun.
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Acquire)
    }

    /// Begins draining, and says whether every task ended within `limit`.
    pub async fn drain(&self, limit: Duration) -> bool {
        self.has_begun.store(true, Ordering::Release);
        self.begun.cancel();
        self.tasks.close();
        tokio::time::timeout(limit, self.tasks.wait()).await.is_ok()
    }
}

/// SIGINT and SIGTERM, caught from the moment this is made.
#[derive(Debug)]
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    /// Starts catching them.
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    /// Waits for the next one.
    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
