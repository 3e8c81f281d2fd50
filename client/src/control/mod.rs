//! What the user can ask of the running stub, through `oblique ctl` or the status page.

mod command;
mod explain;
pub(crate) mod status;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use oblique_daemon::ctl::Reply;
use oblique_service::{Failure, Span};
use serde::Serialize;

use crate::plain::Reason;
use crate::stub::{Portal, Stub};
pub use command::Command;
pub(crate) use explain::{Explanation, explain, parse_name, without_dot};

pub(crate) fn allow(stub: &Stub, name: &str, duration: Duration) -> Result<Reply, Failure> {
    let name = parse_name(name)?;
    oblique_resolver::Wildcard::refuse(&name)?;
    if name.is_root() {
        return Err(Failure::new("to allow every name, use pause"));
    }
    stub.overrides.allow(name.clone(), duration)?;
    let name = without_dot(&name);
    let text = if duration.is_zero() {
        format!("the lists apply to {name} again")
    } else {
        format!("{name} and the names below it are allowed for {}", Span(duration))
    };
    Ok(Reply::new(text, Allowed { name, seconds: duration.as_secs() }))
}

pub(crate) fn pause(stub: &Stub, duration: Duration) -> Reply {
    stub.overrides.pause(duration);
    let text = if duration.is_zero() {
        "blocking is on".to_owned()
    } else {
        format!("blocking is paused for {}", Span(duration))
    };
    tracing::info!("{text}");
    Reply::new(text, Paused { seconds: duration.as_secs() })
}

pub(crate) async fn open_portal(stub: &Arc<Stub>) -> Result<Reply, Failure> {
    let servers = stub.live().plain.servers_for(Reason::Portal);
    let Some(server) = servers.first() else {
        return Err(Failure::new(
            "this network's resolver is not known; set `bootstrap` to its address",
        ));
    };
    if !stub.open_portal().await {
        let text = "a route works, so there is no portal to log in to; nothing has changed";
        return Ok(Reply::new(text, PortalState::default()));
    }
    let text = format!(
        "names now go unencrypted to this network's resolver, {server}, for {} or until a route works\n\
         open any web page to log in",
        Span(Portal::DURATION)
    );
    let seconds = Portal::DURATION.as_secs();
    Ok(Reply::new(text, PortalState { open: true, seconds, resolvers: servers }))
}

pub(crate) fn close_portal(stub: &Stub) -> Reply {
    stub.portal.end_early();
    Reply::new("names are encrypted again", PortalState::default())
}

#[derive(Serialize)]
struct Allowed {
    name: String,
    seconds: u64,
}

#[derive(Serialize)]
struct Paused {
    seconds: u64,
}

#[derive(Default, Serialize)]
struct PortalState {
    open: bool,
    seconds: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resolvers: Vec<SocketAddr>,
}
