//! What remote holders and isolation cost.

use oblique_testkit::{
    Daemon, Relay, Site, eventually, free_address, number, program, sleep_ms, stdout,
};

use crate::{Scorecard, load_test, median, on_other_core, pin};

const COMMON: &str = "--ca ca.pem --domain any.z.test";
const ONE_WORKER: &str = "service.workers = 1";

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    site.found_fleet();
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
    let holder = site.fleet_target(
        "de",
        &format!("{ONE_WORKER}\nkeys.listen = '{address}'\nkeys.advertise = '{}'", link.address),
    );
    let outsider = site.fleet_target("us", ONE_WORKER);
    pin(site, &outsider);
    eventually("the holder to be measured", || {
        site.keys("preview --preset eu").contains("measured")
    });

    // The probe shares core 1 with the holder and the crowd, and must not wait for either.
    stdout(&mut site.command(&format!("taskset -apc 1 {}", holder.pid())));
    for thread in std::fs::read_dir(format!("/proc/{}/task", holder.pid())).unwrap() {
        stdout(site.command("renice -n 19 -p").arg(thread.unwrap().file_name()));
    }
    let local_p99 = |scheme| {
        let run = load_test(
            site,
            &format!("run -s {scheme}://{} {COMMON} -q 1 --think 1ms -l 9", outsider.dot),
        );
        number(&run, "/lanes/0/timings/later_query/p99_ms")
    };

    for (scheme, handshakes) in [("tls", 100), ("tls", 1000), ("quic", 100), ("quic", 1000)] {
        let crowd = format!(
            "nice -n 19 '{}' run -s {scheme}://{} {COMMON} --queries-per-connection 1 -c {handshakes} -l 8 --json",
            program("oblique-loadtest").get_program().display(),
            outsider.dot
        );
        let quiet = local_p99(scheme);
        let (loaded, (json, _)) = std::thread::scope(|scope| {
            let probe = scope.spawn(|| local_p99(scheme));
            sleep_ms(1000);
            let crowd = on_other_core(site, &crowd);
            (probe.join().unwrap(), crowd)
        });
        let figures = format!(
            "{scheme}: local p99 {quiet:.2} ms, and {loaded:.2} with {handshakes} handshakes in flight to a holder 175 ms away"
        );
        card.check(loaded - quiet < 2.0, format_args!("{figures} (under 2 more)"));
        let run = serde_json::from_str(&json).unwrap();
        let (rate, median) = (
            number(&run, "/total/answered") / number(&run, "/seconds"),
            number(&run, "/lanes/0/timings/full_handshake/p50_ms"),
        );
        println!(
            "        {rate:.0} remote signatures a second; the median handshake took {median:.0} ms"
        );
    }
}
