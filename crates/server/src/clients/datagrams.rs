//! What a query over plain UDP may have. Its source may be forged, to spend another's allowance or
//! to aim large replies at a victim.

use std::cell::Cell;
use std::net::IpAddr;

use oblique_net::Bucket;
use oblique_service::unix_time;
use oblique_wire::Query;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::cookies::Cookies;
use super::datagram_rates::DatagramRates;
use super::sources::SourceKey;
use super::{Clients, Event};
use crate::metrics::{Refusal, Transport};
use crate::settings::Limits;

/// What a server keeps for all its UDP clients together.
pub(super) struct Datagrams {
    cookies: Cookies,
    queries: DatagramRates,
    bytes: DatagramRates,
    /// Those who may not ask share this allowance of refusals, and touch nothing else.
    strangers: Mutex<Bucket>,
}

/// What becomes of a query.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    /// It is answered. Its cookie has shown that the client is at its address.
    Proven,
    /// It is answered, though anyone could have sent it.
    Unproven,
    /// It gets an empty reply, which tells a real client to ask again over TCP.
    Truncate,
    Refuse,
    Drop,
}

impl Datagrams {
    pub(super) fn new() -> Self {
        Self {
            cookies: Cookies::new(),
            queries: DatagramRates::new(),
            bytes: DatagramRates::new(),
            strangers: Bucket::for_rate(REFUSALS_PER_SECOND, Instant::now()).into(),
        }
    }

    /// Gives the query its reply's cookie, and returns whether its own proves the address.
    fn check_cookie(&self, query: &mut Query, address: IpAddr) -> Option<bool> {
        let sent = query.edns.as_ref()?.cookie.as_ref()?;
        let (cookie, is_valid) = self.cookies.renew(sent, address, unix_time() as u32)?;
        query.reply_cookie = Some(cookie);
        Some(is_valid)
    }
}

impl Clients {
    /// Counts a datagram, whose `query` is `None` if it is malformed.
    pub(crate) fn admit_datagram(
        &self,
        query: Option<&mut Query>,
        address: IpAddr,
        limits: &Limits,
        now: Instant,
    ) -> Admission {
        if self.denies(address) || self.excludes(address, limits) {
            return Admission::Drop;
        }
        self.sampler.record(address, Event::Query);
        if !self.is_in_audience(address, Transport::Udp, limits) {
            let may_reply = self.datagrams.strangers.lock().take(now);
            return if may_reply { Admission::Refuse } else { Admission::Drop };
        }
        let is_proven =
            query.and_then(|query| self.datagrams.check_cookie(query, address)) == Some(true);
        // An exempt client is not even looked up, which keeps a stub's cache hits cheap.
        let is_within_rate = limits.client_rate == 0
            || limits.is_exempt(address)
            || self.note_rate(address, self.spend_datagram(address, is_proven, limits, now));
        match (is_within_rate, is_proven) {
            (true, true) => Admission::Proven,
            (true, false) => Admission::Unproven,
            (false, false) if is_every_other() => Admission::Truncate,
            (false, _) => Admission::Drop,
        }
    }

    /// Charges an unproven client for the bytes by which a reply amplifies its query, and returns
    /// whether it may have them.
    pub(crate) fn admits_reply(
        &self,
        address: IpAddr,
        query: usize,
        reply: usize,
        limits: &Limits,
    ) -> bool {
        let excess = reply.saturating_sub(FREE_AMPLIFICATION * query) as u32;
        let rate = limits.unproven_bytes.0.try_into().unwrap_or(u32::MAX);
        let is_admitted = excess == 0
            || rate == 0
            || limits.is_exempt(address)
            || self.datagrams.bytes.spend(limits.prefix_of(address), excess, rate, Instant::now());
        if !is_admitted {
            self.note_refusal(address, Refusal::UnprovenBytes);
        }
        is_admitted
    }

    fn spend_datagram(
        &self,
        address: IpAddr,
        is_proven: bool,
        limits: &Limits,
        now: Instant,
    ) -> bool {
        let prefix = limits.prefix_of(address);
        if is_proven {
            return self.source(SourceKey::Proven(prefix)).spend_query(limits.client_rate, now);
        }
        self.datagrams.queries.spend(prefix, 1, limits.client_rate, now)
    }
}

fn is_every_other() -> bool {
    thread_local!(static IS_DUE: Cell<bool> = const { Cell::new(true) });
    IS_DUE.replace(!IS_DUE.get())
}

/// QUIC allows an unproven address as much (RFC 9000, section 8).
const FREE_AMPLIFICATION: usize = 3;
const REFUSALS_PER_SECOND: u32 = 1000;

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::Audience;

    #[tokio::test(start_paused = true)]
    async fn strangers_share_one_allowance_of_refusals() {
        let mut limits = Limits { client_rate: 1, ..Limits::default() };
        limits.audiences.plain = Audience::Private;
        let clients = Clients::new(&limits);
        let admit = |bits| {
            clients.admit_datagram(None, Ipv4Addr::from_bits(bits).into(), &limits, Instant::now())
        };
        let strangers = (0x0b00_0000..).take(200_000).map(admit);
        assert_eq!(strangers.filter(|admission| *admission == Admission::Refuse).count(), 2000);
        assert!((0x0a00_0000..).take(100).all(|bits| admit(bits) == Admission::Unproven));
    }
}
