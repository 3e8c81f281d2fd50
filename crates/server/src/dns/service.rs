//! What answers DNS questions, and the steps that every transport takes to ask it.

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use oblique_wire::{Answer, ExtendedError, Query, Question, ReplyStyle};
use tokio::time::Instant;

use super::Asker;
use crate::clients::{Client, QueryTicket};
use crate::metrics::{Transport, count_extended_error};
use crate::overload::Overloaded;

/// Answers DNS questions, whatever carried them.
pub trait DnsService: Send + Sync + 'static {
    /// Returns the answer if it needs no waiting. This is the hot path.
    fn answer_now(&self, question: &Question, asker: Asker<'_>) -> Option<Answer>;

    /// Returns the answer, within a few seconds, after [`answer_now`](Self::answer_now) had none.
    fn answer<'a>(
        &'a self,
        question: &'a Question,
        asker: Asker<'a>,
        client: &'a Client,
    ) -> BoxFuture<'a, Answer>;

    /// Returns whether it takes queries at an HTTP path other than the listener's own.
    fn has_path(&self, _path: &str) -> bool {
        false
    }

    /// Returns the name of this machine, for a client that asks for it with NSID (RFC 5001).
    fn server_id(&self) -> Option<Arc<str>> {
        None
    }

    /// Sees each reply as it leaves. This is on the hot path too.
    fn on_reply(&self, _asked: &Asked, _reply: &[u8]) {}
}

/// A query, with how and when it came.
pub struct Asked {
    /// The query as the client sent it.
    pub query: Query,
    /// What carried it.
    pub transport: Transport,
    /// Who sent it. For an oblivious query, that is the proxy.
    pub client: IpAddr,
    /// When it was read.
    pub at: Instant,
}

impl Asked {
    /// Returns the sender of a query that came on a connection to `server_name`, or over UDP.
    pub(super) fn asker<'a>(&'a self, server_name: Option<&'a str>) -> Asker<'a> {
        Asker { server_name, ..Asker::at(self.client).sending(&self.query) }
    }
}

/// How a question starts out.
pub(super) enum Start {
    Answered(Answer),
    /// It missed the cache, and has a place in the queue for costly work.
    Miss(Miss),
}

pub(super) struct Miss {
    client: Client,
    ticket: QueryTicket,
}

impl dyn DnsService {
    /// Returns the answer, however long that takes. A cache miss waits for its turn.
    pub async fn resolve(&self, question: &Question, asker: Asker<'_>, client: &Client) -> Answer {
        match self.start(question, asker, Ok(client)) {
            Start::Answered(answer) => answer,
            Start::Miss(miss) => Box::pin(self.finish(question, asker, miss)).await,
        }
    }

    /// Does the same for a query that has had its turn already, as an oblivious one has.
    pub async fn resolve_in_turn(
        &self,
        question: &Question,
        asker: Asker<'_>,
        client: &Client,
    ) -> Answer {
        match self.answer_now(question, asker) {
            Some(answer) => answer,
            None => self.look_up(question, asker, client).await,
        }
    }

    /// Appends the reply to `out`, and counts it. Every transport's answers leave through here.
    pub fn write_reply(
        &self,
        asked: &Asked,
        answer: &Answer,
        style: ReplyStyle,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        match asked.query.wants_server_id().then(|| self.server_id()).flatten() {
            Some(id) => asked.query.with_server_id(id).write_reply(answer, style, out),
            None => asked.query.write_reply(answer, style, out),
        }
        self.on_reply(asked, &out[start..]);
        if let Some(error) = &answer.error {
            count_extended_error(error.code);
        }
        asked.transport.count_reply(&out[start..], asked.at);
    }

    /// Does what needs no waiting. A query that is not admitted has a reason in place of a client.
    pub(super) fn start(
        &self,
        question: &Question,
        asker: Asker<'_>,
        client: Result<&Client, &'static str>,
    ) -> Start {
        let client = match client {
            Ok(client) => client,
            Err(reason) => return Start::Answered(prohibited(question, reason)),
        };
        match self.answer_now(question, asker) {
            Some(answer) => Start::Answered(answer),
            None => start_miss(question, client),
        }
    }

    pub(super) async fn finish(&self, question: &Question, asker: Asker<'_>, miss: Miss) -> Answer {
        match miss.client.wait_with_ticket(miss.ticket).await {
            Ok(()) => self.look_up(question, asker, &miss.client).await,
            Err(Overloaded) => overloaded(question),
        }
    }

    async fn look_up(&self, question: &Question, asker: Asker<'_>, client: &Client) -> Answer {
        match client.acquire_slot(client.budget().lookups()) {
            Ok(_permit) => self.answer(question, asker, client).await,
            Err(Overloaded) => overloaded(question),
        }
    }
}

pub(super) fn start_miss(question: &Question, client: &Client) -> Start {
    match client.request_turn(0) {
        Ok(ticket) => Start::Miss(Miss { client: client.clone(), ticket }),
        Err(Overloaded) => Start::Answered(overloaded(question)),
    }
}

pub(super) fn prohibited(question: &Question, reason: &'static str) -> Answer {
    Answer::refusal(question, ExtendedError::new(ExtendedError::PROHIBITED, reason))
}

fn overloaded(question: &Question) -> Answer {
    let error = ExtendedError::new(ExtendedError::OTHER, "too many queries are waiting");
    Answer::failure(question, error)
}
