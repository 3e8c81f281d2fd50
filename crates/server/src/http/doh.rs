//! DNS over HTTPS (RFC 8484), by GET or POST.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use oblique_net::media;
use oblique_wire::{Query, REPLY_BLOCK, Rcode, Rejection, ReplyStyle};
use tokio::time::Instant;

use super::{HttpService, parameter, text_response, typed_response, wrong_method};
use crate::clients::Client;
use crate::dns::{Asked, Asker, DnsService, host_of};
use crate::metrics::Transport;

/// Serves DoH at one path, and at any others that the service has.
pub struct Doh {
    /// The path, such as `/dns-query`.
    pub path: String,
    /// What answers the questions.
    pub service: Arc<dyn DnsService>,
}

impl HttpService for Doh {
    const BODY_LIMIT: usize = 8192;

    async fn respond(&self, request: Request<Bytes>, client: Client) -> Response<Bytes> {
        let transport = Self::transport(&request);
        // These are copies, for a lookup should not hold the connection's read buffer.
        let (host, path) = (host_of(&request).map(str::to_owned), request.uri().path().to_owned());
        let asker = Asker {
            server_name: host.as_deref(),
            path: Some(&path),
            ..Asker::at(client.address())
        };
        match self.message_in(request) {
            Ok(message) => self.answer(message, asker, &client, transport).await,
            Err(refusal) => *refusal,
        }
    }
}

impl Doh {
    /// Answers a request that came inside Oblivious HTTP, and that has had its turn already.
    pub async fn respond_to_opened(
        &self,
        request: Request<Bytes>,
        client: &Client,
    ) -> Response<Bytes> {
        let path = request.uri().path().to_owned();
        let asker = Asker::oblivious(client, &path);
        match self.message_in(request) {
            Ok(message) => self.answer(message, asker, client, Transport::Ohttp).await,
            Err(refusal) => *refusal,
        }
    }

    /// Returns whether queries are taken at `path`.
    pub fn has_path(&self, path: &str) -> bool {
        path == self.path || self.service.has_path(path)
    }

    /// Returns the label under which a request's query is counted.
    pub fn transport(request: &Request<Bytes>) -> Transport {
        if request.version() == http::Version::HTTP_3 { Transport::Doh3 } else { Transport::Doh }
    }

    /// Returns the DNS message that a request carries, or the reply that refuses the request.
    fn message_in(&self, request: Request<Bytes>) -> Result<Bytes, Box<Response<Bytes>>> {
        let refuse = |status, reason| Err(Box::new(text_response(status, reason)));
        if !self.has_path(request.uri().path()) {
            return refuse(StatusCode::NOT_FOUND, "no such path");
        }
        match *request.method() {
            Method::POST if media::is(request.headers(), media::DNS) => Ok(request.into_body()),
            Method::POST => {
                refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, "that Content-Type is not served")
            }
            Method::GET | Method::HEAD => {
                let encoded = parameter(&request, "dns").unwrap_or_default();
                match BASE64_URL_SAFE_NO_PAD.decode(encoded.trim_end_matches('=')) {
                    Ok(message) if !message.is_empty() => Ok(message.into()),
                    _ => refuse(StatusCode::BAD_REQUEST, "give a query in base64url as ?dns="),
                }
            }
            _ => Err(Box::new(wrong_method("GET, HEAD, POST"))),
        }
    }

    async fn answer(
        &self,
        message: Bytes,
        asker: Asker<'_>,
        client: &Client,
        transport: Transport,
    ) -> Response<Bytes> {
        let started = Instant::now();
        let parsed = Query::parse(&message);
        // The message is part of the connection's read buffer, which a lookup should not hold.
        drop(message);
        let query = match parsed {
            Ok(query) => query,
            Err(Rejection::Reply(reply)) => {
                transport.count_reply(&reply, started);
                return typed_response(reply.into(), media::DNS, Some(0));
            }
            Err(Rejection::NotAQuery) => {
                return text_response(StatusCode::BAD_REQUEST, "not a DNS query");
            }
        };
        let asker = asker.sending(&query);
        let answer = match transport {
            Transport::Ohttp => {
                Box::pin(self.service.resolve_in_turn(&query.question, asker, client)).await
            }
            _ => self.service.resolve(&query.question, asker, client).await,
        };
        let asked = Asked { query, transport, client: client.address(), at: started };
        let mut reply = Vec::with_capacity(REPLY_BLOCK);
        self.service.write_reply(&asked, &answer, ReplyStyle::Encrypted, &mut reply);
        let lifetime = answer.lifetime().filter(|_| answer.rcode() != Rcode::SERVFAIL);
        typed_response(reply.into(), media::DNS, Some(lifetime.unwrap_or(0).into()))
    }
}
