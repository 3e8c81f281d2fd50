//! HTTP/2 connections. Requests run inside the connection's task, so replies that are ready
//! together leave in one write.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response, StatusCode};

use super::http::{advertise_http3, declares_more_than};
use super::metrics::{Ending, Fault};
use super::session::{Phase, Session};
use super::{HttpService, append};
use crate::{MAX_HEADERS, Stream};

pub(super) async fn serve(
    stream: impl Stream,
    session: &mut Session,
    service: &impl HttpService,
    mut http3_port: Option<u16>,
) {
    let limits = &session.port.limits;
    let (max_streams, max_resets, patience) =
        (usize::from(limits.max_streams.get()), limits.max_resets, limits.request_timeout.0);
    let handshake = async {
        let handshake = Builder::new()
            .max_concurrent_streams(max_streams as u32)
            .max_concurrent_reset_streams(max_streams)
            .max_pending_accept_reset_streams(max_resets.into())
            .max_header_list_size(MAX_HEADERS)
            .data_frame_budget(DATA_FRAME_BUDGET)
            .handshake::<_, Bytes>(stream);
        session.set_up(async { handshake.await.map(Box::new).map_err(|_| Fault::Protocol) }).await
    };
    let Some(mut connection) = Box::pin(handshake).await else { return };
    // Made when needed: an empty set still holds room for one request.
    let mut requests: Option<FuturesUnordered<_>> = None;
    let (mut is_closing, mut resets) = (false, 0u64);
    poll_fn(|cx| {
        loop {
            match session.phase(requests.is_some(), cx) {
                Phase::Over => return Poll::Ready(()),
                Phase::Closing if !is_closing => {
                    is_closing = true;
                    connection.graceful_shutdown();
                }
                _ => {}
            }
            // Accepting also writes what the last round left.
            while let Poll::Ready(next) = connection.poll_accept(cx) {
                let (mut request, mut responder) = match next {
                    Some(Ok(stream)) => stream,
                    Some(Err(error)) if error.reason() == Some(Reason::ENHANCE_YOUR_CALM) => {
                        session.end(Ending::Resets);
                        return Poll::Ready(());
                    }
                    _ => return Poll::Ready(()),
                };
                let requests = requests.get_or_insert_default();
                // Streams that the client resets stop counting against its limit, but not ours.
                if requests.len() >= 2 * max_streams {
                    responder.send_reset(Reason::REFUSED_STREAM);
                    resets += 1;
                    continue;
                }
                let client = session.admit_request(&mut request);
                requests.push(handle(
                    service,
                    request,
                    responder,
                    client,
                    patience,
                    http3_port.take(),
                ));
            }
            let mut has_replied = false;
            while let Some(Poll::Ready(next)) =
                requests.as_mut().map(|requests| requests.poll_next_unpin(cx))
            {
                match next {
                    Some(was_wanted) => {
                        (has_replied, resets) = (true, resets + u64::from(!was_wanted))
                    }
                    None => requests = None,
                }
            }
            // A client that gives up on some slow answers is no abuser.
            if resets > u64::from(max_resets) + session.queries() / 2 {
                session.end(Ending::Resets);
                return Poll::Ready(());
            }
            if !has_replied && session.is_closing() == is_closing {
                session.set_busy(requests.is_some());
                return Poll::Pending;
            }
            session.touch();
        }
    })
    .await;
}

/// Says whether the client still wanted the reply.
async fn handle<H: HttpService>(
    service: &H,
    request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
    client: Result<SocketAddr, StatusCode>,
    patience: Duration,
    http3_port: Option<u16>,
) -> bool {
    let (head, mut stream) = request.into_parts();
    let is_head = head.method == Method::HEAD;
    let body = match head.method {
        _ if stream.is_end_stream() || head.method == Method::CONNECT => Ok(Bytes::new()),
        _ if declares_more_than(&head.headers, H::BODY_LIMIT) => Err(StatusCode::PAYLOAD_TOO_LARGE),
        _ => crate::within(patience, read_body(&mut stream, H::BODY_LIMIT))
            .await
            .unwrap_or(Err(StatusCode::REQUEST_TIMEOUT)),
    };
    let response = match (body, client) {
        (Ok(body), Ok(client)) => service.respond(Request::from_parts(head, body), client).await,
        (Err(status), _) | (_, Err(status)) => service.reject(status),
    };
    let (mut head, body) = response.into_parts();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    advertise_http3(&mut head.headers, http3_port);
    let is_bare = is_head || body.is_empty();
    responder
        .send_response(Response::from_parts(head, ()), is_bare)
        .is_ok_and(|mut sender| is_bare || sender.send_data(body, true).is_ok())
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

/// Every query is a small DATA frame, which the library by default takes for an attack.
const DATA_FRAME_BUDGET: usize = 512 * 1024;
