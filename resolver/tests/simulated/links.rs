//! Local data, policy, trust and staleness hold behind an alias as they do for the first name.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;
use oblique_resolver::{NetworkError, Resolver, Rule, RuleUpstream, Settings, Source, StepKind};
use oblique_wire::{Answer, ExtendedError, Question, RecordType};

use crate::forwarding::upstream;
use crate::policy::{HEAD, try_with_files};
use crate::world::{DAY, EPOCH, World, Zone, ask, assert_like, name, question, records, wait};

const STALE: &str = "[3 no fresh answer could be had]";
const WITHHELD: &str = "[17 a public name gave a private address]";

fn world() -> World {
    let shop = "www A 11.1.1.1\nwiki CNAME wiki.corp.com.\ngo CNAME www.pirate.com.\ncdn CNAME edge.plain.com.\n\
                home CNAME router.lan.\nself CNAME localhost.\nxn--bcher-kva A 11.1.1.2\n\
                hint HTTPS 1 . ipv4hint=11.1.1.1,192.168.1.1\nhint6 HTTPS 1 . ipv6hint=fd00::1\n\
                fine HTTPS 1 . port=8443 ipv4hint=11.1.1.1\n\
                four A 11.0.0.1\nfour A 11.0.0.2\nfour A 11.0.0.3\nfour A 11.0.0.4\nto-four CNAME four";
    World::new([
        Zone::signed("shop.com", shop),
        Zone::unsigned("corp.com", "wiki A 11.2.2.2"),
        Zone::unsigned("pirate.com", "* A 11.6.6.6"),
        Zone::unsigned("plain.com", "edge A 11.3.3.3"),
        Zone {
            validity: EPOCH - 9 * DAY..EPOCH - DAY,
            ..Zone::signed("expired.com", "www A 11.4.4.4")
        },
    ])
}

/// A rule whose forwarder has those zones, and is believed to have the first.
fn rule(world: &World, zones: &[(&str, &str)]) -> Rule {
    let file = |(apex, text): &(&str, &str)| {
        world.write(apex, &format!("$TTL 60\n{apex}. SOA a. b. 1 2 3 4 5\n{text}"))
    };
    let forwarder =
        world.resolver_with(|settings| settings.zones = zones.iter().map(file).collect());
    let upstream = RuleUpstream::Forward(upstream(forwarder));
    Rule { zone: name(zones[0].0), upstream, validate: None }
}

fn stub_rule(world: &World, zone: &str, servers_of: &str, validate: Option<bool>) -> Rule {
    let servers = world.servers(servers_of).into_iter().map(|address| SocketAddr::new(address, 53));
    Rule { zone: name(zone), upstream: RuleUpstream::Stub(servers.collect()), validate }
}

fn renumber(world: &World) {
    world.zone("plain.com", |zone| {
        zone.records.retain(|record| record.owner != name("edge.plain.com"));
        zone.add("edge A 11.3.3.4");
    });
}

#[tokio::test(start_paused = true)]
async fn a_rules_forwarder_is_believed_only_about_its_own_zone() {
    for (forwards, validate) in [(false, true), (true, true), (true, false)] {
        let world = world();
        let forged = [("corp.lan", "time CNAME www.shop.com."), ("shop.com", "www A 66.66.66.66")];
        let resolver = world.resolver_with(|settings| {
            settings.rules = vec![rule(&world, &forged)];
            settings.forward = forwards.then(|| upstream(world.resolver()) as _);
            settings.dnssec.validate = validate;
        });
        assert_eq!(ask(&resolver, "time.corp.lan A").await, "NOERROR CNAME 11.1.1.1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dname_above_a_rules_zone_is_not_passed_on() {
    let world = world();
    let rule =
        Rule { zone: name("www.corp.com"), ..rule(&world, &[("corp.com", "@ DNAME shop.com.")]) };
    let resolver = world.resolver_with(|settings| settings.rules = vec![rule]);
    assert_eq!(ask(&resolver, "www.corp.com A").await, "NOERROR CNAME 11.1.1.1");
}

#[tokio::test(start_paused = true)]
async fn an_alias_leads_into_local_zones_and_special_names() {
    for forwards in [false, true] {
        let world = world();
        let resolver = world.resolver_with(|settings| {
            settings.zones =
                vec![world.write("corp", "corp.com. SOA a. b. 1 2 3 4 5\nwiki A 10.0.0.5")];
            settings.forward = forwards.then(|| upstream(world.resolver()) as _);
            settings.dnssec.validate = !forwards;
        });
        assert_eq!(ask(&resolver, "wiki.shop.com A").await, "NOERROR CNAME 10.0.0.5");
        assert_eq!(ask(&resolver, "self.shop.com A").await, "NOERROR CNAME 127.0.0.1");
    }
}

#[tokio::test(start_paused = true)]
async fn policy_decides_an_alias_before_anybody_is_asked_about_it() {
    let world = world();
    world.script("pirate.com", |_, reply| reply.withhold());
    let resolver = try_with_files(&world, &[&format!("{HEAD}*.pirate.com A 11.9.9.9")]).unwrap();
    assert_eq!(
        ask(&resolver, "go.shop.com A").await,
        "NOERROR CNAME 11.9.9.9 [15 policy zone 0.rpz]"
    );
    assert!(world.take_log().iter().all(|asked| !asked.name.is_within(&name("pirate.com"))));

    let (_, steps) = resolver.trace(&question("go.shop.com A"), None).await;
    let decisions =
        steps.iter().filter(|step| matches!(step.kind, StepKind::Local | StepKind::Source));
    assert_like!(
        decisions.map(|step| format!("{}\n", step.text)).collect::<String>(),
        "go.shop.com. is resolved by recursion\nwww.pirate.com. is given local data by policy zone *0.rpz\n"
    );
}

#[tokio::test(start_paused = true)]
async fn a_later_policy_zone_cannot_pass_what_an_earlier_one_blocks() {
    let world = world();
    for (first, second) in [
        ("32.6.6.6.11.rpz-ip CNAME .", "www.pirate.com CNAME rpz-passthru."),
        ("www.pirate.com CNAME .", "go.shop.com CNAME rpz-passthru."),
        ("www.pirate.com CNAME .", "go.shop.com CNAME www.pirate.com."),
    ] {
        let [first, second] = [first, second].map(|rules| format!("{HEAD}{rules}"));
        let resolver = try_with_files(&world, &[&first, &second]).unwrap();
        assert_eq!(ask(&resolver, "go.shop.com A").await, "NXDOMAIN CNAME [15 policy zone 0.rpz]");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_rule_may_have_any_letters_and_sees_address_hints() {
    let world = world();
    let rules = format!("{HEAD}Bücher.shop.com CNAME .\n32.1.1.168.192.rpz-ip CNAME *.");
    let resolver = try_with_files(&world, &[&rules]).unwrap();
    assert_like!(ask(&resolver, "xn--bcher-kva.shop.com A").await, "NXDOMAIN [15 *]");
    assert_like!(ask(&resolver, "hint.shop.com HTTPS").await, "NOERROR [15 *]");
    let error = try_with_files(&world, &[&format!("{HEAD}b\\252cher.com CNAME .")]).err().unwrap();
    assert_like!(error.to_string(), "*0.rpz:4: `b\\252cher.com.` is not a domain name");
}

#[tokio::test(start_paused = true)]
async fn the_rebinding_filter_goes_by_the_name_asked_and_sees_hints() {
    let world = world();
    let resolver = world.resolver_with(|settings| {
        settings.rules = vec![rule(&world, &[("lan", "router A 192.168.1.1")])];
        settings.filter_rebinding = true;
    });
    for (text, expected) in [
        ("router.lan A", "NOERROR 192.168.1.1"),
        ("home.shop.com A", "NOERROR CNAME #"),
        ("self.shop.com A", "NOERROR CNAME #"),
        ("hint.shop.com HTTPS", "NOERROR #"),
        ("hint6.shop.com HTTPS", "NOERROR #"),
        ("fine.shop.com HTTPS", "NOERROR AD HTTPS"),
    ] {
        for _fresh_then_cached in 0..2 {
            assert_eq!(ask(&resolver, text).await, expected.replace('#', WITHHELD), "{text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_link_serves_clients_with_any_flags_but_never_hides_bogus_data() {
    let world = world();
    let resolver = world.resolver();
    ask(&resolver, "www.shop.com A").await;
    wait(400.0).await;
    world.script("shop.com", |_, reply| reply.withhold());
    assert_eq!(
        ask(&resolver, "www.shop.com A +do").await,
        format!("NOERROR AD 11.1.1.1 RRSIG {STALE}")
    );
    assert_eq!(resolver.resolve(&question("www.shop.com A +cd")).await.lifetime(), Some(30));

    wait(60.0).await;
    world.script("shop.com", |_, reply| reply.retain(|record| record.rtype != RecordType::RRSIG));
    assert_like!(ask(&resolver, "www.shop.com A").await, "SERVFAIL [10 *]");
    wait(60.0).await;
    world.script("shop.com", |_, reply| reply.withhold());
    assert_like!(ask(&resolver, "www.shop.com A").await, "SERVFAIL [22 *]");
}

#[tokio::test(start_paused = true)]
async fn a_stale_alias_leads_to_its_targets_new_address_even_after_a_reload() {
    for (is_target_cached, reloads) in [(true, false), (false, false), (true, true)] {
        let world = world();
        let mut resolver = world.resolver();
        assert_eq!(ask(&resolver, "cdn.shop.com A").await, "NOERROR CNAME 11.3.3.3");
        wait(400.0).await;
        renumber(&world);
        world.script("shop.com", |_, reply| reply.withhold());
        if is_target_cached {
            ask(&resolver, "edge.plain.com A").await;
            world.script("plain.com", |_, reply| reply.withhold());
        }
        if reloads {
            let old = std::mem::replace(&mut resolver, world.resolver());
            resolver.inherit(&old);
        }
        assert_eq!(
            ask(&resolver, "cdn.shop.com A +do").await.replace(" RRSIG", ""),
            format!("NOERROR CNAME 11.3.3.4 {STALE}")
        );
    }
}

/// A resolver that can be made to fail every DS query.
struct WithoutDs(Resolver, AtomicBool);

impl Source for WithoutDs {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        if question.qtype == RecordType::DS && self.1.load(Relaxed) {
            let error = ExtendedError::new(ExtendedError::NETWORK_ERROR, "no DS today");
            return Box::pin(std::future::ready(Err(error)));
        }
        self.0.lookup(question)
    }
}

#[tokio::test(start_paused = true)]
async fn a_ds_query_that_fails_is_an_outage() {
    let world = world();
    let forwarder = Arc::new(WithoutDs(world.resolver(), false.into()));
    let resolver = world.resolver_with(|settings| settings.forward = Some(forwarder.clone()));
    assert_eq!(ask(&resolver, "edge.plain.com A").await, "NOERROR 11.3.3.3");
    wait(400.0).await;
    forwarder.1.store(true, Relaxed);
    assert_eq!(ask(&resolver, "edge.plain.com A").await, format!("NOERROR 11.3.3.3 {STALE}"));
    assert_eq!(ask(&resolver, "new.plain.com A").await, "SERVFAIL [23 no DS today]");
}

#[tokio::test(start_paused = true)]
async fn the_addresses_of_a_cached_answer_rotate() {
    let resolver = world().resolver();
    for text in ["four.shop.com A", "to-four.shop.com A +do"] {
        let mut firsts = HashSet::new();
        for _ in 0..200 {
            let answer = resolver.resolve(&question(text)).await;
            assert_eq!(answer.addresses().collect::<HashSet<_>>().len(), 4);
            firsts.extend(answer.addresses().next());
        }
        assert_eq!(firsts.len(), 4, "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rules_zone_is_validated_if_its_parent_has_a_ds() {
    let world = world();
    for (zone, validate, expected) in [
        ("expired.com", None, "SERVFAIL [7 *]"),
        ("expired.com", Some(true), "SERVFAIL [7 *]"),
        ("expired.com", Some(false), "NOERROR 11.4.4.4"),
        ("shop.com", None, "NOERROR AD 11.1.1.1"),
        ("pirate.com", None, "NOERROR 11.6.6.6"),
    ] {
        let rule = stub_rule(&world, zone, zone, validate);
        let resolver = world.resolver_with(|settings| settings.rules = vec![rule]);
        assert_like!(ask(&resolver, &format!("www.{zone} A")).await, expected, (zone, validate));
    }
}

#[tokio::test(start_paused = true)]
async fn a_private_zone_works_without_the_internet_and_a_signed_one_stays_validated() {
    let world = world();
    let settings = |settings: &mut Settings| {
        let private = ["corp.lan", "lab.shop.com", "home.arpa"];
        settings.rules = private.map(|zone| rule(&world, &[(zone, "* A 10.0.0.7")])).into();
        settings.rules.push(stub_rule(&world, "shop.com", "shop.com", None));
    };
    let resolver = world.resolver_with(settings);
    for zone in ["corp.lan", "lab.shop.com", "home.arpa"] {
        assert_eq!(ask(&resolver, &format!("a.{zone} A")).await, "NOERROR 10.0.0.7");
    }
    assert!(world.take_log().iter().all(|asked| !asked.name.is_within(&name("arpa"))));

    wait(400.0).await;
    world.script(".", |_, reply| reply.withhold());
    world.script("com", |_, reply| reply.error = Some(NetworkError::Closed));
    assert_eq!(ask(&resolver, "b.corp.lan A").await, "NOERROR 10.0.0.7");
    assert_eq!(ask(&world.resolver_with(settings), "b.corp.lan A").await, "NOERROR 10.0.0.7");

    // Silencing the parent must not let an unsigned forgery in.
    wait(4000.0).await;
    world.script("shop.com", |_, reply| reply.answer = records("www.shop.com. A 66.66.66.66"));
    assert_like!(ask(&resolver, "www.shop.com A").await, "SERVFAIL *");
}

#[tokio::test(start_paused = true)]
async fn a_popular_answer_is_refreshed_before_it_expires() {
    let world = world();
    let resolver = world.resolver();
    for pause in [0.0, 1.0, 1.0, 280.0, 30.0] {
        wait(pause).await;
        assert!(pause == 0.0 || resolver.resolve_now(&question("cdn.shop.com A"), None).is_some());
        ask(&resolver, "cdn.shop.com A").await;
        renumber(&world);
    }
    assert_eq!(ask(&resolver, "cdn.shop.com A").await, "NOERROR CNAME 11.3.3.4");
}
