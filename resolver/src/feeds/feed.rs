//! Decides which edition of a zone is in force.

use std::sync::Arc;

use arc_swap::{ArcSwapOption, Guard};
use oblique_download::short_hash;
use oblique_service::{Failure, Status, release_free_memory, unix_time};
use oblique_upstream::{ServerUrl, TlsOptions, Trust};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::copy::StoredCopy;
use super::edition::{Edition, Reader, Whereabouts, ZoneKind};
use super::key_file;
use super::transfer::Primary;
use super::zone_data::{Digest, is_later};
use crate::error::SetupError;
use crate::settings::{Settings, ZoneSource};

/// One zone, with its source and its last good copy. A fault here touches no other zone.
pub(crate) struct Feed<K: ZoneKind> {
    pub(super) reader: Reader<K>,
    /// What messages call it.
    title: String,
    identity: String,
    pub(super) supply: Supply,
    pub(super) copy: Option<StoredCopy>,
    /// The good edition, unless that has expired. Queries read nothing else.
    current: ArcSwapOption<K::Zone>,
    /// It is never held while a zone is read or written.
    pub(super) state: Mutex<State<K::Zone>>,
    pub(super) retired: Notify,
}

/// Where new editions come from.
pub(super) enum Supply {
    /// Only a reload, which makes a new feed, reads the file again.
    File,
    Primary(Box<Primary>),
    Url(Box<(ServerUrl, TlsOptions)>),
    /// Its key or its CAs cannot be read, and it is never asked without them.
    Barred(Failure),
}

pub(super) struct State<Z> {
    pub(super) good: Option<Edition<Z>>,
    /// A later edition that looks wrong, and that only the operator can put into force.
    pub(super) held: Option<Edition<Z>>,
    /// Why the last attempt to read or fetch the zone has failed.
    pub(super) problem: Option<String>,
    store_error: Option<String>,
}

/// How a feed is doing.
pub(crate) struct Health {
    pub(crate) serial: Option<u32>,
    /// In seconds.
    pub(crate) age: Option<u64>,
    /// In Unix seconds.
    pub(crate) expiry: Option<u64>,
    pub(crate) problem: Option<String>,
}

impl<K: ZoneKind> Feed<K> {
    /// Reads the zone's file, or else its last good copy. It sends and writes nothing.
    pub(crate) fn load(
        kind: K,
        source: &ZoneSource,
        name: String,
        title: String,
        settings: &Settings,
    ) -> Result<Arc<Self>, SetupError> {
        let identity = source.identity();
        let server = short_hash(&match source {
            ZoneSource::File(_) => String::new(),
            ZoneSource::Primary { address, .. } => address.to_string(),
            ZoneSource::Url { url, .. } => url.to_string(),
        });
        let feed = Self {
            reader: Reader { kind, name, server },
            title,
            supply: Supply::of(source, settings).unwrap_or_else(Supply::Barred),
            copy: settings.state_dir.as_deref().map(|folder| StoredCopy::new(folder, &identity)),
            identity,
            current: ArcSwapOption::empty(),
            state: Mutex::new(State { good: None, held: None, problem: None, store_error: None }),
            retired: Notify::new(),
        };
        let read = match &feed.supply {
            Supply::Barred(cause) => Some(Err(cause.clone())),
            _ => source.file().map(|file| feed.reader.read_file(file)),
        };
        if !matches!(&read, Some(Ok(edition)) if feed.may_replace_copy(edition)) {
            feed.load_copy();
        }
        // Nothing would read such a file again, and until then a court's order would be ignored.
        let has_nothing = source.file().is_some() && feed.current().is_none();
        if let Some(Err(cause)) = &read
            && (has_nothing || !settings.zones_fail_alone)
        {
            return Err(SetupError::Feed(cause.to_string()));
        }
        read.into_iter().for_each(|read| feed.offer(read));
        release_free_memory(true);
        Ok(Arc::new(feed))
    }

    pub(crate) fn name(&self) -> &str {
        &self.reader.name
    }

    pub(crate) fn current(&self) -> Guard<Option<Arc<K::Zone>>> {
        self.current.load()
    }

    pub(crate) fn health(&self) -> Health {
        let state = self.state.lock();
        let good = state.good.as_ref();
        Health {
            serial: good.map(|good| good.facts.soa.serial),
            age: good.map(|good| unix_time().saturating_sub(good.checked_at)),
            expiry: good.and_then(|good| self.expiry(good)),
            problem: state.problem.clone(),
        }
    }

    pub(crate) fn warn(&self, status: &mut Status) {
        let state = self.state.lock();
        for warning in self.describe_problem(&state).iter().chain(&state.store_error) {
            status.warn(warning);
        }
    }

    /// Goes on from where `old` is, if that is the same zone before a reload.
    pub(crate) fn inherit(&self, old: &Self) {
        if self.identity != old.identity {
            return;
        }
        let (good, problem) = {
            let old = old.state.lock();
            (old.good.clone(), old.problem.clone())
        };
        let mut state = self.state.lock();
        let read = match self.supply {
            Supply::File if state.problem.is_none() => state.good.take(),
            Supply::File => state.held.take(),
            Supply::Primary(_) | Supply::Url(_) => {
                // The alert must not start afresh with each reload.
                state.problem = problem;
                None
            }
            Supply::Barred(_) => None,
        };
        state.good = good.or(state.good.take());
        match read {
            Some(edition) => self.judge(&mut state, edition),
            None => self.publish(&state),
        }
    }

    /// Takes what an attempt to read or fetch the zone has given.
    pub(super) fn offer(&self, outcome: Result<Edition<K::Zone>, Failure>) {
        let mut state = self.state.lock();
        let edition = match outcome {
            Ok(edition) => edition,
            Err(cause) => return self.set_problem(&mut state, cause.to_string()),
        };
        if state.good.as_ref().is_none_or(|good| good.facts.digest != edition.facts.digest) {
            tracing::info!(serial = edition.facts.soa.serial, "read {}", self.title);
            self.reader.kind.remark_on(&edition.zone);
        }
        self.judge(&mut state, edition);
    }

    /// Notes that the source still has the good or the held edition, whichever has `digest`.
    pub(super) fn confirm(&self, digest: Digest) {
        let mut state = self.state.lock();
        let State { good, held, .. } = &*state;
        let known = good.iter().chain(held).find(|edition| edition.facts.digest == digest);
        if let Some(edition) = known.cloned() {
            self.judge(&mut state, Edition { checked_at: unix_time(), ..edition });
        }
    }

    /// Puts the held edition into force, and returns its serial.
    pub(super) fn take_held(&self) -> Option<u32> {
        let mut state = self.state.lock();
        let edition = state.held.take()?;
        let serial = edition.facts.soa.serial;
        tracing::info!(serial, "the operator has accepted a copy of {}", self.title);
        self.install(&mut state, edition);
        Some(serial)
    }

    /// Brings the stored copy up to date. It blocks.
    pub(super) fn store(&self) {
        // An older edition must not overtake a newer one, not even across a reload.
        static WRITING: Mutex<()> = Mutex::new(());
        let _writing = WRITING.lock();
        let good = self.state.lock().good.clone();
        let (Some(copy), Some(good)) = (&self.copy, good) else { return };
        let stored = match &good.records {
            Whereabouts::Memory(data) => {
                copy.store(&good.facts, data, good.checked_at).map(|()| Whereabouts::Disk)
            }
            Whereabouts::Disk if copy.confirm(good.checked_at).is_ok() => Ok(Whereabouts::Disk),
            Whereabouts::Disk | Whereabouts::Lost => Ok(Whereabouts::Lost),
        };

        let mut state = self.state.lock();
        let error = stored.as_ref().err();
        let error = error.map(|error| format!("{} cannot be stored: {error}", self.title));
        if let Some(error) = error.as_ref().filter(|_| error != state.store_error) {
            tracing::warn!("{error}");
        }
        state.store_error = error;
        let same = state.good.as_mut().filter(|now| now.facts.digest == good.facts.digest);
        if let Some((edition, records)) = same.zip(stored.ok()) {
            edition.records = records;
        }
    }

    /// Makes what queries read match `state`.
    pub(super) fn publish(&self, state: &State<K::Zone>) {
        let usable = state.good.as_ref().filter(|good| !self.has_expired(good));
        let zone = usable.map(|good| good.zone.clone());
        if self.current.load().as_ref().map(Arc::as_ptr) == zone.as_ref().map(Arc::as_ptr) {
            return;
        }
        self.current.store(zone.clone());
        self.reader.kind.note_change();
        if zone.is_none() {
            tracing::error!("{} has expired, and is no longer in force", self.title);
        }
    }

    pub(super) fn describe_problem(&self, state: &State<K::Zone>) -> Option<String> {
        let outcome = match &state.good {
            None => "is not in force",
            Some(good) if self.has_expired(good) => "has expired",
            Some(_) => "keeps its last good copy",
        };
        Some(format!("{} {outcome}: {}", self.title, state.problem.as_ref()?))
    }

    fn judge(&self, state: &mut State<K::Zone>, edition: Edition<K::Zone>) {
        match state.good.as_ref().and_then(|good| self.doubt(&edition, good)) {
            None => self.install(state, edition),
            Some(doubt) => {
                state.held = Some(edition);
                let remedy = format!("if that is right, run `oblique ctl accept {}`", self.name());
                self.set_problem(state, format!("the new copy {doubt}; {remedy}"));
            }
        }
    }

    /// Completes "the new copy", if `new` must not replace `old` by itself.
    fn doubt(&self, new: &Edition<K::Zone>, old: &Edition<K::Zone>) -> Option<String> {
        let (serial, old_serial) = (new.facts.soa.serial, old.facts.soa.serial);
        // Only a primary must raise its serial. Once ours has expired, any edition is better.
        let has_gone_back = matches!(self.supply, Supply::Primary(_))
            && new.facts.server == old.facts.server
            && is_later(old_serial, serial)
            && !self.has_expired(old);
        match new.facts.shape.may_replace(old.facts.shape) {
            Err(flaw) => Some(flaw.to_string()),
            Ok(()) => has_gone_back.then(|| format!("has serial {serial}, back from {old_serial}")),
        }
    }

    fn install(&self, state: &mut State<K::Zone>, mut edition: Edition<K::Zone>) {
        // Cached answers need not be checked again for rules that are the same.
        if let Some(same) = &state.good
            && same.facts.digest == edition.facts.digest
        {
            edition.zone = same.zone.clone();
        }
        (state.good, state.held, state.problem) = (Some(edition), None, None);
        self.publish(state);
    }

    fn set_problem(&self, state: &mut State<K::Zone>, problem: String) {
        let is_new = state.problem.replace(problem.clone()) != Some(problem);
        self.publish(state);
        if let Some(warning) = self.describe_problem(state).filter(|_| is_new) {
            tracing::warn!("{warning}");
        }
    }

    /// It reads no more than the copy's first line.
    fn may_replace_copy(&self, new: &Edition<K::Zone>) -> bool {
        let old = self.copy.as_ref().and_then(|copy| copy.facts().ok()?);
        old.is_none_or(|old| new.facts.shape.may_replace(old.shape).is_ok())
    }

    fn load_copy(&self) {
        let Some(copy) = &self.copy else { return };
        let load = || -> Result<_, Failure> {
            let Some((facts, data, checked_at)) = copy.load()? else { return Ok(None) };
            let Edition { zone, .. } = self.reader.read_records(data)?;
            Ok(Some(Edition { zone, facts, checked_at, records: Whereabouts::Disk }))
        };
        match load() {
            Ok(good) => {
                let mut state = self.state.lock();
                state.good = good;
                self.publish(&state);
            }
            Err(error) => tracing::warn!(%error, "the stored copy of {} is not used", self.title),
        }
    }

    /// In Unix seconds. A file is the operator's own word, and never expires.
    fn expiry(&self, edition: &Edition<K::Zone>) -> Option<u64> {
        let is_file = matches!(self.supply, Supply::File);
        (!is_file).then(|| edition.checked_at + edition.facts.soa.expire_after().as_secs())
    }

    fn has_expired(&self, edition: &Edition<K::Zone>) -> bool {
        self.expiry(edition).is_some_and(|expiry| expiry <= unix_time())
    }
}

impl Supply {
    fn of(source: &ZoneSource, settings: &Settings) -> Result<Self, Failure> {
        Ok(match source {
            ZoneSource::File(_) => Self::File,
            ZoneSource::Primary { zone, address, tsig_key } => {
                let mut sources = settings.source_addresses.iter().copied();
                Self::Primary(Box::new(Primary {
                    zone: zone.clone(),
                    address: *address,
                    source: sources.find(|source| source.is_ipv4() == address.is_ipv4()),
                    key: tsig_key.as_deref().map(key_file::load).transpose()?,
                }))
            }
            ZoneSource::Url { url, .. } => {
                let trust = Trust::load(settings.ca.as_deref())?;
                Self::Url(Box::new((url.clone(), TlsOptions { trust, ..TlsOptions::default() })))
            }
        })
    }
}
