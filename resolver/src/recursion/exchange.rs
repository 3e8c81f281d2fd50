//! One query to one authoritative server, and the reading of its reply.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use oblique_wire::{HEADER_LEN, Header, Name, QueryStyle, Question, Rcode};
use tokio::time::Instant;

use super::recursor::Recursor;
use super::selection::Attempt;
use crate::lookup::ShowServer;
use crate::metrics::METRICS;
use crate::network::{IpProtocol, NetworkError};
use crate::records::Reply;

/// An exchange that has ended.
pub(super) struct Exchanged {
    pub(super) attempt: Attempt,
    pub(super) took: Duration,
    pub(super) outcome: Result<Received, NetworkError>,
}

pub(super) enum Received {
    Reply(Reply),
    /// The server may do better if it is asked in this other way, for this reason.
    AskAgain(Attempt, &'static str),
    Malformed,
}

/// Asks a server of `zone`, and waits for as long as it is polled.
pub(super) async fn exchange(
    recursor: &Recursor,
    attempt: Attempt,
    question: &Question,
    zone: &Name,
) -> Exchanged {
    let mut query = question.to_query(QueryStyle { edns: attempt.edns, ..QueryStyle::ITERATIVE });
    let name_bytes = name_range(question);
    let spelling = recursor.settings.randomise_case.then(|| randomise_case(&mut query[name_bytes]));

    let started = Instant::now();
    let mut count = CountAsSent(true);
    let outcome =
        recursor.network.exchange(attempt.server, question, query, attempt.protocol).await;
    count.0 = !matches!(outcome, Err(NetworkError::NoRoute | NetworkError::OutOfSockets));
    let took = started.elapsed();
    let outcome = outcome.map(|message| read(message, attempt, question, spelling, zone));
    Exchanged { attempt, took, outcome }
}

fn read(
    mut message: Vec<u8>,
    attempt: Attempt,
    question: &Question,
    spelling: Option<Vec<u8>>,
    zone: &Name,
) -> Received {
    let Ok(header) = Header::parse(&message) else { return Received::Malformed };
    let over_tcp = Attempt { protocol: IpProtocol::Tcp, ..attempt };
    let without_edns = Attempt { edns: false, ..attempt };
    let is_udp = attempt.protocol == IpProtocol::Udp;

    if attempt.edns && matches!(header.rcode(), Rcode::FORMERR | Rcode::NOTIMP) {
        return Received::AskAgain(without_edns, "it may not know EDNS");
    }
    if header.has(Header::TC) {
        return if is_udp {
            Received::AskAgain(over_tcp, "truncated")
        } else {
            Received::Malformed
        };
    }
    if !question.is_answered_by(&message) {
        // An error often comes without the question. It carries nothing else that is believed.
        let is_bare_error = header.counts[0] == 0 && !header.rcode().is_conclusive();
        let bare = Reply { header, ..Reply::default() };
        return if is_bare_error { Received::Reply(bare) } else { Received::Malformed };
    }
    let name_bytes = &mut message[name_range(question)];
    // A reply in the wrong case may come from a forger, who cannot answer over TCP.
    if is_udp && spelling.is_some_and(|spelling| *spelling != *name_bytes) {
        return Received::AskAgain(over_tcp, "it changed the case of the name");
    }
    // Compression pointers would carry our random capitals into the records.
    name_bytes.make_ascii_lowercase();

    match Reply::parse(&message, question, zone) {
        Ok(reply) if reply.extended_rcode == 0 => Received::Reply(reply),
        Ok(_) if attempt.edns => Received::AskAgain(without_edns, "it rejects our EDNS"),
        // Some servers and firewalls cut a long datagram short without setting TC.
        Err(_) if is_udp => Received::AskAgain(over_tcp, "the reply is cut short or malformed"),
        _ => Received::Malformed,
    }
}

/// Where the name lies in a message that holds `question`.
fn name_range(question: &Question) -> Range<usize> {
    HEADER_LEN..HEADER_LEN + question.name.wire().len()
}

/// Flips the case of random letters, which a forger would have to guess. Returns the new spelling.
fn randomise_case(name: &mut [u8]) -> Vec<u8> {
    for byte in name.iter_mut().filter(|_| rand::random()) {
        byte.make_ascii_uppercase();
    }
    name.to_vec()
}

/// Counts a query when dropped, since one that is given up never completes.
struct CountAsSent(bool);

impl Drop for CountAsSent {
    fn drop(&mut self) {
        METRICS.iterative_queries.inc_by(self.0.into());
    }
}

/// For traces.
impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let protocol = if self.protocol == IpProtocol::Tcp { " over TCP" } else { "" };
        let edns = if self.edns { "" } else { " without EDNS" };
        write!(f, "{}{protocol}{edns}", ShowServer(self.server))
    }
}
