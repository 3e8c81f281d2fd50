use oblique_testkit::{Site, assert_has, output, project, stdout};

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
        ("client", "bootstrap = '127.0.0.1'".into(), "is this stub itself"),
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
