//! Carries the commands out, and words their replies.

use std::fmt::Display;
use std::time::Duration;

use oblique_daemon::ctl::{Removed, Reply, Sample, top_clients};
use oblique_resolver::{
    ControlError, MissLimit, NegativeAnchor, Resolver, Step, StepKind, View, Wildcard, ZoneCount,
};
use oblique_server::Server;
use oblique_service::{Context, Failure, Span, counted, how_long, unix_time};
use oblique_wire::{Answer, Header, Name, Question};
use serde::Serialize;

use crate::{Command, Flush, Limit, LimitAction, Nta, Top, Trace};

impl Command {
    /// Carries the command out.
    ///
    /// `trace` takes the way of a client's query: past `own_answer`, which has what the daemon says
    /// about itself, and through the resolver with `view`.
    pub async fn execute(
        self,
        resolver: &Resolver,
        server: &Server,
        view: Option<&dyn View>,
        own_answer: impl FnOnce(&Question) -> Option<Answer>,
    ) -> Result<Reply, Failure> {
        match self {
            Self::Top(Top::Clients(sample)) => top_clients(server, sample).await,
            Self::Top(Top::Targets(_)) => Err(Failure::new("only a proxy relays to targets")),
            Self::Top(Top::Zones(sample)) => top_zones(resolver, sample).await,
            Self::Trace(arguments) => trace(resolver, &arguments, view, own_answer).await,
            Self::Flush(arguments) => flush(resolver, &arguments),
            Self::Nta(arguments) => nta(resolver, arguments),
            Self::Limit(arguments) => limit(resolver, arguments),
        }
    }
}

async fn trace(
    resolver: &Resolver,
    trace: &Trace,
    view: Option<&dyn View>,
    own_answer: impl FnOnce(&Question) -> Option<Answer>,
) -> Result<Reply, Failure> {
    let question = Question::from_text(&trace.name, trace.rtype.as_deref())?;
    let views = resolver.views();
    let resolver = trace.view.as_deref().map_or(Ok(resolver), |name| view_called(name, &views))?;
    let view_name = (views.len() > 1).then(|| resolver.view_name());
    let (answer, steps) = match own_answer(&question) {
        Some(answer) => {
            let text = "the daemon answers this name by itself".to_owned();
            (answer, vec![Step { elapsed: Duration::ZERO, kind: StepKind::Local, text }])
        }
        None => resolver.trace(&question, view).await,
    };
    let is_validated = answer.header().has(Header::AD);
    let mut text: String = steps.iter().map(|step| format!("{step}\n")).collect();
    let place = view_name.map(|name| format!(" in view {name}")).unwrap_or_default();
    text += &format!("{} {}{place}: {}", question.name, question.qtype, answer.rcode());
    if is_validated {
        text += ", validated";
    }
    if let Some(error) = &answer.error {
        text += &format!(": {error}");
    }
    let json = Traced {
        name: &question.name,
        r#type: question.qtype.to_string(),
        view: view_name,
        steps,
        status: answer.rcode().to_string(),
        validated: is_validated,
        extended_error: answer.error.as_ref().map(|e| TracedError { code: e.code, text: &e.text }),
    };
    Ok(Reply { is_success: answer.rcode().is_conclusive(), ..Reply::new(text, json) })
}

fn view_called<'a>(name: &str, views: &'a [Resolver]) -> Result<&'a Resolver, Failure> {
    views.iter().find(|view| view.view_name().eq_ignore_ascii_case(name)).ok_or_else(|| {
        let names = views.iter().map(Resolver::view_name).collect::<Vec<_>>().join(", ");
        Failure::new(format_args!("there is no view {name:?}; the views are: {names}"))
    })
}

fn flush(resolver: &Resolver, flush: &Flush) -> Result<Reply, Failure> {
    let name = flush.name.trim().parse()?;
    Wildcard::refuse(&name).map_err(|error| Failure::new(format_args!("{error}, with --zone")))?;
    let removed = resolver.flush(&oblique_resolver::Flush {
        name,
        subtree: flush.zone,
        failures_only: flush.failures,
    });
    let entries = if removed == 1 { "entry" } else { "entries" };
    Ok(Reply::new(format_args!("flushed {removed} {entries}"), Flushed { flushed: removed }))
}

fn nta(resolver: &Resolver, nta: Nta) -> Result<Reply, Failure> {
    match nta {
        Nta::Add { zone, duration, force } => {
            Wildcard::refuse(&zone)?;
            if zone.is_root() && !force {
                return Err(needs_force("that switches DNSSEC off for every name"));
            }
            resolver.add_negative_anchor(&zone, duration.0).context(&zone)?;
            let json = AnchorEntry { zone: &zone, expires: expires(Some(duration.0)) };
            Ok(Reply::new(format_args!("{zone} is not validated for {duration}"), json))
        }
        Nta::Remove { zone } => removed(&zone, resolver.remove_negative_anchor(&zone)),
        Nta::List => {
            let anchors = resolver.negative_anchors();
            let rows = anchors.iter().map(|NegativeAnchor { zone, time_left }| {
                let entry = AnchorEntry { zone, expires: expires(*time_left) };
                (format!("{zone}  {}", how_long(*time_left)), entry)
            });
            let (lines, entries) = rows.unzip();
            let list = Listed::NegativeAnchors(entries);
            Ok(Reply::list(lines, "there is no negative trust anchor", list))
        }
    }
}

fn limit(resolver: &Resolver, limit: Limit) -> Result<Reply, Failure> {
    match (limit.action, limit.zone.zip(limit.rate)) {
        (Some(LimitAction::Remove { zone }), _) => {
            removed(&zone, resolver.remove_miss_limit(&zone))
        }
        (None, Some((zone, rate))) => {
            Wildcard::refuse(&zone)?;
            if rate == 0 && !limit.force {
                return Err(needs_force(format_args!(
                    "a rate of 0 refuses every lookup, and `limit remove {zone}` lifts a limit"
                )));
            }
            if zone.is_root() && !limit.force {
                return Err(needs_force("that limits the lookups in every zone together"));
            }
            let duration = limit.duration;
            resolver.limit_misses(&zone, rate, duration.0).context(&zone)?;
            let json = LimitEntry {
                zone: &zone,
                rate,
                expires: expires(Some(duration.0)),
                automatic: false,
            };
            Ok(Reply::new(
                format_args!(
                    "{zone} is limited to {} a second for {duration}",
                    counted(rate, "lookup")
                ),
                json,
            ))
        }
        (Some(LimitAction::List), _) | (None, None) => {
            let limits = resolver.miss_limits();
            let rows = limits.iter().map(|limit| {
                let MissLimit { ref zone, per_second: rate, time_left, is_automatic } = *limit;
                let entry =
                    LimitEntry { zone, rate, expires: expires(time_left), automatic: is_automatic };
                let kind = if is_automatic { " from its heaviest sources, automatic" } else { "" };
                (
                    format!(
                        "{zone}  {} a second{kind}, {}",
                        counted(rate, "lookup"),
                        how_long(time_left)
                    ),
                    entry,
                )
            });
            let (lines, entries) = rows.unzip();
            Ok(Reply::list(lines, "no zone is limited", Listed::Limits(entries)))
        }
    }
}

async fn top_zones(resolver: &Resolver, sample: Sample) -> Result<Reply, Failure> {
    let duration = sample.duration()?;
    let mut zones = resolver.sample_zones(duration).await?;
    let queries: u64 = zones.iter().map(|zone| zone.queries).sum();
    let mut text = format!(
        "{} for {} in {}\n",
        counted(queries, "query"),
        counted(zones.len(), "zone"),
        Span(duration)
    );
    zones.truncate(sample.rows.into());

    let name = |count: &ZoneCount| count.zone.as_ref().map_or("all others".into(), Name::to_string);
    let width = zones.iter().map(|count| name(count).len()).fold("zone".len(), usize::max);
    let rate = |count: u64| count as f64 / duration.as_secs_f64();
    text += &format!("{:width$}  queries/s  share  misses/s  NXDOMAIN/s  failed/s", "zone");
    for count in &zones {
        text += &format!(
            "\n{:width$}  {:9.1}  {:4.0}%  {:8.1}  {:10.1}  {:8.1}",
            name(count),
            rate(count.queries),
            100.0 * count.queries as f64 / queries.max(1) as f64,
            rate(count.misses),
            rate(count.nxdomain),
            rate(count.failures),
        );
    }
    Ok(Reply::new(text, TopZones { seconds: duration.as_secs_f64(), queries, zones }))
}

fn needs_force(harm: impl Display) -> Failure {
    Failure::new(format_args!("{harm}; add --force if you mean it"))
}

fn removed(zone: &Name, outcome: Result<(), ControlError>) -> Result<Reply, Failure> {
    outcome.context(zone)?;
    Ok(Reply::new(format_args!("removed {zone}"), Removed { removed: zone }))
}

/// In Unix seconds.
fn expires(time_left: Option<Duration>) -> Option<u64> {
    time_left.map(|left| unix_time() + left.as_secs())
}

#[derive(Serialize)]
struct Traced<'a> {
    name: &'a Name,
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    view: Option<&'a str>,
    steps: Vec<Step>,
    status: String,
    validated: bool,
    extended_error: Option<TracedError<'a>>,
}

#[derive(Serialize)]
struct TracedError<'a> {
    code: u16,
    text: &'a str,
}

#[derive(Serialize)]
struct Flushed {
    flushed: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Listed<'a> {
    NegativeAnchors(Vec<AnchorEntry<'a>>),
    Limits(Vec<LimitEntry<'a>>),
}

#[derive(Serialize)]
struct AnchorEntry<'a> {
    zone: &'a Name,
    expires: Option<u64>,
}

#[derive(Serialize)]
struct LimitEntry<'a> {
    zone: &'a Name,
    rate: u32,
    expires: Option<u64>,
    automatic: bool,
}

#[derive(Serialize)]
struct TopZones {
    seconds: f64,
    queries: u64,
    zones: Vec<ZoneCount>,
}
