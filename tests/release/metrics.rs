//! The releases' metrics keep their names, types and labels, and their monitoring routes answer.

use std::io::{Read, Write};

use oblique_testkit::{Daemon, Site, assert_has, dns, eventually, stdout, web};

use crate::{RELEASES, read_released};

/// Waits until the daemon exports all that each `metrics.txt` lists under those sections.
#[track_caller]
pub(crate) fn assert_exports(daemon: &Daemon, sections: &[&str]) {
    let listings =
        RELEASES.map(|release| read_released(&format!("{release}/interface/metrics.txt")));
    let listing = listings.join("\n");
    let mut families = Vec::new();
    for section in sections {
        let heading = format!("[{section}]\n");
        assert_has!(listing, heading);
        for rest in listing.split(&heading).skip(1) {
            families.extend(rest.lines().take_while(|line| !line.is_empty()));
        }
    }
    for family in families {
        eventually(family, || has_family(&web::fetch(daemon.metrics, "/metrics"), family));
    }
}

/// `family` is a name, a type, and labels as `NAME` or `NAME=VALUE,VALUE`.
fn has_family(exported: &str, family: &str) -> bool {
    let words: Vec<&str> = family.split(' ').collect();
    let [name, kind, labels @ ..] = &words[..] else { panic!("{family} has no type") };
    let series =
        if *kind == "histogram" { format!("{name}_bucket{{") } else { format!("{name}{{") };
    let has_label = |start: String| {
        let mut lines = exported.lines().filter_map(|line| line.strip_prefix(&series));
        lines.any(|labels| labels.split(',').any(|label| label.starts_with(&start)))
    };
    exported.contains(&format!("# TYPE {name} {kind}\n"))
        && labels.iter().all(|label| match label.split_once('=') {
            Some((label, values)) => {
                values.split(',').all(|value| has_label(format!("{label}=\"{value}\"")))
            }
            None => has_label(format!("{label}=")),
        })
}

#[test]
fn a_renamed_metric_label_or_value_is_noticed() {
    let exported = "# TYPE a counter\na{kind=\"x\",place=\"y\"} 1\n";
    assert!(has_family(exported, "a counter kind=x place"));
    for family in ["b counter", "a gauge", "a counter result", "a counter kind=x,y"] {
        assert!(!has_family(exported, family), "{family}");
    }
}

/// Some series appear only with their first event, so the test causes one of each.
#[test]
fn the_three_daemons_keep_their_metrics() {
    let site = Site::default();
    let plain = dns::Fake::resolver();
    let origin = web::Fake::new(&site.pki, |_| web::reply(200, "text/plain", "a page"));
    site.write("blocked", "ads.example\n");
    let [mut target, proxy, stub] = site.chain([
        &format!(
            "ech.public-name = 'target.test'\nresolver.forward = '{0}'\ndnstap.file = 'tap'\n\
             resolver.rule = [{{zone = 'own.example', stub = '{0}'}}]",
            plain.address
        ),
        &format!(
            "site = [{{names = 'site.test', upstream = '{}', ca = 'ca.pem'}}]",
            origin.url("")
        ),
        &format!(
            "block-lists = 'blocked'\nbootstrap = '{}'\nplain.bypass = 'open.example'",
            plain.address
        ),
    ]);
    eventually("an answer", || dns::ask(stub.address, "www.z.test") == "NoError 192.0.2.1");
    for name in ["far.example", "a.own.example", "ads.example", "open.example"] {
        dns::ask(stub.address, name);
    }
    let page = web::get(&format!("https://site.test:{}/", proxy.address.port()));
    web::send(&site.pki.client("h2"), page);
    let ech = target.logged(" ech=");
    let line = format!("oblique query www.z.test --ca ca.pem -s {} --ech {ech}", target.url(""));
    stdout(&mut site.command(&line));

    assert_exports(&target, &["all", "tls", "resolving", "target"]);
    assert_exports(&proxy, &["all", "tls", "proxy"]);
    target.kill();
    dns::ask(stub.address, "unanswered.any.z.test");
    assert_exports(&stub, &["all", "resolving", "stub"]);
}

#[test]
fn a_fleet_keeps_its_metrics() {
    let site = Site::default();
    site.found_fleet();
    site.keys("generate brief --kind odoh --preset eu --rotate-every 2s --overlap 2s --publish-deadline 1s");
    let working = site.fleet_target("de", "");
    let stalled = site.fleet_target("at", "");
    eventually("both to register", || site.keys("inspect odoh").contains("open on: at, de"));
    site.stall(&stalled);
    site.write("store/machine.us.json", "not a record");
    assert_exports(&working, &["keys"]);
    stalled.signal("CONT");
}

#[test]
fn the_monitoring_routes_answer() {
    let site = Site::default();
    let target = site.target("");
    assert_has!(web::fetch(target.metrics, "/healthz"), "200 OK", "ok");

    let mut stream = std::net::TcpStream::connect(target.metrics).unwrap();
    let request =
        "POST /flush?name=z.test HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    stream.write_all(request.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert_has!(reply, "200 OK");
}
