//! The commands about clients: `deny` and `top clients`.

use std::time::Duration;

use ipnet::IpNet;
use oblique_server::{ClientSample, Denial, DenyList, Server};
use oblique_service::{Failure, Span, unix_time};
use serde::Serialize;

use super::command::{Deny, DenyAction, Removed, Reply, Sample};

pub(crate) fn deny(server: &Server, deny: Deny) -> Result<Reply, Failure> {
    match (deny.action, deny.prefix) {
        (Some(DenyAction::Remove { prefix }), _) => remove(server.deny_list(), prefix.trunc()),
        (None, Some(prefix)) if is_wide(prefix) && !deny.force => Err(Failure::new(format_args!(
            "{prefix} is a large part of the Internet; add --force if you mean it"
        ))),
        (None, Some(prefix)) => add(server, prefix.trunc(), deny.duration),
        (Some(DenyAction::List), _) | (None, None) => Ok(list(server.deny_list())),
    }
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
    let mut text = format!("{queries} queries from {seen} clients in {}\n", Span(duration));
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

fn add(server: &Server, prefix: IpNet, duration: Span) -> Result<Reply, Failure> {
    if duration < Span::seconds(1) {
        return Err(Failure::new("--for must be at least a second"));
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

fn list(list: &DenyList) -> Reply {
    let denials = list.list();
    let line = |Denial { prefix, expires }: &Denial| match expires {
        Some(expires) => {
            let left = Span(Duration::from_secs(expires.saturating_sub(unix_time())));
            format!("{prefix}  for another {left}")
        }
        None => format!("{prefix}  by the config"),
    };
    let lines = denials.iter().map(line).collect();
    Reply::list(lines, "no network is denied", Denied { denied: denials })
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
}
