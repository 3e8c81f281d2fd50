//! What `oblique ctl status` and `/readyz` say about a machine's wrapped keys.
//!
//! A machine is not ready when clients would fare better elsewhere. A store that is down affects
//! every machine alike while the keys at hand still work, so that is only a warning.

use oblique_service::{Status, format_time};
use serde::Serialize;

use super::{Agent, State};
use crate::key_kind::Purpose;
use crate::records::Manifest;

impl Agent {
    pub(super) fn report_health(&self, status: &mut Status) {
        let state = self.state.load();
        for (key, purpose) in Purpose::of_each(&self.settings.keys) {
            self.report_key(&state, key, purpose, status);
        }
        self.report_membership(&state, status);
        if !self.vault.is_up() {
            status.warn("the key process is down");
        } else if let Some(failure) = &*self.write_failure.lock() {
            status.warn(failure);
        }
        if let Some(error) = self.ticket_policy_error(&state) {
            status.warn(format_args!("session tickets are not shared, because {error}"));
        }
        if let Some(warning) = self.proxy_holds_odoh_key(&state) {
            status.warn(warning);
        }
    }

    /// Says why the version of a TLS key with that public half cannot sign, if it cannot.
    pub(super) fn tls_key_problem(&self, key: &str, public_key: &[u8]) -> Option<String> {
        let state = self.state.load();
        let record = state.view.keys.get(key);
        if record.is_some_and(|record| record.version_with(public_key).is_none()) {
            return Some(format!("the certificate's version of key `{key}` has been erased"));
        }
        self.why_unusable(&state, key, self.allows_remote_signing(key))
    }

    /// A proxy opens every key that its attributes allow, whether or not its config names the key.
    pub(super) fn proxy_holds_odoh_key(&self, state: &State) -> Option<String> {
        if self.answer.is_some() {
            return None;
        }
        let mut keys = state.view.manifest.keys.iter();
        let (key, _) =
            keys.find(|(key, grant)| grant.purpose == Purpose::Odoh && self.holds(key))?;
        Some(format!(
            "this proxy satisfies the policy of ODoH key `{key}`, and so could read the queries \
             that it relays; give proxies a fleet of their own"
        ))
    }

    fn report_key(&self, state: &State, key: &str, purpose: Purpose, status: &mut Status) {
        let Some(grant) = state.view.manifest.keys.get(key) else {
            return status.not_ready(format_args!("the fleet has no key `{key}`"));
        };
        let record = state.view.keys.get(key);
        let version = record.and_then(|record| Some(record.current()?.id.as_str()));
        let due = record.and_then(|record| record.due_at(grant.rotation)).map(format_time);
        let is_held = self.holds(key);

        let place = if is_held { "held here" } else { "not held here" };
        let schedule = due.as_ref().map(|due| format!("; due {due}")).unwrap_or_default();
        status.push(
            "keys",
            format_args!("{key}: under `{}`; {place}{schedule}", grant.policy),
            KeyEntry { name: key, policy: &grant.policy, version, held_here: is_held, due },
        );

        // A TLS key is judged with its certificate, and a machine serves without the other kinds.
        if purpose == Purpose::Odoh
            && let Some(problem) = self.why_unusable(state, key, true)
        {
            status.not_ready(format_args!("oblivious queries cannot be opened: {problem}"));
        }
        if purpose == Purpose::Tls && self.serves_replaced_version(state, key) {
            status.warn(format_args!("the certificate is for a replaced version of key `{key}`"));
        }
    }

    fn serves_replaced_version(&self, state: &State, key: &str) -> bool {
        let Some(record) = state.view.keys.get(key) else { return false };
        let versions = self.tls_versions.lock();
        versions
            .iter()
            .filter_map(|version| version.upgrade())
            .any(|one| !record.is_current(&one.id))
    }

    fn report_membership(&self, state: &State, status: &mut Status) {
        let name = &self.identity.name;
        let change = state.view.manifest.serial;
        let generation = state.holdings.generation;
        let snapshot = self.snapshot.borrow().clone();
        status.set(
            "fleet",
            format_args!("machine {name}, at change {change} and generation {generation}"),
            FleetEntry { machine: name, change, generation, store_up: snapshot.is_ok() },
        );
        if !state.is_enrolled {
            status.not_ready(format_args!("machine `{name}` has been removed from the fleet"));
        }
        match snapshot {
            Err(error) => status.warn(format_args!("the key store is down: {error}")),
            Ok(stored) if stored.get(Manifest::NAME) != state.view.accepted.get(Manifest::NAME) => {
                status.warn("this machine has not accepted the store's manifest");
            }
            Ok(_) => {}
        }
    }

    fn why_unusable(&self, state: &State, key: &str, may_ask_holders: bool) -> Option<String> {
        let is_held = self.holds(key);
        if is_held && self.vault.is_up() || may_ask_holders && self.peers.can_reach_holder(key) {
            return None;
        }
        Some(if !state.view.keys.contains_key(key) {
            format!("key `{key}` has no valid record in the store")
        } else if is_held {
            format!("the key process is down, and no other holder of key `{key}` can be used")
        } else if may_ask_holders {
            format!("no holder of key `{key}` can be reached")
        } else {
            format!("key `{key}` forbids remote signing, and this machine cannot open it")
        })
    }
}

#[derive(Serialize)]
struct KeyEntry<'a> {
    name: &'a str,
    policy: &'a str,
    version: Option<&'a str>,
    held_here: bool,
    due: Option<String>,
}

#[derive(Serialize)]
struct FleetEntry<'a> {
    machine: &'a str,
    change: u64,
    generation: u64,
    store_up: bool,
}
