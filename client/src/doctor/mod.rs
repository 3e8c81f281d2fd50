//! `oblique doctor`: checks all that the daemon would, and says what to do about what is broken.

mod machine;
mod report;
mod route;
pub(crate) mod system;

use std::path::Path;

use futures_util::future::join_all;
use oblique_daemon::Daemon;
use oblique_resolver::RuleSettings;
use oblique_service::config::ConfigPath;
use oblique_service::{Failure, print, read_text};
use oblique_upstream::{Connector, Error, PoolLimits, ServerUrl, Upstream};
use oblique_wire::{Name, Question, RecordType};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::blocking::Subscription;
use crate::config::{self, Config};
use crate::control::status::counted;
use crate::control::without_dot;
use crate::daemon::Args;
use crate::live::Live;
use crate::routes::{Routes, server_lists};
use crate::rules::interface_if_down;
use crate::setup::CONFIG;
use crate::stub::Stub;
pub(crate) use machine::ask_dns;
use report::{Fault, STEP_TIMEOUT, Section};

/// The command line of `oblique doctor`.
#[derive(Debug, clap::Args)]
pub struct DoctorArgs {
    /// The name to look up; DNSSEC can be checked only if it is signed
    #[arg(long, default_value = ".")]
    name: Name,
    #[command(flatten)]
    client: Args,
}

/// Prints the report, and fails if anything in it is broken.
pub fn doctor(args: &DoctorArgs) -> Result<(), Failure> {
    oblique_service::start_logging(tracing::Level::ERROR, Default::default());
    let (mut config, is_systems_config) = if args.client.is_bare() {
        (read_systems_config(&args.client)?, true)
    } else {
        let path = args.client.flags().config.as_deref();
        (oblique_daemon::read_config(&args.client)?, path == Some(Path::new(CONFIG)))
    };
    let state = (is_systems_config && config.state_dir.is_none()).then(copy_state).transpose()?;
    if let Some(copy) = &state {
        config.state_dir = Some(ConfigPath(copy.path().to_owned()));
    }
    oblique_service::runtime()?.block_on(examine(&config, &args.name, is_systems_config))
}

/// Copies what the service remembers of its routes, if this user may read it. The doctor then sees
/// the same routes, and leaves no file of root's among the service's.
fn copy_state() -> Result<TempDir, Failure> {
    let copy = tempfile::tempdir()?;
    for entry in Path::new(SERVICES_STATE).read_dir().into_iter().flatten().flatten() {
        let is_json = entry.path().extension().is_some_and(|extension| extension == "json");
        if is_json && entry.file_type().is_ok_and(|kind| kind.is_file()) {
            let _ = std::fs::copy(entry.path(), copy.path().join(entry.file_name()));
        }
    }
    Ok(copy)
}

fn read_systems_config(flags: &Args) -> Result<Config, Failure> {
    let path = Path::new(CONFIG);
    if matches!(path.try_exists(), Ok(false)) {
        return Err(Failure::usage(format_args!(
            "there is no {CONFIG}; run `oblique-client setup`, or give a --proxy and a --target"
        )));
    }
    let mut config = config::parse(&read_text(path)?, path)?;
    flags.apply(&mut config)?;
    Ok(config)
}

async fn examine(config: &Config, name: &Name, is_systems_config: bool) -> Result<(), Failure> {
    let mut machine = Section::new("This machine");
    if let Err(error) = server_lists::refresh(config).await {
        machine.add("lists", Ok(format!("A list of servers could not be refreshed: {error}")));
    }
    let routes = Routes::new(config)?;
    // These read large files, which would spoil the routes' timings if they ran at the same time.
    examine_config(&mut machine, config).await;
    machine::examine(&mut machine, config, name, is_systems_config).await;
    let sections =
        join_all(routes.all().iter().map(|route| route::examine(route, config, name))).await;

    for section in [&machine].into_iter().chain(&sections) {
        print(format_args!("{section}\n"))?;
    }
    if sections.is_empty() {
        return Err(Failure::new(format_args!("there is no route: {}", routes.why_none())));
    }
    print(format_args!("{}.", routes.describe_operators()))?;
    match sections.iter().filter(|section| section.is_broken).count() {
        0 if machine.is_broken => {
            Err(Failure::new("the routes are sound, but something on this machine is broken"))
        }
        0 => print("Every route works."),
        broken => {
            Err(Failure::new(format_args!("{broken} of {} routes are broken", sections.len())))
        }
    }
}

async fn examine_config(section: &mut Section, config: &Config) {
    if let Some(ignored) = config.imported.describe_ignored() {
        section.add("config", Ok(format!("In this config, {ignored}.")));
    }
    if let Some(user) = &config.service.user
        && let Err(error) = oblique_service::account(user)
    {
        section.add("config", Err(Fault::new(error, "Create the user, or change `service.user`.")));
    }
    match Live::new(config.clone()) {
        Ok(live) => {
            section.add("config", Ok("The config and the files that it names can be read.".into()));
            examine_lists(section, &Stub::new(live)).await;
        }
        Err(error) => section
            .add("config", Err(Fault::new(error, "The stub will not start until this is fixed."))),
    }
    for rule in &config.rule {
        if let Some(interface) = interface_if_down(rule) {
            let zone = without_dot(&rule.zone);
            section.add(
                "rule",
                Ok(format!("{interface} is down, so the rule for {zone} is not tried.")),
            );
            continue;
        }
        for forwarder in &rule.forward {
            section.add("rule", examine_forwarder(config, rule, forwarder).await);
        }
    }
}

async fn examine_lists(section: &mut Section, stub: &Stub) {
    let live = stub.live().clone();
    let tls = live.config.tls_options().unwrap_or_default();
    for list in live.blocking.lists() {
        let source = &list.source;
        let outcome = match (Subscription::of(list, &tls), list.problem()) {
            (Some(subscription), _) => subscription.try_download(stub).await,
            (None, Some(problem)) => Err(problem),
            (None, None) => Ok(list.contents().rules.len()),
        };
        let advice = match list.contents().modified {
            Some(_) => "Check its URL. The stub uses its last good copy.",
            None => "Check where it comes from. The stub goes on without it.",
        };
        let outcome = outcome.map_err(|error| Fault::new(format!("{source}: {error}"), advice));
        section.add(
            "list",
            outcome
                .map(|rules| format!("The list {source} has {}.", counted(rules as u64, "rule"))),
        );
    }
}

async fn examine_forwarder(
    config: &Config,
    rule: &RuleSettings,
    url: &ServerUrl,
) -> Result<String, Fault> {
    let zone = without_dot(&rule.zone);
    let fault = |cause: String| {
        let advice =
            "Check its address, and any VPN that it is behind. Names in that zone fail without it.";
        Fault::new(format!("{url}, the forwarder for {zone}, {cause}"), advice)
    };
    let settings = config
        .dialer_for_rule(&rule.forward)
        .and_then(|dialer| Ok((dialer, config.tls_options()?)));
    let (dialer, tls) = settings.map_err(|error| fault(format!("cannot be asked: {error}")))?;
    let wait = dialer.stretch(STEP_TIMEOUT / 3);
    let upstream = Upstream::new(Connector::new(url.clone(), dialer, tls), PoolLimits::default());
    let question = Question::new(rule.zone.clone(), RecordType::SOA);
    match timeout(wait, upstream.ask(&question)).await.unwrap_or(Err(Error::Timeout)) {
        // A router may refuse this question, and still know its own devices.
        Ok(answer) => Ok(format!("{url}, the forwarder for {zone}, answers {}.", answer.rcode())),
        Err(error) => Err(fault(format!("fails: {error}"))),
    }
}

const SERVICES_STATE: &str = "/var/lib/oblique-client";
