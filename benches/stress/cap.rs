//! Makes core 0 seem slower to one process, without needing root.
//!
//! The process gets the idle scheduling policy, and a thread of ours spins on its core for all but a
//! share of each millisecond. A cgroup's quota, or SIGSTOP, would stall it for 10 ms or more at a
//! time, and those stalls would be most of the delay that is measured.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use oblique_testkit::{Process, Site, stdout};
use rustix::thread::{CpuSet, sched_setaffinity};

/// Runs `work`, and meanwhile leaves `process` about `share` of core 0.
pub(crate) fn capped<T>(site: &Site, process: &Process, share: f64, work: impl FnOnce() -> T) -> T {
    if share >= 1.0 {
        return work();
    }
    stdout(&mut site.command(&format!("chrt --all-tasks --idle --pid 0 {}", process.pid())));
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| occupy_core(share, &is_done));
        let _done = SetOnDrop(&is_done);
        work()
    })
}

fn occupy_core(free_share: f64, is_done: &AtomicBool) {
    let mut core = CpuSet::new();
    core.set(0);
    sched_setaffinity(None, &core).unwrap();
    while !is_done.load(Relaxed) {
        let started = Instant::now();
        std::thread::sleep(SLICE);
        let slept = started.elapsed();
        let end = started + slept + slept.min(MAX_SLICE).mul_f64(1.0 / free_share - 1.0);
        while Instant::now() < end {}
    }
}

/// Sets its flag even if the work panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// The kernel adds about 50 µs to it.
const SLICE: Duration = Duration::from_micros(150);
/// A longer sleep was a stall of the whole machine, which the process need not pay for.
const MAX_SLICE: Duration = Duration::from_millis(1);
