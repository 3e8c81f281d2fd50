use std::sync::Arc;

use crate::edns::{Edns, Opt};
use crate::error::Error;
use crate::header::{ANSWERS, HEADER_LEN, Header, QUESTIONS, Rcode};
use crate::question::Question;

/// A client's query: its question, and what the reply must echo or respect.
#[derive(Clone)]
pub struct Query {
    /// What is asked.
    pub question: Question,
    /// The header as sent.
    pub header: Header,
    /// The client's OPT record.
    pub edns: Option<Edns>,
    /// The name as the client spelt it, where that is not lower case.
    pub(crate) spelling: Option<Box<[u8]>>,
    /// What the reply gives as its NSID.
    pub(crate) server_id: Option<Arc<str>>,
    /// What the reply gives as its cookie.
    pub reply_cookie: Option<[u8; 24]>,
}

impl Query {
    /// Reads a query, or says how to turn it away.
    pub fn parse(message: &[u8]) -> Result<Self, Rejection> {
        let header = Header::parse(message).map_err(|_| Rejection::NotAQuery)?;
        if header.has(Header::QR) {
            return Err(Rejection::NotAQuery);
        }
        Self::parse_body(message, header).map_err(|code| Rejection::reply(message, header, code))
    }

    /// Whether the client asks which machine answers (RFC 5001).
    pub fn wants_server_id(&self) -> bool {
        self.edns.as_ref().is_some_and(|edns| edns.nsid)
    }

    /// The same query, whose reply gives `id` as its NSID.
    pub fn with_server_id(&self, id: Arc<str>) -> Self {
        Self { server_id: Some(id), ..self.clone() }
    }

    /// The error is the response code that the query deserves.
    fn parse_body(message: &[u8], header: Header) -> Result<Self, u16> {
        if header.has(Header::OPCODE) {
            return Err(NOTIMP);
        }
        if header.counts[QUESTIONS] != 1 || header.counts[ANSWERS] != 0 {
            return Err(FORMERR);
        }
        let (mut question, spelling) = Question::parse(message).map_err(|_| FORMERR)?;
        let edns = Edns::of(message).map_err(|_| FORMERR)?;
        if edns.as_ref().is_some_and(|edns| edns.version != 0) {
            return Err(BADVERS);
        }
        let cookie = edns.as_ref().and_then(|edns| edns.cookie.as_ref());
        if cookie.is_some_and(|cookie| !matches!(cookie.len(), 8 | 16..=40)) {
            return Err(FORMERR);
        }
        question.dnssec_ok = edns.as_ref().is_some_and(|edns| edns.dnssec_ok);
        question.checking_disabled = header.has(Header::CD);
        let spelling = (spelling != question.name.wire()).then(|| spelling.into());
        Ok(Self { question, header, edns, spelling, server_id: None, reply_cookie: None })
    }
}

/// A query made on our own behalf.
impl From<Question> for Query {
    fn from(question: Question) -> Self {
        let header = Header { id: 0, flags: Header::RD | Header::AD, counts: [1, 0, 0, 1] };
        Self {
            header: header.with(Header::CD, question.checking_disabled),
            edns: Some(Edns { dnssec_ok: question.dnssec_ok, ..Edns::default() }),
            spelling: None,
            server_id: None,
            reply_cookie: None,
            question,
        }
    }
}

/// What to do with a message that is no good as a query.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejection {
    /// It has no header, or is itself a reply: answering could start a loop.
    NotAQuery,
    /// Send these bytes: FORMERR, NOTIMP or BADVERS.
    Reply(Vec<u8>),
}

impl Rejection {
    /// A reply with `code`, which repeats the question if that can be read. It has an OPT record
    /// if the query had one, even a malformed one (RFC 6891, section 7).
    fn reply(message: &[u8], asked: Header, code: u16) -> Self {
        let question = Question::parse(message).ok().filter(|_| asked.counts[QUESTIONS] == 1);
        let question_end = question.map(|(question, _)| question.end());
        let has_opt = matches!(Edns::of(message), Ok(Some(_)) | Err(Error::BadOpt));
        let echoed_flags = asked.flags & (Header::OPCODE | Header::RD | Header::CD);
        let header = Header {
            id: asked.id,
            flags: echoed_flags | Header::QR | Header::RA | (code & 0xf),
            counts: [question_end.is_some().into(), 0, 0, has_opt.into()],
        };
        let mut reply = message[..question_end.unwrap_or(HEADER_LEN)].to_vec();
        header.write_over(&mut reply);
        if has_opt {
            Opt { extended_rcode: (code >> 4) as u8, ..Opt::default() }.append(&mut reply, 0);
        }
        Self::Reply(reply)
    }
}

const FORMERR: u16 = Rcode::FORMERR.0 as u16;
const NOTIMP: u16 = Rcode::NOTIMP.0 as u16;
const BADVERS: u16 = 16;
