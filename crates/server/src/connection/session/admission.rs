//! Whose connection it is, and whether that client may open it and send each request.

use std::net::IpAddr;
use std::time::Duration;

use http::{Request, StatusCode};
use oblique_service::Throttle;
use tokio::time::Instant;

use super::Session;
use crate::clients::{Client, Event, forwarded};
use crate::metrics::CloseReason;

impl Session {
    /// Changes whose connection this is, once a PROXY header or a QUIC handshake has shown that.
    pub(crate) fn set_client_address(&mut self, address: IpAddr) {
        self.release_client();
        self.client = self.shared().clients.identify(address, self.limits());
    }

    /// Counts a new connection against its client, and returns `None` unless it may stay.
    pub(crate) async fn admit_connection(&mut self) -> Option<()> {
        if self.transport().is_internal() {
            return Some(());
        }
        self.shared().clients.sampler.record(self.client.address(), Event::Connection);
        self.check_client();
        if !self.is_closing() && self.client.is_restricted() {
            self.close(CloseReason::Shed);
            self.timer.as_mut().reset(Instant::now() + RESTRICTED_DELAY);
            self.timer.as_mut().await;
        }
        (!self.is_closing()).then_some(())
    }

    /// Counts a DNS query, and returns its client or the text with which to refuse it.
    pub(crate) fn admit_query(&mut self, now: Instant) -> Result<&Client, &'static str> {
        self.count_query(now);
        let (address, limits) = (self.client.address(), self.limits());
        if !self.shared().clients.is_in_audience(address, self.transport(), limits) {
            return Err("");
        }
        let is_admitted = self.close_reason != Some(CloseReason::Denied)
            && self.client.admits_query(limits.client_rate, now);
        is_admitted.then_some(&self.client).ok_or("too many queries")
    }

    /// Counts an HTTP request, and returns its client or the status with which to refuse it.
    pub(crate) fn admit_request<B>(
        &mut self,
        request: &mut Request<B>,
        is_relayed: bool,
        now: Instant,
    ) -> Result<Client, StatusCode> {
        self.count_query(now);
        if let Some(certificate) = &self.certificate {
            request.extensions_mut().insert(certificate.clone());
        }
        if self.close_reason == Some(CloseReason::Denied) {
            return Err(StatusCode::FORBIDDEN);
        }
        if self.transport().is_internal() {
            return Ok(self.client.clone());
        }
        let client =
            if self.is_balancer() { self.forwarded_client(request)? } else { self.client.clone() };
        let (clients, address) = (&self.shared().clients, client.address());
        if clients.excludes(address, self.limits())
            || !clients.is_in_audience(address, self.transport(), self.limits())
        {
            if !self.is_balancer() {
                self.close(CloseReason::Denied);
            }
            return Err(StatusCode::FORBIDDEN);
        }
        let clients_behind = if is_relayed { CLIENTS_BEHIND_A_RELAY } else { 1 };
        if !client.admits_query(self.limits().client_rate.saturating_mul(clients_behind), now) {
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        Ok(client)
    }

    fn is_balancer(&self) -> bool {
        self.settings.listener.forwarded_for.contain(self.client.address())
    }

    fn forwarded_client<B>(&self, request: &Request<B>) -> Result<Client, StatusCode> {
        static WARNING: Throttle = Throttle::new();
        let clients = &self.shared().clients;
        match forwarded::client_address(request.headers()) {
            Some(address) if clients.denies(address) => Err(StatusCode::FORBIDDEN),
            Some(address) => Ok(clients.identify(address, self.limits())),
            None => {
                if WARNING.is_due() {
                    tracing::warn!(
                        "a load balancer's X-Forwarded-For is missing or is not an address; \
                         all such requests share one client's allowance"
                    );
                }
                Ok(clients.anonymous(self.client.address()))
            }
        }
    }

    fn check_client(&mut self) {
        if self.transport().is_internal() {
            return;
        }
        let (clients, address) = (&self.shared().clients, self.client.address());
        // On HTTP, `allow` waits for a request. The peer may be a balancer, or an ACME server that
        // has come for its challenge.
        let is_excluded =
            || !self.transport().is_http() && clients.excludes(address, self.limits());
        if clients.denies(address) || is_excluded() {
            return self.close(CloseReason::Denied);
        }
        // A balancer's connections carry many clients, whose requests are limited one by one.
        if !self.is_balancer() {
            self.is_counted = true;
            if !self.client.add_connection(self.limits()) {
                self.release_client();
                self.close(CloseReason::Shed);
            }
        }
    }

    pub(super) fn release_client(&mut self) {
        if std::mem::take(&mut self.is_counted) {
            self.client.remove_connection();
        }
    }

    /// Takes up new settings as if the connection had just been opened under them.
    pub(super) fn reload(&mut self) {
        self.settings = self.frontend.settings.load_full();
        self.entry.set_idle_timeout(self.settings.listener.idle_timeout);
        self.set_client_address(self.client.address());
        self.check_client();
        self.client.set_active(self.is_counted && !self.is_closing());
        self.check_by(Instant::now());
    }

    fn count_query(&mut self, now: Instant) {
        self.queries += 1;
        self.request_deadline = None;
        let first = self.first_and_last_query.map_or(now, |(first, _)| first);
        self.first_and_last_query = Some((first, now));
        if self.settings.listener.max_queries.is_some_and(|max| self.queries >= max.get()) {
            self.close(CloseReason::MaxQueries);
        }
    }
}

/// With one client's rate, a proxy's heaviest client could use up the allowance of all the others.
/// This much is more than a proxy with the default settings sends to one target.
const CLIENTS_BEHIND_A_RELAY: u32 = 10;

/// A source that is kept out after a flood waits this long for its refusal, so that it cannot try
/// again in a tight loop.
const RESTRICTED_DELAY: Duration = Duration::from_millis(250);
