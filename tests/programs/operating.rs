//! Reloading, restarting, logs and manuals.

use oblique_testkit::dns::{self, ask};
use oblique_testkit::{Daemon, Site, assert_has, eventually, meanwhile, number, stdout};
use rustix::process::{Pid, Signal, kill_process};

use crate::oblivious_path::ANY;

/// A daemon's successor, which is no child of the test's. It is stopped when this is dropped.
pub(crate) struct Successor(Pid);

impl Successor {
    pub(crate) fn pid(&self) -> i32 {
        self.0.as_raw_nonzero().get()
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        kill_process(self.0, Signal::TERM).unwrap();
    }
}

/// Sends SIGUSR2, and waits until the new process has taken over.
pub(crate) fn restart(daemon: &mut Daemon) -> Successor {
    daemon.signal("USR2");
    let status = daemon.process.wait();
    let successor = Successor(Pid::from_raw(daemon.logged("ready pid=").parse().unwrap()).unwrap());
    assert!(status.success());
    successor
}

#[test]
fn a_reload_changes_zones_and_targets_under_open_connections() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[], "");
    let stub = site.stub(&[proxy.address], &[target.address], "");
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    assert_has!(open.ask("new.z.test"), "NXDomain");
    site.write("z.zone", format!("{}new A 192.0.2.3", oblique_testkit::ZONE));
    assert!(target.reload("dot.idle-timeout = '7s'\nservice.workers = 1"));
    site.write("z.zone", "broken");
    assert!(!target.reload(""));
    assert_eq!(open.ask("new.z.test"), "NoError 192.0.2.3");
    let reply = dns::dot(target.dot, &site.pki.client("dot")).send(&dns::with_option(
        dns::query("www.z.test", "A"),
        11,
        &[],
    ));
    assert_eq!(dns::option(&reply, 11), Some(vec![0, 70]));
    assert_has!(target.log(), "changes to `service.workers` wait for a restart", "z.zone:1");

    assert_has!(ask(stub.address, "a.any.z.test"), "will not relay");
    assert!(proxy.reload(&format!("targets.allow = 'localhost:{}'", target.address.port())));
    eventually("an answer", || ask(stub.address, "a.any.z.test") == ANY);
}

#[test]
fn a_restart_refuses_no_connection_and_a_failed_one_changes_nothing() {
    let site = Site::default();
    let mut target = site.target("");
    let address = target.dot;
    let tls = site.pki.client("dot");
    let mut successor = None;
    let asked = meanwhile(
        |_| assert_eq!(dns::dot(address, &tls).ask("a.any.z.test"), ANY),
        || {
            site.write("z.zone", "broken");
            target.signal("USR2");
            target.logged("carrying on");
            site.write("z.zone", oblique_testkit::ZONE);
            successor = Some(restart(&mut target));
            eventually("the successor's answers", || target.metric("oblique_queries_total") > 5.0);
        },
    );
    assert!(asked > 5);
    assert_has!(
        stdout(
            &mut site.command(&format!("oblique query www.z.test --ca ca.pem -s quic://{address}"))
        ),
        "192.0.2.1"
    );
}

#[test]
fn the_connection_log_becomes_a_profile_and_logs_can_be_json() {
    let site = Site::default();
    let target =
        site.target("service.connection-log = 'connections.log'\nservice.log-format = 'json'");
    for queries in [1, 3, 5] {
        let mut connection = dns::dot(target.dot, &site.pki.client("dot"));
        (0..queries).for_each(|_| assert_eq!(connection.ask("a.any.z.test"), ANY));
    }
    eventually("three lines", || site.read("connections.log").lines().count() == 3);
    let profile = site.load_test("profile connections.log");
    assert_eq!(
        ["/connections", "/queries_per_connection/mean"].map(|pointer| number(&profile, pointer)),
        [3.0, 3.0]
    );
    assert!(!site.read("connections.log").contains("127.0"));
    assert!(target.log().lines().all(|line| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["message"].is_string()
    }));
}

#[test]
fn every_program_has_a_man_page_and_completions() {
    let site = Site::default();
    stdout(&mut site.command("oblique manuals share"));
    for (program, word) in [
        ("oblique", "doctor"),
        ("oblique-client", "bootstrap"),
        ("oblique-proxy", "domain"),
        ("oblique-target", "doq"),
        ("oblique-loadtest", "capacity"),
    ] {
        for file in [
            "man/man1/NAME.1",
            "bash-completion/completions/NAME",
            "zsh/vendor-completions/_NAME",
            "fish/vendor_completions.d/NAME.fish",
        ] {
            assert_has!(site.read(&format!("share/{}", file.replace("NAME", program))), word);
        }
    }
}
