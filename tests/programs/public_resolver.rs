//! What a public resolver needs: policy zones, DNS64, source addresses and a name for each machine.

use std::collections::HashSet;

use hickory_proto::rr::DNSClass;
use oblique_testkit::dns::{self, Fake, query, summary};
use oblique_testkit::{Site, assert_has, eventually, free_address, output};

const POLICY: &str = "$TTL 60\n@ SOA localhost. root.localhost. 1 1h 1h 1w 60\n";

fn check(site: &Site, settings: &str) -> String {
    site.write("c.toml", format!("http.listen = '{}'\n{settings}", free_address()));
    let (status, _, error) = output(&mut site.command("oblique-target --config c.toml --check"));
    assert_eq!(status, 1, "{settings}");
    error
}

#[test]
fn a_policy_zone_blocks_from_its_reload_on_and_a_bad_one_changes_nothing() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let [target, _proxy, stub] =
        site.chain([&format!("resolver.forward = '{}'", upstream.address), "", ""]);
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    for name in ["www.bad.example", "good.example"] {
        assert_eq!(open.ask(name), "NoError 192.0.2.7");
    }
    let first_stamp = target.logged("stamp=");

    site.write(
        "court.rpz",
        format!("{POLICY}*.bad.example CNAME .\nns.example.rpz-nsdname CNAME ."),
    );
    assert!(target.reload("resolver.policy-zones = [{file = 'court.rpz', reason = 'censored'}]"));
    let blocked = dns::send(stub.address, &query("www.bad.example", "A"));
    assert_eq!(summary(&blocked), "NXDomain policy zone court.rpz");
    assert_eq!(dns::option(&blocked, 15).unwrap()[..2], [0, 16]);
    assert_eq!(open.ask("good.example"), "NoError 192.0.2.7");
    assert_eq!(upstream.seen().len(), 2, "the rest of the cache is kept");
    assert_has!(target.log(), "court.rpz:4: an rpz-nsdname trigger is ignored");

    // The second byte of a stamp holds its promises, of which 4 is "no filter".
    let promises = |stamp: &str| {
        use base64::Engine;
        let encoded = stamp.trim_matches('"').trim_start_matches("sdns://");
        base64::engine::general_purpose::URL_SAFE_NO_PAD.decode(encoded).unwrap()[1]
    };
    assert_eq!(promises(&first_stamp) - promises(&target.logged("stamp=")), 4);

    // Until the good copy is on disk, the whole reload is refused, with the cause on stderr.
    site.write("court.rpz", format!("{POLICY}\nother.example CNAME"));
    let (status, stdout, stderr) = target.try_ctl("reload");
    assert_eq!(status, 1);
    assert_has!(stdout + &stderr, "court.rpz:4: bad CNAME data");
    assert_has!(open.ask("new.bad.example"), "NXDomain");
}

#[test]
fn dns64_serves_forwarded_and_local_names() {
    let site = Site::default();
    let upstream = Fake::resolver();
    let target = site.target(&format!(
        "resolver.forward = '{}'\nresolver.dns64 = '64:ff9b::/96'",
        upstream.address
    ));
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    assert_eq!(summary(&open.send(&query("www.example", "AAAA"))), "NoError 64:ff9b::c000:207");
    assert_eq!(summary(&open.send(&query("www.z.test", "AAAA"))), "NoError 64:ff9b::c000:201");
    assert_has!(check(&site, "resolver.dns64 = '64:ff9b::/90'"), "c.toml:2", "no DNS64 prefix");
}

#[test]
fn queries_leave_from_the_source_addresses() {
    let site = Site::default();
    let forwarder = Fake::resolver();
    let authority = Fake::new(|seen| {
        let mut reply = seen.reply([192, 0, 2, 7], 300);
        reply.metadata.authoritative = true;
        reply.metadata.truncation = !seen.is_tcp;
        Some((0, reply))
    });
    let target = site.target(&format!(
        "resolver.forward = '{}'\nresolver.rule = [{{zone = 'own', stub = '{}'}}]\nresolver.source-addresses = ['127.0.0.7', '127.0.0.8']",
        forwarder.address, authority.address
    ));
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    for number in 0..20 {
        assert_eq!(open.ask(&format!("n{number}.own")), "NoError 192.0.2.7");
    }
    assert_eq!(open.ask("www.example"), "NoError 192.0.2.7");
    let sources = |server: &Fake| {
        server.seen().iter().map(|seen| seen.from.ip().to_string()).collect::<HashSet<_>>()
    };
    assert_eq!(sources(&authority), ["127.0.0.7", "127.0.0.8"].map(String::from).into());
    assert_eq!(sources(&forwarder), ["127.0.0.7".to_owned()].into());
    assert_has!(
        check(&site, "resolver.source-addresses = '192.0.2.1'"),
        "cannot send from the source address 192.0.2.1"
    );
}

#[test]
fn nsid_and_id_server_name_the_machine_only_if_it_has_been_given_a_name() {
    let site = Site::default();
    let target = site.target("");
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    let with_nsid = dns::with_option(query("www.z.test", "A"), 3, &[]);
    let mut id_server = query("id.server", "TXT");
    id_server.queries[0].set_query_class(DNSClass::CH);
    assert_eq!(dns::option(&open.send(&with_nsid), 3), None);
    assert_has!(summary(&open.send(&id_server)), "Refused");

    assert!(target.reload("server-id = 'fra1'"));
    assert_eq!(dns::option(&open.send(&with_nsid), 3).unwrap(), b"fra1");
    assert_eq!(dns::option(&open.send(&query("www.z.test", "A")), 3), None);
    let reply = open.send(&id_server);
    assert_eq!(
        (summary(&reply).as_str(), reply.answers[0].dns_class),
        ("NoError fra1", DNSClass::CH)
    );
    assert_has!(check(&site, &format!("server-id = '{}'", "x".repeat(65))), "from 1 to 64 bytes");
}

#[test]
fn an_expired_answer_stands_in_and_is_counted() {
    let site = Site::default();
    let upstream = Fake::new(|seen| Some((0, seen.reply([192, 0, 2, 7], 1))));
    let target =
        site.target(&format!("resolver.forward = '{}'\ncache.prefetch = false", upstream.address));
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    assert_eq!(open.ask("www.example"), "NoError 192.0.2.7");
    drop(upstream);
    let open = std::cell::RefCell::new(open);
    eventually("a stale answer", || {
        open.borrow_mut().ask("www.example").contains("no fresh answer")
    });
    assert_eq!(target.metric("oblique_stale_answers_total"), 1.0);
}
