//! HTTP/2 connections. Requests run inside the connection's task, so replies that are ready
//! together leave in one write.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::Poll;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response, StatusCode};

use super::http::{BODY_TIMEOUT, declares_more_than};
use super::session::{Ending, Phase, Session};
use super::{HttpService, append};
use crate::{MAX_HEADERS, Stream};

pub(super) async fn serve(stream: impl Stream, session: &mut Session, service: &impl HttpService) {
    let handshake = async {
        let handshake = Builder::new()
            .max_concurrent_streams(MAX_STREAMS)
            .max_concurrent_reset_streams(MAX_STREAMS as usize)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_header_list_size(MAX_HEADERS)
            .data_frame_budget(DATA_FRAME_BUDGET)
            .handshake::<_, Bytes>(stream);
        Some(Box::new(tokio::time::timeout(BODY_TIMEOUT, handshake).await.ok()?.ok()?))
    };
    let Some(mut connection) = Box::pin(handshake).await else {
        return session.end(Ending::Handshake);
    };
    let mut requests = FuturesUnordered::new();
    let mut is_closing = false;
    poll_fn(|cx| {
        loop {
            match session.phase(!requests.is_empty(), cx) {
                Phase::Over => return Poll::Ready(()),
                Phase::Closing if !is_closing => {
                    is_closing = true;
                    connection.graceful_shutdown();
                }
                _ => {}
            }
            // Accepting also writes what the last round left.
            while let Poll::Ready(next) = connection.poll_accept(cx) {
                let Some(Ok((mut request, mut responder))) = next else { return Poll::Ready(()) };
                // Streams that the client resets stop counting against its limit, but not ours.
                if requests.len() >= 2 * MAX_STREAMS as usize {
                    responder.send_reset(Reason::REFUSED_STREAM);
                    continue;
                }
                session.count_queries(1);
                session
                    .certificate
                    .clone()
                    .map(|certificate| request.extensions_mut().insert(certificate));
                requests.push(handle(service, request, responder, session.peer));
            }
            let mut has_replied = false;
            while let Poll::Ready(Some(())) = requests.poll_next_unpin(cx) {
                has_replied = true;
            }
            if !has_replied {
                return Poll::Pending;
            }
            session.touch();
        }
    })
    .await;
}

async fn handle<H: HttpService>(
    service: &H,
    request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
    client: SocketAddr,
) {
    let (head, mut stream) = request.into_parts();
    let is_head = head.method == Method::HEAD;
    let body = match head.method {
        Method::CONNECT => Ok(Bytes::new()),
        _ if declares_more_than(&head.headers, H::BODY_LIMIT) => Err(StatusCode::PAYLOAD_TOO_LARGE),
        _ => tokio::time::timeout(BODY_TIMEOUT, read_body(&mut stream, H::BODY_LIMIT))
            .await
            .unwrap_or(Err(StatusCode::REQUEST_TIMEOUT)),
    };
    let response = match body {
        Ok(body) => service.respond(Request::from_parts(head, body), client).await,
        Err(status) => service.reject(status),
    };
    let (mut head, body) = response.into_parts();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    let is_bare = is_head || body.is_empty();
    if let Ok(mut sender) = responder.send_response(Response::from_parts(head, ()), is_bare)
        && !is_bare
    {
        let _ = sender.send_data(body, true);
    }
}

async fn read_body(stream: &mut RecvStream, limit: usize) -> Result<Bytes, StatusCode> {
    let mut body = Bytes::new();
    while !stream.is_end_stream() {
        let Some(piece) = stream.data().await else { break };
        let piece = piece.map_err(|_| StatusCode::BAD_REQUEST)?;
        let _ = stream.flow_control().release_capacity(piece.len());
        if body.len() + piece.len() > limit {
            return Err(StatusCode::PAYLOAD_TOO_LARGE);
        }
        body = append(body, piece);
    }
    Ok(body)
}

const MAX_STREAMS: u32 = 256;
/// Every query is a small DATA frame, which the library by default takes for an attack.
const DATA_FRAME_BUDGET: usize = 512 * 1024;
