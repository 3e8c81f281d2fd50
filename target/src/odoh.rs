//! Opens a sealed query, resolves it and seals the answer.

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::StatusCode;
use oblique_odoh::{AnswerSealer, MAX_ANSWER_LEN, key_id_of};
use oblique_resolver::Resolver;
use oblique_transport::server::Transport;
use oblique_wire::{Answer, Header, Query, Rcode, Rejection, ReplyStyle};

use crate::ring::LiveKeys;

pub(crate) async fn answer(
    keys: &ArcSwap<LiveKeys>,
    resolver: &Resolver,
    sealed: &[u8],
) -> Result<Bytes, StatusCode> {
    let key_id = key_id_of(sealed).map_err(|_| StatusCode::BAD_REQUEST)?;
    let opened = keys
        .load()
        .families
        .iter()
        .find_map(|family| family.find(key_id))
        .map(|key| key.open(sealed));
    let (message, sealer) =
        opened.ok_or(StatusCode::UNAUTHORIZED)?.map_err(|_| StatusCode::BAD_REQUEST)?;
    resolve(resolver, &message, sealer).await
}

/// DNS failures travel sealed, where the proxy cannot tell them from answers.
async fn resolve(
    resolver: &Resolver,
    message: &[u8],
    sealer: AnswerSealer,
) -> Result<Bytes, StatusCode> {
    let reply = match Query::parse(message) {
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
