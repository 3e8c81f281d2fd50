//! Experiments that find, from the outside, what a server spends and how much it can take.

mod ceilings;
mod client_pool;
mod cpu;
mod idle;
mod memory;
mod mixed_load;
mod paths;
mod probe;
mod solve;
mod watch;

use std::io;
use std::time::Duration;

use crate::workload::Workload;
pub(crate) use ceilings::CeilingSearch;
pub(crate) use cpu::measure_cpu;
pub(crate) use idle::{HoldSettings, find_idle_timeouts, hold};
pub(crate) use memory::measure_memory;
pub(crate) use paths::compare_paths;
pub(crate) use probe::{Probe, ProbeError};
pub(crate) use watch::run_watched;

/// How a server's costs are measured.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Calibration {
    /// How long each measurement of CPU lasts.
    pub(crate) time: Duration,
    /// The one rate at which CPU is measured. Without it, the load goes up in steps.
    pub(crate) rate: Option<f64>,
    /// How many connections are opened to measure memory, and at most to measure CPU.
    pub(crate) connections: u64,
}

/// Why an experiment could not go on.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MeasureError {
    #[error(transparent)]
    Probe(#[from] ProbeError),
    /// This machine could not make an event loop or a timer.
    #[error(transparent)]
    Generator(#[from] io::Error),
}

/// An earlier lane that has the same server and transport as lane `index`, and so the same costs.
fn first_with_same_server(workload: &Workload, index: usize) -> Option<usize> {
    let label = workload.lanes[index].endpoint.label();
    workload.lanes[..index].iter().position(|lane| lane.endpoint.label() == label)
}
