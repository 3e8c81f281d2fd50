//! A first hop: microsocks, tinyproxy, and a mock that takes any login and any name, as Tor does.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use oblique_testkit::dns::{self, ask};
use oblique_testkit::peers::{in_own_namespace, require_isolation};
use oblique_testkit::{
    Daemon, Process, Relay, Site, assert_has, eventually, free_address, output, stdout, web,
};
use parking_lot::Mutex;

const ANY: &str = "NoError 192.0.2.2";

/// Each wants the user `me` and the password `s3cret`.
fn peer(site: &Site, scheme: &str) -> (Process, SocketAddr) {
    require_isolation();
    let address = free_address();
    let port = address.port();
    let line = if scheme == "socks5" {
        format!("microsocks -i 127.0.0.1 -p {port} -u me -P s3cret")
    } else {
        site.write("tiny.conf", format!("Listen 127.0.0.1\nPort {port}\nBasicAuth me s3cret\n"));
        "tinyproxy -d -c tiny.conf".into()
    };
    (Process::listening(&mut site.command(&line), &site.path("hop.log"), address), address)
}

#[test]
fn everything_goes_through_the_first_hop_and_fails_without_it() {
    for scheme in ["socks5", "http"] {
        let site = Site::default();
        let (hop, address) = peer(&site, scheme);
        let via = format!("{scheme}://me:s3cret@{address}");
        let settings = format!("via = '{via}'\npage.listen = '{}'", free_address());
        let [target, proxy, stub] = site.chain(["", "", &settings]);
        assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
        assert_eq!(stub.status()["via"], format!("{scheme}://{address}"));
        let page = stub.logged("page is at http://").trim_end_matches('/').parse().unwrap();
        assert_has!(web::fetch(page, "/"), "The first hop", "It does not see your address");

        let route = format!("--proxy {} --target {}", proxy.url(""), target.url(""));
        let commands = [
            format!("oblique query www.z.test --ca ca.pem --via {via} {route}"),
            format!("oblique query www.z.test --ca ca.pem --via {via} -s tls://{}", target.dot),
            format!("oblique doctor --config {} --name z.test", stub.config.display()),
        ];
        for line in &commands {
            assert!(!stdout(&mut site.command(line)).contains("s3cret"));
        }
        let (_, _, error) = output(&mut site.command(&commands[0].replace("s3cret", "wrong")));
        assert_has!(error, format!("the tunnel failed: {address}"));

        drop(hop);
        let handshakes = || [&proxy, &target].map(|server| server.metric("handshakes_total"));
        let before = handshakes();
        let refused = format!("the tunnel failed: {address}: connection refused");
        eventually("a failure", || ask(stub.address, &name()).contains(&refused));
        for line in &commands {
            let (status, printed, error) = output(&mut site.command(line));
            assert_has!(format!("{status} {printed}{error}"), "1 ", refused);
        }
        assert_eq!(handshakes(), before);
        assert!(!(stub.log() + &stub.try_ctl("status").1).contains("s3cret"));
    }
}

fn name() -> String {
    format!("n{}.any.z.test", free_address().port())
}

#[test]
fn a_round_trip_of_a_second_fails_no_query_even_at_the_first_start() {
    let site = Site::default();
    let (_hop, address) = peer(&site, "socks5");
    let far = Relay::to(address);
    far.delay(500);
    let settings = format!("via = 'socks5://me:s3cret@{}'", far.address);
    let [_target, _proxy, stub] = site.chain(["", "", &settings]);
    // It takes eight round trips, and the deadline is at 10.8 s.
    assert_eq!(ask(stub.address, &name()), ANY);
    let connections = far.connections();
    for _ in 0..3 {
        assert_eq!(ask(stub.address, &name()), ANY);
    }
    assert_eq!(far.connections(), connections);
    assert!(!stub.log().contains("WARN"), "{}", stub.log());
}

/// A SOCKS5 server that connects every name to loopback.
struct MockTor {
    address: SocketAddr,
    /// The user name and the `HOST:PORT` of each stream.
    streams: Arc<Mutex<Vec<(String, String)>>>,
}

impl MockTor {
    fn start() -> Self {
        let listener = TcpListener::bind(free_address()).unwrap();
        let tor = Self { address: listener.local_addr().unwrap(), streams: Arc::default() };
        let streams = tor.streams.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let streams = streams.clone();
                std::thread::spawn(move || Self::carry(&near, &streams));
            }
        });
        tor
    }

    fn carry(mut near: &TcpStream, streams: &Mutex<Vec<(String, String)>>) -> io::Result<u64> {
        let mut reader = near;
        let mut read = |length: u8| {
            let mut bytes = vec![0; length.into()];
            reader.read_exact(&mut bytes).map(|()| bytes)
        };
        let mut field = |skipped: u8| {
            let length = read(skipped + 1)?[usize::from(skipped)];
            read(length).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        field(1)?;
        near.write_all(&[5, 2])?;
        let (user, _password) = (field(1)?, field(0)?);
        near.write_all(&[1, 0])?;
        let host = field(4)?;
        let port = u16::from_be_bytes(read(2)?.try_into().unwrap());
        streams.lock().push((user, format!("{host}:{port}")));
        let far = TcpStream::connect(("127.0.0.1", port))?;
        near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        std::thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &far, &mut { near }));
            let copied = io::copy(&mut { near }, &mut &far);
            far.shutdown(std::net::Shutdown::Both).and(copied)
        })
    }

    fn users_of(&self, host: &str) -> BTreeSet<String> {
        let streams = self.streams.lock();
        streams.iter().filter(|(_, to)| to == host).map(|(user, _)| user.clone()).collect()
    }
}

fn endpoint(host: &str, daemon: &Daemon) -> String {
    format!("{{url = 'https://{host}:{}'}}", daemon.address.port())
}

#[test]
fn the_first_hop_gets_names_and_each_route_changes_a_login_of_its_own() {
    in_own_namespace(|| {
        let (site, tor, bootstrap) = (Site::default(), MockTor::start(), dns::Fake::resolver());
        let targets = [site.target(""), site.target("")];
        let proxy = site.proxy(&[targets[0].address, targets[1].address], "");
        let lists = web::Fake::new(&site.pki, |_| web::reply(200, "text/plain", "ads.test\n"));
        let list_host = format!("target.test:{}", lists.address.port());
        let settings = format!(
            "via = 'socks5://{}'\nbootstrap = '{}'\nstate-dir = 's'\nproxy = [{}]\n\
             block-lists = 'https://{list_host}/list'",
            tor.address,
            bootstrap.address,
            endpoint("proxy.test", &proxy)
        );
        let stub = site.stub(&[], &[targets[0].address, targets[1].address], &settings);
        let logins = || tor.users_of(&format!("proxy.test:{}", proxy.address.port()));
        eventually("the list", || {
            ask(stub.address, "ads.test").starts_with("NoError 0.0.0.0 blocked")
        });
        eventually("both routes", || stub.ctl("status").matches("checked key").count() == 2);
        assert_eq!(logins().len(), 2);
        assert!(tor.users_of(&list_host).is_disjoint(&logins()));

        for line in
            ["ip address add 10.9.9.9/32 dev lo", "ip route add default dev lo src 10.9.9.9"]
        {
            stdout(&mut site.command(line));
        }
        eventually("new logins for a new network", || logins().len() == 4);
        assert!(stub.reload("routes.rotate-via-every = '1s'"));
        eventually("new logins on schedule", || {
            assert_eq!(ask(stub.address, &name()), ANY);
            logins().len() >= 10
        });
        assert_eq!((bootstrap.seen().len(), proxy.metric("handshakes_total resumed")), (0, 0.0));
    });
}

#[test]
fn a_direct_key_fetch_and_an_encrypted_forwarder_go_through_it_too() {
    let (site, tor, router) = (Site::default(), MockTor::start(), dns::Fake::resolver());
    let target = site.target("");
    let (tls, address) = (site.pki.client("http/1.1"), target.address);
    let relay = web::Fake::new(&site.pki, move |mut request| {
        if request.method() != "POST" {
            return web::reply(405, "text/plain", "");
        }
        *request.uri_mut() = "/dns-query".parse().unwrap();
        web::pass_on(&tls, request, address)
    });
    let settings = format!(
        "via = 'socks5://{}'\nroutes.allow-direct-key-fetch = true\ntarget = [{}]\n\
         rule = [{{zone = 'lan', forward = '{}'}}, {{zone = 'www.z.test', forward = 'tls://target.test:{}'}}]",
        tor.address,
        endpoint("target.test", &target),
        router.address,
        target.dot.port()
    );
    let stub = site.stub(&[relay.address], &[], &settings);
    assert_eq!(ask(stub.address, "a.any.z.test"), ANY);
    assert_eq!(ask(stub.address, "www.z.test"), "NoError 192.0.2.1");
    assert_eq!(ask(stub.address, "nas.lan"), "NoError 192.0.2.7");
    for port in [address.port(), target.dot.port()] {
        assert_eq!(tor.users_of(&format!("target.test:{port}")).len(), 1);
    }
}

#[test]
fn what_cannot_go_through_the_first_hop_is_refused() {
    let site = Site::default();
    let (via, server) = (format!("socks5://{}", free_address()), free_address());
    let dot = format!("server = [{{url = 'tls://{server}'}}]");
    for (settings, cause) in [
        (dot.replace("tls:", "quic:"), "QUIC"),
        (
            format!("proxy = [{{url = 'h3://{server}'}}]\ntarget = [{{url = 'https://t.test'}}]"),
            "QUIC",
        ),
        (format!("{dot}\nrule = [{{zone = 'a.test', forward = 'quic://q.test'}}]"), "QUIC"),
        (format!("{dot}\nplain.fallback = true"), "plain.fallback"),
    ] {
        site.write("c.toml", format!("via = '{via}'\n{settings}"));
        let (status, _, error) =
            output(&mut site.command("oblique-client --config c.toml --check"));
        assert!(status != 0 && error.contains(cause), "{settings}: {error}");
    }
    let plain = dns::Fake::resolver();
    let line = format!("oblique query a.test --via {via} --server {}", plain.address);
    assert_has!(output(&mut site.command(&line)).2, "UDP");
    assert!(plain.seen().is_empty());
}
