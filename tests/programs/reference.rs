//! The reference pages name exactly what the code has.

use std::collections::BTreeSet;
use std::path::Path;

use oblique::Providers;
use oblique_daemon::{Daemon, RestartOnly};
use oblique_testkit::{Site, output, project};

#[test]
fn every_config_key_is_documented_and_no_other() {
    let site = Site::default();
    let mut keys = BTreeSet::new();
    for role in ["client", "proxy", "target"] {
        assert!(collect_keys(&site, role, "@", &mut keys));
    }
    assert_same(&keys, &first_column("configuration.md"));
}

#[test]
fn every_key_that_waits_for_a_restart_is_documented_and_no_other() {
    fn check<D: Daemon>(row: &str) {
        let keys = RestartOnly::of::<D>(&mut D::parse_config("", Path::new("")).unwrap());
        let text = page("running.md");
        let is_its_row =
            |line: &&str| line.starts_with("| Every daemon |") || line.starts_with(row);
        let documented = text.lines().filter(is_its_row).flat_map(code_spans);
        let documented = documented.map(|span| span.trim_matches(['[', ']']).to_owned());
        assert_same(&keys.names().map(str::to_owned).collect(), &documented.collect());
    }
    check::<oblique_client::Args>("| The stub |");
    check::<oblique_proxy::Args<Providers>>("| The proxy |");
    check::<oblique_target::Args<Providers>>("| The target |");
}

#[test]
fn every_metric_is_documented_and_no_other() {
    let libraries = project().join("crates").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let roles = ["client", "proxy", "target", "resolver", "keys"].map(|name| project().join(name));
    let mut metrics = BTreeSet::new();
    for source in libraries.chain(roles).flat_map(|folder| sources(&folder.join("src"))) {
        for (at, _) in source.match_indices("\"oblique_").chain(source.match_indices("\"process_"))
        {
            metrics.insert(source[at + 1..].split('"').next().unwrap().to_owned());
        }
    }
    assert_same(&metrics, &first_column("monitoring.md"));
}

#[test]
fn every_test_that_a_page_names_exists() {
    let folders =
        ["client", "crates", "keys", "loadtest", "proxy", "resolver", "src", "target", "tests"];
    let code: String = folders.iter().flat_map(|name| sources(&project().join(name))).collect();
    let mut named = 0;
    for name in ["limits.md", "threat-model.md"] {
        let mut is_table_of_tests = false;
        for line in page(name).lines() {
            let Some(row) = line.strip_prefix("| ").and_then(|line| line.strip_suffix(" |")) else {
                is_table_of_tests &= !line.is_empty();
                continue;
            };
            let last_cell = row.rsplit(" | ").next().unwrap();
            if last_cell.starts_with("Test") {
                is_table_of_tests = true;
            } else if is_table_of_tests {
                assert_ne!(code_spans(last_cell).count(), 0, "no test is named in: {line}");
                for test in code_spans(last_cell) {
                    assert!(code.contains(&format!("fn {test}(")), "{name} names {test}");
                    named += 1;
                }
            }
        }
    }
    assert!(named > 30);
}

/// Learns the keys of a table, and of the tables in it, from the error that a wrong key gets.
/// `table` has `@` where its contents go. Returns whether it is a table.
fn collect_keys(site: &Site, role: &str, table: &str, keys: &mut BTreeSet<String>) -> bool {
    site.write("c.toml", table.replace('@', "0000 = 0"));
    let (_, _, error) =
        output(&mut site.command(&format!("oblique-{role} --config c.toml --check")));
    let Some((_, expected)) = error.split_once("unknown key `0000`, expected") else {
        return false;
    };
    for key in code_spans(expected) {
        keys.insert(key.to_owned());
        for shape in ["{@}", "[{@}]"] {
            if collect_keys(site, role, &table.replace('@', &format!("{key} = {shape}")), keys) {
                break;
            }
        }
    }
    true
}

/// Returns every word in backticks in the first column of a page's tables.
fn first_column(name: &str) -> BTreeSet<String> {
    let text = page(name);
    let cells = text.lines().filter_map(|line| line.strip_prefix("| ")?.split('|').next());
    let words =
        cells.flat_map(code_spans).flat_map(|span| span.trim_matches(['[', ']']).split('.'));
    words.map(str::to_owned).collect()
}

fn page(name: &str) -> String {
    std::fs::read_to_string(project().join("docs").join(name)).unwrap()
}

fn code_spans(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// Returns the text of every Rust file under a folder.
fn sources(path: &Path) -> Vec<String> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
            vec![std::fs::read_to_string(path).unwrap()]
        }
        Err(_) => Vec::new(),
    }
}

#[track_caller]
fn assert_same(in_code: &BTreeSet<String>, in_docs: &BTreeSet<String>) {
    let differing: Vec<_> = in_code.symmetric_difference(in_docs).collect();
    assert!(differing.is_empty(), "only the code or only the page has {differing:?}");
}
