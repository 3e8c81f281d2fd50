//! Prometheus, Grafana's schema and Jaeger.

use std::net::SocketAddr;

use oblique_testkit::dns::{Fake, ask};
use oblique_testkit::peers::{self, in_own_namespace};
use oblique_testkit::{Process, Site, eventually, free_address, meanwhile, project, stdout, web};
use serde_json::Value;

const ROLES: [&str; 3] = ["client", "proxy", "target"];
const DASHBOARDS: [&str; 4] = ["overview", "client", "proxy", "target"];

fn json_at(server: SocketAddr, path: &str) -> Value {
    serde_json::from_str(web::fetch(server, path).split_once("\r\n\r\n").unwrap().1)
        .unwrap_or_default()
}

fn dashboard(role: &str) -> std::path::PathBuf {
    project().join(format!("configs/grafana/dashboards/{role}.json"))
}

#[test]
fn every_dashboard_query_has_a_few_series_from_the_demo_under_load() {
    peers::require_isolation();
    let (site, upstream, prometheus) = (Site::default(), Fake::resolver(), free_address());
    let demo = Process::start(
        &mut site.command(&format!("oblique demo --dir d --upstream {}", upstream.address)),
        &site.path("demo.log"),
    );
    demo.logged("Serving until");
    let endpoints: Value = serde_json::from_str(&site.read("d/endpoints.json")).unwrap();
    let at = |name: &str| endpoints[name].as_str().unwrap();
    let metrics =
        |role: &str| endpoints["metrics"][role].as_str().unwrap().split('/').nth(2).unwrap();

    let mut config = std::fs::read_to_string(project().join("configs/prometheus/prometheus.yml"))
        .unwrap()
        .replace("15s", "1s");
    for (role, port) in ROLES.iter().zip(9530..) {
        config = config.replace(&format!("127.0.0.1:{port}"), metrics(role));
    }
    site.write("prometheus.yml", config);
    std::fs::copy(project().join("configs/prometheus/alerts.yml"), site.path("alerts.yml"))
        .unwrap();
    let line = format!(
        "prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address {prometheus}"
    );
    let _prometheus =
        Process::listening(&mut site.command(&line), &site.path("prometheus.log"), prometheus);

    // Each panel's title and queries.
    let mut panels: Vec<(String, Vec<String>)> = Vec::new();
    for name in DASHBOARDS {
        let dashboard: Value =
            serde_json::from_slice(&std::fs::read(dashboard(name)).unwrap()).unwrap();
        let instance = if name == "overview" { "" } else { metrics(name) };
        let fill = |query: &Value| {
            let query = query["expr"].as_str().unwrap().replace("$instance", instance);
            query
                .replace("$site", "main")
                .replace("$__rate_interval", "1m")
                .replace("$__range", "1h")
        };
        for panel in dashboard["panels"].as_array().unwrap() {
            let queries = panel["targets"].as_array().into_iter().flatten().map(fill).collect();
            panels.push((format!("{name} {}", panel["title"].as_str().unwrap()), queries));
        }
        let variable = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
        let series = variable.strip_prefix("label_values(").unwrap().rsplit_once(',').unwrap().0;
        panels.push((variable.to_owned(), vec![series.to_owned()]));
    }
    assert!(panels.len() > 100);
    let load = |_| {
        let common = "--ca d/ca.pem --domain example --hit-ratio 0.5 --queries-per-connection 3 --resume -Q 40 -l 1";
        site.load_test(&format!(
            "run -s {0},{0},{1},{2} -m udp,tcp,dot,doq {common}",
            at("stub"),
            at("dot"),
            at("doq")
        ));
        site.load_test(&format!(
            "run -s {} -m odoh --proxy {} {common}",
            at("target"),
            at("proxy")
        ));
    };
    let values = |query: &String| -> Vec<Value> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let reply = json_at(prometheus, &format!("/api/v1/query?query={encoded}"));
        let series = reply["data"]["result"].as_array().into_iter().flatten();
        series.map(|one| one["value"][1].clone()).collect()
    };
    meanwhile(load, || {
        for (title, queries) in &panels {
            for query in queries {
                eventually(query, || values(query).iter().any(|value| value != "NaN"));
            }
            let series = queries.iter().flat_map(values).count();
            assert!(series <= 12, "{title} has {series} series");
        }
    });

    let shown = |title: &str| values(&panels.iter().find(|panel| panel.0 == title).unwrap().1[0]);
    let machines = || [shown("overview Machines up"), shown("overview Machines ready")].concat();
    assert_eq!(machines(), ["1", "1"]);
    stdout(&mut site.command("oblique ctl --socket d/proxy.sock drain"));
    eventually("a machine that is not ready", || machines() == ["1", "0.6666666666666666"]);

    for role in ROLES {
        site.write(
            "scrape",
            web::fetch(metrics(role).parse().unwrap(), "/metrics")
                .split_once("\r\n\r\n")
                .unwrap()
                .1,
        );
        stdout(&mut site.command("sh -c 'promtool check metrics < scrape'"));
    }
}

#[test]
fn the_dashboards_fit_grafanas_schema() {
    let titles = stdout(
        Site::default()
            .command("python3 -B")
            .arg(project().join("tests/interop/dashboard_schema.py"))
            .args(DASHBOARDS.map(dashboard)),
    );
    assert_eq!(titles, "Oblique overview\nOblique stub\nOblique proxy\nOblique target\n");
}

#[test]
fn a_trace_spans_target_holder_and_upstream_and_holds_nothing_of_the_client() {
    in_own_namespace(|| {
        let (site, upstream, jaeger) =
            (Site::default(), Fake::resolver(), SocketAddr::from(([127, 0, 0, 1], 16686)));
        let _jaeger = Process::listening(
            &mut site.command("all-in-one --collector.otlp.enabled"),
            &site.path("jaeger.log"),
            jaeger,
        );
        for command in [
            "init --min-sites 1",
            "issue de region=EU",
            "issue us region=NA",
            "generate odoh --kind odoh --preset eu",
            "import tls --file server.key --preset everywhere",
        ] {
            site.keys(command);
        }
        let settings = format!(
            "resolver.forward = '{}'\ntraces.endpoint = 'http://127.0.0.1:4318'\ntraces.sample = 1",
            upstream.address
        );
        let [_de, us] = ["de", "us"].map(|machine| site.fleet_target(machine, &settings));
        let proxy = site.proxy(&[us.address], "");
        let stub = site.stub(&[proxy.address], &[us.address], "");
        let traces = || json_at(jaeger, "/api/traces?service=oblique-target&limit=1000");
        let mut names = (0..).map(|number| format!("canary{number}.example"));
        eventually("a whole trace", || {
            ask(stub.address, &names.next().unwrap());
            let is_whole = |trace: &Value| {
                ["\"odoh\"", "ask holder", "holder opens", "ask upstream"]
                    .iter()
                    .all(|span| trace.to_string().contains(span))
            };
            traces()["data"].as_array().is_some_and(|traces| traces.iter().any(is_whole))
        });

        let mut request = web::post(&us.url("/dns-query"), web::ODOH, vec![1; 99]);
        request.headers_mut().insert(
            "traceparent",
            "00-feedfacefeedfacefeedfacefeedface-0123456789abcdef-01".parse().unwrap(),
        );
        web::send(&site.pki.client("h2"), request);
        // Spans are exported in order, so once a later query's trace is there, so is that one.
        let count = || traces()["data"].as_array().map_or(0, Vec::len);
        let before = count();
        eventually("a later trace", || {
            ask(stub.address, &names.next().unwrap());
            count() > before + 2
        });
        assert!(
            ["canary", "127.0.0.1", "feedface"]
                .iter()
                .all(|private| !traces().to_string().contains(private))
        );
    });
}
