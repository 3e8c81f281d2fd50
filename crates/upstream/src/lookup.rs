//! Finds the addresses of a server that is given by name.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use oblique_service::files::read_lossily;
use oblique_wire::{Answer, Name, QueryStyle, Question, Rcode, RecordType, Section};
use tokio::time::{sleep, timeout};

use crate::scope::on_interface;
use crate::{Error, ask_plain};

/// Who is asked for a server's address.
#[derive(Clone, Debug, Default)]
pub enum AddressLookup {
    /// The C library.
    #[default]
    System,
    /// These plain DNS servers. A stub cannot use the C library, which may ask that very stub.
    Servers(Arc<[SocketAddr]>),
    /// The system's hosts file, and then the plain DNS servers that the system names at the time.
    /// Servers on loopback or at the given addresses are left out.
    SystemServersExcept(Arc<[SocketAddr]>),
}

/// The addresses of a name, and for how long they may be kept.
pub(crate) struct Found {
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) ttl: Duration,
}

impl AddressLookup {
    /// In `resolv.conf`, this starts a line that names a server which a stub has displaced. To the
    /// C library the line is a comment.
    pub const DISPLACED: &str = "#bootstrap";

    /// Makes one that asks the servers in the text of a `resolv.conf`.
    pub fn from_resolv_conf(text: &str) -> Self {
        Self::Servers(text.lines().filter_map(|line| server_after("nameserver", line)).collect())
    }

    /// Returns the plain DNS servers that it would ask now.
    pub fn servers(&self) -> Vec<SocketAddr> {
        match self {
            Self::System => system_name_servers(),
            Self::Servers(servers) => servers.to_vec(),
            Self::SystemServersExcept(excluded) => {
                let others = |keyword| {
                    let mut servers = servers_in_files(keyword);
                    servers
                        .retain(|server| !server.ip().is_loopback() && !excluded.contains(server));
                    servers
                };
                let current = others("nameserver");
                if current.is_empty() { others(Self::DISPLACED) } else { current }
            }
        }
    }

    /// Asks its first few servers any question, each a moment after the one before, and returns
    /// the first answer that is no failure. The caller sets the deadline.
    pub async fn ask(&self, question: &Question) -> Result<Answer, Error> {
        let mut attempts = FuturesUnordered::new();
        for (turn, server) in (0..MAX_SERVERS_ASKED).zip(self.servers()) {
            attempts.push(async move {
                sleep(HEAD_START * turn).await;
                ask_plain(server, question, QueryStyle::BARE).await
            });
        }
        let mut outcome = Err(Error::Lookup(NO_SERVER.into()));
        while let Some(asked) = attempts.next().await {
            if asked.as_ref().is_ok_and(|answer| answer.rcode().is_conclusive()) {
                return asked;
            }
            if outcome.is_err() {
                outcome = asked;
            }
        }
        outcome
    }

    pub(crate) async fn find(&self, name: &str) -> Result<Found, Error> {
        if name == "localhost" {
            let addresses = vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            return Ok(Found { addresses, ttl: MAX_TTL });
        }
        let found = timeout(LOOKUP_TIMEOUT, self.find_without_deadline(name)).await;
        found.unwrap_or_else(|_| Err(Error::Lookup("no answer".into())))
    }

    async fn find_without_deadline(&self, name: &str) -> Result<Found, Error> {
        match self {
            Self::System => return ask_c_library(name).await,
            Self::Servers(_) => {}
            Self::SystemServersExcept(_) => {
                let hosts = File::open("/etc/hosts");
                let addresses = hosts.map(|hosts| search_hosts(hosts, name)).unwrap_or_default();
                if !addresses.is_empty() {
                    return Ok(Found { addresses, ttl: ASSUMED_TTL });
                }
            }
        }
        ask_in_turn(&self.servers(), name).await
    }
}

/// Returns the plain DNS servers in the system's `resolv.conf` files.
pub fn system_name_servers() -> Vec<SocketAddr> {
    servers_in_files("nameserver")
}

fn servers_in_files(keyword: &str) -> Vec<SocketAddr> {
    let mut servers = Vec::new();
    for file in RESOLV_CONF_FILES {
        let text = read_lossily(file);
        for server in text.lines().filter_map(|line| server_after(keyword, line)) {
            if !servers.contains(&server) {
                servers.push(server);
            }
        }
    }
    servers
}

/// Returns the domains that the C library appends to a name: those of `LOCALDOMAIN` and of the
/// system's `resolv.conf` files.
pub fn system_search_domains() -> Vec<Name> {
    let mut words = std::env::var("LOCALDOMAIN").unwrap_or_default();
    for file in RESOLV_CONF_FILES {
        for line in read_lossily(file).lines() {
            if let Some(("search" | "domain", domains)) =
                line.trim().split_once(char::is_whitespace)
            {
                words.extend([" ", domains]);
            }
        }
    }
    let domains = words.split_whitespace().filter_map(|word| word.parse::<Name>().ok());
    domains.filter(|domain| !domain.is_root()).collect()
}

fn server_after(keyword: &str, line: &str) -> Option<SocketAddr> {
    let mut words = line.split_whitespace();
    if words.next()? != keyword {
        return None;
    }
    let mut parts = words.next()?.splitn(2, '%');
    on_interface(parts.next()?.parse().ok()?, 53, parts.next()).ok()
}

async fn ask_c_library(name: &str) -> Result<Found, Error> {
    let sockets = tokio::net::lookup_host((name, 0)).await;
    let sockets = sockets.map_err(|error| Error::Lookup(error.to_string()))?;
    Ok(Found { addresses: sockets.map(|socket| socket.ip()).collect(), ttl: ASSUMED_TTL })
}

/// Searches only the top of a hosts file, since the rest of it may be a vast block list.
fn search_hosts(hosts: impl Read, name: &str) -> Vec<IpAddr> {
    let address_on = |line: Vec<u8>| {
        let line = String::from_utf8_lossy(&line);
        let mut words = line.split('#').next()?.split_whitespace();
        let address: IpAddr = words.next()?.parse().ok()?;
        let is_listed = words.any(|word| word.eq_ignore_ascii_case(name));
        (is_listed && !address.is_unspecified()).then_some(address)
    };
    let lines = BufReader::new(hosts.take(MAX_HOSTS_BYTES)).split(b'\n');
    lines.map_while(Result::ok).filter_map(address_on).collect()
}

/// Starts each server a moment after the one before, and takes the first good answer.
async fn ask_in_turn(servers: &[SocketAddr], name: &str) -> Result<Found, Error> {
    let name = &name.parse::<Name>().map_err(|error| Error::Lookup(error.to_string()))?;
    let mut attempts = FuturesUnordered::new();
    for (turn, &server) in (0..).zip(servers) {
        attempts.push(async move {
            sleep(HEAD_START * turn).await;
            (server, ask_server(server, name).await)
        });
    }
    let mut cause = NO_SERVER.to_owned();
    while let Some((server, outcome)) = attempts.next().await {
        match outcome {
            Ok(found) => return Ok(found),
            Err(error) => cause = format!("bootstrap server {server}: {error}"),
        }
    }
    Err(Error::Lookup(cause))
}

async fn ask_server(server: SocketAddr, name: &Name) -> Result<Found, Error> {
    let ask = async |qtype| {
        let question = Question::new(name.clone(), qtype);
        let asking = ask_plain(server, &question, QueryStyle::BARE);
        timeout(LOOKUP_TIMEOUT / 2, asking).await.unwrap_or(Err(Error::Timeout))
    };
    let (v4, v6) = tokio::join!(ask(RecordType::A), ask(RecordType::AAAA));
    let mut found = Found { addresses: Vec::new(), ttl: MAX_TTL };
    for answer in [&v4, &v6].into_iter().flatten() {
        found.add(answer);
    }
    if !found.addresses.is_empty() {
        return Ok(found);
    }
    match v4?.rcode() {
        Rcode::NOERROR => Err(Error::protocol("the name has no address")),
        rcode => Err(Error::protocol(rcode)),
    }
}

impl Found {
    fn add(&mut self, answer: &Answer) {
        for record in answer.records().filter(|record| record.section == Section::Answer) {
            let data = &answer.message[record.data];
            let address = match record.rtype {
                RecordType::A => <[u8; 4]>::try_from(data).ok().map(IpAddr::from),
                RecordType::AAAA => <[u8; 16]>::try_from(data).ok().map(IpAddr::from),
                _ => None,
            };
            self.addresses.extend(address);
            self.ttl = self.ttl.min(Duration::from_secs(record.ttl.max(1).into()));
        }
    }
}

/// When `/etc/resolv.conf` names only a local stub, the other files still name the network's own
/// servers. They are those of systemd-resolved, NetworkManager, resolvconf, the DHCP hooks that
/// `setup` installs, and OpenWrt.
const RESOLV_CONF_FILES: [&str; 6] = [
    "/etc/resolv.conf",
    "/run/systemd/resolve/resolv.conf",
    "/run/NetworkManager/no-stub-resolv.conf",
    "/run/resolvconf/resolv.conf",
    "/run/oblique-resolv.conf",
    "/tmp/resolv.conf.d/resolv.conf.auto",
];
const NO_SERVER: &str = "there is no bootstrap server; set `bootstrap`";
const MAX_SERVERS_ASKED: u32 = 4;
const MAX_HOSTS_BYTES: u64 = 256 * 1024;
const MAX_TTL: Duration = Duration::from_secs(3600);
/// Neither the C library nor a hosts file gives a TTL.
const ASSUMED_TTL: Duration = Duration::from_secs(60);
const HEAD_START: Duration = Duration::from_millis(250);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[test]
    fn a_hosts_file_gives_every_address_of_a_name_but_not_a_blocked_one() {
        let hosts = b"# \xff\n192.0.2.1\tother P.test\r\n0.0.0.0 p.test\n192.0.2.9 q.test # p.test\n::1 p.test";
        let found = search_hosts(&hosts[..], "p.test");
        assert_eq!(found, ["192.0.2.1", "::1"].map(|address| address.parse::<IpAddr>().unwrap()));
    }

    #[test]
    fn only_the_top_of_a_hosts_file_is_searched() {
        let hosts = format!("192.0.2.1 p.test\n{}192.0.2.2 p.test\n", "\n".repeat(256 * 1024));
        assert_eq!(search_hosts(hosts.as_bytes(), "p.test"), [IpAddr::from([192, 0, 2, 1])]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lookup_among_many_silent_servers_ends_at_its_deadline() {
        let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let lookup = AddressLookup::Servers([silent.local_addr().unwrap(); 20].into());
        let started = Instant::now();
        assert_eq!(lookup.find("p.test").await.err(), Some(Error::Lookup("no answer".into())));
        assert_eq!(started.elapsed(), Duration::from_secs(2));
    }
}
