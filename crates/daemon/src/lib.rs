//! The top of each daemon: the flags, life cycle and controls that all three share.
//!
//! Read [`Daemon`] first. The stub, the proxy and the target each implement it, and [`run`] takes
//! one from its command line to its exit. [`ctl`] is both ends of `oblique ctl`.

mod admin;
pub mod config;
pub mod ctl;
mod daemon;
mod drain;
mod driver;
mod flags;
mod instance;
mod life;
mod lifecycle;
mod restart_only;
mod rule_file;

pub use daemon::{Common, Daemon, Environment, HostFilter, read_config};
pub use flags::{Flags, LogLevel};
pub use lifecycle::run;
pub use restart_only::RestartOnly;
