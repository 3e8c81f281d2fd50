//! Recursion and its rules, with scripted servers as stub zones. The root is a closed port.

use hickory_proto::rr::rdata::NS;
use hickory_proto::rr::{RData, Record};
use oblique_testkit::dns::{self, Fake, Message, Seen, query, summary};
use oblique_testkit::{Daemon, Site, assert_has, free_address};

fn authoritative(seen: &Seen, address: [u8; 4]) -> Option<(u64, Message)> {
    let mut reply = seen.reply(address, 300);
    reply.metadata.authoritative = true;
    Some((0, reply))
}

fn target(site: &Site, rules: &str, settings: &str) -> Daemon {
    site.target(&format!(
        "resolver.forward =\nresolver.rule = [{{zone = '.', stub = '{}'}}, {rules}]\n{settings}",
        free_address()
    ))
}

fn ask(site: &Site, target: &Daemon, name: &str, rtype: &str) -> String {
    summary(&dns::dot(target.dot, &site.pki.client("dot")).send(&query(name, rtype)))
}

#[test]
fn servers_get_one_label_at_a_time_and_nothing_of_the_client() {
    let (site, server) = (Site::default(), Fake::new(|seen| authoritative(seen, [192, 0, 2, 7])));
    let target = target(
        &site,
        &format!("{{zone = 'example', stub = '{}'}}", server.address),
        "recursion.randomise-case = true",
    );
    let marked = dns::with_option(
        query("secretsecretsecretsecret.b.example", "A"),
        8,
        &[0, 1, 24, 0, 192, 0, 2],
    );
    assert_eq!(
        summary(&dns::dot(target.dot, &site.pki.client("dot")).send(&marked)),
        "NoError 192.0.2.7"
    );
    let seen = server.seen();
    assert_eq!(
        seen.iter().map(|seen| seen.name().to_lowercase()).collect::<Vec<_>>(),
        ["b.example.", "secretsecretsecretsecret.b.example."]
    );
    assert_ne!(seen[1].name(), seen[1].name().to_lowercase());
    let edns = seen[1].message.edns.as_ref().unwrap();
    assert!(
        edns.max_payload() == 1232
            && edns.options().as_ref().is_empty()
            && !seen[1].message.metadata.recursion_desired
    );
}

#[test]
fn a_zone_cannot_speak_for_another_or_send_us_chasing_without_end() {
    let (site, victim) = (Site::default(), Fake::new(|seen| authoritative(seen, [192, 0, 2, 7])));
    let evil = Fake::new(|seen| {
        let (mut reply, name) = (seen.reply([203, 0, 113, 66], 300), |text: &str| {
            text.parse::<hickory_proto::rr::Name>().unwrap()
        });
        reply.answers[..].iter_mut().for_each(|record| record.name = name("www.victim."));
        for index in 0..30 {
            reply.add_authority(Record::from_rdata(
                name("sub.evil."),
                300,
                RData::NS(NS(name(&format!("ns{index}.victim.")))),
            ));
        }
        Some((0, reply))
    });
    let rules = format!(
        "{{zone = 'evil', stub = '{}'}}, {{zone = 'victim', stub = '{}'}}",
        evil.address, victim.address
    );
    let target = target(&site, &rules, "");
    assert_has!(ask(&site, &target, "sub.evil", "A"), "ServFail");
    assert!(victim.seen().len() <= 8);
    assert_eq!(ask(&site, &target, "www.victim", "A"), "NoError 192.0.2.7");
}

#[test]
fn special_names_stay_here_unless_a_rule_takes_them() {
    let (site, router) = (Site::default(), Fake::resolver());
    let target =
        target(&site, &format!("{{zone = 'lan.home.arpa', forward = '{}'}}", router.address), "");
    for (name, rtype, expected) in [
        ("a.localhost", "A", "NoError 127.0.0.1"),
        ("1.0.0.127.in-addr.arpa", "PTR", "NoError localhost."),
        ("1.1.168.192.in-addr.arpa", "PTR", "NXDomain"),
        ("x.onion", "A", "NXDomain"),
        ("x.home.arpa", "A", "NXDomain"),
        ("printer.lan.home.arpa", "A", "NoError 192.0.2.7"),
    ] {
        assert_eq!(ask(&site, &target, name, rtype), expected);
    }
}

#[test]
fn any_is_minimal_rebinding_is_filtered_and_a_flush_forgets() {
    let site = Site::default();
    let upstream = Fake::new(|seen| {
        let mut reply = seen.reply([10, 0, 0, 1], 300);
        if u16::from(seen.message.queries[0].query_type()) == 255 {
            let both = [
                RData::A(std::net::Ipv4Addr::new(198, 41, 0, 4).into()),
                RData::NS(NS("ns.example.".parse().unwrap())),
            ];
            reply.add_answers(
                both.map(|data| Record::from_rdata(seen.name().parse().unwrap(), 300, data)),
            );
        }
        Some((0, reply))
    });
    let target = site.target(&format!("resolver.forward = '{}'\nresolver.filter-rebinding = true\nresolver.private-zones = 'corp'", upstream.address));
    assert_eq!(ask(&site, &target, "example", "ANY"), "NoError 198.41.0.4");
    assert_eq!(ask(&site, &target, "example", "A"), "NoError a public name gave a private address");
    for flushed in ["other", "CORP."] {
        assert_eq!(ask(&site, &target, "a.corp", "A"), "NoError 10.0.0.1");
        let mut admin = dns::tcp(target.metrics).0;
        std::io::Write::write_all(
            &mut admin,
            format!("POST /flush?name={flushed} HTTP/1.0\r\n\r\n").as_bytes(),
        )
        .unwrap();
        assert_has!(std::io::read_to_string(admin).unwrap(), "flushed");
    }
    assert_eq!(upstream.seen().len(), 3);
    ask(&site, &target, "a.corp", "A");
    assert_eq!(upstream.seen().len(), 4);
}
