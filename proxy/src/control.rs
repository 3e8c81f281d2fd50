//! The proxy's commands of `oblique ctl`.

use oblique_daemon::ctl::{Removed, Reply, Sample, TargetDenial, top_clients};
use oblique_server::Server;
use oblique_service::{Failure, Rule, Span, counted, how_long};
use serde::{Deserialize, Serialize};

use crate::targets::{DeniedHost, Oversight, TargetCount, Targets};

/// The proxy's commands. It resolves nothing, so its `top` knows no zones.
#[derive(clap::Subcommand, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Command {
    #[command(subcommand)]
    Top(Top),
}

#[derive(clap::Subcommand, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Top {
    Clients(Sample),
    Targets(Sample),
}

/// What the commands have ordered, as it is stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredRules {
    pub(crate) denied_targets: Vec<Rule<String>>,
}

impl Command {
    pub(crate) async fn execute(
        self,
        targets: &Targets,
        server: &Server,
    ) -> Result<Reply, Failure> {
        match self {
            Self::Top(Top::Clients(sample)) => top_clients(server, sample).await,
            Self::Top(Top::Targets(sample)) => top_targets(&targets.oversight, sample).await,
        }
    }
}

pub(crate) fn deny(targets: &Targets, denial: TargetDenial) -> Result<Reply, Failure> {
    let denied = &targets.oversight.denied;
    match denial {
        TargetDenial::Add(host, duration) => {
            let DeniedHost(host) = host.parse().map_err(Failure::new)?;
            let rule = Rule::lasting(host.clone(), (), duration.0);
            let most = Oversight::MAX_DENIED;
            let full =
                |_| Failure::new(format_args!("{most} targets are denied already; remove some"));
            denied.add([rule.clone()]).map_err(full)?;
            tracing::info!(host, %duration, "the operator has denied a target");
            Ok(Reply::new(
                format_args!("the target {host} is denied for {duration}"),
                Denial::of(&rule),
            ))
        }
        TargetDenial::Remove(host) => {
            let DeniedHost(host) = host.parse().map_err(Failure::new)?;
            let reason = match (denied.remove(&host), targets.denied.contains(&host)) {
                (true, _) => {
                    return Ok(Reply::new(format!("removed {host}"), Removed { removed: host }));
                }
                (_, true) => "is denied by the config; take it out of `targets.deny` and reload",
                _ => "is not on the list; see `oblique ctl deny list`",
            };
            Err(Failure::new(format_args!("{host} {reason}")))
        }
        TargetDenial::List => {
            let configured =
                targets.denied.iter().map(|host| Rule { key: host.clone(), value: (), end: None });
            let mut rules: Vec<_> = configured.chain(denied.list()).collect();
            rules.sort_by(|a, b| a.key.cmp(&b.key));
            let line = |rule: &Rule<String>| {
                format!("target {}  {}", rule.key, how_long(rule.time_left()))
            };
            let denials: Vec<_> = rules.iter().map(Denial::of).collect();
            Ok(Reply::list(rules.iter().map(line).collect(), "", denials))
        }
    }
}

async fn top_targets(oversight: &Oversight, sample: Sample) -> Result<Reply, Failure> {
    let duration = sample.duration()?;
    let sampling = oversight.sample(duration).await;
    let mut targets =
        sampling.ok_or_else(|| Failure::new("another sample of the targets is being taken"))?;
    let requests: u64 = targets.iter().map(|count| count.requests).sum();
    let mut text = format!(
        "{} for {} in {}\n",
        counted(requests, "request"),
        counted(targets.len(), "target"),
        Span(duration)
    );
    targets.truncate(sample.rows.into());

    let name = |count: &TargetCount| count.target.clone().unwrap_or("all others".into());
    let width = targets.iter().map(|count| name(count).len()).fold("target".len(), usize::max);
    let seconds = duration.as_secs_f64();
    text += &format!("{:width$}  requests/s  share  denied/s", "target");
    for count in &targets {
        text += &format!(
            "\n{:width$}  {:10.1}  {:4.0}%  {:8.1}",
            name(count),
            count.requests as f64 / seconds,
            100.0 * count.requests as f64 / requests as f64,
            count.denied as f64 / seconds,
        );
    }
    Ok(Reply::new(text, TopTargets { seconds, requests, targets }))
}

#[derive(Serialize)]
struct Denial<'a> {
    target: &'a str,
    /// In Unix seconds. One from the config has no end.
    expires: Option<u64>,
}

impl<'a> Denial<'a> {
    fn of(rule: &'a Rule<String>) -> Self {
        Self { target: &rule.key, expires: rule.end.map(|end| end.unix_time().as_secs()) }
    }
}

#[derive(Serialize)]
struct TopTargets {
    seconds: f64,
    requests: u64,
    targets: Vec<TargetCount>,
}
