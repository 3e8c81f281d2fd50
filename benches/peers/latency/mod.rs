//! The time to an answer, in round trips of the link between a stub and its proxy.

mod link;
mod stubs;

use std::process::Command;
use std::time::{Duration, Instant};

use oblique_testkit::hierarchy::Hierarchy;
use oblique_testkit::web::{self, header};
use oblique_testkit::{Daemon, Site, dns, eventually, free_address, in_parallel, project, stdout};

use crate::{Scorecard, median};
use link::{FAR, Link};
use stubs::{PATIENCE, Program, Route, Stub};

/// The servers, and the link that leads to them.
struct Lab {
    site: Site,
    link: Link,
    route: Route,
    target: Daemon,
    /// Ours, and then the peer if it is installed.
    programs: Vec<Program>,
}

pub(crate) fn run(card: &mut Scorecard) {
    // It changes routes and mounts, which the other sections must not see.
    if std::env::var_os(IN_OWN_NAMESPACE).is_none() {
        let mut again = Command::new(project().join("tests/isolated"));
        again.arg(std::env::current_exe().unwrap()).arg("latency").env(IN_OWN_NAMESPACE, "1");
        return card.check(again.status().unwrap().success(), "every row above");
    }
    let site = Site::default();
    let _internet = Hierarchy::start(&site, 1);
    site.write("hosts", format!("127.0.0.1 localhost {TARGET}\n"));
    stdout(&mut site.command("mount --bind hosts /etc/hosts"));
    site.pki.issue("named", |params| {
        params.subject_alt_names.push(rcgen::SanType::DnsName(TARGET.try_into().unwrap()));
    });
    let bootstrap = dns::Fake::new(|seen| Some((0, seen.reply(FAR.octets(), 3600))));
    let (target, _proxy, route) = start_servers(&site, "", &bootstrap);
    let milliseconds = std::env::var(ROUND_TRIP).map_or(40, |text| text.parse().unwrap());
    let link = Link::new(&site, Duration::from_millis(milliseconds));
    let mut programs = vec![Program::Oblique];
    match site.command("dnscrypt-proxy -version").output() {
        Ok(printed) => {
            print!("beside dnscrypt-proxy {}", String::from_utf8_lossy(&printed.stdout));
            programs.push(Program::DnscryptProxy);
        }
        Err(_) => println!("dnscrypt-proxy: not measured, since it is not on the PATH"),
    }
    println!("round trips of {milliseconds} ms");

    let lab = Lab { site, link, route, target, programs };
    lab.starts(card);
    lab.broken_connections(card);
    lab.warm_and_idle(card, &bootstrap);
    lab.loss(card);
}

/// Returns a target, a proxy beside it, and the route through them.
fn start_servers(site: &Site, settings: &str, bootstrap: &dns::Fake) -> (Daemon, Daemon, Route) {
    let [target_port, proxy_port] = [(); 2].map(|()| free_address().port());
    let mut target = site.target(&format!(
        "doh.listen = '0.0.0.0:{target_port}'\ndoh3.listen =\n\
         tls.certificate = 'named.pem'\ntls.key = 'named.key'\n{}\n{settings}",
        Hierarchy::TARGET
    ));
    target.address.set_port(target_port);
    let name = format!("{TARGET}:{target_port}");
    let listen = format!("https.listen = '0.0.0.0:{proxy_port}'\nhttp3.listen =");
    let mut proxy = site.proxy(&[], &format!("{listen}\ntargets.allow = '{name}'"));
    proxy.address.set_port(proxy_port);
    (target, proxy, Route { proxy_port, target: name, bootstrap: bootstrap.address })
}

impl Lab {
    fn starts(&self, card: &mut Scorecard) {
        // This fills the target's cache and the proxy's copy, as other users would have.
        self.started(Program::Oblique, &self.route);
        let (mut first, mut again) = (Vec::new(), Vec::new());
        for &program in &self.programs {
            let pairs = (0..samples(program)).map(|_| {
                let mut stub = Stub::new(&self.site, program, &self.route);
                [(); 2].map(|()| {
                    let took = stub.start(&self.site, self.link.round_trip);
                    self.pause(5);
                    self.trips(took)
                })
            });
            let pairs: Vec<_> = pairs.collect();
            first.push(median(pairs.iter().map(|pair| pair[0]).collect()));
            again.push(median(pairs.iter().map(|pair| pair[1]).collect()));
        }
        self.report(card, "From the first start", &first, 7.0);
        self.report(card, "From a restart", &again, 5.0);
    }

    fn broken_connections(&self, card: &mut Scorecard) {
        let after = |event: &dyn Fn()| -> Vec<_> {
            let measure = |&program: &Program| {
                let stub = self.started(program, &self.route);
                let trips = (0..samples(program)).map(|_| {
                    self.pause(5);
                    event();
                    self.trips(stub.ask(1)[0])
                });
                median(trips.collect())
            };
            self.programs.iter().map(measure).collect()
        };
        let dropped = after(&|| self.link.forget_connections());
        self.report(card, "After a NAT has silently dropped the connection", &dropped, 8.0);
        let moved = after(&|| self.link.join_next_network(&self.site));
        self.report(card, "After a change of network", &moved, 5.0);
    }

    /// The rotation is measured while the other stubs lie idle.
    fn warm_and_idle(&self, card: &mut Scorecard, bootstrap: &dns::Fake) {
        let start = |&program: &Program| in_parallel(3, |_| self.started(program, &self.route));
        let stubs: Vec<_> = self.programs.iter().map(start).collect();
        let each = |rounds: usize| -> Vec<_> {
            let trips = |stubs: &Vec<Stub>| {
                let turns = stubs.iter().cycle().take(rounds * stubs.len());
                median(turns.map(|stub| self.trips(stub.ask(1)[0])).collect())
            };
            stubs.iter().map(trips).collect()
        };
        self.report(card, "Warm", &each(7), 1.1);
        let idle_until = Instant::now() + Duration::from_secs(45);
        let rotated = self.rotation(bootstrap);
        std::thread::sleep(idle_until.saturating_duration_since(Instant::now()));
        self.report(card, "After 45 s idle", &each(1), 1.1);
        self.report(card, "After an announced rotation of the key", &[rotated], 2.0);
    }

    /// Asks at the worst time: the proxy has the new key, and the stub has not read the copy since.
    fn rotation(&self, bootstrap: &dns::Fake) -> f64 {
        let schedule = "odoh.rotate-every = '14s'\nodoh.overlap = '10s'";
        let (target, proxy, route) = start_servers(&self.site, schedule, bootstrap);
        let tls = self.site.pki.client("h2");
        let list = || web::send(&tls, web::get(&target.url(KEY_LIST)));
        eventually("notice", || !header(&list(), "oblique-next-key").is_empty());
        let old = list().into_body();
        let stubs = [(); 3].map(|()| self.started(Program::Oblique, &route));
        assert_eq!(list().body(), &old, "the key has changed before the stubs were ready");
        eventually("the rotation", || list().body() != &old);
        let copy = format!("/proxy?targethost={}&targetpath={KEY_LIST}", route.target);
        let mut refresh = web::get(&proxy.url(&copy));
        refresh.headers_mut().insert("cache-control", "no-cache".parse().unwrap());
        assert_ne!(web::send(&tls, refresh).body(), &old);
        stubs.iter().map(|stub| self.trips(stub.ask(1)[0])).fold(0.0, f64::max)
    }

    /// A page needs all of its names, so the time is that of the last answer.
    fn loss(&self, card: &mut Scorecard) {
        let (mut p95, mut extra) = (Vec::new(), Vec::new());
        for &program in &self.programs {
            let stubs = in_parallel(4, |_| self.started(program, &self.route));
            let queries = || self.target.metric("oblique_queries_total");
            let (before, end) = (queries(), Instant::now() + self.link.round_trip * 750);
            self.link.set_loss(0.02);
            let bursts = in_parallel(stubs.len(), |index| {
                self.pause(3 * index as u32);
                let burst = |_| {
                    self.pause(10);
                    self.trips(stubs[index].ask(20)[19])
                };
                (0..100).take_while(|_| Instant::now() < end).map(burst).collect::<Vec<_>>()
            });
            self.link.set_loss(0.0);
            let mut bursts = bursts.concat();
            bursts.sort_by(f64::total_cmp);
            let [p50, p90, p99] = [50, 90, 99].map(|rank| bursts[bursts.len() * rank / 100]);
            println!(
                "        {} bursts: median {p50:.1}, p90 {p90:.1}, p99 {p99:.1}",
                bursts.len()
            );
            p95.push(bursts[bursts.len() * 95 / 100]);
            extra.push(100.0 * ((queries() - before) / (20 * bursts.len()) as f64 - 1.0));
        }
        self.report(card, "Twenty names at once with 2% loss, p95 of the last", &p95, 4.5);
        let line =
            format!("Queries that the target saw twice meanwhile: {:.1}% (under 5)", extra[0]);
        card.check(extra[0] < 5.0, line);
    }

    fn started(&self, program: Program, route: &Route) -> Stub {
        let mut stub = Stub::new(&self.site, program, route);
        assert!(stub.start(&self.site, self.link.round_trip) < PATIENCE, "it never answers");
        stub
    }

    fn pause(&self, round_trips: u32) {
        std::thread::sleep(self.link.round_trip * round_trips);
    }

    fn trips(&self, time: Duration) -> f64 {
        time.div_duration_f64(self.link.round_trip)
    }

    /// A figure includes the programs' own time, so it is rounded as finely as its goal is given.
    fn report(&self, card: &mut Scorecard, row: &str, figures: &[f64], goal: f64) {
        let peer = match figures.get(1) {
            Some(trips) if *trips >= self.trips(PATIENCE) => format!("over {trips:.0}"),
            Some(trips) => format!("{trips:.1}"),
            None => "not measured".into(),
        };
        let ours = figures[0];
        let is_met = ours < goal + if goal.fract() == 0.0 { 0.5 } else { 0.05 };
        card.check(is_met, format_args!("{row}: {ours:.1} (goal {goal}); dnscrypt-proxy {peer}"));
    }
}

/// The peer's times are long, and would take most of the run.
fn samples(program: Program) -> usize {
    if program == Program::Oblique { 5 } else { 1 }
}

/// An unsigned zone under a signed one, as most are.
const TARGET: &str = "odoh.unsigned.com";
const KEY_LIST: &str = "/.well-known/odohconfigs";
const ROUND_TRIP: &str = "OBLIQUE_ROUND_TRIP_MS";
const IN_OWN_NAMESPACE: &str = "OBLIQUE_OWN_NAMESPACE";
