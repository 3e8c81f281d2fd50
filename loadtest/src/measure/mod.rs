//! What the server spends, read from the outside.

mod costs;
mod crowd;
mod probe;

pub(crate) use costs::{measure_cpu, measure_memory};
pub(crate) use crowd::{Crowd, on_one_thread};
pub(crate) use probe::{Probe, ProbeArgs};
