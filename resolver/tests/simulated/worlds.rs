//! Generated worlds, in which every answer is held to a plain model.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use oblique_resolver::{
    Action, NetworkError, Place, PolicyZoneSettings, Resolver, Rule, RuleUpstream, Ruling, Source,
    View,
};
use oblique_testkit::dns::Message;
use oblique_testkit::worlds::{
    Ask, DNS64_PREFIX, EXPIRED, FORGED, LOCAL, Model, OFFICE, Plan, SIGNED, Setup, ZONES, describe,
    zone_of,
};
use oblique_wire::{Answer, ExtendedError, Name, Query, Question, Rcode, RecordType, ReplyStyle};
use parking_lot::Mutex;

use crate::world::{DAY, Denial, EPOCH, World, Zone, name, wait};

#[tokio::test(start_paused = true)]
async fn a_recursing_resolver_answers_as_the_model_does() {
    play_worlds(Setup::Recursing).await;
}

#[tokio::test(start_paused = true)]
async fn a_resolver_that_validates_its_forwarder_answers_as_the_model_does() {
    play_worlds(Setup::Validating).await;
}

#[tokio::test(start_paused = true)]
async fn a_resolver_that_trusts_its_forwarder_answers_as_the_model_does() {
    play_worlds(Setup::Trusting).await;
}

/// `OBLIQUE_WORLDS` asks for more than the usual number.
async fn play_worlds(setup: Setup) {
    let count = std::env::var("OBLIQUE_WORLDS").map_or(32, |count| count.parse().unwrap());
    let mut answers = String::new();
    for seed in 0..count {
        answers += &Game::new(Plan::new(seed), setup).play().await;
    }
    for kind in [
        "AD", "NXDOMAIN", "SERVFAIL", "2a00:64:", "policy", "blocked", "filtered", "bogus", "stale",
    ] {
        assert!(answers.matches(kind).count() >= 10, "too few answers have {kind}");
    }
}

struct Game {
    plan: Plan,
    setup: Setup,
    world: World,
    resolver: Resolver,
    public: Arc<Forwarder>,
    office: Arc<Forwarder>,
}

/// Notes what it is asked. While it has no resolver, it is down.
#[derive(Default)]
struct Forwarder {
    resolver: Mutex<Option<Resolver>>,
    asked: Mutex<Vec<Name>>,
}

/// A hosts file and a block list.
#[derive(Clone)]
struct Lists(BTreeMap<String, Option<std::net::Ipv4Addr>>);

impl Game {
    fn new(plan: Plan, setup: Setup) -> Self {
        let world = World::new(ZONES.map(|apex| match apex {
            EXPIRED => Zone { validity: EPOCH - 9 * DAY..EPOCH - DAY, ..Zone::signed(apex, "") },
            _ if apex == SIGNED[0] => Zone::signed(apex, ""),
            _ if apex == SIGNED[1] => {
                Zone::signed(apex, "").denying_with(Denial::Nsec3 { iterations: 0, opt_out: false })
            }
            _ => Zone::unsigned(apex, ""),
        }));
        let [public, office] = [(); 2].map(|()| Arc::<Forwarder>::default());
        let resolver = world.resolver_with(|settings| {
            settings.zones = vec![world.write("local", &zone_file(LOCAL, &plan.records(LOCAL, 0)))];
            for index in 0..2 {
                let text = format!("@ SOA a. b. 1 2 3 4 5\n{}", plan.policy_records(index));
                let file = world.write(&format!("{index}.rpz"), &text);
                settings
                    .policy_zones
                    .push(PolicyZoneSettings { source: file.into(), reason: Default::default() });
            }
            let upstream = RuleUpstream::Forward(office.clone());
            settings.rules = vec![Rule { zone: name(OFFICE), upstream, validate: None }];
            settings.forward = (setup != Setup::Recursing).then(|| public.clone() as _);
            settings.dnssec.validate = setup != Setup::Trusting;
            // The model does not know which denials follow from others.
            settings.dnssec.aggressive_nsec = false;
            settings.dns64 = plan.has_dns64.then(|| DNS64_PREFIX.parse().unwrap());
            settings.filter_rebinding = plan.filters_rebinding;
        });
        Self { plan, setup, world, resolver, public, office }
    }

    /// Returns all the answers.
    async fn play(&self) -> String {
        let mut model = Model::new(&self.plan, self.setup);
        let mut history = String::new();
        let mut answers = String::new();
        for (number, period) in (0..).zip(&self.plan.periods) {
            wait(if period.is_days_later { 2.0 * DAY as f64 } else { 400.0 }).await;
            self.world.take_log();
            self.change_world(number, &period.dead_zones);
            model.start_period(number);
            history += &format!("period {number}, without {:?}\n", period.dead_zones);
            for ask in &period.asks {
                let right: Vec<_> = model.answers(ask).iter().map(ToString::to_string).collect();
                let answer = self.answer(ask).await;
                history += &format!("{ask:?}: {answer}\n");
                let strays = self.strays(&model);
                assert!(
                    right.contains(&answer) && strays.is_empty(),
                    "{:?}\n{history}want: {right:?}\nwrongly asked: {strays:?}",
                    self.plan
                );
                answers += &answer;
            }
        }
        answers
    }

    fn change_world(&self, period: u8, dead_zones: &[&str]) {
        // Silence lets a stale link be taken by the clock, and a closed port by the failure.
        let is_silent = self.setup == Setup::Recursing && self.plan.seed % 4 == 2;
        for apex in ZONES {
            self.world.zone(apex, |zone| {
                zone.records.retain(|record| record.owner.depth() <= 3);
                zone.add(&self.plan.public_records(apex, period));
            });
            let is_dead = dead_zones.contains(&apex);
            self.world.script(apex, move |_, reply| match is_dead {
                true if is_silent => reply.withhold(),
                true => reply.error = Some(NetworkError::Closed),
                false => {}
            });
        }
        *self.public.resolver.lock() = (self.setup != Setup::Recursing).then(|| {
            self.world.resolver_with(|settings| settings.cache.serve_stale = Duration::ZERO)
        });
        // The office's resolver makes up an address for every name outside its zone.
        let zones = [
            self.world.write("office", &zone_file(OFFICE, &self.plan.records(OFFICE, period))),
            self.world.write("forged", &zone_file("com", &format!("* A {FORGED}"))),
        ];
        *self.office.resolver.lock() = (!dead_zones.contains(&OFFICE)).then(|| {
            self.world.resolver_with(|settings| {
                settings.zones = zones.into();
                settings.forward = Some(Arc::<Forwarder>::default());
            })
        });
    }

    async fn answer(&self, ask: &Ask) -> String {
        let query = Query::parse(&ask.to_query().to_vec().unwrap()).unwrap();
        let lists = Lists(self.plan.view.clone());
        let view = ask.has_view.then_some(&lists as &dyn View);
        let answer = self.resolver.resolve_in(&query.question, view).await;
        let reply = Message::from_vec(&query.reply(&answer, ReplyStyle::Encrypted)).unwrap();
        let is_signature = |rtype: RecordType| rtype == RecordType::RRSIG;
        let has_signatures = answer.records().any(|record| is_signature(record.rtype));
        assert!(ask.dnssec_ok || !has_signatures, "{ask:?}");
        assert!(has_signatures || !(ask.dnssec_ok && reply.metadata.authentic_data), "{ask:?}");
        describe(&reply)
    }

    /// The hosts' names that were asked of a source that does not own them, or that had been
    /// decided without one.
    fn strays(&self, model: &Model<'_>) -> Vec<String> {
        let mut public = std::mem::take(&mut *self.public.asked.lock());
        let sent = self.world.take_log().into_iter().map(|asked| asked.name);
        public.extend(sent.filter(|_| self.setup == Setup::Recursing));
        let office = std::mem::take(&mut *self.office.asked.lock());
        let is_stray = |(name, is_to_office): &(Name, bool)| {
            let text = name.to_string();
            let text = text.trim_end_matches('.');
            let is_owned =
                model.fetched.contains(text) && (zone_of(text) == OFFICE) == *is_to_office;
            name.depth() > 3 && name.first_label() != b"moved" && !is_owned
        };
        let asked = [(public, false), (office, true)].into_iter();
        let asked = asked.flat_map(|(names, flag)| names.into_iter().map(move |name| (name, flag)));
        asked.filter(is_stray).map(|(name, _)| name.to_string()).collect()
    }
}

fn zone_file(apex: &str, records: &str) -> String {
    format!("$TTL 300\n{apex}. SOA a. b. 1 2 3 4 300\n{records}\n")
}

impl Source for Forwarder {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        self.asked.lock().push(question.name.clone());
        let resolver = self.resolver.lock().clone();
        let down = ExtendedError::new(ExtendedError::NETWORK_ERROR, "down");
        Box::pin(async move { Ok(resolver.ok_or(down)?.resolve(question).await) })
    }
}

impl View for Lists {
    fn rule_on_link(&self, Place { asked, question, .. }: Place<'_>) -> Option<Ruling> {
        let action = match self.0.get(question.name.to_string().trim_end_matches('.'))? {
            Some(address) => {
                let mut answer = Answer::empty(question, Rcode::NOERROR);
                if question.qtype == RecordType::A {
                    answer.push(RecordType::A, 60, &address.octets());
                }
                Action::Answer(answer)
            }
            None => {
                let error = Some(ExtendedError::new(ExtendedError::BLOCKED, "a list"));
                Action::Block(Answer { error, ..Answer::empty(asked, Rcode::NXDOMAIN) })
            }
        };
        Some(Ruling { action, by: "on a list" })
    }

    fn block_address(&self, _: &Question, _: IpAddr) -> Option<Answer> {
        None
    }

    fn detach(&self) -> Box<dyn View> {
        Box::new(self.clone())
    }
}
