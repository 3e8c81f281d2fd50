//! The releases' commands, flags, config keys and exit statuses are still accepted.

use oblique_testkit::{Site, assert_has, output};

use crate::{RELEASES, read_released, released, restore};

/// No check here lets a command run: each ends in `--help`, or in a flag that lacks its value.
#[test]
fn every_released_flag_is_accepted() {
    let site = Site::default();
    let run = |line: String| output(&mut site.command(&line));
    let assert_accepted = |line: String| {
        let (status, _, error) = run(format!("{line} --help"));
        assert_eq!(status, 0, "{line}: {error}");
    };
    let listings = RELEASES.map(|release| read_released(&format!("{release}/interface/flags.txt")));
    for line in listings.iter().flat_map(|listing| listing.lines().skip(1)) {
        let (command, flags) = line.split_once(':').unwrap();
        assert_accepted(command.to_owned());
        for flag in flags.split_whitespace() {
            match flag.split_once('=') {
                None => assert_accepted(format!("{command} {flag}")),
                Some((flag, "")) => {
                    assert_has!(run(format!("{command} {flag}")).2, "a value is required");
                }
                Some((flag, values)) => {
                    for value in values.split(',') {
                        assert_accepted(format!("{command} {flag} {value}"));
                    }
                }
            }
        }
    }

    // The checks above would pass for anything if `--help` hid mistakes.
    assert_eq!(run("oblique-target --no-such-flag --help".into()).0, 2);
    assert_eq!(run("oblique-target --log-level no-such-level --help".into()).0, 2);
}

/// Between them, the files set every key that the releases had.
#[test]
fn every_released_config_key_is_accepted() {
    let site = Site::default();
    restore(&site, "7fe009c/throwaway/fleet", ".");
    site.write("token", "a-token-for-the-tests\n");
    site.write("login", "user:password\n");
    site.write("hosts", "192.0.2.9 nas.lan\n");
    site.write("names", "ads.example\n");
    site.write("root.hints", ". 3600 NS a.root.test.\na.root.test. 3600 A 127.0.0.1\n");
    site.write("anchor", format!("z.test. 3600 IN DS 1 13 2 {}\n", "ab".repeat(32)));
    for release in RELEASES {
        let folder = format!("{release}/interface/configs");
        restore(&site, &folder, ".");
        let files = released(&folder).read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        let configs: Vec<_> = files
            .filter_map(|name| name.into_string().ok().filter(|name| name.ends_with(".toml")))
            .collect();
        assert!(configs.len() > 3);
        for config in configs {
            let role = config.split(['-', '.']).next().unwrap();
            let line = format!("oblique-{role} --config {config} --check");
            let (status, _, error) = output(&mut site.command(&line));
            assert_eq!(status, 0, "{folder}/{config}: {error}");
        }
    }
}

#[test]
fn exit_statuses_tell_failure_from_wrong_usage() {
    let site = Site::default();
    for (line, expected) in [
        ("oblique --version", 0),
        ("oblique-proxy --certificate server.pem --key server.key --check", 0),
        ("oblique-proxy --certificate server.pem --key missing.key --check", 1),
        ("oblique-target --config missing.toml", 1),
        ("oblique keys list", 1),
        ("oblique-loadtest merge missing.json", 1),
        ("oblique ctl --socket missing.sock status", 1),
        ("oblique ctl nta add", 2),
        ("oblique-proxy --check", 2),
        ("oblique query", 2),
        ("oblique-loadtest run", 2),
    ] {
        assert_eq!(output(&mut site.command(line)).0, expected, "{line}");
    }
}
