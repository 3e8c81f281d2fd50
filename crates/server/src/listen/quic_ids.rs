//! Connection IDs that tell the server, and nobody else, which process and worker gave them out.

use oblique_service::workers;
use quinn::{ConnectionId, ConnectionIdGenerator};
use quinn_proto::InvalidCid;
use siphasher::sip::SipHasher13;

/// One process's IDs. An ID is four random bytes, and then their keyed hash plus a worker's number.
/// A successor reads them too, so their form is fixed.
#[derive(Clone, Copy)]
pub(super) struct Ids {
    pub(super) key: u64,
}

impl Ids {
    /// Returns the worker whose ID a packet is sent to, if that is one of this process's.
    pub(super) fn worker_of(self, packet: &[u8]) -> Option<usize> {
        // RFC 8999, section 5.
        match packet {
            [0..0x80, id @ ..] | [_, _, _, _, _, LENGTH, id @ ..] => self.issuer(id),
            _ => None,
        }
    }

    pub(super) fn generator(self, worker: usize) -> Box<dyn ConnectionIdGenerator> {
        Box::new(Generator { ids: self, worker })
    }

    fn issuer(self, id: &[u8]) -> Option<usize> {
        let (nonce, rest) = id.split_first_chunk()?;
        let worker = u32::from_be_bytes(*rest.first_chunk()?).wrapping_sub(self.hash(*nonce));
        Some(worker as usize).filter(|worker| *worker < workers::MAX)
    }

    fn hash(self, nonce: [u8; 4]) -> u32 {
        SipHasher13::new_with_keys(self.key, 0).hash(&nonce) as u32
    }
}

struct Generator {
    ids: Ids,
    worker: usize,
}

impl ConnectionIdGenerator for Generator {
    fn generate_cid(&mut self) -> ConnectionId {
        let nonce: [u8; 4] = rand::random();
        let tag = self.ids.hash(nonce).wrapping_add(self.worker as u32);
        ConnectionId::new([nonce, tag.to_be_bytes()].as_flattened())
    }

    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        self.ids.issuer(id).map(drop).ok_or(InvalidCid)
    }

    fn cid_len(&self) -> usize {
        LENGTH.into()
    }

    fn cid_lifetime(&self) -> Option<std::time::Duration> {
        None
    }
}

const LENGTH: u8 = 8;
