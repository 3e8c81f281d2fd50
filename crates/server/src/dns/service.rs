//! What answers DNS questions, and the steps that every transport takes to ask it.

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use oblique_wire::{Answer, ExtendedError, Query, Question, ReplyStyle};
use tokio::time::Instant;

use crate::clients::{Client, QueryTicket};
use crate::metrics::{Transport, count_extended_error};
use crate::overload::Overloaded;

/// Answers DNS questions, whatever carried them.
pub trait DnsService: Send + Sync + 'static {
    /// Returns the answer if it needs no waiting. This is the hot path.
    fn answer_now(&self, question: &Question, client: IpAddr) -> Option<Answer>;

    /// Returns the answer, within a few seconds, after [`answer_now`](Self::answer_now) had none.
    fn answer<'a>(&'a self, question: &'a Question, client: IpAddr) -> BoxFuture<'a, Answer>;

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
    pub async fn resolve(&self, question: &Question, client: &Client) -> Answer {
        match self.start(question, Ok(client)) {
            Start::Answered(answer) => answer,
            Start::Miss(miss) => Box::pin(self.finish(question, miss)).await,
        }
    }

    /// Does the same for a query that has had its turn already, as an oblivious one has.
    pub async fn resolve_in_turn(&self, question: &Question, client: &Client) -> Answer {
        match self.answer_now(question, client.address()) {
            Some(answer) => answer,
            None => self.look_up(question, client).await,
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
        client: Result<&Client, &'static str>,
    ) -> Start {
        let client = match client {
            Ok(client) => client,
            Err(reason) => return Start::Answered(prohibited(question, reason)),
        };
        match self.answer_now(question, client.address()) {
            Some(answer) => Start::Answered(answer),
            None => start_miss(question, client),
        }
    }

    pub(super) async fn finish(&self, question: &Question, miss: Miss) -> Answer {
        match miss.client.wait_with_ticket(miss.ticket).await {
            Ok(()) => self.look_up(question, &miss.client).await,
            Err(Overloaded) => overloaded(question),
        }
    }

    async fn look_up(&self, question: &Question, client: &Client) -> Answer {
        match client.acquire_slot(client.budget().lookups()) {
            Ok(_permit) => self.answer(question, client.address()).await,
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
