//! Answers a query that has been opened.

use std::sync::Arc;

use bytes::Bytes;
use http::header::EXPECT;
use http::{Response, StatusCode};
use oblique_credentials::AnswerFn;
use oblique_odoh::{AnswerSealer, MAX_ANSWER_LEN, Protocol, binary_http};
use oblique_server::{Asked, Asker, Client, Doh, Transport, text_response};
use oblique_wire::{Answer, ExtendedError, Query, REPLY_BLOCK, Rcode, Rejection, ReplyStyle};
use tokio::time::Instant;

/// Returns what a fleet calls once it has opened a query with a wrapped key.
pub(crate) fn answer_fn(doh: Arc<Doh>) -> AnswerFn {
    Box::new(move |sealer, view_path, client| {
        let doh = doh.clone();
        Box::pin(async move { answer(&doh, sealer, view_path.as_deref(), &client).await })
    })
}

/// Returns the sealed answer. A DNS failure is sealed too, so the proxy cannot tell it apart.
pub(super) async fn answer(
    doh: &Doh,
    sealer: AnswerSealer,
    view_path: Option<&str>,
    client: &Client,
) -> Result<Bytes, StatusCode> {
    let message = sealer.query().map_err(|_| StatusCode::BAD_REQUEST)?;
    let failed = |_| StatusCode::INTERNAL_SERVER_ERROR;
    let reply = match sealer.protocol() {
        Protocol::Odoh => reply_to(doh, message, view_path.unwrap_or(&doh.path), client)
            .await
            .ok_or(StatusCode::BAD_REQUEST)?,
        Protocol::Ohttp => {
            binary_http::write_response(&respond(doh, message, client).await).map_err(failed)?
        }
    };
    sealer.seal(&reply).map(Bytes::from).map_err(failed)
}

/// Serves the HTTP request inside OHTTP. Only DoH is served, and nothing is fetched from elsewhere.
async fn respond(doh: &Doh, message: &[u8], client: &Client) -> Response<Bytes> {
    let Ok(request) = binary_http::read_request(message) else {
        return text_response(StatusCode::BAD_REQUEST, "not a binary HTTP request");
    };
    // RFC 9458, section 5.1.
    if request.headers().contains_key(EXPECT) {
        return text_response(StatusCode::EXPECTATION_FAILED, "no expectation can be met");
    }
    doh.respond_to_opened(request, client).await
}

/// Returns `None` if the message is not a DNS query.
async fn reply_to(doh: &Doh, message: &[u8], path: &str, client: &Client) -> Option<Vec<u8>> {
    let at = Instant::now();
    let query = match Query::parse(message) {
        Ok(query) => query,
        Err(Rejection::Reply(reply)) => {
            Transport::Odoh.count_reply(&reply, at);
            return Some(reply);
        }
        Err(Rejection::NotAQuery) => return None,
    };
    let asker = Asker::oblivious(client, path).sending(&query);
    let mut answer = if doh.has_path(path) {
        doh.service.resolve_in_turn(&query.question, asker, client).await
    } else {
        // Another machine of the fleet has taken the query, under another config.
        let reason = "the machine that holds the key has no view at that path";
        Answer::refusal(&query.question, ExtendedError::new(ExtendedError::OTHER, reason))
    };
    let is_large = answer.message.len() > MAX_ANSWER_LEN / 2;
    if is_large && query.reply(&answer, ReplyStyle::Encrypted).len() > MAX_ANSWER_LEN {
        answer = Answer::empty(&query.question, Rcode::SERVFAIL);
    }
    let asked = Asked { query, transport: Transport::Odoh, client: client.address(), at };
    let mut reply = Vec::with_capacity(REPLY_BLOCK);
    doh.service.write_reply(&asked, &answer, ReplyStyle::Encrypted, &mut reply);
    Some(reply)
}
