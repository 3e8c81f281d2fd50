//! The names that are known to exist, which a flood of random names must not shut out.
//!
//! An unsigned reply does not say whether a wildcard made it. So a domain's names are learnt only
//! slowly, and more slowly still if they all have the same records.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use oblique_net::Bucket;
use oblique_wire::{Name, Question, RecordType};
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::public_suffix::registered_domain;
use crate::records::{Link, may_be_from_wildcard};

/// It has a table of its own, since a flood's denials fill the caches.
pub(crate) struct KnownNames {
    /// The hash of each name.
    names: Cache<u64, ()>,
    /// How many more may be learnt, by the hash of a domain, or of a domain and some records.
    allowances: Cache<u64, Bucket>,
}

impl KnownNames {
    /// Its size follows that of the cache.
    pub(super) fn new(cache_bytes: u64) -> Self {
        let count = (cache_bytes / CACHE_BYTES_FOR_A_NAME).clamp(MIN_NAMES, MAX_NAMES) as usize;
        Self { names: Cache::new(count), allowances: Cache::new(count / 16) }
    }

    /// Whether `question` is about a known name. A rare type does not count, since each name has
    /// 65,536 types with which to flood.
    pub(crate) fn covers(&self, question: &Question) -> bool {
        COMMON_TYPES.contains(&question.qtype) && self.has(&question.name)
    }

    /// Notes that `link` was found at `name`. No denial takes a name away again, since some servers
    /// deny a name for the types that it lacks.
    pub(crate) fn learn(&self, name: &Name, link: &Link) {
        // A DNAME above the name stands for any name, as a wildcard does.
        let Some(set) = link.set().filter(|set| set.name == *name) else { return };
        if self.has(name) || may_be_from_wildcard(set) {
            return;
        }
        let (domain, now) = (registered_domain(name), Instant::now());
        // Servers change the order of records from reply to reply.
        let records = set.data.iter().map(hash).fold(0, u64::wrapping_add);
        if self.spend(hash((&domain, records)), Bucket::new(1.0 / 60.0, MAX_ALIKE, now), now)
            && self.spend(hash(&domain), Bucket::new(1.0, MAX_IN_DOMAIN, now), now)
        {
            // The names above it exist too, and a client that validates asks for their DS records.
            for name in name.suffixes().take(1 + MAX_ANCESTORS) {
                self.names.insert(hash(name), ());
            }
        }
    }

    pub(crate) fn clear(&self) {
        self.names.clear();
        self.allowances.clear();
    }

    pub(crate) fn save(&self) -> Vec<u64> {
        self.names.iter().map(|(name, ())| name).collect()
    }

    pub(crate) fn restore(&self, saved: Vec<u64>) {
        saved.into_iter().for_each(|name| self.names.insert(name, ()));
    }

    fn has(&self, name: &Name) -> bool {
        self.names.get(&hash(name.wire())).is_some()
    }

    /// Two cores may spend the same token, which costs less than a lock would.
    fn spend(&self, key: u64, whole: Bucket, now: Instant) -> bool {
        let mut allowance = self.allowances.get(&key).unwrap_or(whole);
        let has_token = allowance.take(now);
        self.allowances.insert(key, allowance);
        has_token
    }
}

/// It is the same in the process that takes the names over. A collision only spares one more name.
fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

const COMMON_TYPES: [RecordType; 15] = {
    use RecordType as T;
    let caa = RecordType(257);
    [
        T::A,
        T::AAAA,
        T::HTTPS,
        T::SVCB,
        T::CNAME,
        T::MX,
        T::TXT,
        T::SRV,
        T::PTR,
        T::NS,
        T::SOA,
        T::DS,
        T::DNSKEY,
        T::TLSA,
        caa,
    ]
};

/// This many names with the same records are learnt at once, and then one a minute.
const MAX_ALIKE: f64 = 32.0;
/// This many names of one domain are learnt at once, and then one a second.
const MAX_IN_DOMAIN: f64 = 256.0;
const MAX_ANCESTORS: usize = 3;
const CACHE_BYTES_FOR_A_NAME: u64 = 1024;
const MIN_NAMES: u64 = 1024;
const MAX_NAMES: u64 = 1 << 20;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::RrSet;

    /// Teaches `count` names, and returns how many of them are known afterwards.
    fn learnt(known: &KnownNames, pattern: &str, count: u32, address: fn(u32) -> u32) -> usize {
        let name = |number: u32| pattern.replace('#', &number.to_string()).parse::<Name>().unwrap();
        for number in 0..count {
            let data = address(number).to_be_bytes().to_vec();
            let set = RrSet::single(name(number), RecordType::A, 60, data);
            known.learn(&name(number), &Link::of_set(set, RecordType::A));
        }
        (0..count).filter(|number| known.has(&name(*number))).count()
    }

    #[tokio::test(start_paused = true)]
    async fn a_domain_teaches_256_names_at_once_and_32_with_the_same_records() {
        let known = KnownNames::new(16 << 20);
        assert_eq!(learnt(&known, "www.a#.site.com", 1000, |_| 1), 32);
        assert_eq!(learnt(&known, "b#.site.com", 1000, |number| 2 + number), 256 - 32);
        assert_eq!(learnt(&known, "www.a#.github.io", 1000, |_| 1), 32);
        assert_eq!(learnt(&known, "www.site#.co.uk", 100, |_| 1), 100);
        tokio::time::advance(std::time::Duration::from_secs(61)).await;
        assert_eq!(learnt(&known, "c#.site.com", 1000, |_| 1), 1);
        assert_eq!(learnt(&known, "d#.site.com", 1000, |number| 2 + number), 60);
    }

    #[test]
    fn one_name_is_known_for_each_kibibyte_of_the_cache() {
        let known = KnownNames::new(2 << 20);
        learnt(&known, "site#.com", 5000, |_| 1);
        assert!((2000..=2048).contains(&known.names.len()) && known.allowances.len() <= 128);
    }
}
