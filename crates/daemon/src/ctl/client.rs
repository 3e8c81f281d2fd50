//! The `oblique ctl` command itself.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use oblique_service::{Failure, print};
use serde::Serialize;

use super::command::{Request, Response};
use super::place::{ROLES, candidates, is_socket};
use super::{Command, REPLACED, Reply, Sample, SharedCommand};
use crate::life::UPGRADE_TIMEOUT;

/// The command line of `oblique ctl`, with the roles' commands in `Own`.
#[derive(Debug, clap::Args)]
pub struct Args<Own: clap::Subcommand> {
    /// The daemon's control socket, or the folder that holds it [default: that of the one daemon
    /// which is running]
    #[arg(short, long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Which daemon to talk to, if several are running
    #[arg(short, long, global = true, value_parser = ROLES)]
    role: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command<Own>,
}

/// Sends the command to a daemon, and prints its reply.
pub fn run<Own: clap::Subcommand + Serialize>(args: &Args<Own>) -> Result<(), Failure> {
    let outcome = find_socket(args).and_then(|socket| match &args.command {
        Command::Shared(SharedCommand::Status) => ask_status(&socket),
        command => call(&socket, command, TIMEOUT),
    });
    match &outcome {
        Ok(reply) if args.json => print(format_args!("{:#}", reply.json))?,
        Ok(reply) => print(&reply.text)?,
        Err(error) if args.json => {
            print(serde_json::to_string_pretty(&Refused { error: error.to_string() })?)?
        }
        Err(_) => {}
    }
    if outcome?.is_success { Ok(()) } else { Err(Failure::already_reported()) }
}

/// Asks the daemon at `socket` for its status. It blocks.
pub fn ask_status(socket: &Path) -> Result<Reply, Failure> {
    call(socket, SharedCommand::Status, STATUS_TIMEOUT)
}

fn call(socket: &Path, command: impl Serialize, timeout: Duration) -> Result<Reply, Failure> {
    let mut response = exchange(socket, &command, timeout);
    for _ in 0..MAX_REFERRALS {
        if matches!(&response, Ok(Err(error)) if error == REPLACED) {
            response = exchange(socket, &command, timeout);
        }
    }
    let response = response.map_err(|error| {
        let cause = match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => "no daemon is listening there",
            ErrorKind::PermissionDenied => {
                "permission denied; run this as root or the daemon's user"
            }
            ErrorKind::WouldBlock | ErrorKind::TimedOut => "the daemon does not answer",
            ErrorKind::UnexpectedEof => "the daemon stopped before it answered",
            _ => &error.to_string(),
        };
        Failure::new(cause).within(socket.display())
    });
    response?.map_err(Failure::new)
}

fn exchange(socket: &Path, command: impl Serialize, timeout: Duration) -> io::Result<Response> {
    let mut stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    stream.write_all(format!("{}\n", serde_json::to_string(&Request { command })?).as_bytes())?;
    let mut line = Vec::new();
    BufReader::new(stream.take(MAX_REPLY)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

fn find_socket(args: &Args<impl clap::Subcommand>) -> Result<PathBuf, Failure> {
    let folder = match &args.socket {
        Some(path) if !path.is_dir() => return Ok(path.clone()),
        folder => folder.as_deref(),
    };
    let roles = ROLES.into_iter().filter(|role| args.role.as_ref().is_none_or(|own| own == role));
    let paths: Vec<_> = roles.flat_map(|role| candidates(role, folder)).collect();
    let live: Vec<_> = paths.iter().filter(|path| may_be_live(path)).cloned().collect();
    let list = |paths: &[PathBuf]| {
        paths.iter().map(|path| format!("\n  {}", path.display())).collect::<String>()
    };
    match &live[..] {
        [only] => Ok(only.clone()),
        [] => Err(Failure::new(format_args!(
            "no daemon is listening at any of these; give --socket{}",
            list(&paths)
        ))),
        _ => Err(Failure::usage(format_args!(
            "several daemons are running; choose one with --role or --socket{}",
            list(&live)
        ))),
    }
}

/// A daemon that was killed leaves its socket behind. One that we may not reach counts as live, so
/// that the user is told about the permissions.
fn may_be_live(path: &Path) -> bool {
    match UnixStream::connect(path) {
        Ok(_) => is_socket(path),
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    }
}

#[derive(Serialize)]
struct Refused {
    error: String,
}

const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// It leaves room for the longest sample, and for an upgrade that waits for another.
const TIMEOUT: Duration = Sample::MAX_DURATION.saturating_add(UPGRADE_TIMEOUT.saturating_mul(2));
const MAX_REFERRALS: usize = 4;
const MAX_REPLY: u64 = 16 << 20;
