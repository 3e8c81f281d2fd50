//! The shipped units under the real systemd. `just systemd` runs these, as root.

mod desktop;
mod packages;
mod setup;
mod whole_day;

use std::net::SocketAddr;

use oblique_testkit::dns::{self, Fake, ask};
use oblique_testkit::systemd::Machine;
use oblique_testkit::{Daemon, assert_has, eventually, meanwhile, web};

#[test]
fn the_stubs_unit_lives_its_whole_life() {
    let (machine, upstream) = boot();
    let target = machine.site.target(&format!("resolver.forward = '{}'", upstream.address));
    Unit::new(&machine, "client", &stub_config(&target))
        .live(&upstream, |name| ask(localhost(53), name));
}

#[test]
fn the_proxys_unit_lives_its_whole_life() {
    let (machine, upstream) = boot();
    let target = machine.site.target(&format!("resolver.forward = '{}'", upstream.address));
    let port = target.address.port();
    let config =
        format!("{TLS}\ntargets.allow = 'localhost:{port}'\ntargets.ca = '/srv/site/ca.pem'");
    Unit::new(&machine, "proxy", &config).live(&upstream, |name| {
        let route = format!("--proxy https://localhost --target https://localhost:{port}");
        let mut query = machine.site.command(&format!("oblique query {name} --ca ca.pem {route}"));
        let (_, answer, error) = oblique_testkit::output(&mut query);
        answer + &error
    });
}

#[test]
fn the_targets_unit_lives_its_whole_life() {
    let (machine, upstream) = boot();
    let tls = machine.site.pki.client("dot");
    Unit::new(&machine, "target", &target_config(&upstream))
        .live(&upstream, |name| dns::dot(localhost(853), &tls).ask(name));
}

#[test]
fn with_its_socket_unit_a_daemon_refuses_no_connection_in_a_restart_or_an_upgrade() {
    let (machine, upstream) = boot();
    let tls = machine.site.pki.client("dot");
    // systemd's sockets are on `[::]`, and stand for any wildcard in the config.
    let listen = "dot.listen = '0.0.0.0:853'";
    let target = Unit::new(&machine, "target", &format!("{}\n{listen}", target_config(&upstream)));
    machine.run("systemctl start oblique-target.socket");
    meanwhile(
        |_| assert_has!(dns::dot(localhost(853), &tls).ask("a.example.com"), ADDRESS),
        || {
            target.systemctl("restart");
            target.ctl("upgrade");
            target.systemctl("restart");
        },
    );
    machine.run("systemctl stop oblique-target.socket oblique-target.service");

    let proxy = Unit::new(&machine, "proxy", TLS);
    machine.run("systemctl start oblique-proxy.socket");
    let request = || web::get("https://localhost:443/proxy");
    let tls = machine.site.pki.client("h2");
    meanwhile(
        |_| assert!(web::send(&tls, request()).status().is_client_error()),
        || {
            proxy.systemctl("restart");
            proxy.ctl("upgrade");
        },
    );
}

#[test]
fn an_address_that_comes_late_is_served_when_it_comes() {
    let (machine, upstream) = boot();
    let target = machine.site.target(&format!("resolver.forward = '{}'", upstream.address));
    let listen = "dns.listen = ['127.0.0.1:53', '192.0.2.53:53', '[2001:db8::53]:53']";
    let stub = Unit::new(&machine, "client", &format!("{listen}\n{}", stub_config(&target)));
    stub.systemctl("start");
    assert_has!(ask(localhost(53), "a.example.com"), ADDRESS);
    assert_has!(stub.ctl("status"), "does not have the address 192.0.2.53", "2001:db8::53");

    machine
        .run("ip address add 192.0.2.53/32 dev lo; ip address add 2001:db8::53/128 dev lo nodad");
    for address in ["192.0.2.53:53", "[2001:db8::53]:53"] {
        assert_has!(dns::tcp(address.parse().unwrap()).ask("a.example.com"), ADDRESS);
    }
    assert_has!(ask("192.0.2.53:53".parse().unwrap(), "a.example.com"), ADDRESS);
    assert!(!stub.ctl("status").contains("does not have"));
    assert_eq!(stub.property("NRestarts"), "0");
}

#[test]
fn without_a_control_socket_the_unit_and_the_package_send_signals() {
    let (machine, upstream) = boot();
    let config = format!("service.control-socket = 'off'\n{}", target_config(&upstream));
    let target = Unit::new(&machine, "target", &config);
    target.systemctl("start");
    target.systemctl("reload");
    eventually("the reload", || machine.journal().contains("INFO reloaded"));
    let first = target.property("MainPID");
    machine.run(&target.postinst());
    assert_ne!(target.property("MainPID"), first);
}

#[test]
fn a_folder_store_outside_the_state_folder_gets_a_warning_whose_cure_works() {
    let (machine, upstream) = boot();
    machine.site.found_fleet();
    machine.run("cp -r /srv/site/store /srv/store; chmod 644 /srv/site/de.machine.json");
    let keys =
        "keys = {store = '/srv/store', machine = '/srv/site/de.machine.json', odoh = 'odoh'}";
    let target = Unit::new(&machine, "target", &format!("{keys}\n{}", target_config(&upstream)));
    target.systemctl("start");
    eventually("the warning", || target.ctl("status").contains("ReadWritePaths=/srv/store"));
    target.ctl("deny 192.0.2.0/24");

    machine.run(
        "chgrp -R oblique-secrets /srv/store; chmod 2775 /srv/store
         mkdir /etc/systemd/system/oblique-target.service.d",
    );
    machine.write(
        "/etc/systemd/system/oblique-target.service.d/override.conf",
        "[Service]\nSupplementaryGroups=oblique-secrets\nReadWritePaths=/srv/store\n",
    );
    machine.run("systemctl daemon-reload");
    target.systemctl("restart");
    eventually("a registration", || machine.try_run("test -f /srv/store/machine.de.json").0 == 0);
    assert!(!target.ctl("status").contains("key store"));
    assert_has!(target.ctl("deny list"), "192.0.2.0/24");
}

#[test]
fn the_targets_unit_fetches_a_policy_zone_and_has_it_after_a_crash() {
    let (machine, upstream) = boot();
    let zone = "@ SOA ns. me. 1 1 1 1w 60\nads.example.com CNAME .\n";
    let host = web::Fake::new(&machine.site.pki, move |_| web::reply(200, "text/plain", zone));
    let config = format!(
        "{}\nresolver.ca = '/srv/site/ca.pem'\nresolver.policy-zones = {{url = 'https://{}/rpz'}}",
        target_config(&upstream),
        host.address
    );
    let target = Unit::new(&machine, "target", &config);
    target.systemctl("start");
    eventually("the copy", || machine.try_run("ls /var/lib/oblique-target/zone-*.copy").0 == 0);
    target.ctl("block bad.example.com");
    drop(host);
    target.crash();
    let mut open = dns::dot(localhost(853), &machine.site.pki.client("dot"));
    assert_has!(open.ask("ads.example.com"), "NXDomain policy zone");
    assert_has!(open.ask("bad.example.com"), "NXDomain blocked by the operator");
}

#[test]
fn the_key_process_is_started_again_after_a_crash_and_by_the_package() {
    let (machine, _) = boot();
    machine.site.found_fleet();
    let keys = Unit { machine: &machine, role: "keys", config: String::new() };
    keys.keeps_trying(|| _ = machine.run("cp /srv/site/de.machine.json /etc/oblique/machine.json"));
    eventually("its sandbox", || machine.journal().contains("sandboxed"));
    keys.crash();
    keys.is_replaced_by(|| _ = machine.run(&keys.postinst()));
    machine.run("test -S /run/oblique-keys/keys.sock");
    keys.systemctl("stop");
    assert_eq!(keys.property("Result"), "success");
}

struct Unit<'a> {
    machine: &'a Machine,
    role: &'static str,
    config: String,
}

impl<'a> Unit<'a> {
    fn new(machine: &'a Machine, role: &'static str, config: &str) -> Self {
        let unit = Self { machine, role, config: format!("limits.max-lag = '1m'\n{config}") };
        unit.configure(&unit.config);
        unit
    }

    /// Starts, reloads, crashes, upgrades and stops it. `ask` looks a name up through it.
    fn live(&self, upstream: &Fake, ask: impl Fn(&str) -> String + Sync) {
        let repair = || self.configure(&self.config);
        self.configure("misspelt = 1");
        self.keeps_trying(repair);
        assert_has!(ask("first.example.com"), ADDRESS);

        self.systemctl("reload");
        let first = self.property("MainPID");
        self.configure("misspelt = 1");
        assert_ne!(self.machine.try_run(&format!("systemctl reload {}", self.name())).0, 0);
        let (status, _, error) = self.machine.try_run(&self.postinst());
        assert_eq!((status, self.property("MainPID")), (1, first));
        assert_has!(error, self.name(), "unknown key `misspelt`");
        repair();

        self.ctl("drain");
        self.crash();
        assert_has!(self.ctl("status || true"), "draining");
        self.ctl("drain --end");

        let restarts = self.property("NRestarts");
        meanwhile(
            |number| assert_has!(ask(&format!("n{number}.example.com")), ADDRESS),
            || {
                self.is_replaced_by(|| _ = self.machine.run(&self.postinst()));
                self.is_replaced_by(|| self.systemctl("kill --kill-who=main -s USR2"));
                self.systemctl("reload");
            },
        );
        assert_eq!(self.property("NRestarts"), restarts);
        self.crash();

        // This waits for the old process, which would make systemd wait too.
        self.ctl("upgrade");
        let processes = format!("cat /sys/fs/cgroup/system.slice/{}/cgroup.procs", self.name());
        eventually("one process", || self.machine.run(&processes) == self.property("MainPID"));
        std::thread::scope(|scope| {
            let open = scope.spawn(|| ask("slow.example.com"));
            eventually("the query", || {
                upstream.seen().iter().any(|it| it.name() == "slow.example.com.")
            });
            self.systemctl("stop");
            assert_has!(open.join().unwrap(), ADDRESS);
        });
        assert_eq!(self.property("Result"), "success");
        let journal = self.machine.journal();
        assert!(!journal.contains("not our child") && !journal.contains("SIGKILL"));
    }

    /// Starts it in vain more often than systemd allows by default, and then lets it succeed.
    fn keeps_trying(&self, repair: impl FnOnce()) {
        assert_ne!(self.machine.try_run(&format!("systemctl start {}", self.name())).0, 0);
        eventually("six restarts", || self.property("NRestarts").parse::<u32>().unwrap() >= 6);
        repair();
        eventually("the start", || self.property("ActiveState") == "active");
    }

    fn crash(&self) {
        self.is_replaced_by(|| self.systemctl("kill --kill-who=main -s ABRT"));
    }

    fn is_replaced_by(&self, cause: impl FnOnce()) {
        let old = self.property("MainPID");
        cause();
        eventually("a new process", || {
            ![&old, "0"].contains(&self.property("MainPID").as_str())
                && self.property("ActiveState") == "active"
        });
    }

    /// The script that its package runs after an upgrade.
    fn postinst(&self) -> String {
        let package = if self.role == "client" { "oblique-client" } else { "oblique" };
        format!(
            "DPKG_MAINTSCRIPT_PACKAGE={package} /srv/project/packaging/debian/postinst configure"
        )
    }

    fn name(&self) -> String {
        format!("oblique-{}.service", self.role)
    }

    fn configure(&self, config: &str) {
        self.machine.write(&format!("/etc/oblique/{}.toml", self.role), config);
    }

    #[track_caller]
    fn systemctl(&self, verb: &str) {
        self.machine.run(&format!("systemctl {verb} {}", self.name()));
    }

    #[track_caller]
    fn ctl(&self, words: &str) -> String {
        self.machine.run(&format!("oblique ctl --role {} {words}", self.role))
    }

    fn property(&self, name: &str) -> String {
        self.machine.property(&self.name(), name)
    }
}

fn boot() -> (Machine, Fake) {
    let machine = Machine::boot();
    machine.install_oblique();
    (machine, Fake::resolver())
}

fn stub_config(target: &Daemon) -> String {
    let url = format!("tls://{}#localhost", target.dot);
    format!(
        "allow-clients = ['0.0.0.0/0', '::/0']\nca = '/srv/site/ca.pem'\nserver = [{{url = '{url}'}}]"
    )
}

fn target_config(upstream: &Fake) -> String {
    format!("{TLS}\nresolver.forward = '{}'\ndnssec.validate = false", upstream.address)
}

fn localhost(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

const TLS: &str = "tls.certificate = '/srv/site/server.pem'\ntls.key = '/srv/site/server.key'";
/// What the mock resolver gives for every name.
const ADDRESS: &str = "192.0.2.7";
