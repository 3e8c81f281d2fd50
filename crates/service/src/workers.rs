//! The threads that serve.
//!
//! Each worker is a thread with an event loop of its own, and a task stays on the worker that
//! spawned it. So a worker's sockets, timers and tasks need no lock that another core takes. A lone
//! worker is the main thread. Beside several, the main thread does only the daemon's own chores.
//!
//! Threads belong to the whole process, so this module keeps them in a static. A program that never
//! calls [`run`] counts as having one worker.

use std::cell::Cell;
use std::io;
use std::sync::{Arc, Barrier, OnceLock, mpsc};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::{raise_descriptor_limit, runtime};

/// Runs `main` to its end, with that many workers. A process does so once.
pub fn run<F: Future>(count: usize, main: F) -> io::Result<F::Output> {
    let own = runtime()?;
    let threads = match count {
        1 => Vec::new(),
        count => (0..count).map(|_| runtime()).collect::<io::Result<_>>()?,
    };
    HANDLES.get_or_init(|| threads.iter().map(|runtime| runtime.handle().clone()).collect());

    let (stop, have_stopped) = (CancellationToken::new(), Arc::new(Barrier::new(threads.len())));
    let (is_alive, all_ended) = mpsc::channel::<()>();
    for (worker, runtime) in threads.into_iter().enumerate() {
        let (stop, have_stopped, is_alive) = (stop.clone(), have_stopped.clone(), is_alive.clone());
        std::thread::Builder::new().name("worker".into()).spawn(move || {
            CURRENT.set(Some(worker));
            runtime.block_on(stop.cancelled());
            // A task panics if it waits for a timer of a loop that has been shut down.
            have_stopped.wait();
            runtime.shutdown_timeout(CLEAN_UP_TIMEOUT);
            drop(is_alive);
        })?;
    }
    let outcome = own.block_on(main);

    // A token's module crashes if the process exits while a worker still closes its sessions.
    stop.cancel();
    drop(is_alive);
    let _ = all_ended.recv_timeout(CLEAN_UP_TIMEOUT);
    own.shutdown_timeout(CLEAN_UP_TIMEOUT);
    Ok(outcome)
}

/// Returns one for each core, unless they would take over a quarter of the descriptors.
pub fn default_count() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.min(raise_descriptor_limit() as usize / (4 * DESCRIPTORS_EACH)).clamp(1, MAX)
}

/// Returns how many workers there are.
pub fn count() -> usize {
    HANDLES.get().map_or(0, |handles| handles.len()).max(1)
}

/// Returns the number of the worker that is calling. Any other thread counts as the first.
pub fn current() -> usize {
    CURRENT.get().unwrap_or(0)
}

/// Returns whether the caller is that worker.
pub fn is_current(worker: usize) -> bool {
    other(worker).is_none()
}

/// Returns the worker for new work that came on one of an address's `sockets`.
///
/// If each worker has a socket, the kernel has chosen already. Otherwise the reader deals the work
/// to all of them, by the number that `draw` gives.
pub fn deal(sockets: usize, draw: impl FnOnce() -> u64) -> usize {
    if sockets >= count() { current() } else { draw() as usize % count() }
}

/// Calls `set_up` in that worker's name: the tasks, timers and sockets that it makes are the
/// worker's. Numbers past the last worker start again at the first.
pub fn on<T>(worker: usize, set_up: impl FnOnce() -> T) -> T {
    let Some(handle) = other(worker) else { return set_up() };
    let _entered = handle.enter();
    let _caller = RestoreCurrent(CURRENT.replace(Some(worker % count())));
    set_up()
}

/// Has that worker do `work`, for as long as the result is wanted.
pub fn spawn<F>(worker: usize, work: F) -> AbortOnDropHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    AbortOnDropHandle::new(on(worker, || tokio::spawn(work)))
}

/// One value for each worker, so that no two cores write to the same cache line.
#[derive(Debug)]
pub struct PerWorker<T>(Box<[OwnLine<T>]>);

#[derive(Debug)]
#[repr(align(64))]
struct OwnLine<T>(T);

impl<T> PerWorker<T> {
    /// Makes each worker's value.
    pub fn new(mut make: impl FnMut() -> T) -> Self {
        Self((0..count()).map(|_| OwnLine(make())).collect())
    }

    /// Returns the calling worker's value.
    pub fn local(&self) -> &T {
        self.of(current())
    }

    /// Returns that worker's value. If this was made before the workers were, all share one.
    pub fn of(&self, worker: usize) -> &T {
        &self.0.get(worker).unwrap_or(&self.0[0]).0
    }

    /// Returns every worker's value.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|line| &line.0)
    }
}

impl<T: Default> Default for PerWorker<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

/// Returns the worker's event loop, unless that is the caller's own.
fn other(worker: usize) -> Option<&'static Handle> {
    let handles = HANDLES.get()?;
    let worker = worker.checked_rem(handles.len())?;
    (CURRENT.get() != Some(worker)).then(|| &handles[worker])
}

struct RestoreCurrent(Option<usize>);

impl Drop for RestoreCurrent {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// It is empty if the main thread is the only worker.
static HANDLES: OnceLock<Box<[Handle]>> = OnceLock::new();

thread_local!(static CURRENT: Cell<Option<usize>> = const { Cell::new(None) });

/// There are never more workers than this.
pub const MAX: usize = 1024;
/// A worker's event loop and a dozen listening sockets, each with its copy for a successor.
pub(crate) const DESCRIPTORS_EACH: usize = 32;
/// How long an exit waits for the workers, and for a slow read of a file.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(1);
