//! JSON output still has every field that a release gave it, with the same type.

use oblique_testkit::{Site, assert_has, dns, eventually, output, stdout, web};
use serde_json::Value;

use crate::{RELEASES, read_released, restore};

/// Compares `current` with each release's own output in its file `sample`.
#[track_caller]
fn assert_same_shape(sample: &str, current: &str) {
    for release in RELEASES {
        assert_shape_of(&format!("{release}/{sample}"), current);
    }
}

#[track_caller]
pub(crate) fn assert_shape_of(sample: &str, current: &str) {
    let released = read_released(sample);
    let mut values = serde_json::Deserializer::from_str(&released).into_iter::<Value>();
    let released = values.next().unwrap().unwrap();
    let parsed = serde_json::from_str(current).unwrap_or_else(|_| panic!("not JSON: {current}"));
    let lost = lost_fields(&released, &parsed, "");
    assert!(lost.is_empty(), "{sample}: {lost:?} changed or are missing in {current}");
}

/// The places in `released` that `current` lacks, or fills with another type.
fn lost_fields(released: &Value, current: &Value, place: &str) -> Vec<String> {
    match (released, current) {
        (Value::Object(released), Value::Object(current)) => {
            let mut lost = Vec::new();
            for (name, value) in released {
                let place = format!("{place}/{name}");
                match current.get(name) {
                    Some(field) => lost.extend(lost_fields(value, field, &place)),
                    None => lost.push(place),
                }
            }
            lost
        }
        // Lengths vary from run to run, so each released item must be like some current one.
        (Value::Array(released), Value::Array(current)) => {
            let place = format!("{place}/*");
            let lost_from = |item| {
                let candidates = current.iter().map(|other| lost_fields(item, other, &place));
                candidates.min_by_key(Vec::len).unwrap_or_else(|| vec![place.clone()])
            };
            released.iter().flat_map(lost_from).collect()
        }
        // A figure that could not be measured is null.
        (Value::Null, _)
        | (Value::Number(_), Value::Number(_) | Value::Null)
        | (Value::Bool(_), Value::Bool(_))
        | (Value::String(_), Value::String(_)) => Vec::new(),
        _ => vec![place.to_owned()],
    }
}

#[test]
fn a_lost_or_retyped_field_is_noticed() {
    let released = serde_json::json!({"a": [{"b": 1}], "c": "text", "d": true});
    let current = serde_json::json!({"a": [{"renamed": 1}], "c": 1, "d": false, "added": 1});
    assert_eq!(lost_fields(&released, &current, ""), ["/a/*/b", "/c"]);
}

#[test]
fn queries_logs_and_the_json_api_keep_their_fields() {
    let site = Site::default();
    let target = site.target("service.connection-log = 'log'\nservice.log-format = 'json'");
    let proxy = site.proxy(&[target.address], "");
    let query = |arguments: String| {
        output(&mut site.command(&format!("oblique query --ca ca.pem --json {arguments}"))).1
    };
    let oblivious = format!("www.z.test --proxy {} --target {}", proxy.url(""), target.url(""));
    assert_same_shape("interface/json/query.json", &query(oblivious));
    let failing = format!("elsewhere.example --server {}", target.url(""));
    assert_same_shape("interface/json/query-failure.json", &query(failing));

    for (sample, name) in [("resolve", "www.z.test"), ("resolve-denial", "no.z.test")] {
        let request = web::get(&target.url(&format!("/resolve?name={name}&type=A")));
        let body = web::send(&site.pki.client("h2"), request).into_body();
        assert_same_shape(&format!("interface/json/{sample}.json"), str::from_utf8(&body).unwrap());
    }

    eventually("a line of the connection log", || site.read("log").ends_with('\n'));
    let line = site.read("log").lines().next().unwrap().to_owned();
    assert_same_shape("throwaway/loadtest/connections.log", &line);

    let is_ready = |line: &&str| line.contains("\"ready\"");
    eventually("the ready line", || target.log().lines().any(|line| is_ready(&line)));
    assert_same_shape("interface/json/log-line.json", target.log().lines().find(is_ready).unwrap());
}

#[test]
fn key_reports_keep_their_fields() {
    let site = Site::default();
    restore(&site, "7fe009c/throwaway/fleet", ".");
    let _holder = site.fleet_target("de", "tls.certificate = 'tls.pem'");
    eventually("the holder to register", || site.keys("inspect odoh").contains("open on: de"));
    for (sample, command) in
        [("list", "list"), ("inspect", "inspect odoh"), ("preview", "preview --preset eu")]
    {
        let report = site.keys(&format!("{command} --json"));
        assert_same_shape(&format!("interface/json/keys-{sample}.json"), &report);
    }
    let (_, status, _) = output(&mut site.command("oblique keys status --json"));
    assert_shape_of("2a40050/interface/json/keys-status.json", &status);
}

#[test]
fn the_demos_endpoints_keep_their_fields() {
    let site = Site::default();
    let upstream = dns::Fake::resolver();
    let line = format!("oblique demo --dir demo --once --upstream {}", upstream.address);
    stdout(&mut site.command(&line));
    assert_same_shape("interface/json/endpoints.json", &site.read("demo/endpoints.json"));
}

#[test]
fn load_test_results_keep_their_fields() {
    let site = Site::default();
    restore(&site, "7fe009c/throwaway/loadtest", ".");
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let limited = site.target("limits.client-rate = 50\nlimits.exempt = []");

    let names = "--ca ca.pem --domain any.z.test";
    let (dot, doh, metrics) = (target.dot, target.url(""), target.metrics);
    let calibration = format!(
        "--server-metrics http://{metrics} --calibration-time 1s --calibration-rate 100 \
         --calibration-connections 100"
    );
    let paths = format!("--doh {doh} --proxy {} --target {doh}", proxy.url(""));
    let search = "-c 2 -l 0.2 --max-p99 2s --max-connections 20";
    for (kind, arguments) in [
        ("run", format!("-s tls://{dot} {names} --queries 10 {calibration}")),
        ("compare", format!("{paths} {names} --queries 5")),
        ("idle-timeout", format!("-s tls://{dot} {names} --max 1s")),
        ("capacity", format!("-s tls://{} {names} {search}", limited.dot)),
        ("merge", "shard-1.json shard-2.json".into()),
        ("plan", "run.json --subscribers 1000000 --mix stubby".into()),
        ("profile", "connections.log".into()),
    ] {
        let result = site.load_test(&format!("{kind} {arguments}")).to_string();
        assert_same_shape(&format!("throwaway/loadtest/{kind}.json"), &result);
        assert_has!(result, "\"version\":");
    }
    let held = site.load_test(&format!("hold -s tls://{dot} {names} -c 2 -l 0.2"));
    assert_shape_of("2a40050/throwaway/loadtest/hold.json", &held.to_string());
}
