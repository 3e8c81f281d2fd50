//! A TCP relay that plays the network.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

pub struct Relay {
    pub address: SocketAddr,
    state: Arc<State>,
    _task: JoinSet<()>,
}

#[derive(Default)]
struct State {
    accepted: AtomicUsize,
    /// Connections numbered below this lose every byte.
    black_hole_below: AtomicUsize,
    reset_below: AtomicUsize,
    delay_ms: AtomicU64,
    /// The start of what has crossed, in either direction.
    overheard: parking_lot::Mutex<Vec<u8>>,
}

impl Relay {
    pub fn to(server: SocketAddr) -> Self {
        Self::at(crate::free_address(), server)
    }

    pub fn at(address: SocketAddr, server: SocketAddr) -> Self {
        let listener = crate::runtime().block_on(TcpListener::bind(address)).unwrap();
        let state = Arc::<State>::default();
        let shared = state.clone();
        let mut task = JoinSet::new();
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                connections.spawn(shared.clone().carry(
                    shared.accepted.fetch_add(1, SeqCst),
                    near,
                    server,
                ));
            }
        };
        task.spawn_on(serve, crate::runtime().handle());
        Self { address, state, _task: task }
    }

    pub fn connections(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }

    /// Whether an onlooker could have read that.
    pub fn has_seen(&self, text: &str) -> bool {
        self.state.overheard.lock().windows(text.len()).any(|bytes| bytes == text.as_bytes())
    }

    /// Delays each direction by this much.
    pub fn delay(&self, milliseconds: u64) {
        self.state.delay_ms.store(milliseconds, SeqCst);
    }

    pub fn black_hole_open_connections(&self) {
        self.state.black_hole_below.store(self.connections(), SeqCst);
    }

    pub fn black_hole_everything(&self) {
        self.state.black_hole_below.store(usize::MAX, SeqCst);
    }

    /// Their next byte is met with a reset, as by a server that has forgotten them.
    pub fn forget_open_connections(&self) {
        self.state.reset_below.store(self.connections(), SeqCst);
    }
}

impl State {
    async fn carry(
        self: Arc<Self>,
        number: usize,
        mut near: TcpStream,
        server: SocketAddr,
    ) -> Option<()> {
        let mut far = TcpStream::connect(server).await.ok()?;
        near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        tokio::select! {
            _ = self.pump(number, from_near, to_far) => {}
            _ = self.pump(number, from_far, to_near) => {}
        }
        if number < self.reset_below.load(SeqCst) {
            socket2::SockRef::from(&near).set_linger(Some(Duration::ZERO)).ok()?;
        }
        Some(())
    }

    async fn pump(&self, number: usize, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        let (queue, mut due) = tokio::sync::mpsc::channel(4096);
        let reading = async move {
            let mut chunk = vec![0; 16 * 1024];
            while let Ok(length @ 1..) = from.read(&mut chunk).await {
                if number < self.reset_below.load(SeqCst) {
                    return;
                }
                if let Some(mut overheard) =
                    Some(self.overheard.lock()).filter(|bytes| bytes.len() < 1 << 20)
                {
                    overheard.extend(&chunk[..length]);
                }
                if number >= self.black_hole_below.load(SeqCst) {
                    let delay = Duration::from_millis(self.delay_ms.load(SeqCst));
                    let _ = queue
                        .send((
                            (!delay.is_zero()).then(|| Instant::now() + delay),
                            chunk[..length].to_vec(),
                        ))
                        .await;
                }
            }
        };
        let writing = async move {
            while let Some((at, chunk)) = due.recv().await {
                if let Some(at) = at {
                    sleep_until(at).await;
                }
                let _ = to.write_all(&chunk).await;
            }
        };
        tokio::join!(reading, writing);
    }
}
