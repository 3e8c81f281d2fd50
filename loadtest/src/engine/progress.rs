//! A live line on a terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::Workload;
use crate::results::grouped;

/// Lost and answered queries so far.
#[derive(Clone, Default)]
pub(super) struct Progress(Arc<[AtomicU64; 2]>);

impl Progress {
    pub(super) fn count(&self, is_answered: bool) {
        self.0[usize::from(is_answered)].fetch_add(1, Relaxed);
    }

    /// Draws nothing unless stderr is a terminal.
    pub(super) fn show_until(&self, workload: &Workload, is_done: impl Fn() -> bool) {
        let (line, started) = (ProgressBar::new_spinner(), Instant::now());
        let of = workload
            .duration
            .map(|duration| format!(" of {:.0}", duration.as_secs_f64()))
            .unwrap_or_default();
        let (mut shown_at, mut shown) = (started, 0.0);
        while !is_done() {
            std::thread::sleep(Duration::from_millis(20));
            let since = shown_at.elapsed().as_secs_f64();
            if since >= 0.5 {
                let [lost, answered] = [0, 1].map(|index| self.0[index].load(Relaxed) as f64);
                let (elapsed, rate) =
                    (started.elapsed().as_secs(), grouped((answered - shown) / since));
                line.set_message(format!(
                    "{elapsed}{of} s: {rate} answers a second, {} answered, {} lost",
                    grouped(answered),
                    grouped(lost)
                ));
                line.tick();
                (shown_at, shown) = (Instant::now(), answered);
            }
        }
        line.finish_and_clear();
    }
}
