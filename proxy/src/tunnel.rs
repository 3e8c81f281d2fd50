//! CONNECT tunnels, just big enough for a client to fetch a key list over its own TLS session.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use oblique_net::{Bucket, Stream};
use oblique_server::tunnel_of;
use oblique_service::Shutdown;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, copy, split};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

use crate::response::{Refusal, tunnel_opened};
use crate::targets::Targets;

pub(crate) struct Tunnels {
    open: Arc<Semaphore>,
    /// Clients share these by a secret hash of their prefix, so no address is kept.
    allowances: Vec<Mutex<Bucket>>,
    hasher: RandomState,
    /// A stub whose tunnel an upgrade cut off would fail the queries that wait for its key.
    shutdown: Shutdown,
}

impl Tunnels {
    pub(crate) fn new(shutdown: &Shutdown) -> Self {
        let allowance = Bucket::new(PER_SECOND_AND_CLIENT, CLIENT_BURST, Instant::now());
        Self {
            open: Semaphore::new(MAX_OPEN).into(),
            allowances: (0..ALLOWANCES).map(|_| allowance.into()).collect(),
            hasher: RandomState::new(),
            shutdown: shutdown.clone(),
        }
    }

    pub(crate) async fn open(
        &self,
        mut request: Request<Bytes>,
        client: IpAddr,
        targets: &Targets,
    ) -> Result<Response<Bytes>, Refusal> {
        let malformed = |reason| Refusal::malformed(StatusCode::BAD_REQUEST, reason);
        let authority = request.uri().authority().and_then(|text| text.as_str().parse().ok());
        let authority = authority.ok_or_else(|| malformed("CONNECT takes HOST:PORT"))?;
        let target = targets.get(&authority)?;
        let near_end = tunnel_of(&mut request).ok_or_else(|| malformed("tunnels need HTTP/1.1"))?;

        let Some(permit) = self.admit(client).filter(|_| target.admits_tunnel()) else {
            return Err(Refusal::denied(StatusCode::TOO_MANY_REQUESTS, "too many tunnels"));
        };
        // Otherwise the proxy would be a way to reach any HTTPS server.
        if !target.has_key_list(targets).await {
            return Err(Refusal::denied(StatusCode::FORBIDDEN, "that host serves no key list"));
        }
        let far_end = target.connect().await?;
        self.shutdown.spawn(async move {
            carry(near_end, far_end).await;
            drop(permit);
        });
        Ok(tunnel_opened())
    }

    fn admit(&self, client: IpAddr) -> Option<OwnedSemaphorePermit> {
        let prefix: u128 = match client {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits() >> (128 - IPV6_PREFIX),
        };
        let allowance = &self.allowances[self.hasher.hash_one(prefix) as usize % ALLOWANCES];
        if !client.is_loopback() && !allowance.lock().take(Instant::now()) {
            return None;
        }
        self.open.clone().try_acquire_owned().ok()
    }
}

/// Copies both ways until either side closes, or a limit is reached.
async fn carry(near_end: impl Future<Output = Option<impl Stream>>, far_end: impl Stream) {
    let copying = async {
        let (from_client, mut to_client) = split(near_end.await?);
        let (from_target, mut to_target) = split(far_end);
        let mut from_client = from_client.take(MAX_UP);
        let mut from_target = from_target.take(MAX_DOWN);
        tokio::select! {
            sent = copy(&mut from_client, &mut to_target) => sent.ok(),
            received = copy(&mut from_target, &mut to_client) => received.ok(),
        }
    };
    let _ = timeout(MAX_TIME, copying).await;
}

const MAX_OPEN: usize = 256;
const ALLOWANCES: usize = 4096;
const IPV6_PREFIX: u32 = 56;
const PER_SECOND_AND_CLIENT: f64 = 2.0;
const CLIENT_BURST: f64 = 60.0;
const MAX_TIME: Duration = Duration::from_secs(8);
const MAX_UP: u64 = 8 * 1024;
const MAX_DOWN: u64 = 48 * 1024;

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    /// Returns how many bytes reach the target and the client, and after how many seconds it ends.
    async fn carried(up: usize, down: usize) -> (usize, usize, u64) {
        let (mut client, near_end) = duplex(1 << 20);
        let (mut target, far_end) = duplex(1 << 20);
        client.write_all(&vec![0; up]).await.unwrap();
        target.write_all(&vec![0; down]).await.unwrap();
        let started = Instant::now();
        carry(async { Some(near_end) }, far_end).await;
        let up = target.read_to_end(&mut Vec::new()).await.unwrap();
        let down = client.read_to_end(&mut Vec::new()).await.unwrap();
        (up, down, started.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_tunnel_is_limited_in_bytes_each_way_and_in_time() {
        assert_eq!(carried(100_000, 0).await, (8 * 1024, 0, 0));
        assert_eq!(carried(0, 100_000).await, (0, 48 * 1024, 0));
        assert_eq!(carried(10, 20).await, (10, 20, 8));
    }

    #[tokio::test(start_paused = true)]
    async fn tunnels_are_limited_for_each_client_and_in_all() {
        let tunnels = Tunnels::new(&Shutdown::default());
        let open = |client: &str| -> Vec<_> {
            (0..300).filter_map(|_| tunnels.admit(client.parse().unwrap())).collect()
        };
        assert_eq!([open("2001:db8::1").len(), open("2001:db8:0:ff::2").len()], [60, 0]);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(open("2001:db8::1").len(), 2);
        assert_eq!(open("127.0.0.1").len(), 256);
    }
}
