//! Finds the CPU of a query, a set-up and a cache miss, at several loads.
//!
//! What a query costs depends on how busy the core is, and on what else the core does. So the costs
//! are solved from mixed loads on many connections, one with fewer set-ups than real clients bring
//! and one with more, which keep the core equally busy. The mixes, the loads and the transports all
//! take turns in short bursts, so that any drift in the machine's speed falls on all alike.

use std::time::Duration;

use super::mixed_load::{Mix, MixSender, Usage};
use super::probe::Probe;
use super::solve::{Purpose, solve};
use super::{Calibration, MeasureError, first_with_same_server};
use crate::engine::{self, socket_budget};
use crate::format::percent;
use crate::results::{Costs, CpuCosts, LoadLevel};
use crate::workload::{Endpoint, Workload};

/// Adds the CPU costs of each lane to `all_costs`.
pub(crate) fn measure_cpu(
    workload: &Workload,
    probe: &Probe,
    calibration: &Calibration,
    all_costs: &mut [Costs],
) -> Result<(), MeasureError> {
    let idle_cores = idle_cores(probe, calibration.time / 2)?;
    engine::block_on(async {
        let mut calibrators = Vec::new();
        for (index, lane) in workload.lanes.iter().enumerate() {
            if first_with_same_server(workload, index).is_none() {
                log_line!("{}: measuring the server's CPU", lane.endpoint.label());
                let sender = MixSender::new(probe, idle_cores, workload.stop.clone());
                let mut calibrator =
                    Calibrator::new(workload, &lane.endpoint, calibration, sender).await;
                calibrator.find_levels(calibration.rate).await?;
                calibrators.push((index, calibrator));
            }
        }
        for _ in 0..round_count(calibration) {
            for (_, calibrator) in &mut calibrators {
                calibrator.measure_each_level().await?;
            }
        }
        for (index, calibrator) in calibrators {
            all_costs[index].idle_cores = idle_cores;
            calibrator.write_costs(&mut all_costs[index]);
        }
        Ok::<_, MeasureError>(())
    })??;
    for index in 0..all_costs.len() {
        if let Some(first) = first_with_same_server(workload, index) {
            all_costs[index] = Costs { extra_queries: 0, ..all_costs[first].clone() };
        }
    }
    Ok(())
}

/// How many bursts of each mix are measured at each level.
fn round_count(calibration: &Calibration) -> u32 {
    calibration.time.div_duration_f64(BURST_TIME).ceil() as u32
}

fn idle_cores(probe: &Probe, time: Duration) -> Result<f64, MeasureError> {
    // The server is still closing the connections of the last load.
    std::thread::sleep(time / 2);
    let before = probe.sample()?;
    std::thread::sleep(time);
    Ok(probe.sample()?.cores_since(&before))
}

/// Measures one transport of one server.
struct Calibrator<'a> {
    workload: &'a Workload,
    burst_time: Duration,
    max_connections: u64,
    sender: MixSender<'a>,
    /// The first is for `FewSetups`.
    mixes: Vec<(Purpose, Mix)>,
    /// The loads that the server can take, from the lightest.
    levels: Vec<Level>,
    /// Why the next heavier load was given up.
    problem: Option<String>,
}

/// One load, with an entry in each list for each mix.
struct Level {
    goal: Goal,
    /// The queries a second of the next bursts.
    rates: Vec<f64>,
    /// What the bursts so far have taken.
    usages: Vec<Usage>,
}

impl<'a> Calibrator<'a> {
    async fn new(
        workload: &'a Workload,
        endpoint: &Endpoint,
        calibration: &Calibration,
        sender: MixSender<'a>,
    ) -> Self {
        let has_connections = endpoint.mode.has_connections();
        let mut mixes = Vec::new();
        for purpose in purposes(workload, endpoint) {
            let (setup_share, more_misses) = match purpose {
                Purpose::FewSetups => (FEW_SETUPS, 0.0),
                Purpose::ManySetups | Purpose::ManyResumedSetups => (MANY_SETUPS, 0.0),
                Purpose::MoreMisses(more) => (FEW_SETUPS, more),
            };
            let setup_share = if has_connections { setup_share } else { 0.0 };
            let names = workload.names.with_more_misses(more_misses);
            let resumes = purpose == Purpose::ManyResumedSetups;
            mixes.push((purpose, Mix::new(workload, endpoint, &names, setup_share, resumes).await));
        }
        let sockets = socket_budget(endpoint) / 2 / workload.lanes.len() as u64;
        Self {
            workload,
            burst_time: calibration.time / round_count(calibration),
            max_connections: calibration.connections.min(sockets).max(MIN_CONNECTIONS),
            sender,
            mixes,
            levels: Vec::new(),
            problem: None,
        }
    }

    /// Finds the rates of ever heavier loads, until the server can take no more.
    async fn find_levels(&mut self, only_rate: Option<f64>) -> Result<(), MeasureError> {
        let goals = match only_rate {
            Some(rate) => vec![Goal::Rate(rate)],
            None => BUSY_SHARES.map(Goal::BusyShare).into(),
        };
        let mut rates = vec![only_rate.unwrap_or(FIRST_RATE).min(FIRST_RATE); self.mixes.len()];
        for goal in goals {
            let mut level = Level { goal, rates, usages: Vec::new() };
            for _ in 0..WARM_UP_ROUNDS {
                if !self.run_round(&mut level).await? {
                    return Ok(());
                }
                level.usages.clear();
            }
            rates = level.rates.clone();
            self.levels.push(level);
        }
        Ok(())
    }

    /// Runs one round at each level. A level that fails is dropped, with all that are heavier.
    async fn measure_each_level(&mut self) -> Result<(), MeasureError> {
        for mut level in std::mem::take(&mut self.levels) {
            if !self.run_round(&mut level).await? {
                break;
            }
            self.levels.push(level);
        }
        Ok(())
    }

    /// Sends one burst of each mix, and returns whether the bursts show the cost of answering.
    async fn run_round(&mut self, level: &mut Level) -> Result<bool, MeasureError> {
        let connections = self.connections_for(&level.rates);
        self.sender.keep_open(&mut self.mixes[0].1, connections).await;
        level.usages.resize_with(self.mixes.len(), Usage::default);
        for (index, (_, mix)) in self.mixes.iter_mut().enumerate() {
            let usage = self.sender.send(mix, level.rates[index], self.burst_time).await?;
            level.usages[index].merge(&usage);
        }
        if let Some(problem) = self.problem_with(level) {
            self.problem = Some(problem);
            return Ok(false);
        }
        level.steer();
        Ok(true)
    }

    fn problem_with(&self, level: &Level) -> Option<String> {
        if self.workload.stop.is_cancelled() {
            return Some("the measurement was interrupted".into());
        }
        let mut tallies = level.usages.iter().map(|usage| &usage.tally);
        let failing = tallies.find(|tally| tally.loss() > Costs::MAX_LOSS)?;
        Some(format!(
            "{} of queries were lost ({})",
            percent(failing.loss()),
            failing.main_cause_of_loss()
        ))
    }

    /// Enough connections that each rests between its queries, as those of real clients do, but not
    /// for so long that a server would close it.
    fn connections_for(&self, rates: &[f64]) -> u64 {
        let turns =
            self.mixes.iter().zip(rates).map(|((_, mix), rate)| rate * (1.0 - mix.setup_share));
        let mean_rate = turns.sum::<f64>() / rates.len() as f64;
        ((mean_rate * REST_SECONDS) as u64).clamp(MIN_CONNECTIONS, self.max_connections)
    }

    fn write_costs(mut self, costs: &mut Costs) {
        for level in &self.levels {
            let purposes = self.mixes.iter().map(|(purpose, _)| *purpose);
            let cpu = solve(&purposes.zip(&level.usages).collect::<Vec<_>>());
            if !matches!(cpu.query_cpu_us, Some(CpuCosts::MIN_QUERY_US..)) {
                let problem =
                    "the process used next to no CPU under load; is it the one that serves?";
                self.problem = Some(problem.into());
                break;
            }
            // A level is no busier than the last if the generator could go no further.
            let busy_share = level.busy_share();
            if costs.by_load.last().is_none_or(|last| busy_share >= 1.1 * last.busy_share) {
                costs.by_load.push(LoadLevel { busy_share, cpu });
            }
        }
        costs.hit_ratio = self.workload.names.hit_ratio();
        costs.extra_queries += self.sender.sent;
        match costs.by_load.last() {
            Some(busiest) => {
                costs.cpu = busiest.cpu;
                let setup_and_query = costs.cpu.full_setup_cpu_us.zip(costs.cpu.query_cpu_us);
                costs.queries_per_setup = setup_and_query.map(|(setup, query)| setup / query);
            }
            None => costs.problem = self.problem,
        }
    }
}

impl Level {
    fn busy_share(&self) -> f64 {
        self.usages.iter().map(Usage::busy_share).sum::<f64>() / self.usages.len() as f64
    }

    /// Sets each mix's rate so that all keep the server equally busy.
    fn steer(&mut self) {
        let first = &self.usages[0];
        let mut busy_share = match self.goal {
            Goal::BusyShare(share) => share,
            Goal::Rate(rate) => first.busy_share() * rate / first.rate(),
        };
        // A generator that is too busy sends in batches, which are cheaper to serve.
        for usage in &self.usages {
            let generator_share = usage.generator_cpu_seconds / usage.seconds;
            busy_share = busy_share.min(usage.busy_share() * MAX_GENERATOR_SHARE / generator_share);
        }
        for (rate, usage) in self.rates.iter_mut().zip(&self.usages) {
            let factor = busy_share / usage.busy_share();
            // With no CPU to go by, the rate stays where it is.
            if busy_share > 0.0 && factor > 0.0 {
                *rate = (usage.rate() * factor.min(MAX_RATE_STEP)).max(MIN_RATE);
            }
        }
    }
}

/// The load at which a level is measured.
#[derive(Clone, Copy)]
enum Goal {
    BusyShare(f64),
    /// The queries a second of the mix with few set-ups.
    Rate(f64),
}

fn purposes(workload: &Workload, endpoint: &Endpoint) -> Vec<Purpose> {
    let mut purposes = vec![Purpose::FewSetups];
    if endpoint.mode.has_connections() {
        purposes.push(Purpose::ManySetups);
    }
    if endpoint.first_hop().scheme.is_encrypted() {
        purposes.push(Purpose::ManyResumedSetups);
    }
    // Misses reach the authoritative servers, so they are sent only if the user has asked for some.
    match workload.names.hit_ratio() {
        Some(..0.5) => purposes.push(Purpose::MoreMisses(-0.5)),
        Some(..1.0) => purposes.push(Purpose::MoreMisses(0.5)),
        _ => {}
    }
    purposes
}

/// How busy each core is kept. A plan takes the costs between the two levels nearest its own.
const BUSY_SHARES: [f64; 3] = [0.1, 0.3, 0.7];
/// The shares of queries that open a connection. Most real clients lie between the two.
const FEW_SETUPS: f64 = 0.05;
const MANY_SETUPS: f64 = 0.5;
const BURST_TIME: Duration = Duration::from_millis(250);
const WARM_UP_ROUNDS: u32 = 2;
const FIRST_RATE: f64 = 400.0;
const MIN_RATE: f64 = 40.0;
const MAX_RATE_STEP: f64 = 5.0;
const MAX_GENERATOR_SHARE: f64 = 0.8;
const MIN_CONNECTIONS: u64 = 16;
/// Some servers close a connection after two idle seconds.
const REST_SECONDS: f64 = 1.2;
