//! Finds the config: the one that is there, or a new one with the routes that prove to work.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::str::FromStr;

use futures_util::{StreamExt, stream};
use oblique_service::config::ConfigPath;
use oblique_service::{Context, Failure, print, read_text};
use oblique_upstream::ServerUrl;
use rand::seq::SliceRandom;
use toml::Value;

use super::trial::{Outcome, Trial};
use super::{CONFIG, SetupArgs, ask};
use crate::config::{self, Config, Endpoint, Role, UrlOrStamp};
use crate::routes::server_lists;

// The flags that say what a new config is made from. Clap would take a doc comment for the help.
#[derive(Debug, Default, PartialEq, clap::Args)]
pub(super) struct Sources {
    /// Take plain DNS here; give [::]:53 to serve a whole home [default: 127.0.0.1:53]
    #[arg(long, value_name = "IP:PORT")]
    listen: Vec<SocketAddr>,
    /// Use this proxy, in place of those in the lists
    #[arg(long, value_name = "URL", value_parser = checked::<UrlOrStamp>)]
    proxy: Vec<String>,
    /// Use this target, in place of those in the lists
    #[arg(long, value_name = "URL", value_parser = checked::<UrlOrStamp>)]
    target: Vec<String>,
    /// Choose from this signed list of servers [default: those of the public ODoH network]
    #[arg(long, value_name = "URL", requires = "minisign_key", value_parser = checked::<ServerUrl>)]
    list: Vec<String>,
    /// The public key that signs each --list
    #[arg(long, value_name = "KEY", requires = "list")]
    minisign_key: Option<String>,
    /// If no route works otherwise, fetch keys directly, showing the targets our address
    #[arg(long)]
    allow_direct_key_fetch: bool,
}

pub(super) struct Chosen {
    pub(super) config: Config,
    /// Its text, unless it is there already.
    pub(super) new_text: Option<String>,
}

/// A config in the making.
struct NewConfig<'a> {
    sources: &'a Sources,
    /// Each list's URL and key, and the names of the entries to use.
    lists: Vec<(String, String, BTreeSet<String>)>,
    /// The `[[operator]]` tables that go with the lists.
    operators: String,
    fetches_keys_directly: bool,
}

/// A proxy or a target, with the index of the list that offers it.
type Candidate = (Option<usize>, Endpoint);

pub(super) async fn choose(args: &SetupArgs) -> Result<Chosen, Failure> {
    // Root must leave nothing in the service's state folder, and a dry run nothing at all.
    let state = tempfile::tempdir()?;
    let existing = Path::new(CONFIG).exists().then(|| read_text(CONFIG.as_ref())).transpose()?;
    let Some(text) = existing.filter(|text| !settings_in(text).eq(settings_in(EXAMPLE))) else {
        let text = NewConfig::new(&args.sources)?.narrow(args, state.path()).await?;
        return Ok(Chosen { config: read(&text, state.path())?, new_text: Some(text) });
    };
    if args.sources != Sources::default() {
        return Err(Failure::usage(format_args!(
            "{CONFIG} exists, and setup never rewrites it; edit it, or remove it"
        )));
    }
    let config = read(&text, state.path())?;
    server_lists::refresh(&config).await?;
    let trials = Trial::of_all(&config).await.context(CONFIG)?;
    print(format_args!("The routes of {CONFIG}:\n{}", describe(&trials)))?;
    if !trials.iter().any(Trial::works) {
        return Err(Failure::new(format_args!(
            "no route works; `oblique-client doctor` says more, and without {CONFIG} setup chooses routes itself"
        )));
    }
    Ok(Chosen { config, new_text: None })
}

impl<'a> NewConfig<'a> {
    fn new(sources: &'a Sources) -> Result<Self, Failure> {
        let mut new = Self {
            sources,
            lists: Vec::new(),
            operators: String::new(),
            fetches_keys_directly: false,
        };
        if let Some(key) = &sources.minisign_key {
            let list = |url: &String| (url.clone(), key.trim().to_owned(), BTreeSet::new());
            new.lists = sources.list.iter().map(list).collect();
        } else if sources.proxy.is_empty() || sources.target.is_empty() {
            let public = config::parse(PUBLIC, CONFIG.as_ref())?;
            for list in public.list {
                new.lists.push((list.url.to_string(), list.minisign_key, BTreeSet::new()));
            }
            for operator in public.operator {
                let hosts: Vec<_> = operator.hosts.iter().map(|host| host.0.to_string()).collect();
                let (name, hosts) = (Value::from(operator.name), Value::from(hosts));
                new.operators += &format!("\n[[operator]]\nname = {name}\nhosts = {hosts}\n");
            }
        }
        Ok(new)
    }

    /// Tries every pair, and returns a config that names the entries of those that work. The stub
    /// would otherwise draw at random at each start, and might draw none of them.
    async fn narrow(mut self, args: &SetupArgs, state: &Path) -> Result<String, Failure> {
        let mut config = read(&self.text(), state)?;
        server_lists::refresh(&config).await?;
        let listed = server_lists::offered(&config)?;
        let proxies = candidates(&config.proxy, &listed, Role::Proxy);
        let targets = candidates(&config.target, &listed, Role::Target);
        let pairs = proxies.iter().flat_map(|proxy| targets.iter().map(move |to| (proxy, to)));
        let mut pairs: Vec<_> = pairs.collect();
        if pairs.is_empty() {
            return Err(Failure::new("the lists offer no proxy, or no target"));
        }
        pairs.shuffle(&mut rand::rng());

        let mut trials = try_pairs(&config, &pairs).await;
        let needs_direct_key = |trial: &Trial| matches!(trial.outcome, Outcome::NeedsDirectKey);
        if !trials.iter().any(Trial::works) && trials.iter().any(needs_direct_key) {
            get_consent(args)?;
            self.fetches_keys_directly = true;
            config.routes.allow_direct_key_fetch = true;
            trials = try_pairs(&config, &pairs).await;
        }
        if !trials.iter().any(Trial::works) {
            return Err(Failure::new(format_args!("no route works:\n{}", describe(&trials))));
        }

        let (mut proxies, mut targets, mut used) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        for ((proxy, target), trial) in pairs.into_iter().zip(trials) {
            let has_room = |names: &BTreeSet<&String>, (_, entry): &Candidate, room| {
                names.contains(&entry.name) || names.len() < room
            };
            if trial.works()
                && has_room(&proxies, proxy, MAX_PROXIES)
                && has_room(&targets, target, MAX_TARGETS)
            {
                proxies.insert(&proxy.1.name);
                targets.insert(&target.1.name);
                [proxy, target].into_iter().for_each(|candidate| self.include(candidate));
                used.push(trial);
            }
        }
        self.lists.retain(|(.., names)| !names.is_empty());
        print(format_args!("Chosen routes:\n{}", describe(&used)))?;
        Ok(self.text())
    }

    fn include(&mut self, (list, entry): &Candidate) {
        if let Some(index) = list {
            self.lists[*index].2.insert(entry.name.clone());
        }
    }

    fn text(&self) -> String {
        let listen: Vec<_> = self.sources.listen.iter().map(SocketAddr::to_string).collect();
        let listen = if listen.is_empty() { Value::from("127.0.0.1:53") } else { listen.into() };
        let mut text = format!("{HEAD}\n[dns]\nlisten = {listen}\n");
        for (table, urls) in [("proxy", &self.sources.proxy), ("target", &self.sources.target)] {
            for url in urls {
                text += &format!("\n[[{table}]]\nurl = {}\n", Value::from(url.as_str()));
            }
        }
        for (url, key, names) in &self.lists {
            let [url, key] = [url, key].map(|text| Value::from(text.as_str()));
            let names = Value::from(Vec::from_iter(names.iter().cloned()));
            text += &format!("\n[[list]]\nurl = {url}\nminisign-key = {key}\ninclude = {names}\n");
        }
        text += &self.operators;
        if self.fetches_keys_directly {
            text += "\n# The targets see this machine's address whenever it fetches their keys.\n\
                     [routes]\nallow-direct-key-fetch = true\n";
        }
        text
    }
}

fn candidates(given: &[Endpoint], listed: &[Vec<Endpoint>], role: Role) -> Vec<Candidate> {
    if !given.is_empty() {
        return given.iter().map(|endpoint| (None, endpoint.clone())).collect();
    }
    let all = listed
        .iter()
        .enumerate()
        .flat_map(|(index, entries)| entries.iter().map(move |entry| (Some(index), entry.clone())));
    all.filter(|(_, entry)| entry.stamped_role() == Some(role)).collect()
}

async fn try_pairs(config: &Config, pairs: &[(&Candidate, &Candidate)]) -> Vec<Trial> {
    let trials = pairs.iter().map(|((_, proxy), (_, target))| async move {
        let mut config = config.clone();
        config.list.clear();
        config.proxy = vec![proxy.clone()];
        config.target = vec![target.clone()];
        match Trial::of_all(&config).await {
            Ok(mut trials) => trials.remove(0),
            Err(error) => Trial {
                label: format!("{} via {}", target.host(), proxy.host()),
                outcome: Outcome::Fails(error.to_string()),
            },
        }
    });
    stream::iter(trials).buffered(TRIALS_AT_ONCE).collect().await
}

/// Fails unless the user agrees to a direct key fetch.
fn get_consent(args: &SetupArgs) -> Result<(), Failure> {
    print(DIRECT_KEY_FETCH)?;
    // A script that gives --yes expects no question, and its input may be meant for another.
    let may_ask = !args.yes || std::io::stdin().is_terminal();
    if args.sources.allow_direct_key_fetch || may_ask && ask("Fetch the keys directly?")? {
        return Ok(());
    }
    Err(Failure::new(
        "nothing has changed; give a --proxy that passes keys on, or --allow-direct-key-fetch",
    ))
}

fn read(text: &str, state: &Path) -> Result<Config, Failure> {
    let mut config = config::parse(text, CONFIG.as_ref())?;
    config.state_dir = Some(ConfigPath(state.to_owned()));
    config.routes.signed_targets = None;
    if [&config.dns, &config.doh, &config.dot].iter().all(|listener| listener.listen.is_empty()) {
        config.dns.listen.push((Ipv4Addr::LOCALHOST, 53).into());
    }
    Ok(config)
}

fn describe(trials: &[Trial]) -> String {
    let mut lines: Vec<_> = trials.iter().map(|trial| format!("  {}", trial.describe())).collect();
    lines.sort();
    lines.join("\n")
}

fn settings_in(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// Keeps a flag's own spelling, once it is known to be a `T`.
fn checked<T: FromStr<Err: Display>>(text: &str) -> Result<String, String> {
    let text = text.trim();
    text.parse::<T>().map(|_| text.to_owned()).map_err(|error| error.to_string())
}

/// The stub draws no more than these from a list.
const MAX_PROXIES: usize = 4;
const MAX_TARGETS: usize = 6;
const TRIALS_AT_ONCE: usize = 32;
/// Earlier packages installed this as the config. Its servers do not exist.
const EXAMPLE: &str = include_str!("../../../configs/client.toml");
const PUBLIC: &str = include_str!("../../../configs/client-public.toml");
const HEAD: &str = "\
# `oblique-client setup` wrote this file, and will not change it again.
# block-lists = [\"https://lists.example/filter.txt\"]
# page.listen = \"127.0.0.1:8053\"
";
const DIRECT_KEY_FETCH: &str = "\
No route works with a key that is signed, pinned or checked: these proxies cannot pass a key on.
The stub could fetch each target's key directly. The targets would then see this machine's address,
and one that gave this machine a key of its own could tell which queries are yours.";
