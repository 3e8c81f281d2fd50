//! Uncached, validated queries on a signed hierarchy, beside Unbound with its defaults.

use oblique_testkit::hierarchy::Hierarchy;
use oblique_testkit::{Process, Site, number, stdout};

use crate::{Scorecard, after, load_test, median, pin};

pub(crate) fn run(card: &mut Scorecard) {
    let site = Site::default();
    let hierarchy = Hierarchy::start(&site, 200);
    site.write(
        "names",
        hierarchy
            .questions(14_000, true)
            .iter()
            .map(|(name, rtype)| format!("{name} {rtype}\n"))
            .collect::<String>(),
    );
    let cpu_a_query = |server: &Process, address| {
        pin(&site, server);
        let before = server.cpu();
        let run =
            load_test(&site, &format!("run -s tls://{address} --ca ca.pem -d names -D -c 4 -q 40"));
        assert_eq!(
            number(&run, "/total/rcodes/NOERROR") + number(&run, "/total/rcodes/NXDOMAIN"),
            14_000.0
        );
        (server.cpu() - before) * 1e6 / 14_000.0
    };
    let rounds = [(); 3].map(|()| {
        let (target, unbound) = (
            site.target(&format!("{}\nservice.workers = 1", Hierarchy::TARGET)),
            hierarchy.unbound(&site),
        );
        let [ours, theirs] =
            [cpu_a_query(&target, target.dot), cpu_a_query(&unbound.process, unbound.dot)];
        let stats = stdout(
            &mut site
                .command(&format!("unbound-control -c unbound-{}.conf stats", unbound.dns.port())),
        );
        [
            ours,
            theirs,
            target.metric("iterative_queries_total"),
            after(&stats, "num.query.udpout=") + after(&stats, "num.query.tcpout="),
        ]
    });
    let [ours, theirs, sent, their_sent] =
        [0, 1, 2, 3].map(|index| median(rounds.map(|round| round[index]).into()));
    card.check(
        ours <= 1.2 * theirs,
        format_args!(
            "{ours:.0} µs a query, Unbound {theirs:.0}: {:.2} times (at most 1.2)",
            ours / theirs
        ),
    );
    card.check(
        sent <= 1.1 * their_sent,
        format_args!(
            "{sent} upstream queries, Unbound {their_sent}: {:.2} times (at most 1.1)",
            sent / their_sent
        ),
    );
}
