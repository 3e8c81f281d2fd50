//! Service keys and their policies.

use std::collections::BTreeSet;

use oblique_abe::{Policy, PublicKey, system_random};
use oblique_service::{Failure, unix_time};

use super::Authority;
use crate::crypto::Blob;
use crate::language;
use crate::records::{Grant, PolicyKey, Purpose, Schedule, Signed};
use crate::service_key::{KeyRecord, Kind, Version};
use crate::vault::MAX_VERSIONS;

/// How a key may be used.
pub(crate) struct Terms {
    pub(crate) policy: String,
    pub(crate) remote_signing: bool,
    pub(crate) rotation: Option<Schedule>,
}

/// Versions with their secrets, newest first.
pub(super) type Opened = Vec<(Version, Blob)>;

impl Authority {
    /// The policy in the spelling under which it is stored.
    pub(crate) fn spelt(&self, typed: &str) -> Result<String, Failure> {
        let policy = language::policy(
            typed,
            self.manifest().machines.values().map(|machine| &machine.attributes),
        )?;
        let is_same = |known: &&String| known.parse::<Policy>() == policy.parse();
        Ok(self.manifest().policies.keys().find(is_same).cloned().unwrap_or(policy))
    }

    /// The same, refused if too few sites would hold its keys.
    pub(crate) fn checked_policy(&self, typed: &str, is_forced: bool) -> Result<String, Failure> {
        let policy = self.spelt(typed)?;
        let (sites, least) = (self.sites(&policy).len(), self.state.min_sites);
        if sites < least && !is_forced {
            return Err(Failure::new(format_args!(
                "`{policy}` holds at {sites} of the sites, and at least {least} are required; --force overrides this"
            )));
        }
        Ok(policy)
    }

    /// Where `policy` holds.
    pub(crate) fn sites(&self, policy: &str) -> BTreeSet<&str> {
        self.manifest().holders(policy).into_iter().map(|machine| self.site_of(machine)).collect()
    }

    /// A machine with no `site` attribute is a site by itself.
    pub(crate) fn site_of<'a>(&'a self, machine: &'a str) -> &'a str {
        self.manifest()
            .machines
            .get(machine)
            .and_then(|machine| machine.attributes.get("site"))
            .map_or(machine, String::as_str)
    }

    pub(crate) fn add_key(
        &mut self,
        key: &str,
        purpose: Purpose,
        secret: &Blob,
        terms: Terms,
    ) -> Result<(), Failure> {
        if self.manifest().keys.contains_key(key) {
            return Err(Failure::new(format_args!(
                "there is a key `{key}` already; `oblique keys rotate` replaces it"
            )));
        }
        let Terms { policy, remote_signing, rotation } = terms;
        self.state
            .manifest
            .keys
            .insert(key.to_owned(), Grant { purpose, policy, epoch: 0, remote_signing, rotation });
        self.write_record(key, Some(secret), Vec::new())
    }

    /// Replaces the key if a machine loses it, and says whether it did.
    pub(crate) fn set_policy(&mut self, key: &str, policy: String) -> Result<bool, Failure> {
        let (old, new) = (
            self.manifest().holders(&self.manifest().grant(key)?.policy),
            self.manifest().holders(&policy),
        );
        let is_narrower = old.iter().any(|holder| !new.contains(holder));
        let kept = if is_narrower { self.survivors(key)? } else { self.opened(key)? };
        self.state.manifest.keys.entry(key.to_owned()).and_modify(|grant| grant.policy = policy);
        if is_narrower { self.replace_with(key, kept) } else { self.write_record(key, None, kept) }
            .map(|()| is_narrower)
    }

    /// Makes a new version now. An old ODoH key ends at once.
    pub(crate) fn replace(&mut self, key: &str) -> Result<(), Failure> {
        self.replace_with(key, self.survivors(key)?)
    }

    /// Erases all but the newest version, and says how many went.
    pub(crate) fn prune(&mut self, key: &str) -> Result<usize, Failure> {
        if self.manifest().grant(key)?.purpose != Purpose::Tls {
            return Err(Failure::new(
                "only TLS keys need pruning; others are erased by themselves",
            ));
        }
        let mut versions = self.opened(key)?;
        let erased = versions.split_off(1).len();
        self.write_record(key, None, versions).map(|()| erased)
    }

    pub(crate) fn record(&self, key: &str) -> Result<&KeyRecord, Failure> {
        self.manifest().grant(key)?;
        self.view.keys.get(key).ok_or_else(|| {
            Failure::new(format_args!(
                "the store has lost key `{key}`; `oblique keys rotate {key}` makes a new one"
            ))
        })
    }

    pub(crate) fn opened(&self, key: &str) -> Result<Opened, Failure> {
        let record = self.record(key)?;
        let secret = self
            .state
            .policy_secrets
            .get(&record.policy)
            .ok_or_else(|| Failure::new("the authority's file lacks a policy's key"))?;
        record
            .versions
            .iter()
            .map(|version| Ok((version.clone(), record.open(version, secret)?)))
            .collect()
    }

    /// What outlives a replacement: TLS keys, which serve until their certificates are reissued.
    pub(super) fn survivors(&self, key: &str) -> Result<Opened, Failure> {
        if self.manifest().grant(key)?.purpose == Purpose::Tls {
            self.opened(key)
        } else {
            Ok(Vec::new())
        }
    }

    pub(super) fn replace_with(&mut self, key: &str, survivors: Opened) -> Result<(), Failure> {
        if survivors.len() >= MAX_VERSIONS {
            return Err(Failure::new(format_args!(
                "key `{key}` has too many old versions; reissue its certificate and run `oblique keys prune {key}`"
            )));
        }
        let fresh = survivors.first().map_or(Kind::Odoh, |(version, _)| version.kind).generate()?;
        self.write_record(key, Some(&fresh), survivors)
    }

    /// Wraps `fresh` and `kept` under the key's policy, in a record that the next commit switches to.
    fn write_record(
        &mut self,
        key: &str,
        fresh: Option<&Blob>,
        kept: Opened,
    ) -> Result<(), Failure> {
        let grant =
            Grant { epoch: self.manifest().serial + 1, ..self.manifest().grant(key)?.clone() };
        let wrapping_key = self.policy_key(&grant.policy)?;
        let mut record = KeyRecord {
            name: key.to_owned(),
            purpose: grant.purpose,
            policy: grant.policy.clone(),
            serial: 1,
            versions: Vec::new(),
        };
        kept.iter().rev().try_for_each(|(version, secret)| {
            record.add(secret, &wrapping_key, version.created, version.published)
        })?;
        fresh.iter().try_for_each(|secret| {
            record.add(secret, &wrapping_key, unix_time(), Some(unix_time()))
        })?;
        let name = grant.record_name(key);
        self.state
            .outbox
            .insert(name.clone(), Signed::write(&name, &record, None, &self.state.signing_seed)?);
        self.state.manifest.keys.insert(key.to_owned(), grant);
        Ok(())
    }

    /// Makes the policy's key if there is none; only the latest generation encrypts.
    fn policy_key(&mut self, policy: &str) -> Result<Blob, Failure> {
        if let Some(known) = self.manifest().policies.get(policy) {
            return Ok(known.wrapping_key.clone());
        }
        let secret = Blob::random()?;
        let ciphertext = PublicKey::from_bytes(&self.latest()?.public)?.encrypt(
            &policy.parse()?,
            &secret,
            &mut system_random,
        )?;
        let key = PolicyKey {
            wrapping_key: secret.wrapping_key(),
            ciphertexts: [(self.manifest().generation(), ciphertext.into())].into(),
        };
        self.state.manifest.policies.insert(policy.to_owned(), key.clone());
        self.state.policy_secrets.insert(policy.to_owned(), secret);
        Ok(key.wrapping_key)
    }
}
