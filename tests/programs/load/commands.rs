//! `merge`, `profile`, `idle-timeout`, `hold` and `compare`.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use oblique_testkit::dns::Fake;
use oblique_testkit::{Site, assert_has, in_parallel, number, web};
use serde_json::json;

use super::{ANY_NAME, failure, load_tester};

#[test]
fn shards_ask_each_name_once_and_merge_without_loss() {
    let site = Site::default();
    let server = Fake::resolver();
    site.write(
        "top.csv",
        (1..=301).map(|rank| format!("{rank},n{rank}.test\n")).collect::<String>(),
    );
    let start = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 2;
    let shards = in_parallel(3, |index| {
        let flags =
            format!("-c 7 -T 2 -Q 300 --shard {}/3 --start-at {start} -o s{index}.json", index + 1);
        site.load_test(&format!("run -s {} -m udp,tcp -d top.csv {flags}", server.address))
    });
    assert!(shards.iter().all(|shard| number(shard, "/started_at") >= start as f64));
    let whole = site.load_test("merge s0.json s1.json s2.json");
    let asked: BTreeSet<_> = server.seen().iter().map(|seen| seen.name()).collect();
    assert_eq!([asked.len(), server.seen().len()], [301, 301]);
    assert_eq!(number(&whole, "/total/latency/count"), 301.0);
    let slowest =
        shards.iter().map(|shard| number(shard, "/total/latency/max_ms")).fold(0.0, f64::max);
    assert_eq!(number(&whole, "/total/latency/max_ms"), slowest);

    assert_has!(load_tester(&site, "merge s0.json s2.json").stdout, "holds 2 of 3 shards");
    assert_has!(failure(&site, "merge s0.json s0.json"), "is there already");
    site.write("new.json", site.read("s0.json").replace("\"version\":1", "\"version\":9"));
    assert_has!(failure(&site, "merge new.json"), "new.json", "version 9");
}

#[test]
fn a_log_becomes_a_profile_that_shapes_a_run() {
    let site = Site::default();
    let server = Fake::resolver();
    // Ten connections of four queries, and then the first one's port again, much later.
    let line = |number: u32| format!("{},192.0.2.9,{}\n", f64::from(number) / 100.0, number / 4);
    let later = "500,192.0.2.9,0\n500.01,192.0.2.9,0\n500.02,192.0.2.9,0\n500.03,192.0.2.9,0\n";
    site.write("log.csv", (0..40).map(line).collect::<String>() + later);
    let profile = site.load_test("profile log.csv -o p.json");
    assert_eq!(profile["shapes"], json!([{"queries": 4, "seconds": 0.03, "connections": 11}]));
    assert!(!profile.to_string().contains("192.0.2.9"));

    let run =
        site.load_test(&format!("run -s tcp://{} --profile p.json --queries 20", server.address));
    assert_eq!(number(&run, "/total/connections"), 5.0);
    assert!(number(&run, "/seconds") >= 0.19);
}

#[test]
fn idle_timeouts_are_found_on_each_transport() {
    let site = Site::default();
    let brief = site.target("dot.idle-timeout = '1s'\ndoh.idle-timeout = '2s'");
    let patient = site.target("");
    let servers = format!("{},{},{},{}", brief.dot, brief.address, brief.address, patient.dot);
    let found = site
        .load_test(&format!("idle-timeout -s {servers} -m dot,doh,doh1,dot {ANY_NAME} --max 4s"));
    let expected = [("closed", 1.0), ("closed", 2.0), ("closed", 2.0), ("still_open", 4.0)];
    for (index, (outcome, seconds)) in expected.into_iter().enumerate() {
        let lane = &found["lanes"][index];
        assert_eq!(lane["outcome"], outcome);
        assert_eq!(number(lane, "/idle_seconds").round(), seconds);
    }
    assert_eq!(number(&found, "/lanes/3/announced_seconds"), 30.0);
}

#[test]
fn hold_keeps_connections_open_after_their_queries() {
    let site = Site::default();
    let target = site.target("dot.max-queries = 20");
    let flags = format!("{ANY_NAME} -c 40 -l 0.2 --server-pid {}", target.pid());
    for (mode, address) in [("doh", target.address), ("doq", target.dot), ("doh3", target.address)]
    {
        let held = site.load_test(&format!(
            "hold -s {address} -m {mode} {flags} --queries-per-connection 7 --in-flight 3"
        ));
        assert_eq!(number(&held, "/open_connections"), 40.0);
        assert_eq!(target.metric(&format!("oblique_queries_total \"{mode}\"")), 280.0);
        assert_eq!(target.metric(&format!("handshakes_total \"{mode}\" full")), 40.0);
    }
    let error = failure(
        &site,
        &format!("hold -s tls://{} {flags} --queries-per-connection 21", target.dot),
    );
    assert_has!(error, "the server closed 40 of the connections");
}

/// A SOCKS5 proxy for one connection to a loopback port.
fn socks_proxy(listener: &TcpListener) {
    let (mut near, _) = listener.accept().unwrap();
    near.read_exact(&mut [0; 4]).and(near.write_all(&[5, 0])).unwrap();
    let mut request = [0; 16];
    near.read_exact(&mut request).unwrap();
    assert_eq!(&request[..14], b"\x05\x01\0\x03\x09localhost");
    let far =
        TcpStream::connect(("127.0.0.1", u16::from_be_bytes([request[14], request[15]]))).unwrap();
    near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
    in_parallel(2, |index| {
        let [mut from, mut to] = if index == 0 { [&near, &far] } else { [&far, &near] };
        let _ = to.set_nodelay(true).and_then(|()| std::io::copy(&mut from, &mut to));
        let _ = to.shutdown(std::net::Shutdown::Both);
    });
}

#[test]
fn compare_asks_the_same_names_on_every_primed_path() {
    let site = Site::default();
    let plain = Fake::resolver();
    let targets = [site.target(""), site.target("")];
    let proxy = site.proxy(&[targets[0].address, targets[1].address], "");
    let connect = web::Fake::new(&site.pki, |_| Default::default());
    let socks = TcpListener::bind("127.0.0.1:0").unwrap();
    let tunnels =
        format!("--tunnel socks5://{} --tunnel {}", socks.local_addr().unwrap(), connect.url(""));
    std::thread::spawn(move || socks_proxy(&socks));
    let [first, second] = [0, 1].map(|index| targets[index].url(""));
    let paths = format!(
        "--plain {} --doh {first} {tunnels} --proxy {} --target {first} --target {second}",
        plain.address,
        proxy.url("")
    );
    let found = site.load_test(&format!("compare {paths} {ANY_NAME} --queries 30"));
    let lanes = found["lanes"].as_array().unwrap();
    assert_eq!(
        lanes.iter().map(|lane| lane["label"].to_string()).collect::<BTreeSet<_>>().len(),
        6
    );
    assert!(lanes.iter().all(|lane| lane["latency"]["count"] == 30 && lane["connections"] == 0));
}
