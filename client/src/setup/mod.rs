//! `oblique-client setup`: makes the stub this machine's resolver, and undoes that.
//!
//! [`choice`] finds a config whose routes work, and [`plan`] lists the changes to the system. The
//! [`record`] of those is on disk before the first is made, so that any of them can be undone.

mod choice;
mod file_state;
pub(crate) mod nsswitch;
mod plan;
mod record;
mod systemd;
mod trial;

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use oblique_service::{Context, Failure, StopSignals, print};
use oblique_wire::Name;
use tokio::time::{Instant, sleep};

use crate::config::Config;
use crate::doctor::{ask_dns, system};
use choice::Sources;
use plan::Plan;
pub(crate) use plan::{CONTAINERS, unit_path};
use record::Record;

/// The command line of `oblique-client setup`.
#[derive(Debug, clap::Args)]
pub struct SetupArgs {
    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
    /// Make the changes without asking. This never allows a direct key fetch
    #[arg(short, long)]
    yes: bool,
    /// Put back every file that setup has changed
    #[arg(long, conflicts_with = "Sources")]
    undo: bool,
    #[command(flatten)]
    sources: Sources,
}

/// Sets the machine up, or undoes that.
pub fn setup(args: &SetupArgs) -> Result<(), Failure> {
    oblique_service::start_logging(tracing::Level::ERROR, Default::default());
    if args.undo {
        return undo(args);
    }
    if !systemd::is_running() {
        return Err(Failure::new(
            "setup needs systemd; docs/stub.md has the steps for a router or a Mac",
        ));
    }
    oblique_service::runtime()?.block_on(take_over(args))
}

async fn take_over(args: &SetupArgs) -> Result<(), Failure> {
    let _lock = lock(args)?;
    let chosen = choice::choose(args).await?;
    let stub = address_for_system(&chosen.config)?;
    let plan = Plan::new(&chosen, stub)?;
    print(format_args!("\n{plan}"))?;
    if !is_confirmed(args)? {
        return Ok(());
    }

    let earlier = Record::load()?;
    let mut signals = StopSignals::catch()?;
    plan.record().on_top_of(earlier.clone())?.store()?;
    let outcome = match plan.carry_out() {
        Ok(()) => tokio::select! {
            proof = prove(&chosen.config, stub) => proof,
            () = signals.next() => Err(Failure::new("interrupted")),
        },
        Err(error) => Err(error),
    };
    let Err(cause) = outcome else {
        if let Some(fault) = system::docker_fault() {
            print(format_args!("Left to you: {}. {}", fault.cause, fault.advice))?;
        }
        return print(format_args!(
            "A lookup through the C library has reached the stub at {stub}, and the stub resolves.\n\
             `oblique-client setup --undo` puts everything back."
        ));
    };
    let undone = plan.record().undo().and_then(|()| match earlier {
        Some(earlier) => earlier.store(),
        None => Record::remove(),
    });
    Err(Failure::new(match undone {
        Ok(()) => format!("{cause}\nEvery change has been undone."),
        Err(error) => format!("{cause}\nThe changes could not all be undone: {error}"),
    }))
}

fn undo(args: &SetupArgs) -> Result<(), Failure> {
    if Record::load()?.is_none() {
        // The package's removal runs this on every machine.
        return if args.yes { Ok(()) } else { print("Nothing has been set up.") };
    }
    let _lock = lock(args)?;
    let Some(record) = Record::load()? else { return Ok(()) };
    print(record.describe_undoing()?)?;
    if !is_confirmed(args)? {
        return Ok(());
    }
    record.undo()?;
    Record::remove()?;
    print("The system resolves names as it did before setup.")
}

/// The C library can name no port but 53.
fn address_for_system(config: &Config) -> Result<SocketAddr, Failure> {
    let usable = config.dns.listen.iter().filter(|address| address.port() == 53);
    usable.map(system::reachable).min_by_key(|address| !address.ip().is_loopback()).ok_or_else(
        || Failure::new("the system asks on port 53 only; add \"127.0.0.1:53\" to `dns.listen`"),
    )
}

async fn prove(config: &Config, stub: SocketAddr) -> Result<(), Failure> {
    let deadline = Instant::now() + config.dialer()?.stretch(START_TIMEOUT);
    while let Err(fault) = ask_dns(stub, &Name::root()).await {
        if Instant::now() > deadline {
            return Err(Failure::new(fault.cause).within("the proof failed"));
        }
        sleep(Duration::from_millis(250)).await;
    }
    match system::faults(stub).await.into_iter().next() {
        Some(fault) => Err(Failure::new(fault).within("the proof failed")),
        None => Ok(()),
    }
}

fn is_confirmed(args: &SetupArgs) -> Result<bool, Failure> {
    if args.dry_run {
        return print("This was a dry run, and nothing has changed.").map(|()| false);
    }
    if args.yes || ask("Make these changes?")? {
        return Ok(true);
    }
    Err(Failure::new("nothing has changed; answer y, or give --yes"))
}

/// The end of the input means no.
fn ask(question: &str) -> Result<bool, Failure> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Keeps two runs from recording each other's changes as what was there before.
fn lock(args: &SetupArgs) -> Result<Option<File>, Failure> {
    if args.dry_run {
        return Ok(None);
    }
    let file = match File::options().create(true).append(true).mode(0o600).open(LOCK) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return Err(Failure::new("setup needs root; run it with sudo, or give --dry-run"));
        }
        created => created.context(LOCK)?,
    };
    file.try_lock().map_err(|_| Failure::new("another setup is running"))?;
    Ok(Some(file))
}

/// The config that the packaged service reads.
pub(crate) const CONFIG: &str = "/etc/oblique/client.toml";
pub(crate) const RESOLV_CONF: &str = "/etc/resolv.conf";
const LOCK: &str = "/run/oblique-setup.lock";
const START_TIMEOUT: Duration = Duration::from_secs(20);

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn setup_waits_twenty_seconds_for_a_silent_stub() {
        let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let started = Instant::now();
        let error = prove(&Config::default(), silent.local_addr().unwrap()).await.unwrap_err();
        assert!(error.to_string().contains("does not answer"), "{error}");
        assert!((20..25).contains(&started.elapsed().as_secs()));
    }
}
