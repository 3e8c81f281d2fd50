//! How many tunnels one target is sent. It does no I/O, and the time is an argument.
//!
//! Each tunnel costs the target a handshake, so they are few. But when its key changes without
//! notice, every stub needs one at once. A stub in use reads the shared copy at least once an hour,
//! so a change of key turns the recent readings into as many extra tunnels.

use std::mem::take;
use std::time::Duration;

use oblique_net::Bucket;
use tokio::time::Instant;

pub(crate) struct TunnelRation {
    usual: Bucket,
    /// The readings in this period and in the one before, which have not yet become tunnels.
    readings: [u64; 2],
    period_start: Instant,
    extra: u64,
    extra_until: Instant,
}

impl Default for TunnelRation {
    fn default() -> Self {
        let now = Instant::now();
        let usual = Bucket::new(TUNNELS_PER_SECOND, TUNNEL_BURST, now);
        Self { usual, readings: [0; 2], period_start: now, extra: 0, extra_until: now }
    }
}

impl TunnelRation {
    /// Notes that a client has read the copy.
    pub(crate) fn count_reading(&mut self, now: Instant) {
        self.expire(now);
        self.readings[0] += 1;
    }

    /// Notes that stubs must now take another key from the copy.
    pub(crate) fn handle_new_key(&mut self, now: Instant) {
        self.expire(now);
        let earned: u64 = take(&mut self.readings).iter().sum();
        if earned >= self.extra {
            (self.extra, self.extra_until) = (earned, now + PERIOD);
        }
    }

    /// Takes one tunnel, if there is one.
    pub(crate) fn take(&mut self, now: Instant) -> bool {
        self.expire(now);
        if self.usual.take(now) {
            return true;
        }
        let has_extra = self.extra > 0;
        self.extra -= u64::from(has_extra);
        has_extra
    }

    fn expire(&mut self, now: Instant) {
        let age = now.saturating_duration_since(self.period_start);
        if age >= PERIOD {
            self.readings = [0, if age < 2 * PERIOD { self.readings[0] } else { 0 }];
            self.period_start = now;
        }
        if now >= self.extra_until {
            self.extra = 0;
        }
    }
}

const TUNNELS_PER_SECOND: f64 = 20.0;
const TUNNEL_BURST: f64 = 60.0;
const PERIOD: Duration = Duration::from_secs(3600);

#[cfg(test)]
mod tests {
    use oblique_odoh_client::key_trust::{Evidence, KeyList, KeyTrust, Purpose, Request};

    use super::*;

    #[test]
    fn a_new_key_adds_a_tunnel_for_each_recent_reading_once_and_for_an_hour() {
        let (mut ration, start) = (TunnelRation::default(), Instant::now());
        let at = |minutes: u64| start + Duration::from_secs(60 * minutes);
        let mut admitted = |read_at, changed_at: Option<u64>, asked_at| {
            (0..500).for_each(|_| ration.count_reading(at(read_at)));
            changed_at.into_iter().for_each(|minute| ration.handle_new_key(at(minute)));
            (0..5000).filter(|_| ration.take(at(asked_at))).count()
        };
        assert_eq!(admitted(0, None, 1), 60);
        assert_eq!(admitted(70, Some(80), 81), 1060);
        assert_eq!(admitted(82, Some(83), 84), 560);
        assert_eq!(admitted(85, Some(86), 146), 60);
        assert_eq!(admitted(150, Some(280), 281), 60);
    }

    /// Does what a route does with a query while the copy has `key`, and says whether it is sent.
    fn ask(stub: &mut KeyTrust<u8>, key: u8, ration: &mut TunnelRation, now: Instant) -> bool {
        let list = KeyList { keys: vec![key], lifetime: PERIOD, next: None, is_enforced: true };
        if let Some(old) = stub.key_for(Purpose::Query, now).copied().filter(|own| *own != key) {
            stub.handle_new_copy(&old, list.clone(), now);
        }
        stub.start_check(now);
        while let Some(request) = stub.request() {
            if matches!(request, Request::SharedCopy { .. }) {
                ration.count_reading(now);
            }
            let evidence = match request {
                Request::SignedRecord(_) => Evidence::Absent,
                Request::ListThroughTunnel if !ration.take(now) => Evidence::Unavailable,
                _ => Evidence::Listed(list.clone()),
            };
            stub.handle_evidence(evidence, now);
        }
        stub.key_for(Purpose::Query, now) == Some(&key)
    }

    #[test]
    fn a_rotation_without_notice_fails_no_query_of_ten_thousand_stubs() {
        let (mut ration, start) = (TunnelRation::default(), Instant::now());
        let mut stubs: Vec<_> = (0..10_000).map(|_| KeyTrust::new(false, || 0.5, start)).collect();
        let (mut key, mut failures) = (1, 0);
        // Each stub asks every two minutes. The key changes twice, long after all have started.
        for second in 0..9000 {
            let now = start + Duration::from_secs(second as u64);
            if [8000, 8300].contains(&second) {
                key += 1;
                ration.handle_new_key(now);
            }
            for stub in stubs.iter_mut().skip(second % 120).step_by(120) {
                failures += usize::from(!ask(stub, key, &mut ration, now) && key > 1);
            }
        }
        assert_eq!(failures, 0);
    }
}
