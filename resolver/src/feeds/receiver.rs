//! Reads the messages of a primary's reply, with no I/O (RFC 5936 and RFC 1995).

use hickory_proto::op::Message;
use hickory_proto::rr::rdata::tsig::TsigError;
use oblique_wire::{Header, Name, Question, Rcode, Records, Section};

use super::changes::Changes;
use super::transfer::TransferError;
use super::tsig::Verifier;
use super::zone_data::{Soa, ZoneData, is_later};
use crate::master_file::Record;
use crate::records::decompress_data;

#[derive(Clone, Copy)]
pub(super) enum Request {
    Soa,
    Axfr,
    /// With the serial of our copy.
    Ixfr(u32),
}

/// A primary may answer an IXFR with the whole zone.
pub(super) enum Reply {
    Serial(u32),
    Whole(ZoneData),
    Changes(Changes),
}

pub(super) struct Receiver {
    zone: Name,
    request: Request,
    id: u16,
    verifier: Option<Verifier>,
    /// How many more bytes the messages may have, or their records once decompressed.
    bytes_left: usize,
    stage: Stage,
}

/// In each, `goal` is the serial of the SOA with which the reply starts and ends.
enum Stage {
    Start,
    /// The next record shows whether the whole zone comes, or changes to it.
    AfterSoa {
        soa: Record,
        goal: u32,
    },
    Whole {
        zone: ZoneData,
        goal: u32,
    },
    Deleting {
        changes: Changes,
        goal: u32,
    },
    Adding {
        changes: Changes,
        goal: u32,
        reached: u32,
    },
    Done(Reply),
}

pub(super) enum Progress {
    Waiting(Box<Receiver>),
    Done(Reply),
}

impl Receiver {
    pub(super) fn new(
        zone: Name,
        request: Request,
        id: u16,
        verifier: Option<Verifier>,
        max_bytes: usize,
    ) -> Box<Self> {
        Box::new(Self { zone, request, id, verifier, bytes_left: max_bytes, stage: Stage::Start })
    }

    pub(super) fn take(
        mut self: Box<Self>,
        message: &[u8],
        now: u64,
    ) -> Result<Progress, TransferError> {
        let header = Header::parse(message)?;
        if header.id != self.id || !header.has(Header::QR) {
            return Err(TransferError::Malformed);
        }
        if header.rcode() != Rcode::NOERROR {
            return Err(refusal(message, header.rcode()));
        }
        let records = Records::new(message)?.collect::<Result<Vec<_>, _>>()?;
        if let Some(verifier) = &mut self.verifier {
            verifier.take(message, &records, now)?;
        }

        let mut stage = std::mem::replace(&mut self.stage, Stage::Start);
        let mut bytes = 0;
        for record in records.iter().filter(|record| record.section == Section::Answer) {
            if record.class != Question::IN || !record.rtype.is_data() {
                return Err(TransferError::Malformed);
            }
            let (owner, data) = (record.owner(message)?, decompress_data(message, record)?);
            bytes += owner.wire().len() + FIXED_FIELDS + data.len();
            let (rtype, ttl) = (record.rtype, record.usable_ttl());
            stage = self.step(stage, Record { owner, rtype, ttl, data })?;
        }
        let bytes_left = self.bytes_left.checked_sub(bytes.max(message.len()));
        self.bytes_left = bytes_left.ok_or(TransferError::TooLarge)?;

        match stage {
            Stage::Start => Err(TransferError::NoSuchZone),
            Stage::Done(reply) if self.verifier.as_ref().is_none_or(Verifier::covers_all) => {
                Ok(Progress::Done(reply))
            }
            Stage::Done(_) => Err(TransferError::Unsigned),
            stage => {
                self.stage = stage;
                Ok(Progress::Waiting(self))
            }
        }
    }

    fn step(&self, stage: Stage, record: Record) -> Result<Stage, TransferError> {
        let serial = Soa::of(&record).filter(|_| record.owner == self.zone).map(|soa| soa.serial);
        Ok(match (stage, serial) {
            (Stage::Start, None) => return Err(TransferError::NoSuchZone),
            (Stage::Start, Some(goal)) => match self.request {
                Request::Axfr => Stage::AfterSoa { soa: record, goal },
                Request::Ixfr(ours) if is_later(goal, ours) => {
                    Stage::AfterSoa { soa: record, goal }
                }
                // A primary that has nothing newer sends its SOA alone.
                Request::Soa | Request::Ixfr(_) => Stage::Done(Reply::Serial(goal)),
            },
            (Stage::AfterSoa { soa, goal }, Some(from)) if matches!(self.request, Request::Ixfr(ours) if ours == from) => {
                Stage::Deleting { changes: Changes::new(soa), goal }
            }
            (Stage::AfterSoa { soa, goal }, _) => {
                let mut zone = ZoneData::default();
                zone.push(&soa);
                self.step(Stage::Whole { zone, goal }, record)?
            }
            (Stage::Whole { mut zone, goal }, None) => {
                zone.push(&record);
                Stage::Whole { zone, goal }
            }
            (Stage::Whole { zone, goal }, Some(last)) if last == goal => {
                Stage::Done(Reply::Whole(zone))
            }
            (Stage::Deleting { mut changes, goal }, None) => {
                changes.note(record, false)?;
                Stage::Deleting { changes, goal }
            }
            (Stage::Deleting { changes, goal }, Some(reached)) => {
                Stage::Adding { changes, goal, reached }
            }
            (Stage::Adding { mut changes, goal, reached }, None) => {
                changes.note(record, true)?;
                Stage::Adding { changes, goal, reached }
            }
            (Stage::Adding { changes, goal, reached }, Some(next)) if next == reached => {
                if reached == goal {
                    Stage::Done(Reply::Changes(changes))
                } else {
                    Stage::Deleting { changes, goal }
                }
            }
            (Stage::Whole { .. } | Stage::Adding { .. }, Some(_)) | (Stage::Done(_), _) => {
                return Err(TransferError::Malformed);
            }
        })
    }
}

fn refusal(message: &[u8], rcode: Rcode) -> TransferError {
    let signature = Message::from_vec(message).ok().and_then(|message| message.signature);
    match signature.and_then(|record| record.data.error) {
        Some(TsigError::BadKey) => TransferError::UnknownKey,
        Some(TsigError::BadSig) => TransferError::WrongSecret,
        Some(TsigError::BadTime) => TransferError::Clock,
        _ if rcode == NOTAUTH => TransferError::NoSuchZone,
        _ => TransferError::Refused(rcode),
    }
}

const NOTAUTH: Rcode = Rcode(9);
/// A record's type, TTL and length.
const FIXED_FIELDS: usize = 8;
