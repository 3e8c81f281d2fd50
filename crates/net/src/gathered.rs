//! The stream under an HTTP/2 connection, which gathers one turn's frames into one write.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::Stream;

/// The library flushes after every few frames, and each flush would cost a TLS record and a system
/// call. So it is given a clone of this, whose flush does nothing, and the connection's task
/// calls [`poll_send`](Self::poll_send) at the end of its turn.
pub struct Gathered<S>(Arc<Mutex<State<S>>>);

struct State<S> {
    stream: S,
    unsent: Vec<u8>,
    has_peer_left: bool,
}

impl<S> Clone for Gathered<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Stream> Gathered<S> {
    /// Wraps `stream`.
    pub fn new(stream: S) -> Self {
        Self(Mutex::new(State { stream, unsent: Vec::new(), has_peer_left: false }).into())
    }

    /// Writes what has been gathered.
    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.lock().poll_send(cx)
    }
}

impl<S: Stream> State<S> {
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unsent))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.unsent.drain(..written);
        }
        // An idle connection holds no buffer.
        self.unsent = Vec::new();
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}

impl<S: Stream> AsyncRead for Gathered<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let state = &mut *self.0.lock();
        let before = buffer.filled().len();
        ready!(Pin::new(&mut state.stream).poll_read(cx, buffer))?;
        state.has_peer_left = buffer.filled().len() == before;
        Poll::Ready(Ok(()))
    }
}

impl<S: Stream> AsyncWrite for Gathered<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let state = &mut *self.0.lock();
        if state.unsent.len() >= MAX_UNSENT {
            ready!(state.poll_send(cx))?;
        }
        let taken = bytes.len().min(MAX_UNSENT - state.unsent.len());
        // A turn that writes twice will write more, and each doubling would copy all of it.
        if !state.unsent.is_empty() {
            state.unsent.reserve_exact(MAX_UNSENT - state.unsent.len());
        }
        state.unsent.extend_from_slice(&bytes[..taken]);
        Poll::Ready(Ok(taken))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let state = &mut *self.0.lock();
        ready!(state.poll_send(cx))?;
        // A closing alert to a peer that has left would only earn a reset.
        if state.has_peer_left {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut state.stream).poll_shutdown(cx)
    }
}

/// Two full TLS records.
const MAX_UNSENT: usize = 32 * 1024;
