//! The stub's `[[rule]]` tables, each of which may be tied to an interface such as a VPN's.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use oblique_resolver::{
    Forwarder, Rule, RuleSettings, RuleUpstream, Source, UpstreamStatus, WhenDown,
};
use oblique_service::Failure;
use oblique_wire::{Answer, ExtendedError, Name, Question, RecordType};

use crate::config::Config;
use crate::local::PrivateNames;
use crate::plain::Reason;
use crate::routes::Routes;

/// Asks a rule's resolvers, while its interface is up.
struct RuleSource {
    forwarder: Arc<dyn Source>,
    table: RuleSettings,
    routes: Arc<Routes>,
}

pub(crate) fn connect(
    config: &Config,
    private_names: &PrivateNames,
    routes: &Arc<Routes>,
) -> Result<Vec<Rule>, Failure> {
    let tls = config.tls_options()?;
    let mut rules = RuleSettings::connect(&config.rule, |urls| {
        Ok(Arc::new(Forwarder::new(urls, &config.dialer_for_rule(urls)?, &tls)))
    })?;
    for (rule, table) in rules.iter_mut().zip(&config.rule) {
        let RuleUpstream::Forward(source) = &mut rule.upstream else {
            return Err(Failure::new("a rule's `stub` needs a recursive resolver; use `forward`"));
        };
        if table.when_down.is_some() && table.interface.is_none() {
            return Err(Failure::new("a rule's `when-down` needs its `interface`"));
        }
        let (forwarder, table, routes) = (source.clone(), table.clone(), routes.clone());
        *source = Arc::new(RuleSource { forwarder, table, routes });
        // Asking whether a private zone has a DS record would tell a target its name.
        let is_private = private_names.contains(&Question::new(rule.zone.clone(), RecordType::A));
        rule.validate = rule.validate.or(is_private.then_some(false));
    }
    Ok(rules)
}

/// Calls `forget` with a rule's zone whenever its interface comes or goes, since the zone's names
/// then mean something else.
pub(crate) async fn watch_interface(zone: Name, interface: String, forget: impl Fn(Name)) {
    let mut was_up = is_up(&interface);
    loop {
        tokio::time::sleep(WATCH_PERIOD).await;
        if is_up(&interface) != was_up {
            was_up = !was_up;
            tracing::info!(interface, is_up = was_up, "a rule's interface has changed");
            forget(zone.clone());
        }
    }
}

/// Returns a rule's interface if that is down. Its forwarders' addresses may then be a stranger's.
pub(crate) fn interface_if_down(rule: &RuleSettings) -> Option<&str> {
    rule.interface.as_deref().filter(|name| !is_up(name))
}

/// An interface counts only once it has an address. If that cannot be found out, it is down.
fn is_up(interface: &str) -> bool {
    let addresses = if_addrs::get_if_addrs().unwrap_or_default();
    addresses.iter().any(|own| own.name == interface && own.is_oper_up() && !own.is_link_local())
}

impl RuleSource {
    async fn ask(&self, question: &Question) -> Result<Answer, ExtendedError> {
        if let Some(interface) = interface_if_down(&self.table) {
            return match self.table.when_down.unwrap_or_default() {
                WhenDown::Routes => self.routes.lookup(question).await,
                WhenDown::Fail => {
                    let text = format!("its rule's interface, {interface}, is down");
                    Err(ExtendedError::new(ExtendedError::NETWORK_ERROR, text))
                }
            };
        }
        if self.table.forward.iter().any(|url| !url.scheme.is_encrypted()) {
            Reason::Rule.count();
        }
        self.forwarder.lookup(question).await
    }
}

impl Source for RuleSource {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        Box::pin(self.ask(question))
    }

    fn upstreams(&self) -> Vec<UpstreamStatus> {
        self.forwarder.upstreams()
    }

    fn allows_stale(&self) -> bool {
        self.table.interface.is_none()
    }
}

const WATCH_PERIOD: Duration = Duration::from_secs(1);
