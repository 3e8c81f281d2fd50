//! What every program shares: config files, logs, metrics, signals and exit statuses.

pub mod config;
mod daemon;
mod failure;
pub mod files;
mod log;
pub mod metrics;
mod process;
mod shutdown;
mod text;
mod units;

pub use daemon::{
    Daemon, Flags, Settings, raise_descriptor_limit, replace_unless_empty, run, runtime,
};
pub use failure::{Context, Failure, finish, print};
pub use log::{LogFormat, LogLevel, Throttle, start_logging};
pub use shutdown::{Shutdown, StopSignals};
pub use text::{nearest, printable, read_text};
pub use units::{Size, Span};

/// Seconds since 1970 by the wall clock.
pub fn unix_time() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
