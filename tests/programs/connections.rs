//! Connections that close, stall or vanish.

use oblique_testkit::dns::{self, ask};
use oblique_testkit::{
    Process, Relay, Site, assert_has, eventually, free_address, in_parallel, program,
};

use crate::oblivious_path::ANY;

#[test]
fn black_holes_resets_and_idle_closes_cost_no_query_on_either_hop() {
    let site = Site::default();
    let target = site.target("doh.idle-timeout = '1s'\ndot.idle-timeout = '1s'");
    let far = Relay::to(target.address);
    let proxy = site.proxy(&[far.address], "https.idle-timeout = '1s'");
    let (near, dot) = (Relay::to(proxy.address), Relay::to(target.dot));
    let oblivious = site.stub(&[near.address], &[far.address], "");
    let direct = site.stub(&[], &[], &format!("server = [{{url = 'tls://{}'}}]", dot.address));
    let mut number = 0;
    for (stub, network) in [(&oblivious, &near), (&oblivious, &far), (&direct, &dot)] {
        let faults: [&dyn Fn(); 5] = [
            &|| {},
            &|| network.black_hole_open_connections(),
            &|| network.forget_open_connections(),
            &|| network.wait_for_close(),
            &|| {
                stub.signal("STOP");
                network.wait_for_close();
                stub.signal("CONT");
            },
        ];
        for fault in faults {
            fault();
            number += 1;
            assert_eq!(ask(stub.address, &format!("n{number}.any.z.test")), ANY, "fault {number}");
        }
        assert_eq!(stub.metric("route_failures_total"), 0.0);
    }
}

#[test]
fn goaway_every_twenty_streams_loses_nothing() {
    let site = Site::default();
    let [target, proxy, stub] = site.chain(["doh.max-queries = 20", "https.max-queries = 20", ""]);
    assert_eq!(ask(stub.address, "first.any.z.test"), ANY);
    in_parallel(50, |worker| {
        for number in 0..10 {
            assert_eq!(ask(stub.address, &format!("n{worker}-{number}.any.z.test")), ANY);
        }
    });
    assert!([&target, &proxy].iter().all(|hop| hop.metric("handshakes_total resumed") >= 4.0));
}

#[test]
fn the_connection_is_opened_before_it_is_needed_and_reopened_when_closed() {
    let site = Site::default();
    let [target, proxy, _stub] = site.chain(["", "https.idle-timeout = '1s'", ""]);
    eventually("a resumed connection", || proxy.metric("handshakes_total resumed") >= 1.0);
    assert_eq!(target.metric("oblique_queries_total"), 0.0);
}

#[test]
fn a_stalled_proxy_and_few_descriptors_mean_few_dials_and_a_full_recovery() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let (network, address) = (Relay::to(proxy.address), free_address());
    network.black_hole_everything();
    let flags = format!(
        "--listen {address} --ca ca.pem --allow-same-operator --proxy https://{} --target {}",
        network.address,
        target.url("")
    );
    let line = format!(
        "sh -c 'ulimit -n 64; exec {} {flags}'",
        program("oblique-client").get_program().display()
    );
    let _stub = Process::listening(&mut site.command(&line), &site.path("stub.log"), address);

    let flood = std::net::UdpSocket::bind("127.0.0.2:0").unwrap();
    flood.set_nonblocking(true).unwrap();
    let mut names = (0..).map(|number| format!("n{number}.any.z.test"));
    eventually("the first query to fail", || {
        for name in names.by_ref().take(10) {
            flood.send_to(&dns::query(&name, "A").to_vec().unwrap(), address).unwrap();
        }
        flood.recv(&mut [0; 512]).is_ok()
    });
    assert_has!(ask(address, "a.any.z.test"), "ServFail proxy");
    assert!(network.connections() < 10, "{}", network.connections());
    network.black_hole_open_connections();
    eventually("recovery", || ask(address, "a.any.z.test") == ANY);
}
