//! Signs a request, and verifies the messages of its reply (RFC 8945).
//!
//! hickory says which bytes are signed. Its `TSigner` is not used, because it does not erase its
//! key, lacks SHA-1, and refuses the unsigned messages that a transfer may have.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use hickory_proto::ProtoError;
use hickory_proto::op::Message;
use hickory_proto::rr::Name;
use hickory_proto::rr::rdata::tsig::{
    TSIG, TsigAlgorithm, make_tsig_record, message_tbs, signed_bitmessage_to_buf,
};
use oblique_wire::{Record, RecordType};

use super::transfer::TransferError;

#[derive(Clone)]
pub(super) struct Key {
    pub(super) name: Name,
    pub(super) algorithm: TsigAlgorithm,
    /// AWS-LC erases it when it is dropped.
    pub(super) secret: hmac::Key,
}

pub(super) struct Verifier {
    secret: hmac::Key,
    /// It has taken in the last signature, and the unsigned messages since.
    covered: hmac::Context,
    unsigned: usize,
    is_at_start: bool,
}

impl Key {
    pub(super) fn sign(&self, request: &mut Message, now: u64) -> Result<Verifier, ProtoError> {
        let (algorithm, id) = (self.algorithm.clone(), request.metadata.id);
        let tsig = TSIG::new(algorithm, now, FUDGE, Vec::new(), id, None, Vec::new());
        let mac = hmac::sign(&self.secret, &message_tbs(&*request, &tsig, &self.name)?);
        let tsig = tsig.set_mac(mac.as_ref().to_vec());
        request.set_signature(Box::new(make_tsig_record(self.name.clone(), tsig)));
        let covered = following(&self.secret, mac.as_ref());
        Ok(Verifier { secret: self.secret.clone(), covered, unsigned: 0, is_at_start: true })
    }
}

impl Verifier {
    /// Takes the next message of the reply, of which `records` are all the records.
    pub(super) fn take(
        &mut self,
        message: &[u8],
        records: &[Record],
        now: u64,
    ) -> Result<(), TransferError> {
        match records.iter().position(|record| record.rtype == RecordType::TSIG) {
            Some(index) if index + 1 == records.len() => self.verify(message, now),
            Some(_) => Err(TransferError::BadSignature),
            None if self.is_at_start || self.unsigned == MAX_UNSIGNED => {
                Err(TransferError::Unsigned)
            }
            None => {
                self.unsigned += 1;
                self.covered.update(message);
                Ok(())
            }
        }
    }

    /// Whether a signature covers every message so far.
    pub(super) fn covers_all(&self) -> bool {
        self.unsigned == 0
    }

    fn verify(&mut self, message: &[u8], now: u64) -> Result<(), TransferError> {
        let (signed, record) = signed_bitmessage_to_buf(message, None, self.is_at_start)
            .map_err(|_| TransferError::Malformed)?;
        let TSIG { mac, time, fudge, .. } = &record.data;
        let mut covered = std::mem::replace(&mut self.covered, following(&self.secret, mac));
        covered.update(&signed);
        verify_slices_are_equal(covered.sign().as_ref(), mac)
            .map_err(|_| TransferError::BadSignature)?;
        if time.abs_diff(now) > u64::from(*fudge) {
            return Err(TransferError::Clock);
        }
        (self.unsigned, self.is_at_start) = (0, false);
        Ok(())
    }
}

/// Each signature covers the one before it, so no message can be dropped or moved.
fn following(secret: &hmac::Key, mac: &[u8]) -> hmac::Context {
    let mut context = hmac::Context::with_key(secret);
    context.update(&(mac.len() as u16).to_be_bytes());
    context.update(mac);
    context
}

/// By how many seconds the two clocks may differ.
const FUDGE: u16 = 300;
/// RFC 8945, section 5.3.1.
const MAX_UNSIGNED: usize = 99;
