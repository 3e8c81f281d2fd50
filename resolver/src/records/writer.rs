use oblique_wire::{
    Answer, ExtendedError, HEADER_LEN, Header, MAX_MESSAGE, Name, Question, Rcode, RecordType,
    Section,
};

use super::rrset::RrSet;

/// Writes the answer to a question, compressing names. Sections must be written in order.
pub(crate) struct AnswerWriter<'a> {
    question: &'a Question,
    answer: Answer,
    counts: [u16; 4],
    /// The names outside the question that later ones may point to, with their offsets.
    written: Vec<(Name, u16)>,
}

impl<'a> AnswerWriter<'a> {
    pub(crate) fn new(question: &'a Question) -> Self {
        let mut answer = Answer::empty(question, Rcode::NOERROR);
        answer.message.reserve(USUAL_RECORDS_LEN);
        Self { question, answer, counts: [1, 0, 0, 0], written: Vec::new() }
    }

    /// Adds `set` under that TTL, with its signatures if the question asks for them.
    pub(crate) fn push_set(&mut self, section: Section, set: &RrSet, ttl: u32) {
        for data in &set.data {
            self.push(section, &set.name, set.rtype, ttl, data);
        }
        if self.question.dnssec_ok {
            for data in &set.signatures {
                self.push(section, &set.name, RecordType::RRSIG, ttl, data);
            }
        }
    }

    /// Adds one record, whose data has no compression pointers.
    pub(crate) fn push(
        &mut self,
        section: Section,
        owner: &Name,
        rtype: RecordType,
        ttl: u32,
        data: &[u8],
    ) {
        if self.answer.message.len() > MAX_MESSAGE {
            return;
        }
        self.put_name(owner);
        let out = &mut self.answer.message;
        out.extend(rtype.to_bytes());
        out.extend(Question::IN.to_be_bytes());
        out.extend(ttl.to_be_bytes());
        out.extend([0, 0]);
        let start = out.len();
        match compressible_name(rtype, data) {
            Some(target) => self.put_name(&target),
            None => out.extend_from_slice(data),
        }
        let out = &mut self.answer.message;
        let length = (out.len() - start) as u16;
        out[start - 2..start].copy_from_slice(&length.to_be_bytes());
        self.counts[1 + section as usize] += 1;
    }

    /// `flags` are header bits such as AD or AA.
    pub(crate) fn finish(mut self, rcode: Rcode, flags: u16) -> Answer {
        if self.answer.message.len() > MAX_MESSAGE {
            let error = ExtendedError::new(ExtendedError::OTHER, "the answer is over 64 KiB");
            return Answer::failure(self.question, error);
        }
        let flags = flags | Header::QR | Header::RA | u16::from(rcode.0);
        Header { id: 0, flags, counts: self.counts }.write_over(&mut self.answer.message);
        self.answer
    }

    /// Writes labels until the rest of the name can be a pointer.
    fn put_name(&mut self, name: &Name) {
        for suffix in name.suffixes() {
            if let Some(offset) = self.offset_of(suffix) {
                return self.answer.message.extend((POINTER | offset).to_be_bytes());
            }
            let offset = self.answer.message.len();
            let has_room = offset <= MAX_POINTER_OFFSET && self.written.len() < MAX_REMEMBERED;
            if has_room && let Ok(name) = Name::from_wire(suffix) {
                self.written.push((name, offset as u16));
            }
            self.answer.message.extend_from_slice(&suffix[..=usize::from(suffix[0])]);
        }
    }

    fn offset_of(&self, suffix: &[u8]) -> Option<u16> {
        let asked = &self.question.name;
        // The root takes one byte, and a pointer two.
        if suffix.len() == 1 {
            return None;
        }
        if asked.suffixes().any(|own| own == suffix) {
            return Some((HEADER_LEN + asked.wire().len() - suffix.len()) as u16);
        }
        self.written.iter().find(|(name, _)| name.wire() == suffix).map(|(_, offset)| *offset)
    }
}

/// The name that is all of an NS or CNAME record's data, if it is in lower case and so would come
/// out of compression unchanged.
fn compressible_name(rtype: RecordType, data: &[u8]) -> Option<Name> {
    if !matches!(rtype, RecordType::NS | RecordType::CNAME) {
        return None;
    }
    Name::from_wire(data).ok().filter(|name| name.wire() == data)
}

const POINTER: u16 = 0xc000;
const MAX_POINTER_OFFSET: usize = 0x3fff;
/// Finding a name to point to is a linear search.
const MAX_REMEMBERED: usize = 256;
const USUAL_RECORDS_LEN: usize = 64;

#[cfg(test)]
mod tests {
    use hickory_proto::op::Message;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;
    use crate::records::Reply;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::seeded() })]

        #[test]
        fn what_is_read_is_written_back_as_hickory_reads_it(
            damage in prop::collection::vec((any::<Index>(), any::<u8>()), 0..3),
        ) {
            let (question, answer) = crate::zones::tests::ask("no.d.z.", RecordType::A);
            let mut message = Message::from_vec(&answer.message).unwrap().to_vec().unwrap();
            for (at, byte) in &damage {
                *at.get_mut(&mut message[question.end()..]) = *byte;
            }
            let Ok(reply) = Reply::parse(&message, &question, &Name::root()) else {
                prop_assert!(!damage.is_empty());
                return Ok(());
            };
            let mut writer = AnswerWriter::new(&question);
            for set in &reply.answer {
                writer.push_set(Section::Answer, set, set.ttl);
            }
            for set in &reply.authority {
                writer.push_set(Section::Authority, set, set.ttl);
            }
            let written = writer.finish(Rcode::NXDOMAIN, 0).message;
            prop_assert!(Reply::parse(&written, &question, &Name::root()).is_ok());
            let (Ok(ours), Ok(theirs)) = (Message::from_vec(&written), Message::from_vec(&message))
            else {
                prop_assert!(!damage.is_empty());
                return Ok(());
            };
            prop_assert!(ours.answers.iter().all(|record| theirs.answers.contains(record)));
            if damage.is_empty() {
                prop_assert_eq!(ours.answers, theirs.answers);
                prop_assert_eq!(ours.authorities, theirs.authorities);
            }
        }
    }
}
