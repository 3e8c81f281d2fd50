//! When a resolver counts as cut off.

use std::sync::Arc;

use oblique_resolver::{Resolver, WayOut};
use oblique_service::Status;

use crate::world::{World, Zone, question, wait};

struct Watched {
    world: World,
    resolver: Resolver,
    way_out: Arc<WayOut>,
}

impl Watched {
    fn new() -> Self {
        let world = World::new([Zone::unsigned("site.com", "* A 192.0.2.1")]);
        let (resolver, way_out) = (world.resolver(), Arc::new(WayOut::default()));
        let (current, watcher) = (resolver.clone(), way_out.clone());
        tokio::spawn(async move { watcher.keep_watching(|| current.clone()).await });
        Self { world, resolver, way_out }
    }

    fn ask(&self, text: String) {
        let (resolver, way_out) = (self.resolver.clone(), self.way_out.clone());
        tokio::spawn(async move {
            let question = question(&text);
            way_out.note(&resolver, &question, &resolver.resolve(&question).await);
        });
    }

    fn set_network(&self, is_up: bool) {
        for zone in [".", "com", "site.com"] {
            self.world.script(zone, move |_, reply| {
                if !is_up {
                    reply.withhold();
                }
            });
        }
    }

    async fn is_cut_after(&self, seconds: f64) -> bool {
        wait(seconds).await;
        let mut status = Status::default();
        self.way_out.report(&mut status);
        assert!(status.is_ready());
        !status.is_strictly_ready()
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_is_noticed_although_the_root_is_cached_and_ends_only_when_the_way_stays_open() {
    let watched = Watched::new();
    watched.ask("a.site.com A".into());
    assert!(!watched.is_cut_after(1.0).await);
    watched.world.take_log();
    assert!(!watched.is_cut_after(60.0).await);
    assert!(watched.world.take_log().is_empty(), "an idle resolver sends nothing");

    watched.set_network(false);
    watched.ask("b.site.com A".into());
    assert!(!watched.is_cut_after(7.0).await);
    assert!(watched.is_cut_after(7.0).await);
    for _ in 0..5 {
        watched.set_network(true);
        assert!(watched.is_cut_after(6.0).await);
        watched.set_network(false);
        assert!(watched.is_cut_after(4.5).await);
    }
    watched.set_network(true);
    assert!(!watched.is_cut_after(12.5).await);
}

#[tokio::test(start_paused = true)]
async fn no_choice_of_names_cuts_a_resolver_off() {
    let watched = Watched::new();
    watched.world.script("site.com", |_, reply| reply.withhold());
    // The root drops what the client has it asked, as it may under a flood.
    watched.world.script(".", |asked, reply| {
        if !asked.name.is_root() {
            reply.withhold();
        }
    });
    for number in 0..600 {
        watched.ask(format!("n{number}.site.com A"));
        watched.ask(format!("junk{number} A"));
        assert!(!watched.is_cut_after(0.1).await);
    }
    let log = watched.world.take_log_of(".");
    let probes = log.iter().filter(|asked| *asked == ". SOA").count();
    assert!((1..=7).contains(&probes), "{probes} probes in a minute");
}
