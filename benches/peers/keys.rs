//! What remote holders and isolation cost.

use oblique_testkit::{Daemon, Relay, Site, eventually, free_address, number, sleep_ms};

use crate::{Scorecard, load_test, median, pin};

const COMMON: &str = "--ca ca.pem --domain any.z.test";
const ONE_WORKER: &str = "service.workers = 1";

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    for command in [
        "init --min-sites 1",
        "issue de region=EU",
        "issue us region=NA",
        "generate odoh --kind odoh --preset eu",
        "import tls --file server.key --preset eu",
    ] {
        site.keys(command);
    }
    isolation(card, &site);
    remote_signing(card, &site);
}

/// Both of the isolated target's processes share one core.
fn isolation(card: &mut Scorecard, site: &Site) {
    let throughput = |target: Daemon| {
        pin(site, &target);
        let run = load_test(
            site,
            &format!("run -s {} -m odoh {COMMON} --presealed -c 4 -q 200 -l 3", target.address),
        );
        number(&run, "/total/answered") / number(&run, "/seconds")
    };
    let vault = site.key_process("de");
    pin(site, &vault);
    let isolated = format!("{ONE_WORKER}\nkeys.machine =\nkeys.socket = 'de.sock'");
    let rounds = [(); 3].map(|()| {
        [ONE_WORKER, &isolated].map(|settings| throughput(site.fleet_target("de", settings)))
    });
    let [together, apart] = [0, 1].map(|index| median(rounds.map(|round| round[index]).into()));
    let cost = 100.0 * (1.0 - apart / together);
    card.check(cost < 25.0, format_args!("ODoH: {together:.0} a second, {apart:.0} isolated: isolation costs {cost:.1}% (under 25%)"));
}

fn remote_signing(card: &mut Scorecard, site: &Site) {
    let address = free_address();
    let link = Relay::to(address);
    link.delay(87);
    let _holder = site.fleet_target(
        "de",
        &format!("{ONE_WORKER}\nkeys.listen = '{address}'\nkeys.advertise = '{}'", link.address),
    );
    let outsider = site.fleet_target("us", ONE_WORKER);
    pin(site, &outsider);
    eventually("the holder to be measured", || {
        site.keys("preview --preset eu").contains("measured")
    });

    // The probe's own first query waits for a handshake, so only its later ones count.
    let probe = |during: &(dyn Fn() + Sync)| {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                sleep_ms(1000);
                during();
            });
            let run = site.load_test(&format!(
                "run -s tls://{} {COMMON} -q 1 --think 1ms -l 8",
                outsider.dot
            ));
            number(&run, "/lanes/0/timings/later_query/p99_ms")
        })
    };
    let handshakes = |flags: &str| {
        load_test(
            site,
            &format!(
                "run -s tls://{} {COMMON} --queries-per-connection 1 -c 1000 {flags}",
                outsider.dot
            ),
        )
    };
    let quiet = probe(&|| {});
    // A thousand handshakes start within one round trip to the holder, three times over.
    let loaded = probe(&|| {
        (0..3).for_each(|_| {
            assert_eq!(number(&handshakes("-Q 6000 --queries 1000"), "/total/answered"), 1000.0)
        })
    });
    card.check(loaded - quiet < 2.0, format_args!("local p99: {quiet:.2} ms, {loaded:.2} with bursts of 1,000 handshakes on a holder 175 ms away (under 2 more)"));
    let sustained = handshakes("-l 5");
    println!(
        "        {:.0} remote signatures a second, with 1,000 handshakes in flight",
        number(&sustained, "/total/answered") / number(&sustained, "/seconds")
    );
}
