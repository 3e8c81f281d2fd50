//! The resolver beside Unbound, on a signed hierarchy.

mod worlds;

use std::net::SocketAddr;

use hickory_proto::rr::Record;
use oblique_testkit::dns::{self, Message, query, summary};
use oblique_testkit::hierarchy::{Hierarchy, sign};
use oblique_testkit::{Site, assert_has, in_parallel, number, output};

/// Each reply's rcode, AD bit and answer, asked over four connections.
fn replies(server: SocketAddr, questions: &[(String, &str)]) -> Vec<String> {
    let chunks: Vec<_> = questions.chunks(questions.len().div_ceil(4)).collect();
    let ask_chunk = |index: usize| {
        let mut connection = dns::tcp(server);
        let mut replies = Vec::new();
        for (turn, (name, rtype)) in chunks[index].iter().enumerate() {
            let asked = with_flags_of_turn(query(name, rtype), turn);
            replies.push(format!(
                "{name} {rtype} {turn}: {}",
                describe(&asked, &connection.send(&asked))
            ));
        }
        replies
    };
    in_parallel(chunks.len(), ask_chunk).concat()
}

/// The flags AD, DO and CD take turns.
fn with_flags_of_turn(mut query: Message, turn: usize) -> Message {
    query.metadata.authentic_data = turn.is_multiple_of(3);
    query.edns.as_mut().unwrap().set_dnssec_ok(turn % 3 == 1);
    query.metadata.checking_disabled = turn.is_multiple_of(31);
    query
}

fn describe(asked: &Message, reply: &Message) -> String {
    let line =
        |record: &Record| format!("{} {} {}", record.name, record.record_type(), record.data);
    let mut records: Vec<String> = reply.answers.iter().map(line).collect();
    records.sort();
    // Unbound sets AD on cached data even for CD; RFC 4035 allows either.
    let is_validated = reply.metadata.authentic_data && !asked.metadata.checking_disabled;
    format!("{} ad={is_validated} {records:?}", reply.metadata.response_code)
}

#[track_caller]
fn assert_same(ours: &[String], theirs: &[String]) {
    let differing: Vec<_> =
        ours.iter().zip(theirs).filter(|(ours, theirs)| ours != theirs).collect();
    let pair = |(ours, theirs): &(&String, &String)| format!("{ours:.150}\n{theirs:.150}\n\n");
    let examples: String = differing.iter().take(12).map(pair).collect();
    assert!(differing.is_empty(), "{} differ, ours first:\n{examples}", differing.len());
}

#[test]
fn ten_thousand_answers_equal_unbounds_cold_and_warm() {
    let site = Site::default();
    let hierarchy = Hierarchy::start(&site, 34);
    let unbound = hierarchy.unbound(&site);
    let questions = hierarchy.questions(10_000, false);
    let [_target, _proxy, stub] = site.chain([Hierarchy::TARGET, "", ""]);
    for _cold_then_warm in 0..2 {
        let expected = replies(unbound.dns, &questions);
        for kind in ["ad=true", "Server Failure", "Non-Existent"] {
            assert!(expected.iter().filter(|reply| reply.contains(kind)).count() > 500, "{kind}");
        }
        assert_same(&replies(stub.address, &questions), &expected);
    }
}

#[test]
fn a_validating_stub_agrees_too_even_when_its_target_does_not_validate() {
    let site = Site::default();
    let hierarchy = Hierarchy::start(&site, 4);
    let unbound = hierarchy.unbound(&site);
    let questions = hierarchy.questions(1196, false);
    let trusting = Hierarchy::TARGET.replace("validate =", "validate = false")
        + "\nrecursion.randomise-case = true";
    let [_target, _proxy, stub] =
        site.chain([&trusting, "", "dnssec.validate = true\ndnssec.trust-anchors = 'root.anchor'"]);
    assert_same(&replies(stub.address, &questions), &replies(unbound.dns, &questions));
}

#[test]
fn each_kind_of_bogus_has_its_extended_error_and_a_negative_anchor_excuses_it() {
    let site = Site::default();
    let _hierarchy = Hierarchy::start(&site, 2);
    let [strict, lenient] = ["", "dnssec.negative-anchors = 'expired.com'"]
        .map(|extra| site.target(&format!("{}\n{extra}", Hierarchy::TARGET)));
    let ask = |target: &oblique_testkit::Daemon, name| {
        dns::dot(target.dot, &site.pki.client("dot")).send(&query(name, "A"))
    };
    for (name, code) in
        [("h1.tampered.com", 6), ("h1.expired.com", 7), ("h1.future.org", 8), ("h1.rekeyed.org", 9)]
    {
        assert_eq!(dns::option(&ask(&strict, name), 15).unwrap()[..2], [0, code], "{name}");
    }
    assert_eq!(summary(&ask(&lenient, "h1.expired.com")), "NoError 192.0.2.1");

    let guarded = site.target(&Hierarchy::TARGET.replace("'127.53.0.0/16'", ""));
    assert_has!(summary(&ask(&guarded, "h1.rsa.com")), "ServFail");
    // Only the root, which the hints name, is asked.
    assert!(guarded.metric("iterative_queries_total") <= 3.0, "loopback glue was followed");
}

#[test]
fn validated_proofs_answer_other_names_unless_that_is_switched_off() {
    let site = Site::default();
    let _hierarchy = Hierarchy::start(&site, 2);
    for (setting, is_inferring) in [("", true), ("dnssec.aggressive-nsec = false", false)] {
        let target = site.target(&format!("{}\n{setting}", Hierarchy::TARGET));
        let ask = |name: &str| {
            summary(&dns::dot(target.dot, &site.pki.client("dot")).send(&query(name, "A")))
        };
        for (name, can_infer) in [
            ("missing#.ed.com", true),
            ("x#.wild.ed.com", true),
            ("a.missing#.optout.com", false),
            ("missing#.unsigned.com", false),
        ] {
            let first = ask(&name.replace('#', "1"));
            let sent = target.metric("iterative_queries_total");
            assert_eq!(ask(&name.replace('#', "2")), first);
            let is_silent = target.metric("iterative_queries_total") == sent;
            assert_eq!(is_silent, can_infer && is_inferring, "{name} {setting}");
        }
    }
}

#[test]
fn a_flood_under_a_dead_zone_costs_other_zones_nothing() {
    let site = Site::default();
    let dead = dns::Fake::new(|_| None);
    let _hierarchy = Hierarchy::start(&site, 2);
    // The defence would refuse most of the flood, and hide what its lookups cost.
    let target = site.target(&format!(
        "{}\ncache.flood-defence = false\nresolver.rule = [{{zone = 'dead.com', stub = '{}'}}]",
        Hierarchy::TARGET,
        dead.address
    ));
    let load = |flags| {
        site.load_test(&format!(
            "run -s tls://{} --ca ca.pem --hit-ratio 0 -l 8 -c 20 {flags}",
            target.dot
        ))
    };
    let runs = in_parallel(2, |index| {
        load(["--domain dead.com -Q 1000", "--domain wild.ed.com -Q 50"][index])
    });
    assert_eq!(number(&runs[0], "/total/rcodes/SERVFAIL"), 8000.0);
    assert_eq!(number(&runs[1], "/total/rcodes/NOERROR"), 400.0);
    assert!(dead.seen().len() < 2500, "{}", dead.seen().len());
}

#[test]
fn the_operator_traces_a_failure_to_its_signature_and_excuses_the_zone() {
    let site = Site::default();
    let _hierarchy = Hierarchy::start(&site, 10);
    let target = site.target(Hierarchy::TARGET);
    // This alias leads into expired.com.
    let ask = || dns::dot(target.dot, &site.pki.client("dot")).ask("far9.rsa.com");
    let cause = "zone expired.com.: the signature by key";
    assert_has!(ask(), cause, "expired at 2020-02-01T00:00:00Z");
    assert_has!(
        target.try_ctl("trace far9.rsa.com").1,
        "referral to rsa.com.",
        "far9.rsa.com. CNAME is signed",
        cause
    );

    let trace = "oblique query far9.rsa.com --trace --trust-anchor root.anchor";
    let over_dot = format!("-s tls://{} --ca ca.pem", target.dot);
    let obliviously = format!("--target {} --ca ca.pem", target.url("/dns-query"));
    for flags in ["--root-hints root.hints", &over_dot, &obliviously] {
        assert_has!(
            output(&mut site.command(&format!("{trace} {flags}"))).1,
            "far9.rsa.com. CNAME is signed",
            cause
        );
    }
    assert_eq!(target.metric("oblique_dnssec_validations_total{result=\"bogus\"}"), 1.0);
    target.ctl("nta add expired.com");
    assert_has!(ask(), "NoError", "192.0.2.9");
}

#[test]
fn a_root_zone_that_ldns_has_digested_stands_in_for_the_roots_servers() {
    let site = Site::default();
    let _hierarchy = Hierarchy::start(&site, 2);
    site.write("local.anchor", sign(&site, "root", &site.read("root.in"), "RSASHA256", "-z 1:1"));
    site.write("dead.hints", "ns. A 127.53.0.1");
    let settings = Hierarchy::TARGET
        .replace("root.anchor", "local.anchor")
        .replace("root.hints", "dead.hints");
    let target = site.target(&format!("{settings}\nrecursion.root-zone = 'root'"));
    let mut open = dns::dot(target.dot, &site.pki.client("dot"));
    assert_eq!(open.ask("h1.rsa.com"), "NoError 192.0.2.1");
    assert_eq!(open.ask("no-such-tld"), "NXDomain");
    assert_has!(target.ctl("status"), "local root    serial 1, until ");

    site.write("root", site.read("root").replace("127.53.", "127.66."));
    assert_has!(target.try_ctl("reload").2, "root: it does not match its ZONEMD record");
}
