//! A machine as a desktop has it, with a proxy, a target and the public lists that name them.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU8, Ordering};

use oblique_testkit::dns::{self, ResponseCode};
use oblique_testkit::systemd::Machine;
use oblique_testkit::{Daemon, eventually, free_address, project, stdout, web};

#[path = "../programs/stub_signing.rs"]
#[expect(dead_code, reason = "only lists are signed here")]
mod signing;

pub(crate) struct Desktop {
    pub(crate) proxy: Daemon,
    pub(crate) target: Daemon,
    /// The target's upstream, which sees all that the target is asked.
    pub(crate) world: dns::Fake,
    pub(crate) machine: Machine,
}

/// A mock of the public lists' host.
pub(crate) struct Lists(pub(crate) web::Fake);

impl Desktop {
    /// Boots it, and runs those commands of `furnish`.
    pub(crate) fn boot(furnishings: &[&str]) -> Self {
        let machine = Machine::boot();
        let debs = std::env::var_os("OBLIQUE_DEBS");
        let debs = debs.map_or(project().join(".build/tools/debs"), PathBuf::from);
        assert!(debs.exists(), "{} is missing; .ci/run fetches it", debs.display());
        stdout(machine.site.command("cp -rT").arg(debs).arg("debs"));
        machine.run(
            "rm -f /etc/resolv.conf /etc/oblique/client.toml
             cat /srv/site/ca.pem >>/etc/ssl/certs/ca-certificates.crt",
        );
        machine.install_oblique();

        let moves = AtomicU8::new(1);
        let world = dns::Fake::new(move |seen| {
            let mut reply = seen.reply([192, 0, 2, 7], 300);
            if seen.name().starts_with("typo") {
                reply.answers.clear();
                reply.metadata.response_code = ResponseCode::NXDomain;
            } else if seen.name().starts_with("moving") && !reply.answers.is_empty() {
                reply = seen.reply([198, 51, 100, moves.fetch_add(1, Ordering::Relaxed)], 300);
            }
            Some((0, reply))
        });
        let target = machine.site.target(&format!("resolver.forward = '{}'", world.address));
        let proxy = machine.site.proxy(&[target.address], "");
        let desktop = Self { proxy, target, world, machine };
        furnishings.iter().for_each(|words| desktop.furnish(words));
        desktop
    }

    #[track_caller]
    pub(crate) fn furnish(&self, words: &str) {
        self.machine.run(&format!("/srv/project/tests/systemd/furnish {words}"));
    }

    /// Moves to another network, and waits until a manager has told of its resolver.
    pub(crate) fn join(&self, number: u8, domain: &str) {
        self.furnish(&format!("join {number} {domain}"));
        let files = "/run/systemd/resolve/resolv.conf /run/NetworkManager/no-stub-resolv.conf";
        let told = || self.machine.try_run(&format!("grep -h nameserver.192 {files} | uniq")).1;
        eventually("a lease", || told() == format!("nameserver 192.168.{number}.1\n"));
    }

    /// Serves lists with this proxy and this target, and with one of each that is dead.
    pub(crate) fn publish(&self, proxy: SocketAddr, target: SocketAddr) -> Lists {
        let list = |protocol, host, live| {
            let [live, dead] = [live, free_address()].map(|at| signing::stamp(protocol, host, at));
            format!("## live\n{live}\n## dead\n{dead}\n")
        };
        let relays = list(signing::RELAY, "proxy.test", proxy);
        let servers = list(signing::TARGET, "localhost", target);
        Lists(web::Fake::new(&self.machine.site.pki, move |request| {
            let path = &request.uri().path()[1..];
            let text = if path.starts_with("relays") { &relays } else { &servers };
            let signature =
                path.strip_suffix(".minisig").map(|file| signing::minisign(text, file, 1));
            web::reply(200, "text/plain", signature.unwrap_or_else(|| text.clone()))
        }))
    }

    /// The flags of `setup` that name the proxy and the target.
    pub(crate) fn route(&self) -> String {
        let port = self.proxy.address.port();
        format!("--proxy https://proxy.test:{port} --target {}", self.target.url(""))
    }

    /// Returns the first address that the C library gives, or nothing.
    pub(crate) fn look_up(&self, name: &str) -> String {
        let (_, found, _) = self.machine.try_run(&format!("getent ahosts {name}"));
        found.split(' ').next().unwrap().to_owned()
    }

    /// Returns the names that the resolver of a network, or of the `vpn`, has been asked for.
    pub(crate) fn seen_by(&self, network: &str) -> BTreeSet<String> {
        let log = self.machine.site.read(&format!("{network}.log"));
        let asked = log.lines().filter_map(|line| line.split_once(" query[")?.1.split(' ').nth(1));
        asked.map(str::to_owned).collect()
    }

    /// Runs a command that must fail with 1, and returns all that it prints.
    #[track_caller]
    pub(crate) fn fail(&self, script: &str) -> String {
        let (status, printed, error) = self.machine.try_run(script);
        assert_eq!(status, 1, "{script}\n{printed}{error}");
        printed + &error
    }

    /// Describes each file that `setup` might touch: its kind, mode, owner, link and contents.
    pub(crate) fn files(&self) -> BTreeSet<String> {
        let script = r"find /etc /var/lib -path '/var/lib/*' ! -name '*oblique-setup*' -prune -o \
                         -printf '%p %y %m %U:%G %l\n'
                       find /etc -type f -exec cksum {} +";
        self.machine.run(script).lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub(crate) fn assert_files(&self, before: &BTreeSet<String>) {
        let now = self.files();
        let changed: Vec<_> = now.symmetric_difference(before).collect();
        assert!(changed.is_empty(), "{changed:#?}");
    }
}

impl Lists {
    /// The flags of `setup` that name them.
    pub(crate) fn flags(&self) -> String {
        let [relays, servers] = ["/relays.md", "/servers.md"].map(|path| self.0.url(path));
        format!("--list {relays} --list {servers} --minisign-key {}", signing::minisign_key())
    }
}
