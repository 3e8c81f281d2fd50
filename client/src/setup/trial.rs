//! Tries routes out, before anything depends on them.

use std::time::Duration;

use futures_util::future::join_all;
use oblique_odoh_client::Cause;
use oblique_service::Failure;
use oblique_wire::{Name, Question, RecordType};
use tokio::time::{Instant, timeout_at};

use crate::config::Config;
use crate::routes::{Route, Routes};

pub(super) struct Trial {
    pub(super) label: String,
    pub(super) outcome: Outcome,
}

pub(super) enum Outcome {
    /// It says what the trust in the target's key rests on, unless the route is a direct one.
    Works(Option<&'static str>),
    /// The key is not signed or pinned, and the proxy cannot pass it on.
    NeedsDirectKey,
    Fails(String),
}

impl Trial {
    /// Tries every route of a config.
    pub(super) async fn of_all(config: &Config) -> Result<Vec<Self>, Failure> {
        let routes = Routes::new(config)?;
        if routes.all().is_empty() {
            return Err(Failure::new(routes.why_none()));
        }
        Ok(join_all(routes.all().iter().map(|route| Self::of(route))).await)
    }

    async fn of(route: &Route) -> Self {
        let deadline = Instant::now() + route.stretch(TIMEOUT);
        let outcome = timeout_at(deadline, resolve(route, deadline)).await;
        let outcome = outcome.unwrap_or_else(|_| Outcome::Fails("no answer in time".into()));
        Self { label: route.label().to_owned(), outcome }
    }

    pub(super) fn works(&self) -> bool {
        matches!(self.outcome, Outcome::Works(_))
    }

    pub(super) fn describe(&self) -> String {
        let detail: &str = match &self.outcome {
            Outcome::Works(Some(basis)) => &format!("works, {basis} key"),
            Outcome::Works(None) => "works, but sees who asks",
            Outcome::NeedsDirectKey => "its key could only be fetched directly",
            Outcome::Fails(cause) => cause,
        };
        format!("{}: {detail}", self.label)
    }
}

async fn resolve(route: &Route, deadline: Instant) -> Outcome {
    if let Some(oblivious) = route.oblivious() {
        match oblivious.key().await {
            Ok(_) => {}
            Err(error) if matches!(error.cause, Cause::NoKeyCheck) => {
                return Outcome::NeedsDirectKey;
            }
            Err(error) => return Outcome::Fails(error.to_string()),
        }
    }
    match route.ask(&Question::new(Name::root(), RecordType::SOA), deadline).await {
        Ok(answer) if answer.rcode().is_conclusive() => {
            let basis = route.oblivious().and_then(|oblivious| oblivious.key_basis());
            Outcome::Works(basis.map(|basis| basis.name()))
        }
        Ok(answer) => Outcome::Fails(format!("it answers {}", answer.rcode())),
        Err(error) => Outcome::Fails(error.text.into_owned()),
    }
}

const TIMEOUT: Duration = Duration::from_secs(10);

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn setup_gives_a_silent_route_ten_seconds_at_most() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let text = format!("server = [{{url = 'tls://{}'}}]", silent.local_addr().unwrap());
        let config = crate::config::parse(&text, "c.toml".as_ref()).unwrap();
        let started = Instant::now();
        assert!(!Trial::of_all(&config).await.unwrap()[0].works());
        assert!(started.elapsed() <= Duration::from_secs(10));
    }
}
