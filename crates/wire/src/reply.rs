use std::time::Duration;

use crate::answer::Answer;
use crate::edns::{Keepalive, Opt, UDP_PAYLOAD};
use crate::header::{ADDITIONALS, HEADER_LEN, Header, MAX_MESSAGE, Rcode};
use crate::query::Query;
use crate::records::Section;

/// How the transport shapes a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyStyle {
    /// Truncated to what the client takes, and never padded.
    Udp,
    /// Plain TCP, whose idle timeout a client may ask for.
    Tcp(Duration),
    /// DoT, likewise; a padded query gets a padded reply.
    Tls(Duration),
    /// DoH, ODoH and DoQ: padded like DoT, with no keepalive option.
    Encrypted,
}

impl Query {
    /// The reply that gives `answer` to this query.
    pub fn reply(&self, answer: &Answer, style: ReplyStyle) -> Vec<u8> {
        let mut out = Vec::with_capacity((answer.message.len() + 32).next_multiple_of(REPLY_BLOCK));
        self.write_reply(answer, style, &mut out);
        out
    }

    /// Appends that reply to `out`.
    pub fn write_reply(&self, answer: &Answer, style: ReplyStyle, out: &mut Vec<u8>) {
        if answer.message.len() < self.question.end() {
            return self.write_reply(&Answer::empty(&self.question, Rcode::SERVFAIL), style, out);
        }
        let opt = self.opt(answer, style);
        let room = self.size_limit(style) - opt.map_or(0, |opt| opt.least_len());
        let (mut header, end) = self.fit(answer, room);
        header.id = self.header.id;
        header.flags = self.reply_flags(header);
        header.counts[ADDITIONALS] =
            header.counts[ADDITIONALS].saturating_add(opt.is_some().into());

        let start = out.len();
        let name = self.spelling.as_deref().unwrap_or(self.question.name.wire());
        out.extend(header.to_bytes());
        out.extend_from_slice(name);
        out.extend_from_slice(&answer.message[HEADER_LEN + name.len()..end]);
        if let Some(opt) = opt {
            opt.append(out, start);
        }
    }

    /// How much of `answer` fits in `room` bytes: the header for that part, and its length.
    fn fit(&self, answer: &Answer, room: usize) -> (Header, usize) {
        let mut header = answer.header();
        if answer.message.len() <= room {
            return (header, answer.message.len());
        }
        // Additional records are a courtesy: leaving them out is no truncation (RFC 2181).
        let first_additional =
            answer.records().find(|record| record.section == Section::Additional);
        if let Some(record) = first_additional.filter(|record| record.start <= room) {
            header.counts[ADDITIONALS] = 0;
            return (header, record.start);
        }
        header.counts = [1, 0, 0, 0];
        (header.with(Header::TC, true), self.question.end())
    }

    fn reply_flags(&self, answer: Header) -> u16 {
        const ECHOED: u16 = Header::RD | Header::CD;
        // Only a client that shows that it understands AD gets it (RFC 6840, section 5.8).
        let understands_ad = self.header.has(Header::AD) || self.question.dnssec_ok;
        let dropped = if understands_ad { ECHOED } else { ECHOED | Header::AD };
        (answer.flags & !dropped) | (self.header.flags & ECHOED) | Header::QR | Header::RA
    }

    fn opt<'a>(&'a self, answer: &'a Answer, style: ReplyStyle) -> Option<Opt<'a>> {
        let edns = self.edns.as_ref()?;
        let is_encrypted = matches!(style, ReplyStyle::Tls(_) | ReplyStyle::Encrypted);
        let keepalive = match style {
            ReplyStyle::Tcp(idle) | ReplyStyle::Tls(idle) if edns.keepalive.is_some() => {
                Some(Keepalive::Timeout(idle))
            }
            _ => None,
        };
        let mut opt = Opt {
            hides_subnet: false,
            extended_rcode: 0,
            dnssec_ok: edns.dnssec_ok,
            nsid: self.server_id.as_deref().map(str::as_bytes),
            cookie: self.reply_cookie.as_ref().map(|cookie| &cookie[..]),
            keepalive,
            error: answer.error.as_ref(),
            pad_to_block: (is_encrypted && edns.padded).then_some(REPLY_BLOCK),
        };
        let fits = |opt: &Opt<'_>| self.question.end() + opt.least_len() <= self.size_limit(style);
        if opt.nsid.is_some() && !fits(&opt) {
            opt.nsid = None;
        }
        if opt.error.is_some() && !fits(&opt) {
            opt.error = None;
        }
        Some(opt)
    }

    fn size_limit(&self, style: ReplyStyle) -> usize {
        match (style, &self.edns) {
            (ReplyStyle::Udp, Some(edns)) => {
                edns.udp_payload.clamp(CLASSIC_UDP, UDP_PAYLOAD).into()
            }
            (ReplyStyle::Udp, None) => CLASSIC_UDP.into(),
            _ => MAX_MESSAGE,
        }
    }
}

const CLASSIC_UDP: u16 = 512;
/// RFC 8467's block size for padded replies.
pub const REPLY_BLOCK: usize = 468;
