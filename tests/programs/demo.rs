use std::path::Path;

use oblique_testkit::{Process, Site, assert_has, dns, eventually, output, stdout, web};
use serde_json::Value;

fn start(site: &Site, flags: &str) -> (Process, Value) {
    let demo = Process::start(
        &mut site.command(&format!("oblique demo --dir d {flags}")),
        &site.path("demo.log"),
    );
    eventually("the demo", || demo.log().contains("Serving until"));
    (demo, serde_json::from_str(&site.read("d/endpoints.json")).unwrap())
}

fn has_exited(pid: &Value) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn once_prints_the_answer_and_what_each_party_saw() {
    let site = Site::default();
    assert_has!(
        stdout(site.command("oblique demo --once").env("XDG_STATE_HOME", site.path("own"))),
        "192.0.2.80",
        "The proxy saw",
        "The target saw"
    );
    assert!(!site.path("own").exists(), "the demo has used the user's own state folder");
    site.write("bad.zone", "nonsense");
    let (status, _, error) = output(&mut site.command("oblique demo --once --zone bad.zone"));
    assert_eq!(status, 1);
    assert_has!(error, "the target did not start", "bad.zone:1");
}

#[test]
fn it_serves_every_endpoint_and_takes_its_children_with_it() {
    let (site, upstream) = (Site::default(), dns::Fake::resolver());
    for signal in ["INT", "TERM", "KILL"] {
        let (mut demo, endpoints) =
            start(&site, &format!("--zone z.zone --upstream {}", upstream.address));
        let at = |name: &str| endpoints[name].as_str().unwrap();
        assert!(
            Path::new(at("ca")).is_absolute()
                && upstream.seen().iter().all(|seen| seen.name() == "a.example.")
        );
        assert_eq!(dns::ask(at("stub").parse().unwrap(), "a.example"), "NoError 192.0.2.7");
        let oblivious = format!("--proxy {} --target {}", at("proxy"), at("target"));
        for (flags, transport, step) in [
            (format!("--server {}", at("stub")), "udp", "query"),
            (format!("--server tcp://{}", at("stub")), "tcp", "connect"),
            (format!("--server tls://{}", at("dot")), "dot", "handshake"),
            (format!("--server {}", at("target")), "doh", "handshake"),
            (format!("--target {} --suite x25519-chacha20poly1305", at("target")), "odoh", "key"),
            (format!("{oblivious} --post-quantum"), "odoh", "seal"),
            (oblivious, "odoh", "open"),
        ] {
            let line = format!("oblique query www.z.test a --json --ca d/ca.pem {flags}");
            let report: Value = serde_json::from_str(&stdout(&mut site.command(&line))).unwrap();
            assert_eq!(
                (&report["answer"][0]["data"], &report["transport"]),
                (&"192.0.2.1".into(), &transport.into())
            );
            assert!(report["timings_ms"][step].as_f64().unwrap() > 0.0);
        }
        for url in endpoints["metrics"].as_object().unwrap().values() {
            let address = url.as_str().unwrap().split('/').nth(2).unwrap().parse().unwrap();
            assert!(web::metric(address, "process_resident_memory_bytes") > 0.0);
        }
        demo.signal(signal);
        assert_eq!(demo.wait().success(), signal != "KILL");
        eventually("the children to end", || {
            endpoints["pids"].as_object().unwrap().values().all(has_exited)
        });
        site.write("demo.log", "");
    }
}
