//! No value of any config key panics, whether as it is read or once it is in force.

use std::path::Path;

use oblique::Providers;
use oblique_testkit::{Daemon, Site, free_address, in_parallel, output};
use rand::prelude::*;

#[test]
fn no_value_of_any_key_panics_the_reader() {
    let mut random = StdRng::seed_from_u64(25);
    let pieces: Vec<_> = PIECES.split('|').collect();
    for read in READERS {
        let keys = keys(read, "@");
        assert!(keys.len() > 50, "{keys:?}");
        for key in keys {
            let texts = (0..12).map(|count| {
                let text: String =
                    (0..=count % 5).map(|_| *pieces.choose(&mut random).unwrap()).collect();
                toml::Value::from(text).to_string()
            });
            for value in texts.chain(ODD_VALUES.split('|').map(String::from)) {
                let error = read(&key.replace('@', &value));
                assert!(error.is_empty() || error.starts_with("c.toml:1: "), "{error}");
            }
        }
    }
}

#[test]
fn no_amount_that_a_daemon_accepts_panics_it() {
    in_parallel(3, |role| {
        let site = Site::default();
        let traces = format!("traces.endpoint = 'http://{}'", free_address());
        let ech = "ech.public-name = 'localhost'\nstate-dir = 'state-proxy'";
        let mut chain = site.chain([&traces, ech, ""]);
        let mut random = StdRng::seed_from_u64(role as u64);
        let mut amounts = amounts(READERS[role]);
        assert!(amounts.len() > 20, "{amounts:?}");

        // The settings pile up: first the greatest of each, then the least, and then any.
        for round in 0..3 {
            amounts.shuffle(&mut random);
            let taken = amounts.iter().filter(|lines| {
                let line = [lines.last(), lines.first(), lines.choose(&mut random)][round];
                chain[role].reload(line.unwrap())
            });
            assert!(taken.count() > amounts.len() / 2);
            ask_every_way(&site, &chain);
            // TERM would first drain for as long as the config now says.
            chain[role].signal("INT");
            assert!(chain[role].process.wait().success());
            chain[role].start_again();
            ask_every_way(&site, &chain);
            chain[role].status();
            assert!(!chain[role].log().contains("panicked"));
        }
    });
}

/// A limit of nothing may well leave these unanswered.
fn ask_every_way(site: &Site, [target, proxy, stub]: &[Daemon; 3]) {
    let [doh, dot, relay] = [target.address, target.dot, proxy.address].map(|at| at.port());
    let ways = [
        format!("-s {}", stub.address),
        format!("-s tcp://{}", stub.address),
        format!("-s tls://localhost:{dot}"),
        format!("-s quic://localhost:{dot}"),
        format!("-s h3://localhost:{doh}"),
        format!("--proxy https://localhost:{relay} --target https://localhost:{doh}"),
    ];
    in_parallel(ways.len(), |way| {
        let name = ["www.z.test", "forwarded.example"][way % 2];
        let flags = format!("--ca ca.pem --timeout 500ms {}", ways[way]);
        output(&mut site.command(&format!("oblique query {name} {flags}")))
    });
}

/// Returns, for each key that takes a number, a duration or a size, lines that set it to ever
/// greater values.
fn amounts(read: Reader) -> Vec<Vec<String>> {
    let lines = |key: &String| {
        let lines = AMOUNTS.split('|').map(|value| key.replace('@', value));
        let is_taken = |error: String| error.is_empty() || error.contains("missing key");
        lines.filter(|line| is_taken(read(line))).collect::<Vec<_>>()
    };
    let mut keys = keys(read, "@");
    keys.retain(|key| {
        let error = read(&key.replace('@', "true"));
        let kinds = ["a duration", "a size", "a nonzero", "u", "f64"];
        !key.contains('[') && kinds.iter().any(|kind| error.contains(&format!("expected {kind}")))
    });
    keys.iter().map(lines).filter(|lines| !lines.is_empty()).collect()
}

/// Learns the keys of a table from the error that a wrong key gets. `table` has `@` where a key
/// goes, and each line that is returned has it where a value goes.
fn keys(read: Reader, table: &str) -> Vec<String> {
    let error = read(&table.replace('@', "0000 = 0"));
    let expected = error.split_once("unknown key `0000`, expected").unwrap_or_default().1;
    let mut found = Vec::new();
    for key in expected.split('`').skip(1).step_by(2) {
        let [value, inner, listed] =
            [" = @", ".@", " = [{@}]"].map(|shape| table.replace('@', &format!("{key}{shape}")));
        found.push(value);
        let inner = keys(read, &inner);
        found.extend(if inner.is_empty() { keys(read, &listed) } else { inner });
    }
    found
}

/// Reads a role's config, and returns its error, or nothing.
type Reader = fn(&str) -> String;

fn read<D: oblique_daemon::Daemon>(text: &str) -> String {
    D::parse_config(text, Path::new("c.toml"))
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default()
}

const READERS: [Reader; 3] = [
    read::<oblique_target::Args<Providers>>,
    read::<oblique_proxy::Args<Providers>>,
    read::<oblique_client::Args>,
];
const AMOUNTS: &str = "0|1|2|255|65535|4294967295|9223372036854775807|\
                       '0s'|'1ns'|'1s'|'10y'|'0B'|'1B'|'1000000GB'";
const ODD_VALUES: &str = "-1|9223372036854775807|nan|-inf|true|[]|['']|[[]]|{}|{'' = 0}|1979-05-27|''|\
                          '18446744073709551615s 1000ms'|'1e400GiB'|'nanB'";
const PIECES: &str = "0|1|-|.|:|/|[|]|{|%|\\| |\0|µ|😀|18446744073709551615|1000ms|s|y|GiB|::|\
                      127.0.0.1|/129|a.test|https://|sdns://|file://|pkcs11:|AAAA|=";
