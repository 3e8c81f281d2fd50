//! Where the stub's queries go: Stubby's settings, pinned keys, and the fallback.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use oblique_testkit::dns::{Fake, ask};
use oblique_testkit::{Process, Site, assert_has, eventually, free_address, meanwhile};
use parking_lot::Mutex;

use crate::oblivious_path::ANY;
use crate::sealing::key_list;

#[test]
fn a_stubby_config_works_and_what_is_not_honoured_is_named() {
    let site = Site::default();
    let (target, address) = (site.target(""), free_address());
    let servers = |name: &str, pin: &str| {
        format!(
            "resolution_type: GETDNS_RESOLUTION_STUB\ndns_transport_list:\n  - GETDNS_TRANSPORT_TLS\n  - GETDNS_TRANSPORT_UDP\n\
             tls_ca_file: \"ca.pem\"\ntls_backoff_time: 300\nlisten_addresses:\n  - 127.0.0.1@{}\nupstream_recursive_servers:\n  \
             - address_data: 127.0.0.1\n    tls_port: {}\n    {name}\n    {pin}\n",
            address.port(),
            target.dot.port()
        )
    };
    let wrong_pin = format!("tls_pubkey_pinset: [{{digest: sha256, value: {}=}}]", "A".repeat(43));
    for (config, expected) in [
        (servers("tls_auth_name: \"target.test\"", ""), ANY),
        (servers("", &wrong_pin), "matches no pin"),
    ] {
        site.write("stubby.yml", config);
        let stub = Process::listening(
            &mut site.command("oblique-client --config stubby.yml"),
            &site.write("stub.log", ""),
            address,
        );
        // TCP is bound a moment before UDP.
        stub.logged("ready pid=");
        assert_has!(ask(address, "a.any.z.test"), expected);
        assert_has!(stub.log(), "tls_backoff_time", "dns_transport_list");
        assert_eq!(stub.log().matches("not honoured").count(), 1);
    }
}

#[test]
fn a_pinned_key_outlives_rotations_and_restarts() {
    let site = Site::default();
    let mut target =
        site.target("pinned-key = true\nodoh.rotate-every = '1s'\nodoh.overlap = '0s'");
    let key = target.logged("suite=x25519-aes128gcm key=");
    let proxy = site.proxy(&[target.address], "");
    let stub = site.stub(
        &[proxy.address],
        &[],
        &format!("target = [{{url = '{}', key = '{key}'}}]", target.url("")),
    );
    assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
    let listed = key_list(&site, &target);
    eventually("a rotation", || key_list(&site, &target) != listed);
    target.kill();
    target.start_again();
    eventually("an answer", || ask(stub.address, "b.any.z.test") == ANY);
    assert_eq!(proxy.metric("proxy_requests_total key_list"), 0.0);
}

#[test]
fn the_fallback_is_logged_and_counted_and_ends_by_itself() {
    let (site, plain) = (Site::default(), Fake::resolver());
    let [_target, mut proxy, stub] =
        site.chain(["", "", &format!("bootstrap = '{}'\nplain.fallback = true", plain.address)]);
    assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
    proxy.kill();
    eventually("the fallback", || ask(stub.address, "b.any.z.test") == "NoError 192.0.2.7");
    assert_eq!(stub.metric("plain_queries_total fallback"), 1.0);
    proxy.start_again();
    let mut names = (0..).map(|number| format!("n{number}.any.z.test"));
    eventually("its end", || ask(stub.address, &names.next().unwrap()) == ANY);
    assert_has!(stub.log(), "falling back to plain DNS", "the fallback has ended");
}

#[test]
fn a_reload_keeps_the_cache_unless_a_route_is_gone() {
    let site = Site::default();
    let target = site.target("");
    let proxy = site.proxy(&[target.address], "");
    let direct =
        Fake::start(Some(site.pki.server()), |seen| Some((0, seen.reply([192, 0, 2, 99], 300))));
    for fallback in [false, true] {
        let settings = format!(
            "bootstrap = '{}'\nplain.fallback = {fallback}\nserver = [{{url = 'tls://{}'}}]",
            free_address(),
            direct.address
        );
        let stub = site.stub(&[], &[], &settings);
        let name = format!("{fallback}.any.z.test");
        assert_eq!(ask(stub.address, &name), "NoError 192.0.2.99");
        assert!(stub.reload(""));
        assert_eq!(ask(stub.address, &name), "NoError 192.0.2.99");
        assert_eq!(direct.seen().iter().filter(|seen| seen.name().starts_with(&name)).count(), 1);

        // The direct server knew who asked, so its answer may be a tag.
        assert!(stub.reload(&format!(
            "server = []\nproxy = [{{url = '{}'}}]\ntarget = [{{url = '{}'}}]",
            proxy.url(""),
            target.url("")
        )));
        assert_eq!(ask(stub.address, &name), ANY, "plain.fallback = {fallback}");
    }
}

#[test]
fn a_quic_client_whose_port_changes_keeps_its_connection() {
    let site = Site::default();
    let target = site.target("");
    let bind = |address: SocketAddr| {
        let socket = UdpSocket::bind(address).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        Arc::new(socket)
    };
    let (near, client) = (bind(free_address()), Mutex::new(None));
    let far = Mutex::new(bind(free_address()));
    let translate = |_| {
        let (mut packet, far) = ([0; 2048], far.lock().clone());
        while let Ok((length, from)) = near.recv_from(&mut packet) {
            *client.lock() = Some(from);
            far.send_to(&packet[..length], target.dot).unwrap();
        }
        while let Ok(length) = far.recv(&mut packet) {
            near.send_to(&packet[..length], client.lock().unwrap()).unwrap();
        }
    };
    meanwhile(translate, || {
        let stub = site.stub(
            &[],
            &[],
            &format!("server = [{{url = 'quic://{}'}}]", near.local_addr().unwrap()),
        );
        // A few round trips let the handshake be confirmed, before which no client may move.
        for number in 0..5 {
            assert_eq!(ask(stub.address, &format!("n{number}.any.z.test")), ANY);
        }
        *far.lock() = bind(free_address());
        assert_eq!(ask(stub.address, "b.any.z.test"), ANY);
    });
    assert_eq!(target.metric("handshakes_total doq"), 1.0);
}

#[test]
fn a_query_tries_at_most_four_routes_and_ends_at_its_deadline() {
    let site = Site::default();
    let servers = [(); 6].map(|()| {
        Fake::start(Some(site.pki.server()), |seen| {
            (seen.name() != "silent.example.").then(|| (0, seen.reply([192, 0, 2, 7], 300)))
        })
    });
    let tables: Vec<_> =
        servers.iter().map(|server| format!("{{url = 'tls://{}'}}", server.address)).collect();
    let stub = site.stub(&[], &[], &format!("server = [{}]", tables.join(", ")));
    assert_has!(ask(stub.address, "silent.example"), "ServFail server", "no answer in time");
    let was_asked =
        |server: &&Fake| server.seen().iter().any(|seen| seen.name() == "silent.example.");
    assert!((2..=4).contains(&servers.iter().filter(was_asked).count()));
}

#[test]
fn more_than_64_routes_are_refused() {
    let site = Site::default();
    let check = |count| {
        let servers: String =
            (0..count).map(|number| format!(" --server tls://n{number}.test")).collect();
        oblique_testkit::output(&mut site.command(&format!("oblique-client --check{servers}")))
    };
    assert_eq!(check(64).0, 0);
    assert_has!(check(65).2, "65 routes are over the limit of 64");
}
