//! Starts our stub or dnscrypt-proxy on the near side of the link, and times its answers.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::dns::{self, Message};
use oblique_testkit::{Process, Site, free_address, sleep_ms};

use super::link::FAR;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Program {
    Oblique,
    DnscryptProxy,
}

/// The one route that a stub is given.
pub(super) struct Route {
    pub(super) proxy_port: u16,
    /// A host and a port.
    pub(super) target: String,
    /// It tells dnscrypt-proxy where the target is, for the key that it fetches directly.
    pub(super) bootstrap: SocketAddr,
}

/// A stub that has been set up, and may be running.
pub(super) struct Stub {
    address: SocketAddr,
    command: Command,
    process: Option<Process>,
}

impl Stub {
    /// It has a state folder of its own, which is empty.
    pub(super) fn new(site: &Site, program: Program, route: &Route) -> Self {
        let address = free_address();
        let file = format!("stub-{}.toml", address.port());
        let (line, config) = match program {
            Program::Oblique => ("oblique-client --config", oblique_config(address, route)),
            Program::DnscryptProxy => ("dnscrypt-proxy -config", dnscrypt_config(address, route)),
        };
        site.write(&file, config);
        let mut command = site.command(&format!("{line} {file}"));
        command.env("SSL_CERT_FILE", site.path("ca.pem"));
        Self { address, command, process: None }
    }

    /// Starts it, or starts it again, and returns the time from then to its first answer.
    pub(super) fn start(&mut self, site: &Site, resend_after: Duration) -> Duration {
        self.process = None;
        let log = site.path(&format!("stub-{}.log", self.address.port()));
        let started = Instant::now();
        self.process = Some(Process::start(&mut self.command, &log));
        self.ask_every(1, resend_after);
        started.elapsed()
    }

    /// Asks so many new names at once, as the C library would. Returns when each was answered.
    pub(super) fn ask(&self, count: usize) -> Vec<Duration> {
        self.ask_every(count, Duration::from_secs(5))
    }

    /// A name that has no answer after [`PATIENCE`] counts as answered then.
    fn ask_every(&self, count: usize, resend_after: Duration) -> Vec<Duration> {
        static NAMES: AtomicUsize = AtomicUsize::new(0);
        let new_name = |_| format!("n{}.any.z.test", NAMES.fetch_add(1, Relaxed));
        let mut open: Vec<_> =
            (0..count).map(new_name).map(|name| dns::query(&name, "A")).collect();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(self.address).unwrap();
        socket.set_read_timeout(Some(resend_after)).unwrap();
        let (started, mut times, mut reply) = (Instant::now(), Vec::new(), [0; 1232]);
        let mut is_due = true;
        while !open.is_empty() && started.elapsed() < PATIENCE {
            if is_due {
                open.iter().for_each(|query| _ = socket.send(&query.to_vec().unwrap()));
            }
            let received = socket.recv(&mut reply);
            is_due = received.is_err();
            match received.map(|length| Message::from_vec(&reply[..length]).unwrap()) {
                Ok(reply) if !reply.answers.is_empty() => {
                    open.retain(|query| query.queries != reply.queries);
                    times.resize(count - open.len(), started.elapsed());
                }
                // It is not listening yet.
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => sleep_ms(1),
                _ => {}
            }
        }
        times.resize(count, PATIENCE);
        times
    }
}

fn oblique_config(address: SocketAddr, route: &Route) -> String {
    format!(
        "ca = 'ca.pem'\nstate-dir = 'stub-{port}'\nservice.control-socket = 'stub-{port}.sock'\n\
         dns.listen = '{address}'\ndnssec.trust-anchors = 'root.anchor'\n\
         proxy = [{{url = 'https://proxy.test:{}', address = '{FAR}'}}]\n\
         target = [{{url = 'https://{}'}}]",
        route.proxy_port,
        route.target,
        port = address.port()
    )
}

fn dnscrypt_config(address: SocketAddr, route: &Route) -> String {
    let stamp = |protocol: u8, fields: &[&str]| {
        let mut bytes = vec![protocol, 0, 0, 0, 0, 0, 0, 0, 0];
        for field in fields {
            bytes.push(field.len() as u8);
            bytes.extend(field.as_bytes());
        }
        format!("sdns://{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    };
    let [at, proxy] =
        [FAR.to_string(), "proxy.test".into()].map(|host| format!("{host}:{}", route.proxy_port));
    format!(
        "listen_addresses = ['{address}']\nserver_names = ['target']\nodoh_servers = true\n\
         bootstrap_resolvers = ['{}']\nignore_system_dns = true\nnetprobe_timeout = 0\n\
         [static.target]\nstamp = '{}'\n\
         [anonymized_dns]\nroutes = [{{server_name = 'target', via = ['{}']}}]\n",
        route.bootstrap,
        stamp(0x05, &[&route.target, "/dns-query"]),
        stamp(0x85, &[&at, "", &proxy, "/proxy"]),
    )
}

pub(super) const PATIENCE: Duration = Duration::from_secs(15);
