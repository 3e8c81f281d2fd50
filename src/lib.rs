//! The `oblique` toolbox, and what the thin mains in `bin/` share.
//!
//! Read [`toolbox`] first, which leads to each command. `providers.rs` chooses how the daemons reach
//! keys that are not in files.

#![cfg(feature = "all-programs")]

mod demo;
mod keys;
mod manuals;
mod providers;
mod query;

use std::process::ExitCode;

use clap::Parser;
use oblique_daemon::run;
use oblique_service::finish;

pub use providers::Providers;

#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Oblivious DNS: no single party learns both who asks and what is asked
#[derive(Debug, Parser)]
#[command(name = "oblique", version)]
enum Command {
    /// Run a stub, a proxy and a target on this machine, and resolve a name through them
    Demo(demo::Args),
    /// Make the stub this machine's resolver, or undo that
    Setup(oblique_client::SetupArgs),
    /// Look a name up over ODoH, DoH, DoT, DoQ or plain DNS
    Query(Box<query::Args>),
    /// Look into a running stub, proxy or target, and change it without a restart
    Ctl(oblique_daemon::ctl::Args<oblique_client::Command>),
    /// Check a stub's config, its running daemon and each hop of its routes, and say what is broken
    Doctor(Box<oblique_client::DoctorArgs>),
    /// Wrap a target's private keys under geographic policies
    Keys(keys::Args),
    /// Write man pages and shell completions for all the programs
    Manuals(manuals::Args),
    // The demo starts the daemons through these, since `cargo run` builds one program.
    #[command(hide = true)]
    Client(oblique_client::Args),
    #[command(hide = true)]
    Proxy(oblique_proxy::Args<Providers>),
    #[command(hide = true)]
    Target(oblique_target::Args<Providers>),
}

/// Runs the toolbox.
pub fn toolbox() -> ExitCode {
    finish(match Command::parse() {
        Command::Demo(args) => demo::run(&args),
        Command::Setup(args) => oblique_client::setup(&args),
        Command::Query(args) => query::run(&args),
        Command::Ctl(args) => oblique_daemon::ctl::run(&args),
        Command::Doctor(args) => oblique_client::doctor(&args),
        Command::Manuals(args) => manuals::run(&args),
        Command::Keys(args) => keys::run(&args),
        Command::Client(args) => args.run(),
        Command::Proxy(args) => run(&args),
        Command::Target(args) => run(&args),
    })
}

/// Runs the proxy. A generic function would be compiled again in each program that calls it.
pub fn proxy() -> ExitCode {
    finish(run(&oblique_proxy::Args::<Providers>::parse()))
}

/// Runs the target.
pub fn target() -> ExitCode {
    finish(run(&oblique_target::Args::<Providers>::parse()))
}

/// Runs the load tester.
pub fn load_tester() -> ExitCode {
    finish(oblique_loadtest::run(&oblique_loadtest::Args::parse()))
}
