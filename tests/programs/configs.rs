use oblique_testkit::web::{self, ODOH};
use oblique_testkit::{Process, Site, assert_has, output, project, stdout};

use crate::sealing::{key_list, seal};

#[test]
fn a_bad_config_gets_its_file_and_cause() {
    let site = Site::default();
    site.pki.issue("other", |_| {});
    site.write("bad.zone", "$ORIGIN z.\n@ SOA ns me 1 1 1 1 1\nwww A nonsense\n");
    let tls = "state-dir = 's'\ntls.certificate = 'server.pem'\ntls.key =";
    for (role, config, cause) in [
        (
            "target",
            "[dot]\nidle_timeout = '1s'".into(),
            "c.toml:2: unknown key `idle_timeout`; did you mean `idle-timeout`?",
        ),
        (
            "proxy",
            "\n[https]\nmax-age = 10".into(),
            "c.toml:3: invalid type: integer `10`, expected a duration",
        ),
        ("client", "[[proxy]]\nurl = 'ftp://x'".into(), "c.toml:2: \"ftp://x\" is not a server"),
        ("target", format!("{tls} 'missing.key'"), "missing.key: No such file"),
        (
            "target",
            format!("{tls} 'other.key'"),
            "server.pem: the certificate is not for this private key",
        ),
        ("target", format!("{tls} 'server.pem'"), "server.pem: no PEM private key"),
        (
            "target",
            format!("{tls} 'server.key'\nresolver.zones = 'bad.zone'"),
            "bad.zone:3: bad A data",
        ),
        ("proxy", "service.workers = 1025".into(), "c.toml:1: there can be at most 1024"),
        (
            "client",
            "bootstrap = '127.0.0.1'\nserver = [{url = 'https://s.test'}]".into(),
            "is this stub itself",
        ),
    ] {
        site.write("c.toml", config);
        let (status, _, error) =
            output(&mut site.command(&format!("oblique-{role} --config c.toml --check")));
        assert_eq!(status, 1, "{error}");
        assert_has!(error, cause);
    }
}

#[test]
fn wrong_usage_is_status_two() {
    let site = Site::default();
    for (line, cause) in [
        ("oblique-proxy", "--certificate"),
        ("oblique-client --target https://t.example", "needs a --proxy"),
        (
            "oblique-client --proxy https://a.one.co.uk --target https://b.one.co.uk",
            "allow-same-operator",
        ),
        (
            "oblique-client --proxy http://p.test --target https://t.test",
            "must start with https://",
        ),
        ("oblique query a.test BOGUS", "not a record type"),
    ] {
        let (status, _, error) = output(&mut site.command(line));
        assert_eq!(status, 2, "{line}");
        assert_has!(error, cause);
    }
}

#[test]
fn a_flag_displaces_what_the_config_says_for_the_same_job() {
    let site = Site::default();
    site.found_fleet();
    let files = "--certificate server.pem --key server.key";
    let route = "--proxy https://p.test --target https://t.test";
    let fleet = "keys = {store = 'store', machine = 'de.machine.json', odoh = 'odoh', tls = 'tls'}";
    for (role, config, flags) in [
        ("target", "resolver.zones = 'gone.zone'", &*format!("{files} --zone z.zone")),
        ("target", "acme.domains = 'a.test'", files),
        ("target", fleet, files),
        ("proxy", "tls = {certificate = 'gone.pem', key = 'gone.key'}", "--domain a.test"),
        ("client", "server = [{url = 'https://s.test'}]", route),
        ("client", "target = [{url = 'https://t.test'}]", "--server https://s.test"),
    ] {
        site.write("c.toml", format!("state-dir = 's'\n{config}"));
        stdout(&mut site.command(&format!("oblique-{role} --config c.toml --check {flags}")));
    }
}

#[test]
fn a_proxy_told_its_targets_by_flags_relays_to_none_of_its_file() {
    let site = Site::default();
    let targets = [site.target(""), site.target("")];
    let [old, new] =
        targets.each_ref().map(|target| format!("localhost:{}", target.address.port()));
    site.write("token", "secret");
    let mut proxy = site.proxy(&[targets[0].address], &format!("targets.tokens.'{old}' = 'token'"));
    proxy.kill();
    let line =
        format!("oblique-proxy --config {} --allow {new} --allow-only", proxy.config.display());
    proxy.process = Process::listening(&mut site.command(&line), &site.path("log"), proxy.metrics);

    for (target, host, status) in [(&targets[0], old, 403), (&targets[1], new, 200)] {
        let query = oblique_testkit::dns::query("www.z.test", "A").to_vec().unwrap();
        let url = proxy.url(&format!("/proxy?targethost={host}&targetpath=/dns-query"));
        let request = web::post(&url, ODOH, seal(&key_list(&site, target), &query).0);
        assert_eq!(web::send(&site.pki.client("h2"), request).status(), status);
    }
}

#[test]
fn every_shipped_config_loads_and_checking_writes_nothing() {
    let site = Site::default();
    site.write("fullchain.pem", site.read("server.pem"));
    site.write("privkey.pem", site.read("server.key"));
    let mut checked = 0;
    for file in project().join("configs").read_dir().unwrap().flatten() {
        let name = file.file_name().into_string().unwrap();
        let Some(stem) = name.strip_suffix(".toml") else { continue };
        site.write(&name, std::fs::read(file.path()).unwrap());
        let mut command = site.command(&format!(
            "oblique-{} --config {name} --check",
            stem.split('-').next().unwrap()
        ));
        assert_has!(stdout(command.env("STATE_DIRECTORY", site.path("state"))), "valid");
        checked += 1;
    }
    assert!(checked >= 3 && !site.path("state").exists());
}
