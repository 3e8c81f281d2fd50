//! Targets that derive their oblivious keys from one file.

use std::os::unix::fs::PermissionsExt;

use oblique_testkit::{Daemon, Site, assert_has, eventually, free_address, output, web};

const OLD: &str = "u1Jm0pZ3o1cS9c1bqQ0mXo7u2vXw8Yt5Lr4Kk3Hh2Gg=";
const NEW: &str = "0f1e2d3c4b5a69788796a5b4c3d2e1f0";
const SETTING: &str = "odoh.shared-secret = 'odoh.secret'";

fn write_secret(site: &Site, text: &str, mode: u32) {
    let file = site.write("odoh.secret", text);
    std::fs::set_permissions(file, std::fs::Permissions::from_mode(mode)).unwrap();
}

fn key_lists(site: &Site, target: &Daemon) -> [web::Bytes; 2] {
    let list = |path| web::send(&site.pki.client("h2"), web::get(&target.url(path))).into_body();
    ["/.well-known/odohconfigs", "/.well-known/ohttp-gateway"].map(list)
}

#[test]
fn targets_with_one_secret_publish_the_same_keys_and_a_reload_replaces_it() {
    let site = Site::default();
    // No rotation may fall within the test.
    let settings = format!("{SETTING}\nodoh.rotate-every = '3650d'");
    write_secret(&site, OLD, 0o600);
    let one = site.target(&settings);
    write_secret(&site, &format!("\u{feff}# Made in May.\r\n\r\n  {OLD} \r\n"), 0o640);
    let other = site.target(&settings);
    let old_lists = key_lists(&site, &one);
    assert_eq!(old_lists, key_lists(&site, &other));
    let fingerprint =
        |target: &Daemon| target.status()["keys"][0]["fingerprint"].as_str().unwrap().to_owned();
    assert_eq!(fingerprint(&one), fingerprint(&other));
    assert!(!site.path(&format!("state{}/odoh-keys.json", one.address.port())).exists());

    write_secret(&site, NEW, 0o600);
    one.ctl("reload");
    eventually("the new keys", || key_lists(&site, &one)[0] != old_lists[0]);
    assert_ne!(key_lists(&site, &one)[1], old_lists[1]);
    assert_ne!(fingerprint(&one), fingerprint(&other));
    let shown = one.log() + &one.ctl("status");
    assert!(!shown.contains(OLD) && !shown.contains(NEW));
}

#[test]
fn a_shared_secret_that_is_weak_exposed_or_pointless_is_refused() {
    let site = Site::default();
    let three = [OLD, NEW, OLD].join("\n");
    for (text, mode, more, cause) in [
        (OLD, 0o644, "", "every user may read this secret"),
        (&NEW[1..], 0o600, "", "odoh.secret:1: a secret is at least 32 characters"),
        ("\ncorrect horse battery staple and so on", 0o600, "", "odoh.secret:2: a secret is"),
        ("# To do.\n", 0o600, "", "openssl rand -base64 32"),
        (&three[..], 0o600, "", "more than two secrets"),
        (OLD, 0o600, "odoh.overlap = '0s'", "no clock may differ"),
        (OLD, 0o600, "pinned-key = true", "pinned-key or [odoh] shared-secret"),
    ] {
        write_secret(&site, text, mode);
        site.write("c.toml", format!("http.listen = '{}'\n{SETTING}\n{more}", free_address()));
        let (status, _, error) =
            output(&mut site.command("oblique-target --config c.toml --check"));
        assert_eq!(status, 1, "{cause}");
        assert_has!(error, cause);
        assert!(!error.contains(text.trim()));
    }
}
