//! What the user can ask of the running stub, through `oblique ctl` or the status page.

mod changes;
mod command;
mod explain;
pub(crate) mod status;

use std::net::SocketAddr;
use std::sync::Arc;

use oblique_daemon::ctl::Reply;
use oblique_service::{Failure, Span};
use serde::Serialize;

use crate::plain::Reason;
use crate::stub::{Portal, Stub};
pub use command::Command;
pub(crate) use explain::{Explanation, explain};
pub(crate) use oblique_resolver_ctl::{parse_name, without_dot};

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

#[derive(Default, Serialize)]
struct PortalState {
    open: bool,
    seconds: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resolvers: Vec<SocketAddr>,
}
