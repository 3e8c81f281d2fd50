use oblique_wire::{
    Error, ExtendedError, Header, MAX_MESSAGE, Name, Question, Record, RecordType, Records,
    Section, decompress_name,
};

use super::rrset::{EmbeddedNames, RrSet};

/// What a resolver can use of a reply, from a server that is believed about one zone.
#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub(crate) header: Header,
    /// The high bits of the response code, from the OPT record.
    pub(crate) extended_rcode: u8,
    /// A forwarder's reason for an answer that is not the usual one.
    pub(crate) error: Option<ExtendedError>,
    pub(crate) answer: Vec<RrSet>,
    pub(crate) authority: Vec<RrSet>,
    /// Only addresses.
    pub(crate) additional: Vec<RrSet>,
    /// The authority section had the SOA of a zone that the server may not speak for.
    pub(crate) had_foreign_soa: bool,
    /// The owner of an NS set that was dropped for the same reason.
    pub(crate) foreign_referral: Option<Name>,
}

impl Reply {
    /// Drops every record outside `bailiwick`. A flaw that touches only what the answer does not
    /// need, such as an additional record that is counted but absent, is passed over.
    pub(crate) fn parse(
        message: &[u8],
        question: &Question,
        bailiwick: &Name,
    ) -> Result<Self, Error> {
        let mut reply = Self { header: Header::parse(message)?, ..Self::default() };
        let mut records = Records::new(message)?;
        while let Some(section) = records.section() {
            let Some(record) = records.next() else { break };
            let added = record.and_then(|record| reply.add(message, &record, question, bailiwick));
            match (added, section) {
                (Ok(()), _) | (Err(_), Section::Additional) => {}
                (Err(_), Section::Authority) if reply.answers(question) => {
                    reply.authority.clear();
                    break;
                }
                (Err(error), _) => return Err(error),
            }
        }
        for sets in [&mut reply.answer, &mut reply.authority, &mut reply.additional] {
            // Signatures may have come without the records that they cover.
            sets.retain(|set| !set.data.is_empty());
            sets.iter_mut().for_each(RrSet::drop_duplicates);
        }
        Ok(reply)
    }

    /// Whether the answer section has the type that was asked for, or an alias in its place.
    fn answers(&self, question: &Question) -> bool {
        self.answer.iter().any(|set| {
            let is_wanted = set.rtype == question.qtype || set.rtype == RecordType::CNAME;
            is_wanted && set.name == question.name && !set.data.is_empty()
        })
    }

    fn add(
        &mut self,
        message: &[u8],
        record: &Record,
        question: &Question,
        bailiwick: &Name,
    ) -> Result<(), Error> {
        if record.rtype == RecordType::OPT {
            self.extended_rcode = record.ttl.to_be_bytes()[0];
        }
        if record.class != Question::IN || !record.rtype.is_data() {
            return Ok(());
        }
        // A signature is filed with the set that it covers, unless signatures were asked for.
        let is_asked_for = record.section == Section::Answer && question.qtype == record.rtype;
        let is_signature = record.rtype == RecordType::RRSIG && !is_asked_for;
        let rtype = if is_signature { type_covered(message, record)? } else { record.rtype };
        if !self.has_use_for(record.section, rtype, question) {
            return Ok(());
        }
        let name = record.owner(message)?;
        if !name.is_within(bailiwick) {
            self.note_foreign(record, name);
            return Ok(());
        }
        let data = decompress_data(message, record)?;
        let set = self.set_for(record.section, name, rtype)?;
        if is_signature {
            set.signatures.push(data);
        } else {
            set.ttl = set.ttl.min(record.usable_ttl());
            set.data.push(data);
        }
        Ok(())
    }

    fn has_use_for(&self, section: Section, rtype: RecordType, question: &Question) -> bool {
        use RecordType as T;
        match (section, rtype) {
            (Section::Answer, _) => true,
            (Section::Authority, T::SOA | T::DS | T::NSEC | T::NSEC3) => true,
            (Section::Authority, T::NS) => !self.answers(question),
            (Section::Additional, T::A | T::AAAA) => {
                question.qtype == T::NS || !self.answers(question)
            }
            _ => false,
        }
    }

    fn note_foreign(&mut self, record: &Record, owner: Name) {
        match (record.section, record.rtype) {
            (Section::Authority, RecordType::SOA) => self.had_foreign_soa = true,
            (Section::Authority, RecordType::NS) => self.foreign_referral = Some(owner),
            _ => {}
        }
    }

    fn set_for(
        &mut self,
        section: Section,
        name: Name,
        rtype: RecordType,
    ) -> Result<&mut RrSet, Error> {
        let sets = match section {
            Section::Answer => &mut self.answer,
            Section::Authority => &mut self.authority,
            Section::Additional => &mut self.additional,
        };
        let known = sets.iter().rposition(|set| set.rtype == rtype && set.name == name);
        let index = known.unwrap_or(sets.len());
        if index >= MAX_SETS {
            return Err(Error::BadRecord);
        }
        if known.is_none() {
            sets.push(RrSet {
                name,
                rtype,
                ttl: MAX_TTL,
                data: Vec::new(),
                signatures: Vec::new(),
            });
        }
        Ok(&mut sets[index])
    }
}

fn type_covered(message: &[u8], rrsig: &Record) -> Result<RecordType, Error> {
    let field = message[rrsig.data.clone()].first_chunk().ok_or(Error::BadRecord)?;
    Ok(RecordType(u16::from_be_bytes(*field)))
}

pub(crate) fn decompress_data(message: &[u8], record: &Record) -> Result<Vec<u8>, Error> {
    let raw = &message[record.data.clone()];
    let Some(names) = EmbeddedNames::of(record.rtype, raw) else {
        let is_address = matches!(record.rtype, RecordType::A | RecordType::AAAA);
        if is_address && record.address(message).is_none() {
            return Err(Error::BadRecord);
        }
        return Ok(raw.to_vec());
    };
    let mut data = Vec::with_capacity(raw.len() + 32);
    data.extend_from_slice(raw.get(..names.offset).ok_or(Error::BadRecord)?);
    let mut at = record.data.start + names.offset;
    for _ in 0..names.count {
        at = decompress_name(message, at, &mut data)?;
    }
    let rest = message.get(at..record.data.end).ok_or(Error::BadRecord)?;
    data.extend_from_slice(rest);
    let is_bad_soa = record.rtype == RecordType::SOA && rest.len() != SOA_NUMBERS_LEN;
    if is_bad_soa || data.len() > MAX_MESSAGE {
        return Err(Error::BadRecord);
    }
    Ok(data)
}

/// Finding a record's set is a linear search, so the sets of a section are limited.
const MAX_SETS: usize = 256;
const MAX_TTL: u32 = 7 * 86_400;
/// The serial and four timers.
const SOA_NUMBERS_LEN: usize = 20;
