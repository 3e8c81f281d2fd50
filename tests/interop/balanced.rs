//! Two targets with a shared secret, which HAProxy asks in turn.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use oblique_testkit::{
    Daemon, Process, Site, assert_has, dns, eventually, peers, program, stdout, web,
};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// A target whose wall clock libfaketime sets.
struct Machine(Daemon);

impl Machine {
    fn start(site: &Site, time: i64) -> Self {
        let mut machine = Self(site.target("odoh.shared-secret = 'odoh.secret'"));
        machine.0.kill();
        machine.write_clock(time);
        let Daemon { process, config, metrics, .. } = &mut machine.0;
        let mut command = program("oblique-target");
        command.arg("--config").arg(&*config).envs([
            ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
            ("FAKETIME_TIMESTAMP_FILE", config.with_extension("clock").to_str().unwrap()),
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ]);
        *process = Process::listening(&mut command, &config.with_extension("log"), *metrics);
        machine
    }

    fn write_clock(&self, time: i64) {
        let file = |extension| self.0.config.with_extension(extension);
        std::fs::write(file("draft"), format!("{:+}", time - now())).unwrap();
        std::fs::rename(file("draft"), file("clock")).unwrap();
    }

    /// Moves the clock, and waits until the keys have followed it.
    fn set_clock(&self, site: &Site, time: i64) {
        self.write_clock(time);
        let is_announcing = !(HOUR..20 * HOUR).contains(&(time % DAY));
        let due = (time / DAY + 1) * DAY;
        eventually("the keys of that time", || {
            let list = web::get(&self.0.url("/.well-known/odohconfigs"));
            let list = web::send(&site.pki.client("h2"), list);
            list.headers().contains_key("oblique-next-key") == is_announcing
                && self.0.metric("oblique_key_expiry_timestamp_seconds odoh") == due as f64
        });
    }
}

fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

/// Asks as a client that knows no key, through a proxy that has no copy of one.
fn ask_as_a_newcomer(site: &Site, balancer: SocketAddr) {
    let proxy = site.proxy(&[balancer], "");
    for mode in ["odoh", "ohttp", "odoh"] {
        let line = format!(
            "oblique query www.z.test --ca ca.pem --mode {mode} --proxy {} --target https://localhost:{}",
            proxy.url(""),
            balancer.port()
        );
        assert_has!(stdout(&mut site.command(&line)), "192.0.2.1");
    }
}

#[test]
fn no_oblivious_query_fails_across_a_rotation_though_the_clocks_are_apart() {
    peers::require_isolation();
    let site = Site::default();
    let secret = site.write("odoh.secret", stdout(&mut site.command("openssl rand -base64 32")));
    std::fs::set_permissions(secret, std::fs::Permissions::from_mode(0o600)).unwrap();
    let midnight = (now() / DAY + 2) * DAY;
    let machines = [(); 2].map(|()| Machine::start(&site, midnight - 12 * HOUR));

    site.write("both.pem", site.read("server.pem") + &site.read("server.key"));
    let server = |Machine(daemon): &Machine| {
        format!(
            "\n server s{} {} ssl ca-file ca.pem alpn h2",
            daemon.address.port(),
            daemon.address
        )
    };
    let servers: String = machines.iter().map(server).collect();
    let listener = format!("balance roundrobin{servers}");
    let (_haproxy, balancer) =
        peers::haproxy(&site, "", "ssl crt both.pem alpn h2,http/1.1", &listener);
    let proxy = site.proxy(&[balancer], "");
    let stubs = ["odoh", "ohttp"].map(|mode| {
        let target = format!(
            "target = [{{url = 'https://localhost:{}', mode = '{mode}'}}]",
            balancer.port()
        );
        site.stub(&[proxy.address], &[balancer], &target)
    });

    // The clocks fall on both sides of the notice, the rotation and the end of the overlap.
    for hour in [-12, -4, 0, 1, 4, 5] {
        for (machine, offset) in machines.iter().zip([-20 * MINUTE, 20 * MINUTE]) {
            machine.set_clock(&site, midnight + hour * HOUR + offset);
        }
        ask_as_a_newcomer(&site, balancer);
        for stub in &stubs {
            for number in 0..6 {
                let name = format!("n{number}h{hour}.any.z.test");
                assert_eq!(dns::ask(stub.address, &name), "NoError 192.0.2.2", "{name}");
            }
        }
    }
    for Machine(daemon) in &machines {
        for transport in ["\"odoh\"", "\"ohttp\""] {
            assert!(daemon.metric(&format!("oblique_queries_total {transport}")) >= 10.0);
        }
    }
}
