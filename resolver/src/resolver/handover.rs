//! Keeps the caches warm when one resolver replaces another, in a reload or in a new process.
//!
//! Answers, delegations, keys, known names and what is known of servers are passed on. Links and
//! proofs are not. They are reused only briefly, and a stale link can be read out of an answer.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::sync::Arc;

use oblique_service::Transferable;
use oblique_wire::{Answer, Question};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::basis::{Basis, Change};
use super::front::Resolver;
use crate::cache::SavedAnswer;
use crate::dnssec::SavedTrust;
use crate::recursion::SavedServers;

/// Hands the state of a daemon's current resolver to the process that replaces it.
///
/// It holds a function that returns that resolver, since a reload may have replaced it.
pub struct CacheHandover<F>(pub F);

/// Everything but the answers.
#[derive(Serialize, Deserialize)]
struct SavedState {
    servers: SavedServers,
    trust: Vec<SavedTrust>,
}

impl Resolver {
    /// Takes over from `old`, which from now on adds nothing to the cache. Whatever the change of
    /// settings makes wrong is left out. Call it before this resolver is cloned or used.
    pub fn inherit(&mut self, old: &Self) {
        old.0.retire();
        self.inherit_zones(old);
        if let Some(inner) = Arc::get_mut(&mut self.0) {
            let change = Change::new(&old.0.basis, &inner.basis);
            let is_wrong = |question: &Question, answer: &Answer, lifetime| {
                change.makes_wrong(question, answer, lifetime)
            };
            inner.cache.inherit(&old.0.cache, (!change.is_empty()).then_some(&is_wrong));
        }
        self.learn(old.state(), &Change::new(&old.0.basis, &self.0.basis));
        // These cannot be too many, since they fitted the old resolver.
        let _ = self.restore_rules(old.rules());
    }

    fn state(&self) -> SavedState {
        let fetcher = &self.0.engine.fetcher;
        SavedState { servers: fetcher.upstreams.recursor.save(), trust: fetcher.validator.save() }
    }

    fn learn(&self, state: SavedState, change: &Change<'_>) {
        let fetcher = &self.0.engine.fetcher;
        fetcher.upstreams.recursor.restore(state.servers, |name| change.reroutes(name));
        for trust in state.trust.into_iter().filter(|trust| !change.affects(&trust.zone)) {
            fetcher.validator.restore(trust);
        }
    }
}

/// The stream is a series of frames: the version, the basis, the saved state, and then batches of
/// answers, of which the last is empty.
impl<F: Fn() -> Resolver + Send + Sync + 'static> Transferable for CacheHandover<F> {
    fn export(&self, output: &mut dyn Write) -> io::Result<()> {
        let resolver = self.0();
        let mut output = BufWriter::new(output);
        write_frame(&mut output, &VERSION)?;
        write_frame(&mut output, &resolver.0.basis)?;
        write_frame(&mut output, &resolver.state())?;
        let mut answers = resolver.0.cache.save();
        loop {
            let batch: Vec<SavedAnswer> = answers.by_ref().take(BATCH).collect();
            write_frame(&mut output, &batch)?;
            if batch.is_empty() {
                return output.flush();
            }
        }
    }

    fn import(&self, input: &mut dyn Read) -> io::Result<()> {
        let resolver = self.0();
        let mut input = BufReader::new(input);
        let version: u32 = read_frame(&mut input)?;
        if version != VERSION {
            return Err(io::Error::other(format!(
                "its format is version {version}, not {VERSION}"
            )));
        }
        let old_basis: Basis = read_frame(&mut input)?;
        let change = Change::new(&old_basis, &resolver.0.basis);
        let is_wrong = |question: &Question, answer: &Answer, lifetime| {
            change.makes_wrong(question, answer, lifetime)
        };
        resolver.learn(read_frame(&mut input)?, &change);
        loop {
            let batch: Vec<SavedAnswer> = read_frame(&mut input)?;
            if batch.is_empty() {
                return Ok(());
            }
            for answer in batch {
                resolver.0.cache.restore(answer, (!change.is_empty()).then_some(&is_wrong));
            }
        }
    }
}

fn write_frame(output: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
    output.write_all(&(bytes.len() as u64).to_be_bytes())?;
    output.write_all(&bytes)
}

fn read_frame<T: DeserializeOwned>(input: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut bytes = Vec::new();
    input.take(u64::from_be_bytes(length)).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

/// Raise it with any change to what is serialised. A process that reads another version starts cold.
const VERSION: u32 = 3;
const BATCH: usize = 1024;
