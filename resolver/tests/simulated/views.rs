//! Views share one cache, and none gets another's filtered answer.

use oblique_resolver::{PolicyZoneSettings, Resolver, Settings, ViewSettings};
use oblique_wire::{Name, RecordType};

use crate::policy::HEAD;
use crate::reload::SUCCESSIONS;
use crate::world::{World, Zone, ask, assert_like, name, question, wait};

fn world() -> World {
    let shop = "www A 11.1.1.1\nv6 AAAA 2001:db8::6\nnas A 10.0.0.1\ncdn CNAME www.bad.com.\n\
                near A 11.6.6.9\nto-nas CNAME nas";
    World::new([
        Zone::signed("shop.com", shop),
        Zone::signed("bad.com", "* A 11.6.6.6"),
        Zone::unsigned("1.11.in-addr.arpa", "1.1 PTR www.shop.com."),
    ])
}

fn zone(world: &World, file: &str, rules: &str) -> Vec<PolicyZoneSettings> {
    let source = world.write(file, &format!("{HEAD}{rules}")).into();
    vec![PolicyZoneSettings { source, reason: Default::default() }]
}

fn views(world: &World) -> Vec<ViewSettings> {
    let named = |name: &str| ViewSettings { name: name.into(), ..Default::default() };
    let with = |file, rules| ViewSettings { policy_zones: zone(world, file, rules), ..named(file) };
    let dns64 = |prefix: &str| Some(prefix.parse().ok());
    vec![
        with("names", "www.bad.com CNAME .\nv6.shop.com CNAME *."),
        with("addresses", "24.0.6.6.11.rpz-ip CNAME .\nwww.bad.com CNAME rpz-passthru."),
        with("garden", "www.bad.com CNAME www.shop.com.\nnear.shop.com A 10.9.9.9"),
        ViewSettings { filter_rebinding: Some(true), ..named("rebinding") },
        ViewSettings { dns64: dns64("64:ff9b::/96"), ..named("nat64") },
        ViewSettings {
            dns64: dns64("2001:db8:64::/96"),
            ..with("both", "32.6.6.6.11.rpz-ip CNAME .")
        },
    ]
}

fn questions() -> Vec<String> {
    let hosts =
        ["www.shop", "v6.shop", "nas.shop", "to-nas.shop", "cdn.shop", "near.shop", "www.bad"];
    let forward =
        hosts.iter().flat_map(|host| ["A", "AAAA"].map(|rtype| format!("{host}.com {rtype}")));
    let reverse = Name::reverse_of("64:ff9b::b01:101".parse().unwrap());
    forward.chain([format!("{reverse} PTR")]).collect()
}

/// What each view says as the whole config of a resolver, with a cache that has nothing else.
async fn answers_alone(world: &World) -> Vec<Vec<String>> {
    let mut all = Vec::new();
    for view in views(world).into_iter().chain([ViewSettings::default()]) {
        let mut answers = Vec::new();
        for text in questions() {
            let alone = world.resolver_with(|settings| {
                settings.policy_zones = view.policy_zones.clone();
                settings.dns64 = view.dns64.flatten();
                settings.filter_rebinding = view.filter_rebinding == Some(true);
            });
            answers.push(ask(&alone, &text).await);
        }
        all.push(answers);
    }
    all
}

/// Every view asks each question, beginning with the view at `first`.
async fn assert_all(views: &[Resolver], expected: &[Vec<String>], first: usize) {
    for (index, text) in questions().iter().enumerate() {
        for place in (first..first + views.len()).map(|place| place % views.len()) {
            let view = &views[place];
            assert_eq!(
                ask(view, text).await,
                expected[place][index],
                "{}: {text}",
                view.view_name()
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_view_answers_as_if_it_were_alone_whoever_has_filled_the_cache() {
    let world = world();
    let expected = answers_alone(&world).await;
    for (place, answers) in expected.iter().enumerate() {
        assert!(!expected[..place].contains(answers), "each view must differ from the others");
    }
    let with_views = |settings: &mut Settings| settings.views = views(&world);
    for first in 0..expected.len() {
        let resolver = world.resolver_with(with_views);
        assert_all(&resolver.views(), &expected, first).await;
        world.take_log();
        assert_all(&resolver.views(), &expected, first).await;
        assert!(world.take_log().is_empty(), "nothing is looked up twice");

        // The entries are popular and near their end, so the first view refreshes them.
        wait(280.0).await;
        assert_all(&resolver.views(), &expected, first).await;
        wait(30.0).await;
        assert_all(&resolver.views(), &expected, first + 1).await;

        // After a reload or an upgrade, each view has another's place.
        for succeed in SUCCESSIONS {
            let next = succeed(
                &resolver,
                world.resolver_with(|settings| {
                    settings.views = views(&world).into_iter().rev().collect();
                }),
            );
            let mut views = next.views();
            views[..expected.len() - 1].reverse();
            assert_all(&views, &expected, first).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_answer_is_filtered_for_each_view_even_after_an_upgrade() {
    for succeed in SUCCESSIONS {
        let world = world();
        let old = world.resolver();
        ask(&old, "cdn.shop.com A").await;
        let views =
            succeed(&old, world.resolver_with(|settings| settings.views = views(&world))).views();
        for zone in ["shop.com", "bad.com"] {
            world.script(zone, |_, reply| reply.withhold());
        }
        wait(1000.0).await;
        assert_like!(ask(&views[0], "cdn.shop.com A").await, "NXDOMAIN CNAME [15 *names]");
        assert_like!(ask(&views[6], "cdn.shop.com A").await, "NOERROR *CNAME 11.6.6.6 [3 *]");
        assert_like!(ask(&views[5], "cdn.shop.com A").await, "NXDOMAIN CNAME [15 *both]");
    }
}

#[tokio::test(start_paused = true)]
async fn no_view_passes_what_the_default_view_or_a_command_blocks() {
    let world = world();
    let resolver = world.resolver_with(|settings| {
        settings.policy_zones = zone(&world, "court", "www.bad.com CNAME .");
        settings.views = views(&world);
    });
    for view in resolver.views() {
        assert_like!(ask(&view, "cdn.shop.com A").await, "NXDOMAIN CNAME [15 *court]");
        assert_eq!(ask(&view, "www.shop.com A").await, "NOERROR AD 11.1.1.1");
    }
    resolver.block(&name("shop.com")).unwrap();
    for view in resolver.views() {
        for text in ["www.shop.com A", "www.shop.com AAAA", "near.shop.com A"] {
            assert_like!(ask(&view, text).await, "NXDOMAIN [15 blocked by the operator]");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn dns64_remembers_for_thirty_seconds_that_a_server_ignores_aaaa() {
    let world = world();
    world.script("shop.com", |asked, reply| {
        if asked.qtype == RecordType::AAAA {
            reply.withhold();
        }
    });
    let views = world.resolver_with(|settings| settings.views = views(&world)).views();
    assert_eq!(ask(&views[4], "www.shop.com AAAA").await, "NOERROR 64:ff9b::b01:101");
    let at_once = |place: usize| views[place].resolve_now(&question("www.shop.com AAAA"), None);
    wait(25.0).await;
    assert_eq!(at_once(4).unwrap().addresses().count(), 1);
    assert!(at_once(6).is_none());
    wait(6.0).await;
    assert!(at_once(4).is_none());
}
