//! Notices when the machine has moved to another network, has slept, or has had its clock set.
//!
//! After a move, old connections are dead, and old session tickets would link the two places.

use std::net::{IpAddr, UdpSocket};
use std::time::{Duration, Instant, SystemTime};

pub(super) struct NetworkWatch {
    addresses: [Option<IpAddr>; 2],
    polled_at: SystemTime,
    polled_for_query: Option<Instant>,
}

pub(super) struct Change {
    /// How far the wall clock has leapt ahead, which is most likely time spent asleep.
    pub(super) slept: Duration,
}

impl NetworkWatch {
    pub(super) fn new() -> Self {
        Self {
            addresses: outgoing_addresses(),
            polled_at: SystemTime::now(),
            polled_for_query: None,
        }
    }

    /// Returns what has changed since the last call. It must be called about once a second.
    pub(super) fn poll(&mut self) -> Option<Change> {
        let before = std::mem::replace(self, Self::new());
        match self.polled_at.duration_since(before.polled_at) {
            Ok(passed) if passed > MAX_GAP => Some(Change { slept: passed }),
            Ok(_) if self.addresses == before.addresses => None,
            _ => Some(Change { slept: Duration::ZERO }),
        }
    }

    /// Polls before a query is sent on a connection that may be dead. A burst needs only one poll.
    pub(super) fn poll_for_query(&mut self) -> Option<Change> {
        if self.polled_for_query.is_some_and(|at| at.elapsed() < MIN_GAP) {
            return None;
        }
        let change = self.poll();
        self.polled_for_query = Some(Instant::now());
        change
    }
}

/// Returns the addresses that packets for the Internet would leave from. Connecting a UDP socket
/// only consults the routing table, and sends nothing.
fn outgoing_addresses() -> [Option<IpAddr>; 2] {
    [("0.0.0.0:0", "192.0.2.1:9"), ("[::]:0", "[2001:db8::1]:9")].map(|(any, outside)| {
        let socket = UdpSocket::bind(any).ok()?;
        socket.connect(outside).ok()?;
        Some(socket.local_addr().ok()?.ip())
    })
}

const MIN_GAP: Duration = Duration::from_millis(20);
const MAX_GAP: Duration = Duration::from_secs(30);
