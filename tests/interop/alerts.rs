//! The alert rules, run by Prometheus against daemons that are broken on purpose.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, SystemTime};

use oblique_testkit::dns::{self, ask};
use oblique_testkit::{
    Daemon, Process, Site, assert_has, eventually, free_address, meanwhile, peers, project, stdout,
    web,
};
use serde_json::{Value, json};

fn rules() -> String {
    std::fs::read_to_string(project().join("configs/prometheus/alerts.yml")).unwrap()
}

#[test]
fn every_alert_has_a_unit_test_and_a_runbook_entry() {
    let folder = project().join("configs/prometheus");
    let mut promtool = std::process::Command::new("promtool");
    assert_has!(
        stdout(promtool.args(["test", "rules", "alerts-test.yml"]).current_dir(&folder)),
        "SUCCESS"
    );
    let tests = std::fs::read_to_string(folder.join("alerts-test.yml")).unwrap();
    let runbook = std::fs::read_to_string(project().join("docs/on-call.md")).unwrap();
    for rule in rules().split("- alert: ").skip(1) {
        let alert = rule.lines().next().unwrap();
        assert_has!(tests, format!("alertname=\"{alert}\""));
        assert_has!(rule, format!("runbook_url: docs/on-call.md#{}\n", alert.to_lowercase()));
        assert_has!(runbook, format!("### {alert}\n"));
    }
}

struct Prometheus {
    address: SocketAddr,
    _process: Process,
}

impl Prometheus {
    /// Runs the shipped rules with their waits and windows cut to seconds.
    fn watching(site: &Site, daemons: &[(&str, &Daemon)]) -> Self {
        let shorten = |line: &str| match line.split_once("for: ") {
            Some((indent, _)) if indent.trim().is_empty() => format!("{indent}for: 1s\n"),
            _ => line.replace("[5m]", "[5s]") + "\n",
        };
        site.write("alerts.yml", rules().lines().map(shorten).collect::<String>());
        let scraped = daemons.iter().map(
            |(name, daemon)| json!({"targets": [daemon.metrics], "labels": {"instance": name}}),
        );
        let config = json!({
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": "oblique", "static_configs": scraped.collect::<Vec<_>>()}],
        });
        site.write("prometheus.yml", config.to_string());
        let address = free_address();
        let line = format!(
            "prometheus --config.file prometheus.yml --storage.tsdb.path data \
             --web.listen-address {address}"
        );
        let log = site.path("prometheus.log");
        let prometheus =
            Self { address, _process: Process::listening(&mut site.command(&line), &log, address) };
        eventually("the first scrapes", || prometheus.query("oblique_info").len() == daemons.len());
        prometheus
    }

    /// Returns the labels of each series.
    fn query(&self, query: &str) -> Vec<Value> {
        let reply = web::fetch(self.address, &format!("/api/v1/query?query={query}"));
        let body: Value =
            serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap_or_default();
        let series = body["data"]["result"].as_array().into_iter().flatten();
        series.map(|series| series["metric"].clone()).collect()
    }

    /// Returns each alert that has been raised so far, as `instance alert`.
    fn raised(&self) -> BTreeSet<String> {
        let alerts = self.query("max_over_time(ALERTS[1h])");
        let firing = alerts.iter().filter(|labels| labels["alertstate"] == "firing");
        let name = |labels: &Value| format!("{} {}", labels["instance"], labels["alertname"]);
        firing.map(|labels| name(labels).replace('"', "")).collect()
    }

    /// Waits until those alerts have been raised, and checks that no other has.
    #[track_caller]
    fn expect(&self, alerts: &[&str]) {
        let expected: BTreeSet<_> = alerts.iter().map(ToString::to_string).collect();
        for alert in &expected {
            eventually(alert, || self.raised().contains(alert));
        }
        assert_eq!(self.raised(), expected);
    }
}

#[test]
fn a_dead_target_failing_handshakes_and_servfails_raise_their_alerts() {
    peers::require_isolation();
    let site = Site::default();
    let [healthy, mut dying, failing, distrusted, quiet] = [(); 5].map(|()| site.target(""));
    let proxy = site.proxy(&[healthy.address, dying.address], "");
    let stubs = [&healthy, &dying].map(|target| site.stub(&[proxy.address], &[target.address], ""));
    let prometheus = Prometheus::watching(
        &site,
        &[
            ("healthy", &healthy),
            ("dying", &dying),
            ("failing", &failing),
            ("distrusted", &distrusted),
            ("quiet", &quiet),
            ("proxy", &proxy),
        ],
    );

    // Every query of `quiet` fails, but one query is no rate of failures.
    let connect = |target: &Daemon| dns::dot(target.dot, &site.pki.client("dot"));
    assert_has!(connect(&quiet).ask("outside.example"), "ServFail");
    dying.kill();
    assert!(!healthy.reload("no-such-key = 1"));
    let other_authority = Site::default().pki.client("dot");
    let traffic = |number: usize| {
        for stub in &stubs {
            ask(stub.address, &format!("n{number}.any.z.test"));
        }
        connect(&failing).ask("outside.example");
        dns::dot(distrusted.dot, &other_authority).0.write_all(b"hello").unwrap_err();
    };
    meanwhile(traffic, || {
        prometheus.expect(&[
            "dying ObliqueDown",
            "proxy ObliqueTargetDown",
            "proxy ObliqueTargetsFailing",
            "failing ObliqueServfails",
            "failing ObliqueCutOff",
            "quiet ObliqueCutOff",
            "distrusted ObliqueHandshakesFailing",
            "healthy ObliqueConfigRefused",
        ]);
    });
}

#[test]
fn certificates_and_the_first_forged_record_raise_their_alerts() {
    peers::require_isolation();
    let site = Site::default();
    let with_six_day_certificate = |name: &str, hours_left: u64| {
        let expiry = SystemTime::now() + Duration::from_secs(hours_left * 3600);
        site.pki.issue(name, |certificate| {
            certificate.not_before = (expiry - Duration::from_secs(160 * 3600)).into();
            certificate.not_after = expiry.into();
        });
        site.target(&format!("tls.certificate = '{name}.pem'\ntls.key = '{name}.key'"))
    };
    // An ACME client renews with 53 hours left.
    let on_time = with_six_day_certificate("on-time", 50);
    let late = with_six_day_certificate("late", 20);
    site.found_fleet();
    let holder = site.fleet_target("de", "");
    // A CA that never answers makes an order fail late enough for Prometheus to see the count rise.
    let silent_ca = TcpListener::bind("127.0.0.1:0").unwrap();
    let without = site.target(&format!(
        "tls.certificate =\ntls.key =\nacme.domains = 'target.test'\nacme.directory = 'https://{}/'",
        silent_ca.local_addr().unwrap()
    ));
    let daemons =
        [("on-time", &on_time), ("late", &late), ("without", &without), ("holder", &holder)];
    let prometheus = Prometheus::watching(&site, &daemons);

    let mut manifest: Value = serde_json::from_str(&site.read("store/manifest.json")).unwrap();
    manifest["body"] = format!("{} ", manifest["body"].as_str().unwrap()).into();
    std::fs::rename(site.write("forged", manifest.to_string()), site.path("store/manifest.json"))
        .unwrap();
    prometheus.expect(&[
        "late ObliqueCertificateExpiring",
        "without ObliqueAcmeFailing",
        "without ObliqueCertificateExpiring",
        "without ObliqueNotReady",
        "holder ObliqueKeyRecordRefused",
    ]);
}
