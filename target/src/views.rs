//! Chooses each query's view, and counts what the views answer.

use std::net::IpAddr;
use std::sync::{LazyLock, Mutex, PoisonError};

use http::uri::PathAndQuery;
use ipnet::IpNet;
use oblique_resolver::ViewSettings;
use oblique_server::Asker;
use oblique_service::metrics::{IntCounter, IntCounterVec, counters};
use oblique_service::{Failure, Status};
use oblique_upstream::ServerUrl;
use oblique_wire::{Answer, ExtendedError};
use serde::Serialize;

use crate::address_map::AddressMap;
use crate::config::MAX_PATH;
use crate::json;

pub(crate) struct Views {
    /// The `[[view]]` tables in their order, and last the default view.
    all: Vec<View>,
    /// The place of the first view that has each address.
    by_address: AddressMap<usize>,
}

/// What chooses one view.
pub(crate) struct View {
    pub(crate) name: String,
    /// They are sorted and do not overlap, so a long list costs little.
    clients: Vec<IpNet>,
    pub(crate) server_names: Vec<String>,
    pub(crate) paths: Vec<String>,
    /// Whether it has policy zones beside those of every view.
    has_own_zones: bool,
    /// A target without views has none.
    counts: Option<Counts>,
}

struct Counts {
    answered: IntCounter,
    blocked: IntCounter,
    failed: IntCounter,
}

impl Views {
    pub(crate) fn new(tables: &[ViewSettings]) -> Result<Self, Failure> {
        if tables.len() > MAX_VIEWS {
            return Err(Failure::new(format_args!("there may be at most {MAX_VIEWS} views")));
        }
        for (place, table) in tables.iter().enumerate() {
            let name = &table.name;
            check(table, &tables[..place])
                .map_err(|fault| Failure::new(format_args!("view {name:?}: {fault}")))?;
        }
        let default = ViewSettings { name: DEFAULT.into(), ..ViewSettings::default() };
        let all: Vec<_> = tables.iter().chain([&default]).map(View::new).collect();
        let first_with = |address| all.iter().position(|view| view.has_client(address));
        let networks = all.iter().flat_map(|view| &view.clients);
        let by_address =
            AddressMap::new(networks, |address| first_with(address).unwrap_or(tables.len()));
        Ok(Self { all, by_address })
    }

    /// Exports their metrics in place of those of the views that were in force before.
    pub(crate) fn start_counting(&mut self) {
        static COUNTED: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let count = if self.all.len() > 1 { self.all.len() } else { 0 };
        let names: Vec<_> = self.all[..count].iter().map(|view| view.name.clone()).collect();
        let mut counted = COUNTED.lock().unwrap_or_else(PoisonError::into_inner);
        counted.iter().filter(|name| !names.contains(name)).for_each(|name| Counts::remove(name));
        *counted = names;
        for view in &mut self.all[..count] {
            view.counts = Some(Counts::new(&view.name));
        }
    }

    /// Returns them all, the default view last.
    pub(crate) fn all(&self) -> &[View] {
        &self.all
    }

    /// Returns the place in [`Self::all`] of the view that applies.
    pub(crate) fn choose(&self, asker: &Asker<'_>) -> usize {
        let default = self.all.len() - 1;
        // The address and the server name of an oblivious query are its proxy's, and choose nothing.
        let (mut place, server_name) = match asker.is_oblivious || default == 0 {
            true => (default, None),
            false => (self.by_address.get(asker.address), asker.server_name),
        };
        if let Some(name) = server_name {
            place = self.all[..place]
                .iter()
                .position(|view| view.has_server_name(name))
                .unwrap_or(place);
        }
        if let Some(path) = asker.path {
            place = self.all[..place].iter().position(|view| view.has_path(path)).unwrap_or(place);
        }
        place
    }

    pub(crate) fn by_name(&self, name: &str) -> Option<&View> {
        self.all.iter().find(|view| view.name.eq_ignore_ascii_case(name))
    }

    /// Returns the view that a server name chooses by itself.
    pub(crate) fn by_server_name(&self, name: &str) -> &View {
        let place = self.all.iter().position(|view| view.has_server_name(name));
        &self.all[place.unwrap_or(self.all.len() - 1)]
    }

    pub(crate) fn have_path(&self, path: &str) -> bool {
        self.all.iter().any(|view| view.has_path(path))
    }

    pub(crate) fn depend_on_address(&self) -> bool {
        self.all.iter().any(|view| !view.clients.is_empty())
    }

    /// Returns whether some user of `url` may get a view that has zones of its own.
    pub(crate) fn may_filter(&self, url: &ServerUrl, is_oblivious: bool) -> bool {
        let host = url.host.to_string();
        self.all.iter().filter(|view| view.has_own_zones).any(|view| {
            view.has_path(&url.path)
                || !is_oblivious && (!view.clients.is_empty() || view.has_server_name(&host))
        })
    }

    pub(crate) fn report(&self, status: &mut Status) {
        for View { name, clients, server_names, paths, .. } in &self.all[..self.all.len() - 1] {
            let networks = oblique_net::Networks(clients.clone());
            let networks = (!clients.is_empty()).then(|| networks.to_string());
            let choices: Vec<&str> =
                networks.iter().chain(server_names).chain(paths).map(String::as_str).collect();
            let entry = StatusEntry { name, networks: clients.len(), server_names, paths };
            status.push("views", format_args!("{name}: for {}", choices.join(", ")), entry);
        }
    }
}

impl View {
    fn new(table: &ViewSettings) -> Self {
        let mut clients = IpNet::aggregate(&table.clients.0);
        clients.sort();
        Self {
            name: table.name.clone(),
            clients,
            server_names: table.server_names.clone(),
            paths: table.paths.clone(),
            has_own_zones: !table.policy_zones.is_empty(),
            counts: None,
        }
    }

    pub(crate) fn is_default(&self) -> bool {
        self.name == DEFAULT
    }

    pub(crate) fn takes_oblivious_queries(&self) -> bool {
        self.is_default() || !self.paths.is_empty()
    }

    pub(crate) fn count(&self, answer: &Answer) {
        let Some(counts) = &self.counts else { return };
        match &answer.error {
            Some(error) if BLOCKS.contains(&error.code) => counts.blocked.inc(),
            _ if answer.rcode().is_conclusive() => counts.answered.inc(),
            _ => counts.failed.inc(),
        }
    }

    pub(crate) fn has_client(&self, address: IpAddr) -> bool {
        let after = self.clients.partition_point(|network| network.addr() <= address);
        self.clients[..after].last().is_some_and(|network| network.contains(&address))
    }

    fn has_server_name(&self, name: &str) -> bool {
        let name = name.strip_suffix('.').unwrap_or(name);
        self.server_names.iter().any(|own| own.eq_ignore_ascii_case(name))
    }

    fn has_path(&self, path: &str) -> bool {
        self.paths.iter().any(|own| own == path)
    }
}

impl Counts {
    fn new(view: &str) -> Self {
        let [answered, blocked, failed] =
            RESULTS.map(|result| QUERIES.with_label_values(&[view, result]));
        Self { answered, blocked, failed }
    }

    fn remove(view: &str) {
        for result in RESULTS {
            // This fails only for a series that is not there.
            let _ = QUERIES.remove_label_values(&[view, result]);
        }
    }
}

fn check(table: &ViewSettings, earlier: &[ViewSettings]) -> Result<(), String> {
    let ViewSettings { name, clients, server_names, paths, .. } = table;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if !(1..=MAX_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
        return Err(format!("a name has from 1 to {MAX_NAME} letters, digits and -_."));
    }
    if name.eq_ignore_ascii_case(DEFAULT) {
        return Err("that is the name of the rest of the config".into());
    }
    if earlier.iter().any(|other| other.name.eq_ignore_ascii_case(name)) {
        return Err("the name is given twice".into());
    }
    if clients.0.is_empty() && server_names.is_empty() && paths.is_empty() {
        return Err("nothing chooses it; give clients, server-names or paths".into());
    }
    for path in paths {
        let is_bare = path.parse().is_ok_and(|parsed: PathAndQuery| parsed.path() == path);
        if !path.starts_with('/') || path.len() > MAX_PATH || !is_bare || path.contains('{') {
            return Err(format!(
                "path {path:?} must start with a slash, and have no query and at most {MAX_PATH} bytes"
            ));
        }
        if path == json::PATH || path.starts_with("/.well-known/") {
            return Err(format!("path {path:?} has another use"));
        }
    }
    for other in earlier {
        let mut taken = (paths.iter().filter(|path| other.paths.contains(path)))
            .chain(server_names.iter().filter(|name| other.server_names.contains(name)));
        if let Some(taken) = taken.next() {
            tracing::warn!("{taken} never chooses view {name}, since view {} has it", other.name);
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct StatusEntry<'a> {
    name: &'a str,
    networks: usize,
    server_names: &'a [String],
    paths: &'a [String],
}

static QUERIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counters("oblique_view_queries_total", "Queries by view.", &["view", "result"])
});

const RESULTS: [&str; 3] = ["answered", "blocked", "failed"];
const DEFAULT: &str = ViewSettings::DEFAULT;
const BLOCKS: [u16; 3] = [ExtendedError::BLOCKED, ExtendedError::CENSORED, ExtendedError::FILTERED];
/// A query's server name and path are compared with the views in turn.
const MAX_VIEWS: usize = 256;
const MAX_NAME: usize = 64;
