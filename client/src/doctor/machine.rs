//! Checks this machine: who holds the stub's ports, and whether a stub that is running works.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use oblique_daemon::config::ControlSocket;
use oblique_daemon::ctl;
use oblique_service::platform::{self, PortHolder};
use oblique_upstream::ask_plain;
use oblique_wire::{Name, QueryStyle, Question, Rcode, RecordType};
use tokio::time::timeout;

use super::report::{Fault, Section};
use super::system::{self, RUN_SETUP, reachable};
use crate::config::Config;

enum Port {
    Free,
    /// This user may not bind it, and nothing shows that it is taken.
    Privileged,
    Taken(Option<PortHolder>),
    Unusable(std::io::Error),
}

pub(super) async fn examine(
    section: &mut Section,
    config: &Config,
    name: &Name,
    is_systems_config: bool,
) {
    let socket = control_socket(config);
    let mut is_running = false;
    for address in config.addresses() {
        let outcome = match probe_port(address, config.dns.listen.contains(&address)) {
            Port::Free => Ok(format!("{address} is free, so the stub is not running.")),
            Port::Privileged => Ok(format!("{address} needs root, or the packaged service.")),
            Port::Unusable(error) => Err(Fault::new(
                format!("{address}: {error}"),
                "Listen on an address that this machine has.",
            )),
            Port::Taken(holder) if is_our_stub(holder.as_ref(), socket.is_some()) => {
                is_running = true;
                Ok(format!("{address} is held by the running stub."))
            }
            Port::Taken(holder) => Err(taken(address, holder)),
        };
        section.add("port", outcome);
    }
    if !is_running {
        if is_systems_config {
            let cause = "the stub is not running, so the system cannot use it";
            section.add("system", Err(Fault::new(cause, RUN_SETUP)));
        }
        return;
    }
    if let Some(socket) = socket {
        section.add("daemon", ask_status(socket).await);
    }
    if let Some(address) = config.dns.listen.first() {
        section.add("daemon", ask_dns(reachable(address), name).await);
    }
    system::examine(section, config, is_systems_config).await;
}

fn probe_port(address: SocketAddr, takes_udp: bool) -> Port {
    let bound = TcpListener::bind(address).and_then(|_| {
        if takes_udp {
            UdpSocket::bind(address)?;
        }
        Ok(())
    });
    let Err(error) = bound else { return Port::Free };
    match (error.kind(), platform::port_holder(address)) {
        (ErrorKind::AddrInUse, holder) | (_, holder @ Some(_)) => Port::Taken(holder),
        (ErrorKind::PermissionDenied, None) => Port::Privileged,
        (_, None) => Port::Unusable(error),
    }
}

/// Only root can see another user's program. Failing that, a live control socket is the sign.
fn is_our_stub(holder: Option<&PortHolder>, has_control_socket: bool) -> bool {
    match holder.and_then(|holder| holder.program.as_ref()) {
        // The demo runs the stub as `oblique client`.
        Some((program, _)) => program.starts_with("oblique-client") || program == "oblique",
        None => has_control_socket,
    }
}

fn taken(address: SocketAddr, holder: Option<PortHolder>) -> Fault {
    let Some((program, pid)) = holder.and_then(|holder| holder.program) else {
        let advice =
            format!("Run this as root, or `sudo lsof -i :{}`, to see which.", address.port());
        return Fault::new(format!("{address} is held by another program"), advice);
    };
    let advice = if program.starts_with("dnsmasq") {
        "Stop it, or listen on another port and make the stub dnsmasq's only `server`."
    } else {
        "Stop it, or give the stub another address with `listen`."
    };
    Fault::new(format!("{address} is held by {program} (pid {pid})"), advice)
}

/// Returns the socket at which a stub with this config is listening, if one is.
fn control_socket(config: &Config) -> Option<PathBuf> {
    let candidates = match &config.service.control_socket {
        ControlSocket::Off => return None,
        ControlSocket::At(path) => vec![path.clone()],
        ControlSocket::Default => {
            let mut candidates = ctl::candidates("client", config.state_dir.as_deref());
            candidates.extend(ctl::candidates("client", None));
            candidates
        }
    };
    candidates.into_iter().find(|path| match UnixStream::connect(path) {
        Ok(_) => true,
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
    })
}

async fn ask_status(socket: PathBuf) -> Result<String, Fault> {
    if UnixStream::connect(&socket).is_err() {
        return Ok("Only root or the stub's user can ask the running stub for its status.".into());
    }
    let asked = tokio::task::spawn_blocking(move || ctl::ask_status(&socket)).await;
    let reply = asked
        .map_err(|error| Fault::new(error, RESTART))?
        .map_err(|error| Fault::new(error, RESTART))?;
    let problems: Vec<_> = reply.problems().into_iter().map(|problem| problem.message).collect();
    match (reply.is_success, problems.join("; ")) {
        (true, warnings) if warnings.is_empty() => {
            Ok("The running stub reports no problem.".into())
        }
        (true, warnings) => Ok(format!("The running stub warns: {warnings}.")),
        (false, causes) => Err(Fault::new(format!("the running stub says that {causes}"), RELOAD)),
    }
}

pub(crate) async fn ask_dns(address: SocketAddr, name: &Name) -> Result<String, Fault> {
    let question = Question::new(name.clone(), RecordType::SOA);
    let answer = match timeout(DNS_TIMEOUT, ask_plain(address, &question, QueryStyle::BARE)).await {
        Ok(Ok(answer)) => answer,
        _ => {
            return Err(Fault::new(
                format!("the running stub does not answer at {address}"),
                RESTART,
            ));
        }
    };
    match answer.rcode() {
        rcode if rcode.is_conclusive() => Ok("The running stub answers.".into()),
        Rcode::REFUSED => {
            Ok("The running stub answers, though `allow-clients` leaves this machine out.".into())
        }
        rcode => {
            let reason = answer.error.map(|error| error.text).unwrap_or_default();
            Err(Fault::new(format!("the running stub answers {rcode} {reason}"), RELOAD))
        }
    }
}

const RESTART: &str = "It is stuck. Restart it.";
const RELOAD: &str = "If the routes below work, it has an older config: run `oblique ctl reload`.";
const DNS_TIMEOUT: Duration = Duration::from_secs(4);
