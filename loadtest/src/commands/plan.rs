//! `plan`: turns measurements and a number of subscribers into a number of servers.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use oblique_service::{Context, Failure, Size, printable};

use super::files::{self, Output, refuse_to_overwrite};
use super::flags::load_profile;
use super::flags::values::{count, positive, share, span};
use crate::plan::{ClientKind, Measurements, PlanError, Population, Scenario, plan};
use crate::results::{AnyResult, Profile};
use crate::transport::Mode;
use crate::workload::ClientProfile;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Results of `capacity`, or of `run` with --server-pid or --server-metrics
    #[arg(required = true)]
    results: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    demand: DemandArgs,
    #[command(flatten)]
    supply: SupplyArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The subscribers")]
struct DemandArgs {
    /// Fixed-line subscribers, such as 500k or 5M
    #[arg(long, default_value = "0", required_unless_present = "mobile", value_parser = count)]
    subscribers: u64,
    /// Mobile subscribers
    #[arg(long, default_value = "0", value_parser = count)]
    mobile: u64,
    /// Queries a second from each fixed line [default: the mean of a profile that has a busy hour, or 0.25]
    #[arg(long, value_parser = positive)]
    fixed_rate: Option<f64>,
    /// Queries a second from each mobile
    #[arg(long, default_value = "0.15", value_parser = positive)]
    mobile_rate: f64,
    /// How many times those rates come at the peak [default: as in a profile's busy hour, or 1]
    #[arg(long, value_name = "N", value_parser = positive)]
    peak_factor: Option<f64>,
    /// Shares of clients, as in firefox=50,stubby:doq=20,udp=30: a profile, a profile and its
    /// transport, or a transport whose clients never close [default: each measured transport]
    #[arg(long, value_delimiter = ',', value_name = "KIND=SHARE")]
    mix: Vec<String>,
    /// The share of handshakes that are resumed
    #[arg(long, default_value = "0%", value_parser = share)]
    resumed: f64,
    /// The share of queries that miss the cache [default: as measured]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    misses: Option<f64>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The servers")]
struct SupplyArgs {
    /// The idle timeout; with a list, the plan is for the first and shows the others beside it
    #[arg(long, default_value = "30s", value_delimiter = ',', value_parser = span)]
    idle_timeout: Vec<Duration>,
    /// Cores of one server to buy. Without it, `capacity` results stand for the server measured [default: 8]
    #[arg(long, value_parser = positive)]
    cores: Option<f64>,
    /// Memory of one server to buy
    #[arg(long, default_value = "16GiB")]
    memory: Size,
    /// The most connections that one server may hold
    #[arg(long, value_name = "N", value_parser = count)]
    max_connections: Option<u64>,
    /// The share of each server to leave unused at the peak
    #[arg(long, default_value = "30%", value_parser = share)]
    headroom: f64,
    /// Sites, which share the load equally
    #[arg(long, default_value = "1", value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    sites: u64,
    /// How many of the sites may be down at the peak
    #[arg(long, default_value = "0", value_name = "N")]
    spare_sites: u64,
    /// How many servers may be down at each site
    #[arg(long, default_value = "0", value_name = "N")]
    spare_servers: u64,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    refuse_to_overwrite(args.output.path(), &args.results)?;
    let mut measurements = Measurements::default();
    for path in &args.results {
        let file = printable(&path.display().to_string());
        match files::read_any(path)? {
            AnyResult::Capacity(capacity) => measurements.add_capacity(&file, capacity),
            AnyResult::Run(run) => measurements.add_run(&file, *run)?,
            _ => {
                return Err(
                    Failure::new("it is not the result of `run` or `capacity`").within(file)
                );
            }
        }
    }
    match plan(&args.scenario(&measurements)?, &measurements) {
        Ok(plan) => args.output.emit(&plan),
        Err(error @ PlanError::ServerTooSmall(_)) => Err(Failure::usage(error)),
        Err(error) => Err(error.into()),
    }
}

impl Args {
    fn scenario(&self, measurements: &Measurements) -> Result<Scenario, Failure> {
        let Self { demand, supply, .. } = self;
        let mix = demand.mix(measurements)?;
        let fixed_rate = demand.fixed_rate.or(as_logged(&mix, Profile::rate_a_client));
        let peak_factor = demand.peak_factor.or(as_logged(&mix, |log| log.busy_hour_factor));
        let mut populations = vec![
            Population {
                noun: "fixed line",
                count: demand.subscribers,
                rate: fixed_rate.unwrap_or(0.25),
            },
            Population { noun: "mobile", count: demand.mobile, rate: demand.mobile_rate },
        ];
        populations.retain(|people| people.count > 0);
        if populations.is_empty() {
            return Err(Failure::usage("give some --subscribers or --mobile"));
        }
        supply.check()?;
        Ok(Scenario {
            populations,
            peak_factor: peak_factor.unwrap_or(1.0),
            mix,
            resumed_share: demand.resumed,
            miss_share: demand.misses,
            idle_timeouts: supply.idle_timeout.iter().map(Duration::as_secs_f64).collect(),
            headroom: supply.headroom,
            cores: supply.cores,
            memory_bytes: supply.memory.0 as f64,
            max_connections: supply.max_connections,
            sites: supply.sites,
            spare_sites: supply.spare_sites,
            spare_servers: supply.spare_servers,
        })
    }
}

impl DemandArgs {
    fn mix(&self, measurements: &Measurements) -> Result<Vec<ClientKind>, Failure> {
        let mut mix = Vec::new();
        for entry in &self.mix {
            mix.push(client_kind(entry.trim()).context(format_args!("--mix {entry}"))?);
        }
        if mix.is_empty() {
            let never_closing = |mode| ClientKind { mode, profile: None, share: 1.0 };
            mix.extend(measurements.modes().into_iter().map(never_closing));
        }
        let total: f64 = mix.iter().map(|kind| kind.share).sum();
        if total == 0.0 {
            return Err(Failure::new("the results have no lanes"));
        }
        for kind in &mut mix {
            kind.share /= total;
        }
        Ok(mix)
    }
}

impl SupplyArgs {
    fn check(&self) -> Result<(), Failure> {
        if self.headroom >= 1.0 {
            return Err(Failure::usage("--headroom must be under 100%"));
        }
        if self.spare_sites >= self.sites {
            return Err(Failure::usage(
                "--sites must be more than --spare-sites, which it includes",
            ));
        }
        if self.max_connections == Some(0) {
            return Err(Failure::usage("--max-connections must be above zero"));
        }
        Ok(())
    }
}

/// Returns the mean of a figure, by their shares, over the mix's profiles that have a busy hour. A
/// shorter log may be from any time of day.
fn as_logged(mix: &[ClientKind], figure: impl Fn(&Profile) -> Option<f64>) -> Option<f64> {
    let (mut sum, mut shares) = (0.0, 0.0);
    for kind in mix {
        if let Some((_, ClientProfile::Logged(profile))) = &kind.profile
            && let Some(figure) = profile.busy_hour_factor.and(figure(profile))
        {
            sum += kind.share * figure;
            shares += kind.share;
        }
    }
    (shares > 0.0).then(|| sum / shares)
}

/// Reads `MODE`, `PROFILE` or `PROFILE:MODE`, with or without `=SHARE`.
fn client_kind(entry: &str) -> Result<ClientKind, Failure> {
    let (kind, share) = entry.rsplit_once('=').unwrap_or((entry, "1"));
    let share = positive(share.trim_end_matches('%')).map_err(Failure::usage)?;
    let as_mode = |text| Mode::from_str(text, true).ok();
    if let Some(mode) = as_mode(kind) {
        return Ok(ClientKind { mode, profile: None, share });
    }
    let (name, mode) = match kind.rsplit_once(':') {
        Some((name, mode)) if as_mode(mode).is_some() => (name, as_mode(mode)),
        _ => (kind, None),
    };
    let profile = load_profile(name)?;
    let mode = mode
        .or(profile.usual_mode())
        .ok_or_else(|| Failure::usage("say which transport, as in FILE:dot"))?;
    Ok(ClientKind { mode, profile: Some((printable(name), profile)), share })
}
