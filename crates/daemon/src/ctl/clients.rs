//! The commands about clients: `deny` and `top clients`.

use std::collections::HashMap;

use ipnet::IpNet;
use oblique_server::{ClientSample, Denial, DenyList, Server};
use oblique_service::{Failure, Span, counted, how_long, unix_time};
use serde::Serialize;

use super::command::{Deny, DenyAction, Removed, Reply, Sample, TargetDenial};

/// `on_targets` does the part that is about targets, in a daemon that has any.
pub(crate) fn deny(
    server: &Server,
    deny: Deny,
    on_targets: impl FnOnce(TargetDenial) -> Option<Result<Reply, Failure>>,
) -> Result<Reply, Failure> {
    if deny.duration < Span::seconds(1) {
        return Err(Failure::new("--for must be at least a second"));
    }
    let denial = match (deny.action, deny.prefix, deny.target) {
        (Some(DenyAction::Remove { target: Some(host), .. }), ..) => TargetDenial::Remove(host),
        (None, _, Some(host)) => TargetDenial::Add(host, deny.duration),
        (Some(DenyAction::Remove { prefix: Some(prefix), .. }), ..) => {
            return remove(server.deny_list(), prefix.trunc());
        }
        (None, Some(prefix), None) => {
            return add(server, prefix.trunc(), deny.duration, deny.force);
        }
        (Some(_), ..) | (None, None, None) => {
            return Ok(list(server.deny_list(), on_targets(TargetDenial::List).transpose()?));
        }
    };
    on_targets(denial).unwrap_or_else(|| Err(Failure::new("only a proxy takes --target")))
}

/// Carries out `top clients`.
pub async fn top_clients(server: &Server, sample: Sample) -> Result<Reply, Failure> {
    let duration = sample.duration()?;
    let mut clients = server
        .sample_clients(duration)
        .await
        .ok_or_else(|| Failure::new("another sample of the clients is being taken"))?;
    let seen = clients.len();
    let queries: u64 = clients.iter().map(|client| client.queries).sum();
    clients.truncate(sample.rows.into());

    let names: Vec<_> = clients
        .iter()
        .map(|client| client.prefix.map_or("all others".into(), |prefix| prefix.to_string()))
        .collect();
    let width = names.iter().map(String::len).max().unwrap_or(0).max("client".len());
    let mut text = format!(
        "{} from {} in {}\n",
        counted(queries, "query"),
        counted(seen, "client"),
        Span(duration)
    );
    text += &format!("{:width$}  queries/s  share  connections/s  refused/s", "client");
    let rate = |count: u64| count as f64 / duration.as_secs_f64();
    for (client, name) in clients.iter().zip(names) {
        text += &format!(
            "\n{name:width$}  {:9.1}  {:4.0}%  {:13.1}  {:9.1}",
            rate(client.queries),
            100.0 * client.queries as f64 / queries.max(1) as f64,
            rate(client.connections),
            rate(client.refused),
        );
    }
    Ok(Reply::new(text, TopClients { seconds: duration.as_secs_f64(), queries, clients }))
}

fn is_wide(prefix: IpNet) -> bool {
    prefix.prefix_len() < if prefix.addr().is_ipv4() { 8 } else { 16 }
}

fn add(server: &Server, prefix: IpNet, duration: Span, force: bool) -> Result<Reply, Failure> {
    if is_wide(prefix) && !force {
        return Err(Failure::new(format_args!(
            "{prefix} is a large part of the Internet; add --force if you mean it"
        )));
    }
    let expires = unix_time() + duration.0.as_secs();
    if !server.deny(prefix, expires) {
        let most = DenyList::MAX_TEMPORARY;
        return Err(Failure::new(format_args!("{most} networks are denied already; remove some")));
    }
    // The log does not say which network, since that is a client's address.
    tracing::info!(%duration, "the operator has denied a network");
    let json = Denial { prefix, expires: Some(expires) };
    Ok(Reply::new(format_args!("{prefix} is denied for {duration}"), json))
}

fn remove(list: &DenyList, prefix: IpNet) -> Result<Reply, Failure> {
    if list.remove(prefix) {
        tracing::info!("the operator has let a denied network back in");
        return Ok(Reply::new(format_args!("removed {prefix}"), Removed { removed: prefix }));
    }
    let is_configured = list.list().iter().any(|denial| denial.prefix.trunc() == prefix);
    let reason = if is_configured {
        "is denied by the config; take it out of `limits.deny` and reload"
    } else {
        "is not on the list; see `oblique ctl deny list`"
    };
    Err(Failure::new(format_args!("{prefix} {reason}")))
}

fn list(list: &DenyList, targets: Option<Reply>) -> Reply {
    let denials = list.list();
    let rules = list.rules().into_iter();
    let left: HashMap<_, _> =
        rules.filter_map(|rule| Some((rule.key, rule.time_left()?))).collect();
    let line = |Denial { prefix, expires }: &Denial| {
        let left = expires.map(|_| left.get(prefix).copied().unwrap_or_default());
        format!("{prefix}  {}", how_long(left))
    };
    let of_targets = targets.iter().flat_map(|reply| reply.text.lines().map(str::to_owned));
    let lines = denials.iter().map(line).chain(of_targets).collect();
    let targets = targets.map(|reply| reply.json);
    Reply::list(lines, "no network is denied", Denied { denied: denials, targets })
}

#[derive(Serialize)]
struct TopClients {
    seconds: f64,
    queries: u64,
    clients: Vec<ClientSample>,
}

#[derive(Serialize)]
struct Denied {
    denied: Vec<Denial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    targets: Option<serde_json::Value>,
}
