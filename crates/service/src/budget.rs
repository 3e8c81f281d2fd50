//! How a daemon shares out its memory and its descriptors.
//!
//! Whatever strangers can make grow takes its size from here, so that all of it fits at once.

use crate::{Size, platform, raise_descriptor_limit, workers};

/// What a process may use, and how much of each thing fits in that.
///
/// Of the memory that the program itself leaves, half is for what is stored, a quarter for queries
/// that wait, a sixteenth for the table of sources, and all that is free for connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    memory: Option<u64>,
    descriptors: usize,
    /// This many lookups keep the cores busy, if nothing else is short.
    most_lookups: usize,
}

impl Budget {
    /// Only the fixed limits hold.
    pub const UNLIMITED: Self =
        Self { memory: None, descriptors: 4_000_000, most_lookups: LOOKUPS_A_CORE };

    /// Returns this process's budget. Without `max_memory`, its control group's limit holds.
    pub fn new(max_memory: Option<Size>) -> Self {
        let memory = max_memory.map(|size| size.0).or_else(platform::memory_limit);
        let descriptors = raise_descriptor_limit().min(Self::UNLIMITED.descriptors as u64) as usize;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            memory: memory.filter(|bytes| *bytes > 0),
            descriptors,
            most_lookups: LOOKUPS_A_CORE * cores,
        }
    }

    /// Returns the limit on resident memory, if there is one.
    pub fn memory(&self) -> Option<u64> {
        self.memory
    }

    /// Returns the bytes that the cache and the block lists may take together.
    pub fn stored_bytes(&self) -> u64 {
        (self.shared_bytes() / 2).max(1 << 20)
    }

    /// Returns how many lookups may be under way. Each holds a socket, and some hold several.
    pub fn lookups(&self) -> usize {
        let of_workers = (workers::count() - 1) * workers::DESCRIPTORS_EACH;
        let sockets = self.kept_descriptors().saturating_sub(FILES_AND_LISTENERS + of_workers);
        self.waiting(LOOKUP_BYTES).min(sockets * 2 / 3).clamp(16, self.most_lookups)
    }

    /// Returns how many further sockets all lookups together may keep open for late replies.
    pub fn spare_sockets(&self) -> usize {
        self.lookups() / 8
    }

    /// Returns how many requests a proxy may have in flight.
    pub fn relayed_requests(&self) -> usize {
        self.waiting(RELAYED_REQUEST_BYTES).min(16_384)
    }

    /// Returns how many sources may be told apart at once.
    pub fn sources(&self) -> usize {
        (self.shared_bytes() / 16 / SOURCE_BYTES).clamp(4096, 1 << 22) as usize
    }

    /// Returns how many clients' connections there are descriptors for.
    pub fn connections(&self) -> usize {
        self.descriptors - self.kept_descriptors()
    }

    fn waiting(&self, bytes_each: u64) -> usize {
        (self.shared_bytes() / 4 / bytes_each).clamp(64, u32::MAX.into()) as usize
    }

    fn shared_bytes(&self) -> u64 {
        self.memory.map_or(u64::MAX, |memory| memory - PROGRAM_BYTES.min(memory / 3))
    }

    /// These are kept back from clients, for everything else.
    fn kept_descriptors(&self) -> usize {
        // Further cores may have an eighth at most, so that connections keep nearly all.
        let sockets =
            (self.descriptors / 8).clamp(LOOKUPS_A_CORE * 3 / 2, self.most_lookups * 3 / 2);
        (self.descriptors / 2).min(FILES_AND_LISTENERS + sockets)
    }
}

const PROGRAM_BYTES: u64 = 16 << 20;
const LOOKUPS_A_CORE: usize = 4096;
const LOOKUP_BYTES: u64 = 24 << 10;
const RELAYED_REQUEST_BYTES: u64 = 8 << 10;
const SOURCE_BYTES: u64 = 192;
const FILES_AND_LISTENERS: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookups_grow_with_the_cores_while_descriptors_last() {
        let lookups = |(cores, descriptors): (usize, usize)| {
            Budget { memory: None, descriptors, most_lookups: cores * LOOKUPS_A_CORE }.lookups()
        };
        let machines = [(1, 1 << 20), (16, 1 << 20), (64, 1 << 20), (16, 20_000), (16, 1024)];
        assert_eq!(machines.map(lookups), [4096, 65_536, 87_381, 4096, 320]);
    }
}
