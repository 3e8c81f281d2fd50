//! Saves a change, and brings the store into line with the authority's file.

use std::collections::HashSet;

use oblique_abe::{MasterKey, system_random};
use oblique_service::files;

use super::error::AuthorityError;
use super::{Authority, PendingChange};
use crate::crypto;
use crate::records::{IssuedKey, Lease, Manifest, Registration, Signed};
use crate::store::Expect;

impl Authority {
    /// Saves the change that is under way, and publishes it.
    pub async fn commit(&mut self) -> Result<(), AuthorityError> {
        self.save_change()?;
        self.publish().await.map_err(|error| AuthorityError::Unpublished(Box::new(error)))
    }

    /// Writes what the manifest points to, then the manifest, and then deletes what it has dropped.
    /// The store works after each of those writes.
    pub async fn publish(&mut self) -> Result<(), AuthorityError> {
        let store = self.store()?;
        store.create()?;
        self.read_store().await?;
        self.check_up_to_date()?;

        let mut writes = self.missing_attribute_keys()?;
        for (name, text) in &self.state.outbox {
            // A holder may have rotated the key since, and its record must stay.
            if self.view.accepted.get(name) == Some(text) {
                writes.push((name.clone(), text.clone()));
            }
        }
        writes.push((Manifest::NAME.to_owned(), self.signed_manifest()?));
        for (name, text) in writes {
            if self.stored.get(&name) != Some(&text) {
                store.write(&name, Some(&text), Expect::Anything).await?;
                self.stored.insert(name, text);
            }
        }
        for name in self.dropped_records() {
            store.write(&name, None, Expect::Anything).await?;
        }
        self.keep_only_lasting_keys()
    }

    pub(super) fn save_change(&mut self) -> Result<(), AuthorityError> {
        let PendingChange { key_records, machine_files, .. } = std::mem::take(&mut self.change);
        self.state.manifest.serial = self.next_serial();
        self.record_ancestor();
        self.drop_unused_policies();
        self.wrap_policy_seeds_for_recovery()?;
        if self.signed_manifest()?.len() > MAX_MANIFEST {
            return Err(AuthorityError::ManifestTooLarge);
        }

        for (key, record) in &key_records {
            let name = self.manifest().grant(key)?.record_name(key);
            self.state.outbox.insert(name.clone(), self.signed(&name, record)?);
        }
        let wanted = self.wanted_records();
        self.state.outbox.retain(|name, _| wanted.contains(name));

        // A machine must never be enrolled without its file, so the files come first.
        for (path, file) in &machine_files {
            files::store(path, file)?;
        }
        self.file.save(&self.state)
    }

    fn record_ancestor(&mut self) {
        let ancestors = &mut self.state.manifest.ancestors;
        ancestors.push(self.view.manifest_id.clone());
        ancestors.sort();
        ancestors.dedup();
        ancestors.drain(..ancestors.len().saturating_sub(MAX_ANCESTORS));
    }

    fn drop_unused_policies(&mut self) {
        let Manifest { policies, keys, .. } = &mut self.state.manifest;
        policies.retain(|policy, _| keys.values().any(|grant| grant.policy == *policy));
        self.state.policy_secrets.retain(|policy, _| policies.contains_key(policy));
    }

    /// Returns the records of the latest generation's attribute keys that the store lacks.
    fn missing_attribute_keys(&self) -> Result<Vec<(String, String)>, AuthorityError> {
        let master = MasterKey::from_bytes(&self.latest_generation()?.master)?;
        let mut missing = Vec::new();
        for (machine_name, machine) in &self.manifest().machines {
            let name = IssuedKey::name(machine_name, self.manifest().generation());
            let stored: Option<IssuedKey> = Signed::read(&self.stored, &name, &self.verifying_key);
            if stored.is_some_and(|stored| stored.wrapping_key == machine.wrapping_key) {
                continue;
            }
            let attribute_key = master.issue(&machine.attributes, &mut system_random)?;
            let issued = IssuedKey {
                wrapping_key: machine.wrapping_key.clone(),
                wrapped: crypto::wrap(&machine.wrapping_key, &attribute_key.to_bytes(), &name)?,
            };
            let text = self.signed(&name, &issued)?;
            missing.push((name, text));
        }
        Ok(missing)
    }

    /// Returns the names of the records that the manifest calls for.
    fn wanted_records(&self) -> HashSet<String> {
        let manifest = self.manifest();
        let mut wanted = HashSet::new();
        for (key, grant) in &manifest.keys {
            wanted.extend([grant.record_name(key), Lease::name(key)]);
        }
        for machine in manifest.machines.keys() {
            wanted.insert(Registration::name(machine));
            wanted.extend(manifest.generations.iter().map(|&one| IssuedKey::name(machine, one)));
        }
        wanted
    }

    /// Returns the stored records that the manifest no longer calls for. Other programs' records
    /// are left alone.
    fn dropped_records(&self) -> Vec<String> {
        let wanted = self.wanted_records();
        let is_ours = |name: &str| RECORD_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let dropped = self.stored.keys().filter(|name| is_ours(name) && !wanted.contains(*name));
        dropped.cloned().collect()
    }

    /// Leaves in the authority's file the record of each key that does not rotate, and no other.
    fn keep_only_lasting_keys(&mut self) -> Result<(), AuthorityError> {
        let keys = self.manifest().keys.iter().filter(|(_, grant)| grant.rotation.is_none());
        let lasting: HashSet<String> = keys.map(|(key, grant)| grant.record_name(key)).collect();
        let mut outbox = self.view.accepted.clone();
        outbox.retain(|name, _| lasting.contains(name));
        if outbox == self.state.outbox {
            return Ok(());
        }
        self.state.outbox = outbox;
        self.file.save(&self.state)
    }
}

const RECORD_PREFIXES: [&str; 4] = ["key.", "lease.", "machine.", "attributes."];
/// etcd takes at most 1.5 MiB in a request, and base64 adds a third.
const MAX_MANIFEST: usize = 1 << 20;
const MAX_ANCESTORS: usize = 128;
