//! How long a client's connection lives.

use std::net::SocketAddr;
use std::num::NonZeroU64;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use oblique_service::config::one_or_many;
use oblique_service::{Shutdown, Span};
use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, Sleep, sleep_until};

use super::Transport;
use super::metrics::ConnectionMetrics;

/// One transport's table in a config file.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Listener {
    /// Where to listen; with none, the transport is off.
    #[serde(deserialize_with = "one_or_many")]
    pub listen: Vec<SocketAddr>,
    /// A connection with no query for this long is closed.
    pub idle_timeout: Span,
    /// A connection this old is closed gracefully.
    pub max_age: Span,
    /// So is one that has carried this many queries.
    pub max_queries: Option<NonZeroU64>,
}

impl Default for Listener {
    fn default() -> Self {
        Self {
            listen: Vec::new(),
            idle_timeout: Span::seconds(30),
            max_age: Span::seconds(3600),
            max_queries: None,
        }
    }
}

impl Listener {
    /// Default settings at one address.
    pub fn at(address: SocketAddr) -> Self {
        Self { listen: vec![address], ..Self::default() }
    }
}

/// What all connections to one listening socket share.
pub(super) struct Port {
    pub(super) transport: Transport,
    pub(super) settings: Listener,
    pub(super) metrics: Option<ConnectionMetrics>,
    pub(super) shutdown: Shutdown,
}

/// Why a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Client,
    Handshake,
    Idle,
    MaxAge,
    MaxQueries,
    Shutdown,
}

/// Where a connection is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// It finishes what it has taken.
    Closing,
    /// The time for that is up.
    Over,
}

pub(super) struct Session {
    pub(super) port: Arc<Port>,
    pub(super) peer: SocketAddr,
    pub(super) certificate: Option<Arc<CertificateDer<'static>>>,
    opened: Instant,
    last_active: Instant,
    queries: u64,
    ending: Option<Ending>,
    /// Moved only when it fires, so that a query costs no timer operation.
    alarm: Pin<Box<Sleep>>,
    /// Polled once, to be woken; after that a flag is read.
    shutdown_alarm: Option<BoxFuture<'static, ()>>,
    _permit: OwnedSemaphorePermit,
}

impl Session {
    pub(super) fn new(port: Arc<Port>, peer: SocketAddr, permit: OwnedSemaphorePermit) -> Self {
        port.metrics.iter().for_each(|metrics| metrics.open.inc());
        let now = Instant::now();
        let first_look = now + port.settings.idle_timeout.min(port.settings.max_age).0;
        Self {
            port,
            peer: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
            certificate: None,
            opened: now,
            last_active: now,
            queries: 0,
            ending: None,
            alarm: Box::pin(sleep_until(first_look)),
            shutdown_alarm: None,
            _permit: permit,
        }
    }

    /// Notes that a query came or an answer left. Bytes alone do not count.
    pub(super) fn touch(&mut self) {
        self.last_active = Instant::now();
    }

    pub(super) fn count_queries(&mut self, count: u64) {
        self.queries += count;
        if self.port.settings.max_queries.is_some_and(|max| self.queries >= max.get()) {
            self.end(Ending::MaxQueries);
        }
    }

    /// The idle timeout to tell a client: zero asks it to close (RFC 7828).
    pub(super) fn keepalive(&self) -> Duration {
        if self.ending.is_some() { Duration::ZERO } else { self.port.settings.idle_timeout.0 }
    }

    /// Starts closing, unless that has begun.
    pub(super) fn end(&mut self, ending: Ending) {
        if self.ending.is_none() {
            self.ending = Some(ending);
            self.alarm.as_mut().reset(Instant::now() + CLOSING_TIME);
        }
    }

    /// A busy connection, one with an answer still to come, is never idle.
    pub(super) fn phase(&mut self, is_busy: bool, cx: &mut Context<'_>) -> Phase {
        if self.shutdown_alarm.is_none() {
            let alarm = self.shutdown_alarm.insert(Box::pin(self.port.shutdown.begun()));
            let _ = alarm.as_mut().poll(cx);
        }
        if self.port.shutdown.has_begun() {
            self.end(Ending::Shutdown);
        }
        while let Poll::Ready(()) = self.alarm.as_mut().poll(cx) {
            if self.ending.is_some() {
                return Phase::Over;
            }
            let now = Instant::now();
            let idle_since = if is_busy { now + MIN_LOOK_GAP } else { self.last_active };
            let idle_at = idle_since + self.port.settings.idle_timeout.0;
            let old_at = self.opened + self.port.settings.max_age.0;
            match (old_at <= now, idle_at <= now) {
                (true, _) => self.end(Ending::MaxAge),
                (_, true) => self.end(Ending::Idle),
                _ => self.alarm.as_mut().reset(idle_at.min(old_at)),
            }
        }
        if self.ending.is_some() { Phase::Closing } else { Phase::Open }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let Some(metrics) = &self.port.metrics else { return };
        metrics.open.dec();
        metrics.closed(match self.ending.unwrap_or(Ending::Client) {
            Ending::Client => "client",
            Ending::Handshake => "handshake",
            Ending::Idle => "idle",
            Ending::MaxAge => "max_age",
            Ending::MaxQueries => "max_queries",
            Ending::Shutdown => "shutdown",
        });
    }
}

/// Longer than any answer takes.
const CLOSING_TIME: Duration = Duration::from_secs(6);
const MIN_LOOK_GAP: Duration = Duration::from_millis(1);
