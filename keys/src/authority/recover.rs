//! Recovery from a store that is wiped or moved, and from a backup that is out of date.

use std::path::PathBuf;
use std::time::Duration;

use oblique_credentials::StoreSettings;
use oblique_service::files;
use tokio::time::{Instant, sleep};

use super::error::AuthorityError;
use super::keys::OpenVersions;
use super::{Authority, without_manifest};
use crate::crypto;
use crate::records::{Manifest, Records, StoreCopy, View, issuance_name};
use crate::store::Expect;

impl Authority {
    /// Returns the keys of which neither the store nor the authority has a sound record.
    pub fn lost_keys(&self) -> Vec<String> {
        let keys = self.manifest().keys.keys();
        keys.filter(|key| self.key_record(key).is_err()).cloned().collect()
    }

    /// Returns whether the store has lost its manifest or a key.
    pub fn is_store_damaged(&self) -> bool {
        // Under a later manifest, a record may be missing because its key has been replaced.
        let has_lost_keys = self.check_up_to_date().is_ok() && !self.lost_keys().is_empty();
        !self.stored.contains_key(Manifest::NAME) || has_lost_keys
    }

    /// Gives running machines a moment to put back what the store has lost, and reads it again.
    ///
    /// They have the current version of each key that rotates, and they may know of a change that
    /// this copy of the authority does not.
    pub async fn wait_for_machines(&mut self) -> Result<(), AuthorityError> {
        self.store()?.create()?;
        let deadline = Instant::now() + RESTORE_TIME;
        while self.is_store_damaged() && Instant::now() < deadline {
            sleep(Duration::from_millis(200)).await;
            self.read_store().await?;
        }
        Ok(())
    }

    /// Makes `settings` the authority's store, in memory. It returns the records that the old store
    /// had when it was last read, for [`Authority::finish_move`].
    pub async fn start_move(&mut self, settings: StoreSettings) -> Result<Records, AuthorityError> {
        let mut carried = self.view.accepted.clone();
        for name in self.state.manifest.keys.keys().map(|key| issuance_name(key)) {
            carried.extend(self.stored.remove_entry(&name));
        }
        self.state.store = settings.into();
        self.read_store().await?;
        if self.stored.contains_key(Manifest::NAME) && self.manifest_in(&self.stored).is_none() {
            return Err(AuthorityError::ForeignStore);
        }
        Ok(without_manifest(&carried))
    }

    /// Copies the records that the new store lacks, and saves its location.
    pub async fn finish_move(&mut self, carried: &Records) -> Result<(), AuthorityError> {
        let store = self.store()?;
        store.create()?;
        // If the new store is ahead of this copy, these records are out of date as well.
        if self.check_up_to_date().is_ok() {
            for (name, text) in carried {
                store.write(name, Some(text), Expect::Exactly(None)).await?;
            }
        }
        self.file.save(&self.state)?;
        self.read_store().await
    }

    /// Catches up with the newest manifest that this copy does not know, from the store or from
    /// machines' `copies` of it. It returns that manifest's serial, or `None` if there is none.
    pub fn catch_up(&mut self, copies: &[PathBuf]) -> Result<Option<u64>, AuthorityError> {
        let mut sources: Vec<View> = self.manifest_in(&self.stored).into_iter().collect();
        for path in copies {
            let view = self.manifest_in(&files::load_existing::<StoreCopy>(path)?.records);
            sources.push(view.ok_or_else(|| AuthorityError::NotAStoreCopy(path.clone()))?);
        }
        sources.retain(|view| !self.knows(&view.manifest_id));
        let Some(mut fleet) = sources.into_iter().max_by_key(|view| view.manifest.serial) else {
            return Ok(None);
        };
        fleet.update(&without_manifest(&self.stored));
        fleet.update(&self.state.outbox);
        let serial = fleet.manifest.serial;

        let own_tls_versions = self.all_tls_versions();
        let readmitted = self.adopt(fleet);
        self.recover_policy_seeds();
        // The master key of the fleet's generation may have been made after the backup.
        self.start_generation()?;
        for key in self.manifest().keys.keys().cloned().collect::<Vec<_>>() {
            self.recover_key(&key, &own_tls_versions)?;
        }
        if !readmitted.is_empty() {
            self.remove(&readmitted.iter().map(String::as_str).collect::<Vec<_>>())?;
        }
        Ok(Some(serial))
    }

    /// Wraps each policy's seed for the authority's own key, which every backup has.
    pub(super) fn wrap_policy_seeds_for_recovery(&mut self) -> Result<(), AuthorityError> {
        let own_key = crypto::wrapping_key(&self.state.signing_seed);
        for (policy, key) in &mut self.state.manifest.policies {
            if key.recovery.is_none()
                && let Some(seed) = self.state.policy_secrets.get(policy)
            {
                key.recovery = Some(crypto::wrap(&own_key, seed, &recovery_context(policy))?);
            }
        }
        Ok(())
    }

    /// Takes the fleet's manifest in place of this copy's. It returns the machines in it that this
    /// copy had removed, which happens when both have been changed.
    fn adopt(&mut self, fleet: View) -> Vec<String> {
        let own = std::mem::replace(&mut self.state.manifest, fleet.manifest.clone());
        let own_id = std::mem::replace(&mut self.view, fleet).manifest_id;
        let manifest = &mut self.state.manifest;
        // A machine that followed either history must accept the result.
        manifest.serial = manifest.serial.max(own.serial);
        manifest.ancestors.extend(own.ancestors);
        manifest.ancestors.push(own_id);

        let mut readmitted = Vec::new();
        for (name, verifying_key) in own.former_machines {
            if manifest.machines.get(&name).is_some_and(|one| one.verifying_key == verifying_key) {
                readmitted.push(name.clone());
            }
            manifest.former_machines.entry(name).or_insert(verifying_key);
        }
        // The first release kept no list of the machines that it removed.
        for (name, machine) in own.machines {
            if !manifest.machines.contains_key(&name) {
                manifest.former_machines.entry(name).or_insert(machine.verifying_key);
            }
        }
        readmitted
    }

    /// Finds the seed of each policy in the manifest, and drops the policies whose seed is lost.
    fn recover_policy_seeds(&mut self) {
        let known = std::mem::take(&mut self.state.policy_secrets);
        for (policy, key) in &self.state.manifest.policies {
            let unwrapped = key.recovery.as_ref().and_then(|wrapped| {
                crypto::unwrap(&self.state.signing_seed, wrapped, &recovery_context(policy)).ok()
            });
            if let Some(seed) = unwrapped.or_else(|| known.get(policy).cloned())
                && crypto::wrapping_key(&seed) == key.wrapping_key
            {
                self.state.policy_secrets.insert(policy.clone(), seed);
            }
        }
        let seeds = &self.state.policy_secrets;
        self.state.manifest.policies.retain(|policy, _| seeds.contains_key(policy));
    }

    /// Wraps the key's versions again if they can be opened, and otherwise replaces the key.
    fn recover_key(
        &mut self,
        key: &str,
        own_versions: &OpenVersions,
    ) -> Result<(), AuthorityError> {
        if self.open_versions(key).is_ok() {
            return self.carry_over(key);
        }
        // The lost change may have been a removal, so an old version that is kept counts as exposed.
        let listed = self.view.keys.get(key).map_or(&[][..], |record| &record.versions);
        let mut survivors = own_versions.clone();
        survivors.retain(|(own, _)| listed.iter().any(|version| version.id == own.id));
        for (version, _) in &mut survivors {
            version.is_exposed = true;
        }
        self.replace_keeping(key, survivors)
    }

    fn all_tls_versions(&self) -> OpenVersions {
        self.manifest().keys.keys().filter_map(|key| self.survivors(key).ok()).flatten().collect()
    }
}

fn recovery_context(policy: &str) -> String {
    format!("recovery\0{policy}")
}

/// A machine notices within a second that the store is back.
const RESTORE_TIME: Duration = Duration::from_secs(5);
