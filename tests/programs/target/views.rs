//! One target with several audiences.

use std::net::UdpSocket;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_testkit::dns::{self, Fake, Framed, Message, query, summary};
use oblique_testkit::{Daemon, Site, assert_has, free_address, output, web};

const HEAD: &str = "$TTL 60\n@ SOA localhost. root.localhost. 1 1h 1h 1w 60\n";
const FAMILY: &str = "name = 'family', clients = ['127.0.0.9', '::/0', '127.0.0.6/31'], \
                      server-names = 'Proxy.Test.', paths = '/family', policy-zones = 'adult.rpz'";
const BLOCKED: &str = "NXDomain policy zone adult.rpz";
const REAL: &str = "NoError 192.0.2.7";

fn site() -> (Site, Fake) {
    let site = Site::default();
    site.write(
        "adult.rpz",
        format!("{HEAD}*.adult.example CNAME .\nbanned.example CNAME rpz-passthru."),
    );
    site.write("court.rpz", format!("{HEAD}banned.example CNAME ."));
    (site, Fake::resolver())
}

fn settings(upstream: &Fake, views: &[&str]) -> String {
    format!("resolver.forward = '{}'\n{}", upstream.address, view_key(views))
}

fn view_key(views: &[&str]) -> String {
    let tables: Vec<_> = views.iter().map(|view| format!("{{{view}}}")).collect();
    format!("view = [{}]", tables.join(", "))
}

/// Returns whether `oblique query` finds `x.adult.example` blocked with those flags.
#[track_caller]
fn is_blocked(site: &Site, flags: &str) -> bool {
    let line = format!("oblique query x.adult.example --ca ca.pem {flags}");
    let (status, answer, error) = output(&mut site.command(&line));
    assert_eq!(status, 0, "{line}\n{answer}{error}");
    assert_ne!(answer.contains("NXDOMAIN"), answer.contains("192.0.2.7"), "{answer}");
    answer.contains("NXDOMAIN")
}

fn dot_from(host: u8, site: &Site, target: &Daemon) -> dns::Dot {
    dns::dot_over(dns::connect_from(host, target.dot), &site.pki.client("dot"))
}

#[test]
fn an_address_a_server_name_or_a_path_chooses_the_view_on_every_transport() {
    let ((site, upstream), plain) = (site(), free_address());
    let target =
        site.target(&format!("dns.listen = '{plain}'\n{}", settings(&upstream, &[FAMILY])));
    for (host, expected) in [(5, REAL), (6, BLOCKED), (7, BLOCKED), (8, REAL), (9, BLOCKED)] {
        assert_eq!(dot_from(host, &site, &target).ask("x.adult.example"), expected);
        assert_eq!(Framed(dns::connect_from(host, plain)).ask("x.adult.example"), expected);
        let (udp, mut reply) = (UdpSocket::bind(format!("127.0.0.{host}:0")).unwrap(), [0; 512]);
        udp.set_read_timeout(Some(std::time::Duration::from_secs(10))).unwrap();
        udp.send_to(&query("x.adult.example", "A").to_vec().unwrap(), plain).unwrap();
        let length = udp.recv(&mut reply).unwrap();
        assert_eq!(summary(&Message::from_vec(&reply[..length]).unwrap()), expected);
    }
    assert_eq!(target.metric("oblique_view_queries_total family blocked"), 9.0);
    assert_eq!(target.metric("oblique_view_queries_total default answered"), 6.0);

    let Daemon { address: https, dot, .. } = &target;
    for (scheme, address) in [("tls", dot), ("quic", dot), ("https", https), ("h3", https)] {
        assert!(is_blocked(&site, &format!("-s {scheme}://{address}#proxy.test")), "{scheme}");
        assert!(!is_blocked(&site, &format!("-s {scheme}://{address}#target.test")), "{scheme}");
    }
    for scheme in ["https", "h3"] {
        assert!(is_blocked(&site, &format!("-s {scheme}://{https}/family")), "{scheme}");
    }

    // The handshake is for `localhost`, as when a browser uses one connection for two names.
    let port = https.port();
    for protocol in ["h2", "http/1.1"] {
        let status_at = |host: &str, path: &str| {
            let mut request =
                web::get(&format!("https://{host}:{port}{path}?name=x.adult.example"));
            request.headers_mut().insert("host", format!("{host}:{port}").parse().unwrap());
            let reply = web::send(&site.pki.client(protocol), request);
            // A cache in front of the target cannot see the address that chose the view.
            assert!(
                reply.headers().get_all("cache-control").iter().any(|value| value == "private")
            );
            serde_json::from_slice::<serde_json::Value>(reply.body()).unwrap()["Status"].clone()
        };
        assert_eq!(status_at("localhost", "/resolve"), 0);
        assert_eq!(status_at("localhost", "/family"), 3);
        assert_eq!(status_at("PROXY.test.", "/resolve"), 3);
    }
    assert_eq!(upstream.seen().len(), 1, "the views share one cache");
    assert_eq!(target.metric("oblique_view_queries_total"), target.metric("oblique_queries_total"));
}

#[test]
fn an_oblivious_client_chooses_its_view_by_path_alone() {
    let (site, upstream) = site();
    // The proxy has this address, and uses this name.
    let first = "name = 'near', clients = '127.0.0.1', server-names = 'localhost', policy-zones = 'adult.rpz'";
    let target = site.target(&settings(&upstream, &[first, FAMILY]));
    let proxy = site.proxy(&[target.address], "");
    for mode in ["odoh", "ohttp"] {
        for (path, expected) in [("/dns-query", REAL), ("/family", BLOCKED)] {
            let table = format!("target = [{{url = '{}', mode = '{mode}'}}]", target.url(path));
            let stub = site.stub(&[proxy.address], &[target.address], &table);
            assert_eq!(dns::ask(stub.address, "x.adult.example"), expected, "{mode} {path}");
        }
    }
    assert_eq!(target.metric("oblique_view_queries_total near"), 0.0);
}

#[test]
fn a_machine_without_the_key_passes_the_view_on_to_its_holder() {
    let (site, upstream) = site();
    site.found_fleet();
    let [holder, outsider] =
        ["de", "us"].map(|machine| site.fleet_target(machine, &settings(&upstream, &[FAMILY])));
    let flags = |mode: &str, path: &str| format!("--mode {mode} --target {}", outsider.url(path));
    let ask =
        || {
            output(&mut site.command(&format!(
                "oblique query a.example --ca ca.pem {}",
                flags("odoh", "/family")
            )))
        };
    oblique_testkit::eventually("the holder", || ask().0 == 0);
    for mode in ["odoh", "ohttp"] {
        assert!(is_blocked(&site, &flags(mode, "/family")), "{mode}");
        assert!(!is_blocked(&site, &flags(mode, "/dns-query")), "{mode}");
    }
    assert_eq!(outsider.metric("oblique_queries_total"), 0.0);

    assert!(holder.reload("view = []"));
    assert_has!(ask().1, "REFUSED", "has no view at that path");
}

#[test]
fn a_view_has_the_default_views_zones_tokens_and_settings_unless_it_may_and_does_set_its_own() {
    let (site, upstream) = site();
    site.write("tokens", "secret");
    let second = "name = 'v4', clients = '127.0.0.0/24', dns64 = false, filter-rebinding = true";
    let target = site.target(&format!(
        "resolver.policy-zones = 'court.rpz'\nresolver.dns64 = '64:ff9b::/96'\ntokens = 'tokens'\n{}",
        settings(&upstream, &[FAMILY, second])
    ));
    let [mut family, mut v4] = [7, 8].map(|host| dot_from(host, &site, &target));
    for client in [&mut family, &mut v4] {
        assert_eq!(client.ask("banned.example"), "NXDomain policy zone court.rpz");
    }
    assert_eq!(family.ask("www.example"), REAL);
    assert_eq!(v4.ask("www.example"), "NoError a public name gave a private address");
    assert_eq!(summary(&family.send(&query("www.z.test", "AAAA"))), "NoError 64:ff9b::c000:201");
    assert_eq!(summary(&v4.send(&query("www.z.test", "AAAA"))), "NoError");
    let without_token = web::get(&target.url("/family?name=www.example"));
    assert_eq!(web::send(&site.pki.client("h2"), without_token).status(), 401);
}

#[test]
fn a_reload_adds_and_removes_a_view_for_open_connections_and_keeps_the_cache() {
    let (site, upstream) = site();
    let target = site.target(&settings(&upstream, &[]));
    let status_at_path = || {
        web::send(&site.pki.client("h2"), web::get(&target.url("/family?name=x.adult.example")))
            .status()
    };
    let mut open = dot_from(7, &site, &target);
    assert_eq!((open.ask("x.adult.example").as_str(), status_at_path().as_u16()), (REAL, 404));

    assert!(target.reload(&view_key(&[FAMILY])));
    assert_eq!((open.ask("x.adult.example").as_str(), status_at_path().as_u16()), (BLOCKED, 200));
    assert_has!(
        target.ctl("status"),
        "family: for 127.0.0.6/31, 127.0.0.9/32, ::/0, proxy.test, /family"
    );
    assert_has!(
        target.ctl("trace x.adult.example --view Family"),
        "view family",
        "adult.rpz",
        "NXDOMAIN"
    );
    assert_eq!(target.ctl_json("trace www.z.test")["view"], "default");
    assert_has!(target.try_ctl("trace a.example --view nobody").2, "family, default");

    assert!(target.reload("view = []"));
    assert_eq!((open.ask("x.adult.example").as_str(), status_at_path().as_u16()), (REAL, 404));
    assert_eq!(upstream.seen().len(), 1);
    assert!(!web::fetch(target.metrics, "/metrics").contains("oblique_view_queries_total{"));
}

#[test]
fn a_stub_or_a_forwarder_that_moves_to_another_path_keeps_no_answer_of_the_old_view() {
    let (site, upstream) = site();
    let [target, _proxy, stub] = site.chain([&settings(&upstream, &[FAMILY]), "", ""]);
    assert_eq!(dns::ask(stub.address, "x.adult.example"), REAL);
    assert!(stub.reload(&format!("target = [{{url = '{}'}}]", target.url("/family"))));
    assert_eq!(dns::ask(stub.address, "x.adult.example"), BLOCKED);

    let forward = |path| format!("resolver.forward = '{}'", target.url(path));
    let forwarder = site.target(&format!("resolver.ca = 'ca.pem'\n{}", forward("/dns-query")));
    assert_eq!(dot_from(1, &site, &forwarder).ask("x.adult.example"), REAL);
    assert!(forwarder.reload(&forward("/family")));
    assert_eq!(dot_from(1, &site, &forwarder).ask("x.adult.example"), BLOCKED);
}

#[test]
fn with_ech_the_inner_name_chooses_the_view() {
    let (site, upstream) = site();
    let target =
        site.target(&format!("ech.public-name = 'proxy.test'\n{}", settings(&upstream, &[FAMILY])));
    let ech = target.logged(" ech=");
    for (name, expected) in [("proxy.test", true), ("target.test", false)] {
        assert_eq!(
            is_blocked(&site, &format!("-s tls://{}#{name} --ech {ech}", target.dot)),
            expected
        );
    }
    assert_eq!(target.metric("oblique_ech_hellos_total accepted"), 2.0);
}

#[test]
fn stamps_and_discovery_records_keep_a_client_in_its_view() {
    let (site, upstream) = site();
    let by_path = "name = 'open', paths = '/open'";
    let target =
        site.target(&format!("name = 'localhost'\n{}", settings(&upstream, &[FAMILY, by_path])));

    // The second byte of a stamp holds its promises, of which 4 is "no filter".
    let stamps = |view: Option<&str>| -> Vec<String> {
        let is_its = |line: &&str| match view {
            Some(view) => line.contains(&format!("view=\"{view}\"")),
            None => line.contains("stamp=") && !line.contains("view="),
        };
        let describe = |line: &str| {
            let encoded = line.split("sdns://").nth(1).unwrap().split('"').next().unwrap();
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap();
            let has = |text: &str| String::from_utf8_lossy(&bytes).contains(text);
            let words = [
                ("named", has("proxy.test")),
                ("path", has("/family") || has("/open")),
                ("unfiltered", bytes[1] & 4 != 0),
            ];
            words
                .iter()
                .filter(|word| word.1)
                .fold(bytes[0].to_string(), |all, word| format!("{all} {}", word.0))
        };
        target.log().lines().filter(is_its).map(describe).collect()
    };
    // The kinds are 5 for ODoH, 2 for DoH, 3 for DoT and 4 for DoQ.
    assert_eq!(stamps(Some("family")), ["5 named path", "2 named path", "3 named", "4 named"]);
    assert_eq!(stamps(Some("open")), ["5 path unfiltered", "2 path"]);
    assert_eq!(stamps(None), ["5 unfiltered", "2", "3", "4"]);

    let records = |host, name| summary(&dot_from(host, &site, &target).send(&query(name, "SVCB")));
    let family = records(7, "_dns.resolver.arpa");
    assert_eq!(family.matches("proxy.test.").count(), 4, "{family}");
    assert_eq!(records(8, "_dns.proxy.test"), family);
    assert_eq!(records(8, "_dns.resolver.arpa").matches("localhost.").count(), 4);
    let post = web::post(
        &target.url("/open"),
        web::DNS,
        query("_dns.resolver.arpa", "SVCB").to_vec().unwrap(),
    );
    let open = web::send(&site.pki.client("h2"), post).into_body();
    assert_eq!(Message::from_vec(&open).unwrap().answers.len(), 2, "DoT and DoQ have no path");
    assert_has!(String::from_utf8_lossy(&open), "/open{?dns}");
}

#[test]
fn a_view_that_cannot_work_is_refused_and_so_are_over_256() {
    let site = Site::default();
    let many: Vec<_> =
        (0..257).map(|number| format!("name = 'v{number}', paths = '/v{number}'")).collect();
    let many: Vec<_> = many.iter().map(String::as_str).collect();
    let check = |views: &[&str]| {
        site.write("c.toml", format!("http.listen = '{}'\n{}", free_address(), view_key(views)));
        output(&mut site.command("oblique-target --config c.toml --check"))
    };
    assert_eq!(check(&many[1..]).0, 0);
    let cases: [(&[&str], &str); 11] = [
        (&many, "at most 256 views"),
        (&[many[0], many[0]], "view \"v0\": the name is given twice"),
        (&["paths = '/a'"], "missing key `name`"),
        (&["name = 'Default', paths = '/a'"], "the rest of the config"),
        (&["name = 'a b', paths = '/a'"], "letters, digits"),
        (&["name = 'a', dns64 = false"], "nothing chooses it"),
        (&["name = 'a', paths = 'family'"], "must start with a slash"),
        (&["name = 'a', paths = '/a{?dns}'"], "have no query"),
        (&["name = 'a', paths = '/.well-known/odohconfigs'"], "has another use"),
        (&["name = 'a', server-names = '*.dns.example'"], "no wildcard"),
        (&["name = 'a', paths = '/a', policy-zones = 'absent.rpz'"], "absent.rpz"),
    ];
    for (views, cause) in cases {
        let (status, _, error) = check(views);
        assert_eq!(status, 1, "{cause}");
        assert_has!(error, cause);
    }
}
