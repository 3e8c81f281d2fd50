//! Rules, which send a zone to servers of its own.

use std::net::SocketAddr;
use std::sync::Arc;

use oblique_service::config::one_or_many;
use oblique_service::{Context, Failure};
use oblique_upstream::{Host, Scheme, ServerUrl};
use oblique_wire::Name;
use serde::Deserialize;

use crate::source::Source;

/// Sends one zone to resolvers, or straight to its own servers. It applies to every link of an
/// alias chain.
#[derive(Clone)]
pub struct Rule {
    /// The names that it takes.
    pub zone: Name,
    /// Who is asked about them.
    pub upstream: RuleUpstream,
    /// Whether they are validated. With `None`, they are if the zone's public parent has a DS record
    /// for it, which a private zone's has not.
    pub validate: Option<bool>,
}

/// Who is asked about a rule's zone.
#[derive(Clone)]
pub enum RuleUpstream {
    /// Other resolvers.
    Forward(Arc<dyn Source>),
    /// The zone's own servers.
    Stub(Vec<SocketAddr>),
}

/// One of the target's `[[resolver.rule]]` tables, or of the stub's `[[rule]]` tables.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct RuleSettings {
    /// The names that it takes.
    pub zone: Name,
    /// The resolvers that they are sent to.
    #[serde(default, deserialize_with = "one_or_many")]
    pub forward: Vec<ServerUrl>,
    #[serde(default, deserialize_with = "one_or_many")]
    stub: Vec<ServerUrl>,
    validate: Option<bool>,
    /// On the stub, the interface that must be up for `forward` to be asked.
    pub interface: Option<String>,
    /// What happens while it is not.
    pub when_down: Option<WhenDown>,
}

/// What becomes of a rule's names while its interface is down.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WhenDown {
    /// They fail.
    #[default]
    Fail,
    /// They go where other names go.
    Routes,
}

impl RuleSettings {
    /// Checks the tables. `forwarder` makes the source for a list of resolvers.
    pub fn connect(
        tables: &[Self],
        forwarder: impl Fn(&[ServerUrl]) -> Result<Arc<dyn Source>, Failure>,
    ) -> Result<Vec<Rule>, Failure> {
        let rule = |(number, table): (usize, &Self)| {
            let upstream = table.upstream(&forwarder).context(format_args!("rule {number}"))?;
            Ok(Rule { zone: table.zone.clone(), upstream, validate: table.validate })
        };
        (1..).zip(tables).map(rule).collect()
    }

    fn upstream(
        &self,
        forwarder: impl Fn(&[ServerUrl]) -> Result<Arc<dyn Source>, Failure>,
    ) -> Result<RuleUpstream, Failure> {
        if self.forward.is_empty() == self.stub.is_empty() {
            return Err(Failure::new("give either `forward` or `stub`"));
        }
        if self.stub.is_empty() {
            return Ok(RuleUpstream::Forward(forwarder(&self.forward)?));
        }
        let address = |url: &ServerUrl| match (url.scheme, &url.host) {
            (Scheme::Udp, Host::Address(address)) => Ok(url.socket_address(*address)?),
            _ => Err(Failure::new("`stub` takes IP[:PORT]")),
        };
        self.stub.iter().map(address).collect::<Result<_, _>>().map(RuleUpstream::Stub)
    }
}
