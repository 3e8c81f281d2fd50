//! `report`.

use oblique_testkit::dns::{Fake, ResponseCode};
use oblique_testkit::{Site, assert_has, project, stdout};
use serde_json::json;

use super::plans::write_costs;
use super::servers::always;
use super::{failure, load_tester};

/// The page for a result. It must need no other file, and show no figure that is not a number.
fn page(site: &Site, result: &str) -> String {
    stdout(&mut site.command(&format!("oblique-loadtest report '{result}' -o page.html")));
    let page = site.read("page.html");
    for forbidden in ["<script", "src=", "href=", "NaN", "inf"] {
        assert!(!page.contains(forbidden), "{result} has {forbidden}");
    }
    page
}

/// The first thing that a page says after its title.
fn headline(page: &str) -> &str {
    let (_, rest) = page.split_once("</h1>").unwrap();
    let (_, rest) =
        rest.split_once("\"headline\">").filter(|(before, _)| before.len() < 50).unwrap();
    rest.split_once('<').unwrap().0
}

#[test]
fn a_runs_report_starts_with_its_verdict_and_shows_rcodes_and_the_baseline() {
    let site = Site::default();
    let good = Fake::resolver();
    let broken = always(ResponseCode::ServFail);
    site.load_test(&format!("run -s {} --queries 20 --max-loss 1% -o old.json", good.address));
    assert_eq!(headline(&page(&site, "old.json")), "Passed");

    load_tester(
        &site,
        &format!(
            "run -s {} --queries 20 --max-loss 1% --baseline old.json -o new.json",
            broken.address
        ),
    );
    let failed = page(&site, "new.json");
    assert_eq!(headline(&failed), "Failed");
    assert_has!(
        failed,
        "<th>SERVFAIL</th>",
        "20 (100%)",
        "Compared with old.json",
        "good answers, before"
    );

    for (results, expected) in
        [("old.json new.json", "1 of 2 results failed"), ("old.json old.json", "None of the 2")]
    {
        stdout(&mut site.command(&format!("oblique-loadtest report {results} -o both.html")));
        assert_has!(headline(&site.read("both.html")), expected);
    }
}

#[test]
fn a_plans_report_starts_with_its_servers_and_draws_them_against_the_timeout() {
    let site = Site::default();
    write_costs(&site, "costs.json", json!({}));
    site.load_test(
        "plan costs.json --subscribers 1000000 --mix pfsense --cores 10 --headroom 0 -o plan.json",
    );
    let page = page(&site, "plan.json");
    assert_eq!(headline(&page), "11 servers needed");
    assert_has!(page, "Servers needed at each idle timeout", "What the plan assumes");
    assert_eq!(page.matches("<rect").count(), 8 + 2);
}

#[test]
fn every_kind_of_result_has_a_report() {
    let site = Site::default();
    let server = Fake::resolver();
    site.load_test(&format!("hold -s tcp://{} -c 3 -l 0 -o hold.json", server.address));
    assert_eq!(headline(&page(&site, "hold.json")), "3 idle connections stayed open");

    let released = project().join("tests/release/7fe009c/throwaway/loadtest");
    for (kind, expected) in [
        ("run", "100% of 10 queries got a good answer"),
        ("compare", "got a good answer"),
        ("capacity", "It carries 64 queries a second over dot"),
        ("plan", "44 servers needed"),
        ("profile", "3 queries on each connection"),
        ("idle-timeout", "idle connection was closed"),
    ] {
        assert_has!(
            headline(&page(&site, released.join(format!("{kind}.json")).to_str().unwrap())),
            expected
        );
    }
}

#[test]
fn a_users_text_stays_text_and_no_input_is_overwritten() {
    let site = Site::default();
    let server = Fake::resolver();
    site.write("log.csv", "1,192.0.2.9,7\n");
    site.load_test("profile log.csv -o <script>.json");
    site.load_test(&format!(
        "run -s tcp://{} --profile <script>.json --queries 2 -o r.json",
        server.address
    ));
    assert_has!(page(&site, "r.json"), "&lt;script&gt;.json");

    for command in ["report r.json -o r.json", "profile log.csv -o log.csv"] {
        assert_has!(load_tester(&site, command).stderr, "the output would overwrite it");
    }
    assert_has!(failure(&site, "report log.csv"), "log.csv");
}
