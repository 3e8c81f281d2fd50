//! What every program needs from the operating system: files, logs, metrics, sockets and signals.
//!
//! Read [`Failure`] first: it is the error that a program prints before it exits. [`Shutdown`]
//! runs the tasks of a daemon and drains them, and [`config`] reads its TOML. A part of a daemon
//! describes itself to the operator through [`Status`], and survives an [`upgrade`] through
//! [`Handover`].

mod budget;
pub mod config;
mod deadline;
mod failure;
pub mod files;
mod handover;
mod lines;
mod log;
mod log_queue;
pub mod metrics;
pub mod platform;
mod process;
mod rules;
mod runtime;
mod sampler;
pub mod scope;
mod shutdown;
pub mod sockets;
mod status;
mod text;
mod units;
pub mod upgrade;
mod user;
pub mod workers;

pub use budget::Budget;
pub use deadline::Deadline;
pub use failure::{Context, Failure, finish, print};
pub use files::FileError;
pub use handover::{Handover, Transferable};
pub use lines::{Line, LineError, Lines};
pub use log::{LogFormat, Throttle, set_log_level, start_logging};
pub use log_queue::{flush_log, log_in_background};
pub use platform::{release_free_memory, resident_memory};
pub use rules::{Rule, Rules, TooManyRules, how_long};
pub use runtime::{raise_descriptor_limit, runtime};
pub use sampler::Sampler;
pub use shutdown::{Shutdown, StopSignals};
pub use status::{Problem, Severity, Status};
pub use text::{counted, nearest, printable, read_text};
pub use units::{Size, Span, UnitError, format_time};
pub use user::{UserError, account, become_user, state_dir};

/// Returns the seconds since 1970 by the wall clock.
pub fn unix_time() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
