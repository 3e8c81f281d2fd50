//! Asks for the HTTPS records of the stub's own proxies and targets, without waiting on the route
//! that needs the answer.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hickory_proto::op::Message;
use hickory_proto::rr::RData;
use hickory_proto::rr::rdata::svcb::SvcParamValue;
use oblique_odoh_client::Carrier;
use oblique_odoh_client::key_trust::Purpose;
use oblique_upstream::{AddressLookup, EchSource, Host, ServerUrl};
use oblique_wire::{Answer, ExtendedError, Name, Question, RecordType};
use tokio::time::{Instant, timeout};

use super::route::Route;

/// The routes, once they have been made. They hold this themselves, so it must not keep them alive.
pub(super) type RouteRegistry = Arc<OnceLock<Vec<Weak<Route>>>>;

/// A way to ask for a record.
#[derive(Clone)]
pub(super) enum Channel {
    /// The route that is checking its key.
    Own(Arc<dyn Carrier>),
    Route(Arc<Route>),
    /// Plain DNS, which shows the name to these servers and to onlookers.
    Plain(AddressLookup),
}

/// Finds a server's current ECH config, after it has rejected a stale one.
pub(super) struct EchRecords {
    pub(super) routes: RouteRegistry,
    /// Set only if these servers are told the server's name anyway, or the user has named them.
    pub(super) plain: Option<AddressLookup>,
}

impl Channel {
    pub(super) async fn ask(&self, question: &Question) -> Result<Answer, ExtendedError> {
        let failure = |cause: String| ExtendedError::new(ExtendedError::NETWORK_ERROR, cause);
        match self {
            Self::Own(route) => {
                route.carry(question).await.map_err(|error| failure(error.to_string()))
            }
            Self::Route(route) => match route.oblivious() {
                Some(oblivious) => {
                    let asked = oblivious.ask_now(question, Purpose::Query).await;
                    asked.map_err(|error| failure(error.to_string()))
                }
                None => route.ask(question, Instant::now() + route.stretch(CHANNEL_TIMEOUT)).await,
            },
            Self::Plain(lookup) => {
                let asked = lookup.ask(question).await;
                asked.map_err(|error| failure(error.to_string()))
            }
        }
    }
}

impl EchSource for EchRecords {
    fn current_list<'a>(&'a self, server: &'a ServerUrl) -> BoxFuture<'a, Option<Vec<u8>>> {
        Box::pin(async move {
            let question = question_about(server)?;
            // A target can prompt this lookup, so its record is asked of nobody but itself.
            let is_target = registered(&self.routes).any(|route| leads_to(&route, server));
            let route =
                ready_routes(&self.routes).find(|route| !is_target || leads_to(route, server));
            let wait = route.as_ref().map_or(CHANNEL_TIMEOUT, |it| it.stretch(CHANNEL_TIMEOUT));
            let plain = self.plain.clone().filter(|_| !is_target);
            for channel in
                [route.map(Channel::Route), plain.map(Channel::Plain)].into_iter().flatten()
            {
                if let Ok(Ok(answer)) = timeout(wait, channel.ask(&question)).await
                    && let Some(list) = parameters(&answer, ECH_PARAMETER).into_iter().next()
                {
                    return Some(list);
                }
            }
            None
        })
    }
}

impl fmt::Debug for EchRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EchRecords").finish_non_exhaustive()
    }
}

/// Returns the routes that are connected, and can carry any question at once.
pub(super) fn ready_routes(routes: &RouteRegistry) -> impl Iterator<Item = Arc<Route>> {
    registered(routes).filter(|route| {
        let has_key = route.oblivious().is_none_or(|route| route.has_key());
        has_key && route.is_connected() && !route.health().is_down()
    })
}

pub(super) fn leads_to(route: &Route, target: &ServerUrl) -> bool {
    route.oblivious().is_some_and(|route| route.path().target().authority() == target.authority())
}

fn registered(routes: &RouteRegistry) -> impl Iterator<Item = Arc<Route>> {
    routes.get().into_iter().flatten().filter_map(Weak::upgrade)
}

/// Returns the question for a server's HTTPS record (RFC 9460, section 9.1), if it can have one.
pub(super) fn question_about(server: &ServerUrl) -> Option<Question> {
    let Host::Name(host) = &server.host else { return None };
    let owner: Name = match server.port {
        443 => host.parse().ok()?,
        port => format!("_{port}._https.{host}").parse().ok()?,
    };
    let is_local = owner.is_within(&Name::localhost());
    (!is_local).then(|| Question::new(owner, RecordType::HTTPS))
}

/// Returns the value that each HTTPS record in the answer has for the parameter `key`.
pub(super) fn parameters(answer: &Answer, key: u16) -> Vec<Vec<u8>> {
    let Ok(message) = Message::from_vec(&answer.message) else { return Vec::new() };
    let mut values = Vec::new();
    for record in &message.answers {
        let RData::HTTPS(https) = &record.data else { continue };
        for (_, value) in https.svc_params.iter().filter(|(own, _)| u16::from(*own) == key) {
            match value {
                SvcParamValue::EchConfigList(list) => values.push(list.0.clone()),
                SvcParamValue::Unknown(bytes) => values.push(bytes.0.clone()),
                _ => {}
            }
        }
    }
    values
}

const ECH_PARAMETER: u16 = 5;
const CHANNEL_TIMEOUT: Duration = Duration::from_secs(1);
