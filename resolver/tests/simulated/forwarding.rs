//! Forwarding to other resolvers, which here are resolvers in the same simulated world.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use oblique_resolver::{Resolver, Rule, RuleUpstream, Source};
use oblique_wire::{Answer, ExtendedError, Question};
use parking_lot::Mutex;

use crate::world::{DAY, Denial, EPOCH, World, Zone, ask, assert_like, name, wait};

/// A resolver that notes what it is asked.
pub(crate) struct Upstream {
    resolver: Resolver,
    pub(crate) asked: Mutex<Vec<String>>,
}

impl Source for Upstream {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        let flag = if question.checking_disabled { " +cd" } else { "" };
        self.asked.lock().push(format!("{} {}{flag}", question.name, question.qtype));
        Box::pin(async move { Ok(self.resolver.resolve(question).await) })
    }
}

pub(crate) fn upstream(resolver: Resolver) -> Arc<Upstream> {
    Arc::new(Upstream { resolver, asked: Mutex::default() })
}

fn world() -> World {
    let aliases =
        "wiki CNAME pc.corp.lan.\nstale CNAME www.expired.com.\nwild CNAME x.w.hashed.com.";
    let hashed = Zone::signed("hashed.com", "*.w A 192.0.2.3");
    World::new([
        Zone::signed(
            "shop.com",
            &format!("www A 11.1.1.1\nnas A 192.168.1.2\nto-nas CNAME nas\n{aliases}"),
        ),
        hashed.denying_with(Denial::Nsec3 { iterations: 0, opt_out: false }),
        Zone {
            validity: EPOCH - 9 * DAY..EPOCH - DAY,
            ..Zone::signed("expired.com", "www A 192.0.2.2")
        },
        Zone::unsigned("plain.com", "stale CNAME www.expired.com."),
    ])
}

/// A rule that sends `corp.lan` to a resolver of its own.
fn office_rule(world: &World) -> Rule {
    let zone = world.write("corp", "corp.lan. SOA a. b. 1 2 3 4 5\npc A 10.0.0.7");
    let office = upstream(world.resolver_with(|settings| settings.zones = vec![zone]));
    Rule { zone: name("corp.lan"), upstream: RuleUpstream::Forward(office), validate: None }
}

#[tokio::test(start_paused = true)]
async fn without_validation_a_question_is_forwarded_whole_and_once() {
    let world = world();
    let public = upstream(world.resolver());
    let stub = world.resolver_with(|settings| {
        settings.forward = Some(public.clone());
        settings.dnssec.validate = false;
        settings.filter_rebinding = true;
    });
    assert_eq!(ask(&stub, "www.shop.com A").await, "NOERROR AD 11.1.1.1");
    assert_like!(ask(&stub, "stale.shop.com A").await, "SERVFAIL [7 zone expired.com.: *]");
    assert_eq!(*public.asked.lock(), ["www.shop.com. A", "stale.shop.com. A"]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_applies_to_every_link_of_a_chain() {
    for validate in [false, true] {
        let world = world();
        let stub = world.resolver_with(|settings| {
            settings.forward = Some(upstream(world.resolver()));
            settings.rules = vec![office_rule(&world)];
            settings.dnssec.validate = validate;
        });
        assert_like!(ask(&stub, "wiki.shop.com A").await, "NOERROR CNAME 10.0.0.7", validate);
    }
}

#[tokio::test(start_paused = true)]
async fn the_rebinding_filter_keeps_the_aliases_and_withholds_the_address() {
    let world = world();
    let filtered = |private_zones: Vec<_>| {
        world.resolver_with(|settings| {
            settings.filter_rebinding = true;
            settings.private_zones = private_zones;
        })
    };
    assert_eq!(
        ask(&filtered(vec![name("nas.shop.com")]), "to-nas.shop.com A").await,
        "NOERROR CNAME [17 a public name gave a private address]"
    );
    assert_eq!(
        ask(&filtered(vec![name("to-nas.shop.com")]), "to-nas.shop.com A").await,
        "NOERROR AD CNAME 192.168.1.2"
    );
}

#[tokio::test(start_paused = true)]
async fn a_forwarders_answers_are_validated_link_by_link() {
    let world = world();
    let trusting = upstream(world.resolver_with(|settings| settings.dnssec.validate = false));
    let stub = world.resolver_with(|settings| settings.forward = Some(trusting.clone()));
    assert_eq!(ask(&stub, "wild.shop.com A").await, "NOERROR AD CNAME 192.0.2.3");
    assert_eq!(ask(&stub, "wild.shop.com MX").await, "NOERROR AD CNAME");
    assert_like!(ask(&stub, "stale.plain.com A").await, "SERVFAIL [7 zone expired.com.: *]");
    assert!(!trusting.asked.lock().iter().any(|asked| asked.starts_with("x.w.hashed.com")));
}

#[tokio::test(start_paused = true)]
async fn a_negative_anchor_reaches_the_forwarder_and_excuses_only_its_own_zone() {
    for validate in [false, true] {
        let world = world();
        let excusing = |zone| {
            world.resolver_with(|settings| {
                settings.forward = Some(upstream(world.resolver()));
                settings.dnssec.validate = validate;
                settings.dnssec.negative_anchors = vec![name(zone)];
            })
        };
        assert_like!(
            ask(&excusing("expired.com"), "www.expired.com A").await,
            "NOERROR 192.0.2.2",
            validate
        );
        assert_like!(
            ask(&excusing("shop.com"), "stale.shop.com A").await,
            "SERVFAIL [7 *]",
            validate
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_forwarder_cannot_have_keys_fetched_again_for_fifteen_minutes_or_their_signed_ttl() {
    struct WithoutTtls(Arc<Upstream>);

    impl Source for WithoutTtls {
        fn lookup<'a>(
            &'a self,
            question: &'a Question,
        ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
            Box::pin(async move {
                let mut answer = self.0.lookup(question).await?;
                answer.age(u32::MAX);
                Ok(answer)
            })
        }
    }

    let brief = Zone { delegation_ttl: 100, ..Zone::signed("brief.com", "www A 11.1.1.1") };
    let world = World::new([brief, Zone::unsigned("plain.com", "www A 11.1.1.2")]);
    let public = upstream(world.resolver());
    let forward = Arc::new(WithoutTtls(public.clone()));
    let stub = world.resolver_with(|settings| settings.forward = Some(forward));
    for _ in 0..50 {
        assert_eq!(ask(&stub, "www.brief.com A").await, "NOERROR AD 11.1.1.1");
        assert_eq!(ask(&stub, "www.plain.com A").await, "NOERROR 11.1.1.2");
        wait(21.0).await;
    }
    let count = |start| public.asked.lock().iter().filter(|asked| asked.starts_with(start)).count();
    assert_eq!([". DNSKEY", "com. DS", "brief.com. DS"].map(count), [2, 2, 10]);
    assert!(count("plain.com. DS") <= 17, "a proof of no DS lasts too");
}
