//! Servers, clients and guards for tests and benchmarks. None of it uses Oblique's own code, and
//! everything stays on loopback.
//!
//! Read [`Site`] first: it is a temporary folder in which a test starts each [`Daemon`]. The
//! modules [`dns`] and [`web`] have clients to ask them with, and scripted servers for them to ask.

#![expect(missing_docs, reason = "test support, read with its callers")]

pub mod abuse;
pub mod browsers;
pub mod dns;
pub mod greedy;
pub mod hierarchy;
pub mod peers;
mod pki;
mod process;
mod relay;
pub mod scorecard;
mod site;
pub mod systemd;
pub mod token;
pub mod web;
pub mod worlds;

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use pki::Pki;
pub use process::{Process, output, program, stdout};
pub use relay::Relay;
pub use site::{Daemon, Site, ZONE};

/// A loopback port below the ephemeral range that this process has not handed out before.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    // Test programs that run at the same time start far apart.
    let start = std::process::id() * 997;
    loop {
        let port = 10_000 + (start + NEXT.fetch_add(1, Ordering::Relaxed)) % 10_000;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port as u16));
        // Binding a listener to see would leak it into any child that another thread is forking.
        if std::net::TcpStream::connect(address).is_err() && !is_udp_taken(address) {
            return address;
        }
    }
}

fn is_udp_taken(address: SocketAddr) -> bool {
    let table = std::fs::read_to_string("/proc/net/udp").unwrap_or_default();
    table.contains(&format!(":{:04X} ", address.port()))
}

/// A TCP listener and a UDP socket on one port.
pub fn bind_both() -> (TcpListener, UdpSocket) {
    let address = free_address();
    (TcpListener::bind(address).unwrap(), UdpSocket::bind(address).unwrap())
}

/// Waits up to 30 s for `condition`.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep_ms(20);
    }
}

/// The number at a JSON pointer.
#[track_caller]
pub fn number(json: &serde_json::Value, pointer: &str) -> f64 {
    json.pointer(pointer)
        .and_then(serde_json::Value::as_f64)
        .unwrap_or_else(|| panic!("no {pointer} in {json}"))
}

/// This is for mocks that play a slow peer. A test waits for its condition with [`eventually`].
pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Runs `work(0)` to `work(count - 1)` at once.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Runs `work` over and over, a few milliseconds apart, until `during` is done. Returns how often.
pub fn meanwhile(work: impl Fn(usize) + Sync, during: impl FnOnce()) -> usize {
    let (stop, stopped) = std::sync::mpsc::channel::<()>();
    let work = &work;
    std::thread::scope(|scope| {
        let is_on = move |_: &usize| {
            stopped.recv_timeout(Duration::from_millis(2))
                != Err(std::sync::mpsc::RecvTimeoutError::Disconnected)
        };
        let worker = scope.spawn(move || (0..1_000_000).take_while(is_on).map(work).count());
        let stop = stop;
        during();
        drop(stop);
        worker.join().unwrap()
    })
}

pub fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// A public test file, from `$OBLIQUE_SHARED` or `../shared`.
pub fn shared(name: &str) -> PathBuf {
    let folder = std::env::var_os("OBLIQUE_SHARED").map_or("../shared".into(), PathBuf::from);
    let path = project().join(folder).join(name);
    assert!(path.exists(), "{} is missing; set OBLIQUE_SHARED", path.display());
    path
}

pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    &RUNTIME
}

/// Asserts that a text holds each of some pieces, and shows it if not.
#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($piece:expr),+) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&$piece.to_string()), "{:?} is not in:\n{text}", $piece.to_string());)+
    }};
}
