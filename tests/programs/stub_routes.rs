//! Where the stub's queries go: Stubby's settings, pinned keys, the fallback, and the doctor.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use oblique_testkit::dns::{Fake, ask};
use oblique_testkit::{
    Process, Site, assert_has, eventually, free_address, meanwhile, output, sleep_ms,
};
use parking_lot::Mutex;

use crate::oblivious_path::ANY;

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
        assert_has!(ask(address, "a.any.z.test"), expected);
        assert_has!(stub.log(), "tls_backoff_time", "dns_transport_list");
        assert_eq!(stub.log().matches("not honoured").count(), 2);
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
    sleep_ms(2000);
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
fn the_doctor_names_the_broken_step() {
    let site = Site::default();
    site.pki.issue("early", |params| params.not_before = rcgen::date_time_ymd(3000, 1, 1));
    let (target, nowhere, silent) = (site.target(""), free_address(), Fake::new(|_| None));
    let [proxy, early] = ["", "tls.certificate = 'early.pem'\ntls.key = 'early.key'"]
        .map(|tls| site.proxy(&[target.address], tls));
    let examine = |proxy: &str, path: &str, flags: &str| {
        let line = format!(
            "oblique doctor --ca ca.pem --allow-same-operator --proxy {proxy} --target {} {flags}",
            target.url(path)
        );
        output(&mut site.command(&line))
    };
    let (status, report, _) = examine(&proxy.url(""), "", "--name z.test");
    assert_eq!((status, report.matches("  ok  ").count()), (0, 7), "{report}");
    for (proxy, path, flags, step) in [
        ("https://proxy.test".into(), "", format!("--bootstrap {}", silent.address), "bootstrap"),
        (format!("https://{nowhere}"), "", String::new(), "TLS"),
        (early.url(""), "", String::new(), "clock"),
        (target.url("/proxy"), "", String::new(), "key"),
        (proxy.url(""), "/wrong", String::new(), "relay"),
        (proxy.url(""), "", "--name elsewhere.example".into(), "answer"),
        (proxy.url(""), "", "--name z.test --dnssec".into(), "DNSSEC"),
    ] {
        let (status, report, _) = examine(&proxy, path, &flags);
        assert_has!(report, format!("BROKEN  {step}"));
        assert_eq!((status, report.matches("BROKEN").count()), (1, 1));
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
        assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
        sleep_ms(200);
        *far.lock() = bind(free_address());
        assert_eq!(ask(stub.address, "b.any.z.test"), ANY);
    });
    assert_eq!(target.metric("handshakes_total doq"), 1.0);
}
