//! The task that writes to the store, and the registration by which a machine reports on itself.

use std::sync::{Arc, Weak};
use std::time::Duration;

use oblique_credentials::StoreSettings;
use oblique_service::Throttle;
use tokio::time::{Instant, sleep};

use super::error::AgentError;
use super::{Agent, State};
use crate::records::{HEARTBEAT_SECONDS, Holdings, Records, Registration, Usage};
use crate::store::Expect;
use crate::vault::{Heartbeat, Request};

/// What a registration says that others need to know without waiting for the next heartbeat.
#[derive(PartialEq)]
struct Report {
    holdings: Holdings,
    usage: Usage,
    reachable_peers: usize,
}

impl Agent {
    /// Registers, restores and rotates. This is a task of its own, so that a slow write does not
    /// delay taking in new keys.
    pub(super) async fn keep_writing(self: Arc<Self>) {
        let warning = Throttle::new();
        let mut last_report = None;
        loop {
            let outcome = self.write_what_is_due(&mut last_report).await;
            let failure = outcome.err().map(|error| self.explain_write_failure(&error));
            if let Some(failure) = failure.as_ref().filter(|_| warning.is_due()) {
                tracing::warn!("{failure}");
            }
            *self.write_failure.lock() = failure;
            sleep(WRITE_PERIOD).await;
        }
    }

    fn explain_write_failure(&self, error: &AgentError) -> String {
        let text =
            format!("cannot write to the key store, so this machine rotates no key: {error}");
        let (StoreSettings::Folder(folder), AgentError::Store(_)) = (&self.settings.store, error)
        else {
            return text;
        };
        format!(
            "{text}; the daemon must be able to write the folder. Under systemd, give the folder \
             to a group with mode 2775, and add SupplementaryGroups=GROUP and ReadWritePaths={} \
             to the unit",
            folder.display()
        )
    }

    async fn write_what_is_due(
        &self,
        last_report: &mut Option<(Report, Instant)>,
    ) -> Result<(), AgentError> {
        let state = self.state.load_full();
        let Some(stored) = self.stored_records().filter(|_| state.is_enrolled) else {
            return Ok(());
        };
        self.register_if_due(&state, &stored, last_report).await?;
        self.restore_lost_records(&state.view, &stored).await?;
        self.rotate_what_is_due(&state, &stored).await
    }

    async fn register_if_due(
        &self,
        state: &State,
        stored: &Records,
        last_report: &mut Option<(Report, Instant)>,
    ) -> Result<(), AgentError> {
        let name = Registration::name(&self.identity.name);
        let round_trips_ms = self.peers.round_trips_ms();
        let report = Report {
            holdings: state.holdings.clone(),
            usage: self.usage(state),
            reachable_peers: round_trips_ms.len(),
        };
        let period = if stored.contains_key(&name) { HEARTBEAT_SECONDS } else { 1 };
        if let Some((last, written)) = last_report
            && *last == report
            && written.elapsed().as_secs() < period
        {
            return Ok(());
        }

        let own = state.view.registrations.get(&self.identity.name);
        let heartbeat = Heartbeat {
            address: self.settings.advertise,
            round_trips_ms,
            usage: report.usage.clone(),
            last_serial: own.map_or(0, |registration| registration.serial),
        };
        let text = self.signed_record(Request::Register(heartbeat)).await?;
        self.store.write(&name, Some(&text), Expect::Anything).await?;
        *last_report = Some((report, Instant::now()));
        Ok(())
    }

    fn usage(&self, state: &State) -> Usage {
        let mut versions = self.tls_versions.lock();
        versions.retain(|version| version.strong_count() > 0);
        let served = versions.iter().filter_map(Weak::upgrade);
        let mut tls_versions: Vec<String> = served.map(|version| version.id.clone()).collect();
        tls_versions.dedup();
        Usage {
            manifest: state.view.manifest_id.clone(),
            keys: self.settings.keys.clone(),
            tls_versions,
        }
    }
}

const WRITE_PERIOD: Duration = Duration::from_millis(250);
