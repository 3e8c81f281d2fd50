//! Solves for a server's costs, from the CPU that several mixes of work have taken.

use super::mixed_load::Usage;
use crate::results::CpuCosts;

/// What sets one mix apart from the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Purpose {
    FewSetups,
    ManySetups,
    ManyResumedSetups,
    /// It has few set-ups, and this much more of its queries are misses. It may be negative.
    MoreMisses(f64),
}

/// Solves for the costs that explain each mix's CPU. The first mix is the one with few set-ups.
pub(super) fn solve(usages: &[(Purpose, &Usage)]) -> CpuCosts {
    let few = PerQuery::of(usages[0].1);
    let mut costs = CpuCosts { query_cpu_us: Some(few.cpu_us), ..CpuCosts::default() };
    for (purpose, usage) in &usages[1..] {
        let mix = PerQuery::of(usage);
        let explained = costs.query_cpu_us.unwrap_or(0.0)
            + mix.full_setups * costs.full_setup_cpu_us.unwrap_or(0.0);
        let unexplained = mix.cpu_us - explained;
        match purpose {
            Purpose::ManySetups => {
                let more_setups = mix.full_setups - few.full_setups;
                let setup = (mix.cpu_us - few.cpu_us) / more_setups;
                let query = few.cpu_us - few.full_setups * setup;
                // A server that closes every connection makes the two mixes alike.
                if more_setups > 0.1 && setup > 0.0 && query > 0.0 {
                    costs.query_cpu_us = Some(query);
                    costs.full_setup_cpu_us = Some(setup);
                }
            }
            Purpose::ManyResumedSetups
                if mix.resumed_setups > mix.full_setups && unexplained > 0.0 =>
            {
                costs.resumed_setup_cpu_us =
                    costs.full_setup_cpu_us.map(|_| unexplained / mix.resumed_setups);
            }
            Purpose::MoreMisses(more) => costs.miss_cpu_us = Some((unexplained / more).max(0.0)),
            Purpose::FewSetups | Purpose::ManyResumedSetups => {}
        }
    }
    costs
}

/// A mix's CPU and set-ups, each divided by its answers.
struct PerQuery {
    cpu_us: f64,
    full_setups: f64,
    resumed_setups: f64,
}

impl PerQuery {
    fn of(usage: &Usage) -> Self {
        let tally = &usage.tally;
        let answers = tally.answered.max(1) as f64;
        Self {
            cpu_us: usage.cpu_seconds * 1e6 / answers,
            // Plain TCP has set-ups but no handshakes.
            full_setups: (tally.connections - tally.resumed_handshakes) as f64 / answers,
            resumed_setups: tally.resumed_handshakes as f64 / answers,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Tally;

    /// What a server takes that spends 20 µs on a query, 300 on a set-up, 150 on a resumed one and
    /// 40 more on a miss.
    fn usage(full: u64, resumed: u64, more_misses: u64) -> Usage {
        let microseconds = 20 * 1000 + 300 * full + 150 * resumed + 40 * more_misses;
        let tally = Tally {
            answered: 1000,
            connections: full + resumed,
            resumed_handshakes: resumed,
            ..Tally::default()
        };
        Usage { cpu_seconds: microseconds as f64 / 1e6, tally, ..Usage::default() }
    }

    #[test]
    fn known_costs_are_recovered() {
        let costs = solve(&[
            (Purpose::FewSetups, &usage(70, 0, 0)),
            (Purpose::ManySetups, &usage(500, 0, 0)),
            (Purpose::ManyResumedSetups, &usage(30, 480, 0)),
            (Purpose::MoreMisses(0.5), &usage(50, 0, 500)),
        ]);
        let found = [
            costs.query_cpu_us,
            costs.full_setup_cpu_us,
            costs.resumed_setup_cpu_us,
            costs.miss_cpu_us,
        ];
        assert_eq!(found.map(|cost| cost.unwrap().round()), [20.0, 300.0, 150.0, 40.0]);
    }

    #[test]
    fn a_set_up_has_no_cost_of_its_own_if_every_query_needs_one() {
        let costs = solve(&[
            (Purpose::FewSetups, &usage(990, 0, 0)),
            (Purpose::ManySetups, &usage(1000, 0, 0)),
        ]);
        assert_eq!(costs.full_setup_cpu_us, None);
    }
}
