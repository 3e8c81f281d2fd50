//! Prometheus metrics in the process-wide registry.
//!
//! Names and labels are constants in our source and each is made once, in a static, so a failure
//! to register is a programming error that any test of the metric shows.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use prometheus::core::{Atomic, Collector, GenericCounter, GenericCounterVec};
use prometheus::local::LocalHistogram;
use prometheus::{Counter, HistogramOpts, Opts, TextEncoder};
pub use prometheus::{Gauge, GaugeVec, Histogram, HistogramVec, IntGauge, IntGaugeVec};

use crate::workers::PerWorker;
use crate::{platform, process};

/// A counter, of which each worker writes its own part.
pub type IntCounter = GenericCounter<SplitCount>;
/// A family of those.
pub type IntCounterVec = GenericCounterVec<SplitCount>;

/// The parts of a counter.
#[derive(Debug, Default)]
pub struct SplitCount(PerWorker<AtomicU64>);

impl Atomic for SplitCount {
    type T = u64;

    fn new(value: u64) -> Self {
        let count = Self::default();
        count.inc_by(value);
        count
    }

    fn set(&self, value: u64) {
        self.inc_by(value.wrapping_sub(self.get()));
    }

    fn get(&self) -> u64 {
        self.0.iter().map(|part| part.load(Relaxed)).fold(0, u64::wrapping_add)
    }

    fn inc_by(&self, amount: u64) {
        self.0.local().fetch_add(amount, Relaxed);
    }

    fn dec_by(&self, amount: u64) {
        self.0.local().fetch_sub(amount, Relaxed);
    }
}

/// A histogram for a hot path. Each worker keeps what it observes until the metrics are rendered.
pub struct SplitHistogram {
    whole: Histogram,
    parts: Arc<HistogramParts>,
}

/// Each worker allocates its own part, so that no two lie side by side.
type HistogramParts = PerWorker<Mutex<Option<LocalHistogram>>>;

impl SplitHistogram {
    /// Counts one value.
    pub fn observe(&self, value: f64) {
        self.parts.local().lock().get_or_insert_with(|| self.whole.local()).observe(value);
    }
}

impl From<Histogram> for SplitHistogram {
    fn from(whole: Histogram) -> Self {
        let parts = Arc::<HistogramParts>::default();
        let mut all = SPLIT_HISTOGRAMS.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&parts));
        Self { whole, parts }
    }
}

/// Registers a family of counters.
pub fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register(IntCounterVec::new(Opts::new(name, help), labels))
}

/// Registers a counter that has no labels.
pub fn counter(name: &str, help: &str) -> IntCounter {
    register(IntCounter::new(name, help))
}

/// Registers a family of gauges.
pub fn gauges(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    register(IntGaugeVec::new(Opts::new(name, help), labels))
}

/// Registers a gauge that has no labels.
pub fn gauge(name: &str, help: &str) -> IntGauge {
    register(IntGauge::new(name, help))
}

/// Registers a family of histograms of seconds, from 100 µs to 10 s.
pub fn durations(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    let buckets = [1e-4, 5e-4, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
    histograms(name, help, labels, &buckets)
}

/// Registers a family of histograms with those upper bounds.
pub fn histograms(name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
    register(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets.into()), labels))
}

/// Returns every metric, in the text format.
pub fn render() -> String {
    sample_process();
    let split: Vec<_> = SPLIT_HISTOGRAMS.lock().iter().filter_map(Weak::upgrade).collect();
    for part in split.iter().flat_map(|parts| parts.iter()) {
        part.lock().iter().for_each(LocalHistogram::flush);
    }
    TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default()
}

/// Brings the `process_*` metrics up to date. The first call marks the start time.
pub fn sample_process() {
    let metrics = PROCESS.lock();
    metrics.cpu.inc_by((process::cpu_seconds() - metrics.cpu.get()).max(0.0));
    metrics.resident.set(platform::resident_memory() as i64);
    metrics.open_files.set(platform::open_descriptors() as i64);
    metrics.max_files.set(process::descriptor_limit() as i64);
}

/// The library has a collector for these, but it rounds CPU time to whole seconds, which is too
/// coarse to price a query.
struct ProcessMetrics {
    cpu: Counter,
    resident: IntGauge,
    open_files: IntGauge,
    max_files: IntGauge,
}

fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names are valid");
    prometheus::register(Box::new(metric.clone())).expect("each metric is registered once");
    metric
}

static SPLIT_HISTOGRAMS: Mutex<Vec<Weak<HistogramParts>>> = Mutex::new(Vec::new());

static PROCESS: LazyLock<Mutex<ProcessMetrics>> = LazyLock::new(|| {
    gauge("process_start_time_seconds", "When the process started.").set(crate::unix_time() as i64);
    Mutex::new(ProcessMetrics {
        cpu: register(Counter::new("process_cpu_seconds_total", "User and system CPU time.")),
        resident: gauge("process_resident_memory_bytes", "Resident memory."),
        open_files: gauge("process_open_fds", "Open file descriptors."),
        max_files: gauge("process_max_fds", "The limit on file descriptors."),
    })
});
