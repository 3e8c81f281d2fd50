//! Opens a sealed query, resolves it and seals the answer.

use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::StatusCode;
use oblique_keys::{Agent, AnswerFn};
use oblique_odoh::{AnswerSealer, MAX_ANSWER_LEN, PublicKey, key_id_of};
use oblique_resolver::Resolver;
use oblique_transport::server::Transport;
use oblique_wire::{Answer, Header, Query, Rcode, Rejection, ReplyStyle};

use crate::ring::LiveKeys;

pub(crate) enum Keys {
    Own(Arc<ArcSwap<LiveKeys>>),
    /// The fleet's key of that name.
    Wrapped(Arc<Agent>, String),
}

impl Keys {
    /// The current key of every suite, and for how many seconds clients may keep it.
    pub(crate) fn published(&self) -> Option<(Vec<PublicKey>, u64)> {
        match self {
            Self::Own(keys) => {
                Some((keys.load().families.first()?.public_keys(), keys.load().max_age))
            }
            Self::Wrapped(agent, name) => agent.published(name),
        }
    }

    pub(crate) async fn answer(
        &self,
        resolver: &Resolver,
        sealed: &Bytes,
    ) -> Result<Bytes, StatusCode> {
        let keys = match self {
            Self::Own(keys) => keys,
            Self::Wrapped(agent, name) => return Box::pin(agent.answer(name, sealed)).await,
        };
        let key_id = key_id_of(sealed).map_err(|_| StatusCode::BAD_REQUEST)?;
        let opened = keys
            .load()
            .families
            .iter()
            .find_map(|family| family.find(key_id))
            .map(|key| key.open(sealed));
        let (_, sealer) =
            opened.ok_or(StatusCode::UNAUTHORIZED)?.map_err(|_| StatusCode::BAD_REQUEST)?;
        resolve(resolver, sealer).await
    }
}

pub(crate) fn answer_fn(resolver: &Resolver) -> AnswerFn {
    let resolver = resolver.clone();
    Box::new(move |sealer| {
        let resolver = resolver.clone();
        Box::pin(async move { resolve(&resolver, sealer).await })
    })
}

/// DNS failures travel sealed, where the proxy cannot tell them from answers.
async fn resolve(resolver: &Resolver, sealer: AnswerSealer) -> Result<Bytes, StatusCode> {
    let reply = match Query::parse(sealer.query().map_err(|_| StatusCode::BAD_REQUEST)?) {
        Ok(query) => {
            match query.reply(&resolver.resolve(&query.question).await, ReplyStyle::Encrypted) {
                reply if reply.len() <= MAX_ANSWER_LEN => reply,
                _ => query
                    .reply(&Answer::empty(&query.question, Rcode::SERVFAIL), ReplyStyle::Encrypted),
            }
        }
        Err(Rejection::Reply(reply)) => reply,
        Err(Rejection::NotAQuery) => return Err(StatusCode::BAD_REQUEST),
    };
    Transport::Odoh.count(Header::parse(&reply).unwrap_or_default().rcode());
    sealer.seal(&reply).map(Bytes::from).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
