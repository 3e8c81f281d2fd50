//! Tests each hop of one route, and says what to do about the first that is broken.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use oblique_odoh_client::{
    Cause, Hop, KeyFetcher, KeySource, Path, Route as OdohRoute, RouteError,
};
use oblique_resolver::Source;
use oblique_upstream::{Error, Via};
use oblique_wire::{Answer, ExtendedError, Header, Name, Question, RecordType};
use tokio::time::Instant;

use super::report::{Fault, STEP_TIMEOUT, Section};
use crate::config::{Config, validating};
use crate::routes::Route;

pub(super) async fn examine(route: &Arc<Route>, config: &Config, name: &Name) -> Section {
    let mut section = Section::new(route.label());
    section.step_timeout = route.stretch(STEP_TIMEOUT);
    run_steps(&mut section, route, config, name).await;
    section
}

async fn run_steps(
    section: &mut Section,
    route: &Arc<Route>,
    config: &Config,
    name: &Name,
) -> Option<()> {
    match &config.via {
        Some(via) => section.step("via", pass_first_hop(route, via)).await?,
        None => section.step("bootstrap", find_address(route)).await?,
    }
    let mut wrong_clock = None;
    section.step("TLS", connect(route, &mut wrong_clock)).await?;
    let clock = wrong_clock.map_or(Ok("within the certificate's dates".into()), Err);
    section.step("clock", async { clock }).await?;
    if let Some(oblivious) = route.oblivious() {
        section.step("key", learn_key(oblivious)).await?;
        section.step("relay", relay(oblivious)).await?;
    }
    let question = Question::new(name.clone(), RecordType::SOA);
    let source = Arc::new(OnlyRoute(route.clone()));
    section.step("answer", resolve(&source, &question)).await?;
    section.step("DNSSEC", validate(source, config, &question)).await
}

async fn pass_first_hop(route: &Route, via: &Via) -> Result<String, Fault> {
    let advice = "Check that it is running and online, and the server's name and port.";
    route.connector().tcp().await.map_err(|error| Fault::new(error, advice))?;
    Ok(format!("reached through {via}"))
}

async fn find_address(route: &Route) -> Result<String, Fault> {
    let advice = "Check the name in the URL, or set `bootstrap` to a plain DNS server that this machine reaches.";
    let addresses =
        route.connector().addresses().await.map_err(|error| Fault::new(error, advice))?;
    let same_network = "Use a proxy and a target that different people run.";
    route.check_networks().await.map_err(|error| Fault::new(error, same_network))?;
    Ok(format!("found {}", addresses[0]))
}

async fn connect(route: &Route, wrong_clock: &mut Option<Fault>) -> Result<String, Fault> {
    let Err(error) = route.connect().await else { return Ok("connected".into()) };
    let advice = match error {
        Error::Clock(_) => {
            let advice = "Set the clock; name its time server under [plain] bypass. If it is right, tell the server's operator.";
            *wrong_clock = Some(Fault::new(error, advice));
            return Ok("connected".into());
        }
        Error::Certificate(_) => {
            "Check the URL, `ca` and `pins`. If they are right, something intercepts the connection; at a hotel, run `oblique ctl portal`."
        }
        Error::EchRejected(_) => "Copy its new `ech` from its HTTPS record.",
        _ => {
            "Check the port and any firewall. The server may be down; at a hotel, run `oblique ctl portal`."
        }
    };
    Err(Fault::new(error, advice))
}

async fn learn_key(route: &OdohRoute) -> Result<String, Fault> {
    match route.key().await {
        Ok(key) => {
            Ok(format!("{}, {}", key.suite(), route.key_basis().map_or("", |basis| basis.name())))
        }
        Err(error) => Err(diagnose(route, error).await),
    }
}

async fn relay(route: &OdohRoute) -> Result<String, Fault> {
    match route.ask(&Question::new(Name::localhost(), RecordType::A)).await {
        Ok(_) => Ok("a sealed answer came back".into()),
        Err(error) => Err(diagnose(route, error).await),
    }
}

async fn resolve(source: &OnlyRoute, question: &Question) -> Result<String, Fault> {
    let cause = match source.lookup(question).await {
        Ok(answer) if answer.rcode().is_conclusive() => return Ok(answer.rcode().to_string()),
        Ok(answer) => format!(
            "{} {}",
            answer.rcode(),
            answer.error.map(|error| error.text).unwrap_or_default()
        ),
        Err(error) => error.text.into_owned(),
    };
    let advice = "The server is reached, but cannot resolve. Try another --name; if that fails too, use another server.";
    Err(Fault::new(cause, advice))
}

async fn validate(
    source: Arc<OnlyRoute>,
    config: &Config,
    question: &Question,
) -> Result<String, Fault> {
    let validator = validating(source, config.dnssec_settings())
        .map_err(|error| Fault::new(error, "Check [dnssec]."))?;
    match validator.lookup(question).await {
        Ok(answer) if answer.header().has(Header::AD) => Ok("validated here".into()),
        Ok(_) => Ok("the name is not signed".into()),
        Err(error) if !config.dnssec.validate => {
            Ok(format!("off, and would not work: {}", error.text))
        }
        Err(error) => Err(Fault::new(
            error.text,
            "Check the clock and the trust anchors. Otherwise the server strips signatures: use another.",
        )),
    }
}

async fn diagnose(route: &OdohRoute, error: RouteError) -> Fault {
    let is_refusal = matches!(
        error.cause,
        Cause::NoKeyCheck | Cause::NotFound | Cause::Status(_) | Cause::StaleKey
    );
    if is_refusal && is_proxy_a_target(route).await {
        let cause = format!(
            "{} publishes a key of its own, so it is a target",
            route.path().first_hop().authority()
        );
        return Fault::new(cause, "The proxy and the target seem to be swapped. Swap them back.");
    }
    let advice = match (&error.cause, error.hop) {
        (Cause::NoKeyCheck, _) => {
            "Give the target's `key`, or use another proxy. Failing those, allow-direct-key-fetch works, but shows the target your address."
        }
        (Cause::KeyMismatch | Cause::KeyNotSigned | Cause::RecordVaries, _) => {
            "Try again in a few minutes. If it persists, do not use this pair."
        }
        (Cause::RecordUnavailable, _) => {
            "Check the clock and the trust anchors. If its operator no longer signs, delete signed-targets.json in the state folder."
        }
        (Cause::StaleKey, _) => "If the target's `key` is pinned, get its new one.",
        (Cause::NoSuchSuite(_) | Cause::PostQuantumTooLarge, _) => {
            "Use a proxy and a target that support it, or turn post-quantum off."
        }
        (Cause::Reported(_), _) if route.path().protocol().uses_gateway() => {
            "The proxy works. Check the target's URL, and that it is an OHTTP gateway."
        }
        (Cause::Denied, _) => "Use another proxy, or ask its operator to allow this target.",
        (_, Hop::Proxy) => "Check the proxy's URL, or use another proxy.",
        (_, Hop::Target) => "The proxy works. Check the target's URL, or use another target.",
    };
    Fault::new(error, advice)
}

/// Asks the supposed proxy for a key of its own. It has seen our address already.
async fn is_proxy_a_target(route: &OdohRoute) -> bool {
    let connector = route.pool().connector();
    let Ok(path) = Path::new(route.path().protocol(), None, connector.url().clone(), None) else {
        return false;
    };
    let dialer = connector.dialer().clone();
    let fetcher = KeyFetcher::new(&path, KeySource::Direct, None, dialer, connector.tls_options());
    fetcher.fetch(&path, route.pool()).await.is_ok()
}

struct OnlyRoute(Arc<Route>);

impl Source for OnlyRoute {
    fn lookup<'a>(
        &'a self,
        question: &'a Question,
    ) -> BoxFuture<'a, Result<Answer, ExtendedError>> {
        Box::pin(self.0.ask(question, Instant::now() + self.0.stretch(STEP_TIMEOUT / 2)))
    }
}
