//! A reload or a restart keeps the cache, except for what the change of settings makes wrong.

use std::net::SocketAddr;
use std::time::Duration;

use oblique_resolver::{CacheHandover, PolicyZoneSettings, Resolver, Rule, RuleUpstream, Settings};
use oblique_service::Transferable;

use crate::world::{World, Zone, ask, name, question, wait};

const QUESTIONS: [&str; 6] = [
    "www.shop.com A",
    "www.shop.com AAAA",
    "nas.shop.com A",
    "cdn.shop.com A",
    "www.other.com A",
    "long.other.com A",
];

fn world() -> World {
    World::new([
        Zone::signed("shop.com", "www A 11.1.1.1\nnas A 10.0.0.1\ncdn CNAME www.other.com."),
        Zone::signed("other.com", "www A 11.2.2.2\nlong 9999 A 11.2.2.3\n* A 11.2.2.4")
            .with_servers(4),
    ])
}

fn reloaded(old: &Resolver, mut new: Resolver) -> Resolver {
    new.inherit(old);
    new
}

fn restarted(old: &Resolver, new: Resolver) -> Resolver {
    let handover = |resolver: &Resolver| {
        let resolver = resolver.clone();
        CacheHandover(move || resolver.clone())
    };
    let mut bytes = Vec::new();
    handover(old).export(&mut bytes).unwrap();
    handover(&new).import(&mut &bytes[..]).unwrap();
    new
}

pub(crate) type Succession = fn(&Resolver, Resolver) -> Resolver;
pub(crate) const SUCCESSIONS: [Succession; 2] = [reloaded, restarted];

/// The questions that are no longer cached once `before` has been replaced by `after`.
async fn dropped(
    world: &World,
    before: impl Fn(&mut Settings),
    after: impl Fn(&mut Settings),
) -> Vec<&'static str> {
    let mut outcomes = Vec::new();
    for succeed in SUCCESSIONS {
        let old = world.resolver_with(&before);
        for text in QUESTIONS {
            ask(&old, text).await;
        }
        let new = succeed(&old, world.resolver_with(&after));
        // What a policy zone says of the first name needs no cache.
        let is_dropped = |text: &&str| match new.resolve_now(&question(text), None) {
            Some(answer) => answer.error.is_some(),
            None => true,
        };
        outcomes.push(QUESTIONS.into_iter().filter(is_dropped).collect::<Vec<_>>());
    }
    assert_eq!(outcomes[0], outcomes[1], "a reload and a restart differ");
    outcomes.remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_change_drops_only_the_answers_that_it_makes_wrong() {
    const OTHER: &[&str] = &["cdn.shop.com A", "www.other.com A", "long.other.com A"];
    let world = world();
    let policy = |rules: &str| {
        let file = world
            .write(&format!("policy{}", rules.len()), &format!("@ SOA a. b. 1 2 3 4 5\n{rules}"));
        vec![PolicyZoneSettings { source: file.into(), reason: Default::default() }]
    };
    let servers: Vec<SocketAddr> =
        world.servers("other.com").into_iter().map(|address| (address, 53).into()).collect();
    let stub_rule = |count: usize| {
        vec![Rule {
            zone: name("other.com"),
            upstream: RuleUpstream::Stub(servers[..count].into()),
            validate: Some(true),
        }]
    };
    let local = world.write("local", "other.com. SOA a. b. 1 2 3 4 5\nwww NS elsewhere.");

    // Each change is tried both ways: switched on, and switched off.
    type Change<'a> = &'a dyn Fn(&mut Settings);
    let changes: [(Change<'_>, &[&str]); 10] = [
        (&|_| {}, &[]),
        (&|settings| settings.cache.max_bytes *= 2, &[]),
        (&|settings| settings.recursion.randomise_case = true, &[]),
        (&|settings| settings.dnssec.negative_anchors = vec![name("other.com")], OTHER),
        (&|settings| settings.rules = stub_rule(1), OTHER),
        (&|settings| settings.dnssec.validate = false, &QUESTIONS),
        (&|settings| settings.dns64 = "64:ff9b::/96".parse().ok(), &[]),
        (&|settings| settings.policy_zones = policy("www.other.com CNAME ."), &OTHER[..2]),
        (
            &|settings| settings.policy_zones = policy("8.0.0.0.10.rpz-ip CNAME *."),
            &["nas.shop.com A"],
        ),
        (&|settings| settings.filter_rebinding = true, &["nas.shop.com A"]),
    ];
    for (index, (change, expected)) in changes.into_iter().enumerate() {
        assert_eq!(dropped(&world, |_| {}, change).await, expected, "{index} on");
        assert_eq!(dropped(&world, change, |_| {}).await, expected, "{index} off");
    }
    let with_servers = |count| move |settings: &mut Settings| settings.rules = stub_rule(count);
    assert_eq!(dropped(&world, with_servers(1), with_servers(2)).await, [""; 0]);
    assert_eq!(dropped(&world, with_servers(2), with_servers(1)).await, OTHER);
    assert_eq!(
        dropped(&world, |_| {}, |settings| settings.zones = vec![local.clone()]).await,
        OTHER[..2]
    );
    let lower_ceiling =
        |settings: &mut Settings| settings.cache.max_ttl = Duration::from_secs(1000);
    assert_eq!(dropped(&world, |_| {}, lower_ceiling).await, ["long.other.com A"]);
}

#[tokio::test(start_paused = true)]
async fn ttls_delegations_keys_and_the_knowledge_of_servers_are_kept() {
    for succeed in SUCCESSIONS {
        let world = world();
        world.script("other.com", |asked, reply| {
            if asked.number > 1 {
                reply.withhold();
            }
        });
        let old = world.resolver();
        for number in 0..10 {
            ask(&old, &format!("n{number}.other.com A")).await;
        }
        ask(&old, "long.other.com A").await;
        wait(20.0).await;
        let new = succeed(&old, world.resolver());
        assert_eq!(
            new.resolve_now(&question("long.other.com A"), None).unwrap().lifetime(),
            Some(9979)
        );
        world.take_log();
        assert_eq!(ask(&new, "www.other.com A").await, "NOERROR AD 11.2.2.2");
        // Now and then a server that has never been asked gets its turn, but no other zone is asked.
        assert!(world.take_log().iter().all(|asked| asked.name == name("www.other.com")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_the_operators_temporary_settings_until_their_time() {
    let world = world();
    let old = world.resolver();
    old.add_negative_anchor(&name("shop.com"), Duration::from_secs(100)).unwrap();
    old.limit_misses(&name("other.com"), 0, Duration::from_secs(100)).unwrap();
    wait(50.0).await;
    let new = reloaded(&old, world.resolver());
    drop(old);
    assert_eq!(ask(&new, "www.shop.com A").await, "NOERROR 11.1.1.1");
    assert!(ask(&new, "www.other.com A").await.starts_with("REFUSED"));
    wait(50.0).await;
    assert_eq!(ask(&new, "www.shop.com A").await, "NOERROR AD 11.1.1.1");
    assert_eq!(ask(&new, "www.other.com A").await, "NOERROR AD 11.2.2.2");
}

#[tokio::test(start_paused = true)]
async fn a_lookup_under_the_old_settings_does_not_reach_the_new_cache() {
    let world = world();
    let old = world.resolver_with(|settings| settings.dnssec.validate = false);
    let reloading = async {
        wait(0.005).await;
        reloaded(&old, world.resolver())
    };
    let (unvalidated, new) = tokio::join!(ask(&old, "www.shop.com A"), reloading);
    assert_eq!(unvalidated, "NOERROR 11.1.1.1");
    assert_eq!(ask(&new, "www.shop.com A").await, "NOERROR AD 11.1.1.1");
}

#[tokio::test(start_paused = true)]
async fn a_handover_of_another_version_or_cut_short_is_an_error() {
    let world = world();
    let resolver = world.resolver();
    ask(&resolver, "www.shop.com A").await;
    let handover = CacheHandover(move || resolver.clone());
    let mut bytes = Vec::new();
    handover.export(&mut bytes).unwrap();
    for length in (0..bytes.len()).step_by(97) {
        assert!(handover.import(&mut &bytes[..length]).is_err());
    }
    bytes[8] = 99;
    assert_eq!(
        handover.import(&mut &bytes[..]).unwrap_err().to_string(),
        "its format is version 99, not 3"
    );
}
