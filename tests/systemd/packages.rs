//! The two .debs under the real dpkg. `tests/run-systemd` builds them first.

use oblique_testkit::dns::{Fake, ask};
use oblique_testkit::systemd::Machine;
use oblique_testkit::{assert_has, eventually, meanwhile};

use super::{ADDRESS, TLS, localhost, stub_config};

#[test]
fn the_packages_are_upgraded_under_load_and_leave_nothing_behind() {
    let (machine, upstream) = (boot(), Fake::resolver());
    machine.run(&format!("{INSTALL} {STUB} {SERVERS}"));
    assert_eq!(running(&machine), "");
    serve(&machine, &upstream);

    under_load(|| {
        // A server that cannot hand over keeps the key process that it works with.
        let before = ["keys", "target"].map(|role| pid(&machine, role));
        machine.run("echo 'misspelt = 1' >>/etc/oblique/target.toml");
        let (status, _, error) = machine.try_run(&format!("{INSTALL} {SERVERS}"));
        assert_eq!(status, 1);
        assert_has!(error, "oblique-target.service still runs the old program", "`misspelt`");
        assert_eq!(["keys", "target"].map(|role| pid(&machine, role)), before);
        machine.run("sed -i /misspelt/d /etc/oblique/target.toml");
        upgrade(&machine);
    });
    remove_and_purge(&machine);
}

#[test]
fn removing_the_stubs_package_undoes_setup_and_an_upgrade_does_not() {
    let (machine, upstream) = (boot(), Fake::resolver());
    let target = machine.site.target(&format!("resolver.forward = '{}'", upstream.address));
    machine.run(
        "ip address add 192.168.1.1/32 dev lo
         dnsmasq --conf-file=/dev/null --listen-address=192.168.1.1 --bind-interfaces \
             --no-resolv --address=/#/192.168.1.99
         rm -f /etc/resolv.conf; echo 'nameserver 192.168.1.1' >/etc/resolv.conf",
    );
    let look_up = || machine.run("getent ahostsv4 www.example.com");
    let files = || {
        machine.run(
            "find /etc /var/lib/oblique-setup -path /etc/oblique -prune -o \
                 -type f -exec cksum {} + -o -type l -printf '%p %l\\n' | sort",
        )
    };
    machine.run(&format!("{INSTALL} {STUB}"));
    machine
        .run("getent group oblique-secrets; ls /usr/share/oblique/systemd/drop-ins/secrets.conf");
    let before = files();
    configure(&machine, "client", &stub_config(&target));
    machine.run("oblique setup --yes");
    assert_has!(look_up(), ADDRESS);
    machine.run(&format!("{INSTALL} {STUB}; oblique doctor"));
    assert_has!(look_up(), ADDRESS);

    let (status, _, warnings) = machine.try_run("dpkg --remove oblique-client");
    assert!(status == 0 && !warnings.contains("warning"), "{warnings}");
    assert_eq!(files(), before);
    assert_has!(look_up(), "192.168.1.99");
    assert_eq!(running(&machine), "");

    // What the user has set by hand cannot be undone for them, so they are told.
    machine.run(&format!("{INSTALL} {STUB}; systemctl start oblique-client"));
    machine.write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
    let (_, _, warnings) = machine.try_run("dpkg --purge oblique-client");
    assert_has!(warnings, "/etc/resolv.conf names 127.0.0.1");
}

#[test]
#[ignore = "it needs the last release's package; `just upgrade-from` runs it"]
fn the_last_releases_package_is_upgraded_under_load_with_its_state() {
    let (machine, upstream) = (boot(), Fake::resolver());
    machine.run(&format!("{INSTALL} {EARLIER}"));
    serve(&machine, &upstream);

    under_load(|| {
        // Alone, the servers' package would take the stub's program away.
        assert_has!(machine.try_run(&format!("{INSTALL} {SERVERS}")).2, "Install that first");
        machine.run("test -x /usr/bin/oblique-client");
        upgrade(&machine);
    });
    remove_and_purge(&machine);
}

#[test]
#[ignore = "it needs the last release's package; `just upgrade-from` runs it"]
fn the_last_releases_package_gives_way_to_the_stubs_alone() {
    let (machine, upstream) = (boot(), Fake::resolver());
    let target = machine.site.target(&format!("resolver.forward = '{}'", upstream.address));
    machine.run(&format!("{INSTALL} {EARLIER}"));
    configure(&machine, "client", &stub_config(&target));
    machine.run("systemctl enable --now oblique-client");

    under_load(|| _ = machine.run(&format!("{INSTALL} {STUB}; dpkg --purge oblique")));
    machine.run("systemctl is-enabled oblique-client; systemctl restart oblique-client");
    assert_has!(ask(localhost(53), "a.example.com"), ADDRESS);
}

/// Starts a stub, a proxy, and a target with its key process, all from the installed packages.
fn serve(machine: &Machine, upstream: &Fake) {
    machine.run(
        "cd /srv/site
         oblique keys init --min-sites 1
         oblique keys issue de region=EU
         oblique keys generate odoh --kind odoh --preset eu
         oblique keys import tls --file server.key --preset eu
         cp de.machine.json /etc/oblique/machine.json
         install -D -t /var/lib/private/oblique-target/store store/*
         install -D -m 644 -t /etc/systemd/system/oblique-target.service.d \
             /usr/share/oblique/systemd/drop-ins/key-process.conf",
    );
    let target = format!(
        "doh.listen = '127.0.0.1:8443'\npinned-key = true\ntls.certificate = '/srv/site/server.pem'
         keys.store = '/var/lib/oblique-target/store'\nkeys.socket = '/run/oblique-keys/keys.sock'
         keys.odoh = 'odoh'\nkeys.tls = 'tls'\nresolver.forward = '{}'\ndnssec.validate = false",
        upstream.address
    );
    let proxy = format!("{TLS}\ntargets = {{allow = 'localhost:8443', ca = '/srv/site/ca.pem'}}");
    let stub = "ca = '/srv/site/ca.pem'\nroutes.allow-same-operator = true
                proxy = [{url = 'https://localhost'}]\ntarget = [{url = 'https://localhost:8443'}]";
    for (role, config) in [("target", target.as_str()), ("proxy", proxy.as_str()), ("client", stub)]
    {
        configure(machine, role, config);
        machine.run(&format!("systemctl daemon-reload; systemctl enable --now oblique-{role}"));
    }
    eventually("an answer", || ask(localhost(53), "first.example.com").contains(ADDRESS));
}

/// Installs both packages over what is there. Every process is replaced, and no file is lost.
fn upgrade(machine: &Machine) {
    let pids = || ROLES.map(|role| pid(machine, role));
    let (old_pids, old_files) = (pids(), machine.run(KEPT_FILES));
    machine.run(&format!("{INSTALL} {STUB} {SERVERS}"));
    for (old, new) in old_pids.iter().zip(pids()) {
        assert_ne!(*old, new);
        machine.run(&format!("test /proc/{new}/exe -ef $(readlink /proc/{new}/exe)"));
    }
    assert_eq!(machine.run(KEPT_FILES), old_files);
    eventually("the old processes to end", || running(machine).lines().count() == ROLES.len());
}

fn remove_and_purge(machine: &Machine) {
    let files = machine.run(KEPT_FILES);
    machine.run("systemctl enable oblique-keys oblique-proxy.socket; dpkg --remove oblique");
    assert_eq!(running(machine), pid(machine, "client"));
    assert_eq!(machine.run(KEPT_FILES), files);

    // The stub needs nothing of the other package.
    machine.run("dpkg --purge oblique; systemctl restart oblique-client");
    machine.run("systemctl reload oblique-client; oblique ctl flush example.com");
    machine.run("dpkg --remove oblique-client; test -f /etc/oblique/client.toml");
    assert_eq!(running(machine), "");

    machine.run("dpkg --purge oblique-client");
    let left = machine.run(
        "find /etc /run /srv/units /usr/bin /usr/share/doc /var/lib -path '*oblique*' ! -type d \
             ! -path '/run/systemd/[!s]*' | sort
         dpkg-divert --list '*oblique*'",
    );
    let the_operators_own = [
        "/etc/oblique/machine.json",
        "/etc/systemd/system/oblique-target.service.d/key-process.conf",
    ];
    assert_eq!(left, the_operators_own.join("\n"));
}

/// Not one query may fail meanwhile.
fn under_load(change: impl FnOnce()) {
    let query =
        |number| assert_has!(ask(localhost(53), &format!("n{number}.example.com")), ADDRESS);
    assert!(meanwhile(query, change) > 0);
}

fn boot() -> Machine {
    let machine = Machine::boot();
    // dpkg must put the units where this systemd looks, and need not index the man pages.
    machine
        .run("mount --bind /srv/units /usr/lib/systemd/system; rm -f /var/lib/man-db/auto-update");
    machine
}

fn configure(machine: &Machine, role: &str, config: &str) {
    let config = format!("limits.max-lag = '1m'\n{config}\n");
    machine.write(&format!("/etc/oblique/{role}.toml"), &config);
}

fn pid(machine: &Machine, role: &str) -> String {
    machine.property(&format!("oblique-{role}"), "MainPID")
}

/// Returns the ids of all our processes, one a line.
fn running(machine: &Machine) -> String {
    machine.try_run("cat /sys/fs/cgroup/system.slice/oblique-*/cgroup.procs").1.trim().to_owned()
}

const ROLES: [&str; 4] = ["client", "keys", "proxy", "target"];
const KEPT_FILES: &str =
    "md5sum /etc/oblique/*.toml /var/lib/private/oblique-target/odoh-pinned-key.json";
const INSTALL: &str = "dpkg --force-confold --install";
const STUB: &str = "/srv/project/.build/packages/oblique-client_*.deb";
const SERVERS: &str = "/srv/project/.build/packages/oblique_*.deb";
const EARLIER: &str = "/srv/project/.build/earlier.deb";
