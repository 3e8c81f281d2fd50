//! Each syntax means what its authors mean by it.

use oblique_blocklist::{List, ListBuilder, Purpose, SkipReason, Subject, Verdict, decide};
use oblique_wire::RecordType;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn read(text: &str) -> (List, Vec<SkipReason>) {
    let mut builder = ListBuilder::new(Purpose::Rewrite, 0);
    let lines = (1..).zip(text.lines());
    let skipped = lines.filter_map(|(number, line)| builder.add_line(number, line.trim()).err());
    let skipped = skipped.collect();
    (builder.build(), skipped)
}

/// Reads a list in which every line must be understood.
fn list(text: &str) -> List {
    let (list, skipped) = read(text);
    assert_eq!(skipped, [], "{text}");
    list
}

fn verdict(lists: &[List], name: &str, qtype: RecordType) -> Option<Verdict> {
    let subject = Subject { name: &name.parse().unwrap(), qtype, address: None };
    decide(lists.iter(), subject).map(|decision| decision.verdict)
}

#[track_caller]
fn assert_blocks(text: &str, blocked: &str, resolved: &str) {
    let lists = [list(text)];
    let is_blocked = |name| verdict(&lists, name, RecordType::A) == Some(Verdict::Block);
    for name in blocked.split_whitespace() {
        assert!(is_blocked(name), "{text:?} should block {name}");
    }
    for name in resolved.split_whitespace() {
        assert!(!is_blocked(name), "{text:?} should not block {name}");
    }
}

#[test]
fn hosts_lines_name_hosts_exactly_and_bare_domains_take_their_subtree() {
    assert_blocks(
        "0.0.0.0 localhost A.test b.test # c.test",
        "a.test b.test",
        "x.a.test c.test localhost",
    );
    assert_blocks(
        "127.0.0.1\ta.test#c.test\n::1 ip6-localhost\n0.0.0.0 0.0.0.0",
        "a.test",
        "c.test",
    );
    assert_blocks("\"0.0.0.0\";\"a.test\"\nb.test,,\n,,", "a.test b.test", "test");
    for line in ["a.test", "A.test.", "*.a.test", ".a.test", "\"a.test\";", "a.test # why"] {
        assert_blocks(line, "a.test x.a.test", "xa.test test");
    }
    assert_blocks(
        "[Adblock Plus 2.0]\n! Title\nzip\nbücher.test",
        "a.zip xn--bcher-kva.test",
        "zip.test",
    );
}

#[test]
fn adguard_anchors_and_wildcards() {
    assert_blocks("||a.test^", "a.test x.a.test", "xa.test a.test.org");
    assert_blocks("|one.shop.com^", "one.shop.com", "x.one.shop.com");
    assert_blocks("://one.shop.com^", "one.shop.com", "x.one.shop.com");
    assert_blocks(
        "||pixel*.shop.com^",
        "pixel7.shop.com a.pixel.shop.com",
        "mypixel.shop.com shop.com",
    );
    assert_blocks("||*.actor^", "x.actor", "actor x.factor");
    assert_blocks("||ads.shop.com", "ads.shop.com x.ads.shop.com ads.shop.com.au", "bads.shop.com");
    assert_blocks("||t.delfi.", "t.delfi.lv", "delfi.lv");
    assert_blocks("-ads.test^\nample.org|", "my-ads.test example.org", "ads.test example.org.uk");
    assert_blocks("/^ad[0-9]+\\.[^.]+$/", "AD12.test", "ad.test ad1.x.test");
}

#[test]
fn adguard_exceptions_and_modifiers() {
    assert_blocks("||ads.shop.com^\n@@|ok.ads.shop.com^|", "x.ok.ads.shop.com", "ok.ads.shop.com");
    assert_blocks("||old.shop.com^\n||old.shop.com^$badfilter", "", "old.shop.com");
    assert_blocks(
        "||a*.test^$badfilter\n||a*.test^\n||b.test^\n|b.test^$badfilter",
        "b.test",
        "a1.test",
    );
    assert_blocks("||a.test^\n@@||a.test^\n@@||a.test^$badfilter", "a.test", "");
    assert_blocks("||a.test^$important\n@@||b.a.test^$important", "a.test", "b.a.test");
    assert_blocks("*$denyallow=com|net", "a.org", "a.com b.net .");

    let across =
        [list("||kid.com^$important\n||old.com^"), list("@@||kid.com^\n||old.com^$badfilter")];
    assert_eq!(verdict(&across, "kid.com", RecordType::A), Some(Verdict::Block));
    assert_eq!(verdict(&across, "old.com", RecordType::A), None);
}

#[test]
fn a_rule_for_some_types_leaves_the_name_in_existence() {
    for text in [
        "||a.test^$dnstype=aaaa|MX",
        "||*^$dnstype=~A",
        "^a\\.;querytype=AAAA,MX",
        "^a\\.;querytype=!A",
    ] {
        let lists = [list(text)];
        assert_eq!(verdict(&lists, "a.test", RecordType::AAAA), Some(Verdict::BlockType), "{text}");
        assert_eq!(verdict(&lists, "a.test", RecordType::A), None, "{text}");
    }
}

#[test]
fn dnscrypt_proxy_patterns_and_pihole_expressions() {
    assert_blocks("=a.test", "a.test", "x.a.test");
    assert_blocks("ads.*   # a prefix", "ads.shop.com", "x.ads.shop.com adsx.com");
    assert_blocks("*track*", "a.retracks.com", "trac.k");
    assert_blocks("ads[0-9]*\nb?.test", "ads1.test b1.test", "adsx.test b12.test");
    assert_blocks("[a-z0-9\\-_]*.a.test", "x.a.test", "a.test");
    assert_blocks("^ad[sx]?[0-9]*\\.", "ads.shop.com ad7.com", "adult.com x.ads.com");
    assert_blocks("(\\.|^)a\\.test$\n^x{2,3}\\.", "b.a.test xx.org", "ba.test x.org");
}

#[test]
fn response_policy_zones() {
    let records =
        "ads.shop.com CNAME .\n*.t.com 60 IN CNAME *. ; why\nok.t.com CNAME rpz-passthru.";
    for head in [
        "$TTL 300\n@ SOA localhost. root.localhost. 1 2 3 4 5\n  NS localhost.",
        "$ORIGIN rpz.test.\n@ IN SOA ns me (\n1 ; serial\n2\n3 4\n5 )\n@ IN NS ns.",
        "@ SOA ns me ( 1 2 3 4 5",
        "",
    ] {
        assert_blocks(
            &format!("{head}\n{records}"),
            "ads.shop.com x.t.com",
            "x.ads.shop.com t.com ok.t.com 2",
        );
    }
    let absolute =
        "rpz. 60 IN SOA ns. me. 1 2 3 4 5\na.com.rpz. CNAME .\n$ORIGIN org.rpz.\nb A 0.0.0.0";
    assert_blocks(absolute, "a.com b.org", "b");
}

#[test]
fn dnsmasq_and_unbound_lines() {
    for line in [
        "local=/ads.shop.com/",
        "server=/other.com/ads.shop.com/",
        "address=/ads.shop.com/#",
        "address=/.ads.shop.com/0.0.0.0 # why",
        "server:\nlocal-zone: \"ads.shop.com.\" always_nxdomain",
        "local-zone: \"ads.shop.com\" redirect\nlocal-data: \"ads.shop.com A 127.0.0.1\"",
    ] {
        assert_blocks(line, "ads.shop.com x.ads.shop.com", "shop.com");
    }
    assert_blocks("local=/a.test/\nserver=/ok.a.test/#", "a.test", "ok.a.test");
}

#[test]
fn a_real_address_is_an_answer_unless_the_name_is_blocked() {
    let addresses = ["192.0.2.120", "2001:db8::1"].map(|address| address.parse().unwrap());
    for text in [
        "192.0.2.120 s.test\n2001:db8::1 s.test",
        "|s.test^$dnsrewrite=192.0.2.120\n|s.test^$dnsrewrite=NOERROR;AAAA;2001:db8::1",
        "address=/s.test/192.0.2.120\naddress=/s.test/2001:db8::1",
        "s.test A 192.0.2.120\nlocal-data: 's.test. 60 IN AAAA 2001:db8::1'",
    ] {
        let answer = Some(Verdict::Answer(addresses.into()));
        assert_eq!(verdict(&[list(text)], "s.test", RecordType::A), answer, "{text}");
        assert_blocks(&format!("{text}\ns.test"), "s.test", "");
    }
}

#[test]
fn pi_holes_regular_expressions_are_read_without_an_anchor_too() {
    assert_blocks(".*casino.*", "casino.test www.mycasinos.test", "casa.test");
    for line in ["casino;querytype=AAAA", ".*casino.*;querytype=AAAA,HTTPS", ".*;querytype=!A"] {
        let of_type = |qtype| verdict(&[list(line)], "mycasino.test", qtype);
        assert_eq!(
            [RecordType::A, RecordType::AAAA].map(of_type),
            [None, Some(Verdict::BlockType)],
            "{line}"
        );
    }
}

#[test]
fn a_rewrite_may_be_an_alias_and_needs_a_trusted_list() {
    for text in [
        "||s.test^$dnsrewrite=safe.s.test",
        "||s.test^$dnsrewrite=NOERROR;CNAME;safe.s.test.",
        "*.s.test CNAME safe.s.test.",
    ] {
        let alias = Some(Verdict::Alias("safe.s.test".parse().unwrap()));
        assert_eq!(verdict(&[list(text)], "www.s.test", RecordType::A), alias, "{text}");
        assert_eq!(verdict(&[list(text)], "safe.s.test", RecordType::A), None, "{text}");
        let mut untrusted = ListBuilder::new(Purpose::Block, 0);
        assert_eq!(untrusted.add_line(1, text), Err(SkipReason::NotTrusted));
    }
}

#[test]
fn a_decision_gives_its_list_and_line_and_addresses_match_answers() {
    let lists = [list("a.test"), list("# ads\n\n@@b.test\n||192.0.2.9^\nc.test")];
    let place = |name: &str, address: Option<[u8; 4]>| {
        let address = address.map(Into::into);
        let subject = Subject { name: &name.parse().unwrap(), qtype: RecordType::A, address };
        decide(lists.iter(), subject)
            .map(|decision| (decision.verdict, decision.list, decision.line))
    };
    assert_eq!(place("b.test", None), Some((Verdict::Allow, 1, 3)));
    assert_eq!(place("x.c.test", None), Some((Verdict::Block, 1, 5)));
    assert_eq!(place("d.test", Some([192, 0, 2, 9])), Some((Verdict::Block, 1, 4)));
    assert_eq!(place("a.test", Some([192, 0, 2, 8])), None);
}

#[test]
fn a_line_that_cannot_be_honoured_says_why_and_blocks_nothing() {
    for (line, reason) in [
        ("||a.test^$third-party", "modifier"),
        ("||a.test^$client=kid", "modifier"),
        ("||a.test/path", "URLs"),
        ("https://a.test/", "URLs"),
        ("a.test##.banner", "URLs"),
        ("*", "every name"),
        (".", "every name"),
        ("a.test @work", "schedule"),
        ("ad.*track", "pattern or a regular expression"),
        (".*", "every name"),
        ("/^(?!b)/", "look-around"),
        ("||a.test^$dnstype=BOGUS", "record type"),
        ("a.test CNAME rpz-tcp-only.", "rewrite"),
        ("||a.test^$dnsrewrite=NOERROR;TXT;b.test", "rewrite"),
        ("||a.test^$dnsrewrite=SERVFAIL", "rewrite"),
        ("32.1.2.0.192.rpz-ip CNAME .", "trigger"),
        ("server=/a.test/192.0.2.1", "forwarding"),
        ("not a rule", "no syntax"),
        ("<html>", "no syntax"),
    ] {
        let (list, skipped) = read(line);
        assert!(
            skipped.len() == 1 && skipped[0].to_string().contains(reason),
            "{line}: {skipped:?}"
        );
        assert!(list.is_empty(), "{line}");
    }
}

#[test]
fn patterns_and_addresses_past_a_lists_limits_are_skipped() {
    assert_eq!(read("/(a{99}){99}/").1, [SkipReason::RegexTooLarge]);
    let patterns: String = (0..4098).map(|number| format!("/{}/\n", spelt(number))).collect();
    assert_eq!(read(&patterns).1, [SkipReason::TooManyPatterns, SkipReason::TooManyPatterns]);
    let host = |number: u32| format!("fd00::{number:x} n{}.test\n", number / 100);
    let (list, skipped) = read(&(1..=16_385).map(host).collect::<String>());
    assert_eq!(skipped.last(), Some(&SkipReason::TooManyEffects));
    let Some(Verdict::Answer(addresses)) = verdict(&[list], "n0.test", RecordType::AAAA) else {
        panic!("the name has addresses");
    };
    assert_eq!(addresses.len(), 64);
}

/// Three characters that differ from one another, and from those of any other number.
fn spelt(number: usize) -> String {
    let [a, b, c] = [number % 12, number / 12 % 12, number / 144];
    format!("{}{}{c}", char::from(b'a' + a as u8), char::from(b'm' + b as u8))
}

#[test]
fn patterns_and_modifiers_that_could_slow_a_query_are_skipped_and_the_rest_still_works() {
    let zones: String = (0..5000).map(|number| format!("z{number}.test|")).collect();
    let slow_lines =
        ["/(.?){150}[a-m].{9}#1/".to_owned(), format!("||test^$denyallow={zones}ok.test")];
    for (line, kept) in slow_lines.iter().zip([25..60, 20..30]) {
        let (list, skipped) = read(&(format!("{line}\n").repeat(64) + "||ads.example^\n"));
        assert!(kept.contains(&list.len()), "{}", list.len());
        assert!(skipped.iter().all(|reason| *reason == SkipReason::TooSlow));
        assert_eq!(verdict(&[list], "ads.example", RecordType::A), Some(Verdict::Block));
    }
    // Published lists have some hundreds like these.
    list(&(0..1200).map(|number| format!("||track{number}*.example.com^\n")).collect::<String>());
}

#[test]
fn one_name_has_at_most_128_rules_and_repeats_crowd_no_other_rule_out() {
    let (list, skipped) = read(&("||example^\n".repeat(5000) + "@@||example^"));
    assert_eq!((list.len(), skipped.len(), &skipped[0]), (66, 5000 - 65, &SkipReason::Crowded));
    assert_eq!(verdict(&[list], "a.example", RecordType::A), Some(Verdict::Allow));
    let hosts: String = (1..=200).map(|number| format!("fd00::{number:x} a.test\n")).collect();
    assert_eq!(read(&hosts).0.len(), 128);
}

#[test]
fn a_list_keeps_to_the_memory_that_it_is_given() {
    for line in ["n#.test", "10.0.0.1 n#.test", "||a.test^$denyallow=n#.test", "n#.test$badfilter"]
    {
        let mut builder = ListBuilder::new(Purpose::Rewrite, 0).within(10_000);
        let added = (1..1000)
            .map(|number| builder.add_line(number, &line.replace('#', &number.to_string())));
        assert_eq!(added.collect::<Vec<_>>().pop(), Some(Err(SkipReason::TooLarge)), "{line}");
        assert!((9000..=10_000).contains(&builder.build().bytes()), "{line}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(53), cases: 2000, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn no_line_blocks_a_name_that_it_does_not_spell(
        line in "([ab.*|@#é ,=;:\"]|0.0.0.0 |\\|\\||local=/| CNAME \\.){1,8}\\^?"
    ) {
        let lists = [read(&line).0];
        prop_assert_eq!(verdict(&lists, "x.zzz", RecordType::A), None);
        prop_assert_eq!(verdict(&lists, ".", RecordType::A), None);
    }
}
