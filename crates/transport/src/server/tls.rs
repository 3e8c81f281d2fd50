//! The server's side of TLS handshakes.

use std::io;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use oblique_service::Failure;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoClientAuth, ResolvesServerCert};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use super::CertificateWatch;
use crate::crypto;

/// TLS 1.3 and 1.2 with session tickets, whose keys live in memory and rotate every six hours.
/// There is no 0-RTT.
#[derive(Clone, Debug)]
pub struct TlsServer {
    config: ServerConfig,
    watch: Option<Arc<CertificateWatch>>,
}

impl TlsServer {
    /// Shows the watched certificate to anyone.
    pub fn new(watch: Arc<CertificateWatch>) -> Result<Self, Failure> {
        Ok(Self { watch: Some(watch.clone()), ..Self::verifying(watch, Arc::new(NoClientAuth))? })
    }

    /// Asks clients for certificates as `clients` says.
    pub fn verifying(
        certificates: Arc<dyn ResolvesServerCert>,
        clients: Arc<dyn ClientCertVerifier>,
    ) -> Result<Self, Failure> {
        let mut config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(certificates);
        config.ticketer = Ticketer::new()?;
        Ok(Self { config, watch: None })
    }

    pub(super) fn acceptor(&self, protocols: &[&[u8]]) -> Acceptor {
        let mut config = self.config.clone();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Acceptor { tls: Arc::new(config).into(), watch: self.watch.clone() }
    }
}

pub(super) struct Acceptor {
    tls: TlsAcceptor,
    watch: Option<Arc<CertificateWatch>>,
}

impl Acceptor {
    pub(super) async fn accept(&self, tcp: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        if !self.watch.as_ref().is_some_and(|watch| watch.signing_may_block()) {
            return self.tls.accept(tcp).await;
        }
        tcp.readable().await?;
        let side = SIDE.as_ref().map_err(|failure| io::Error::other(failure.to_string()))?;
        AbortOnDropHandle::new(side.spawn(poll_off_loop(Box::pin(self.tls.accept(tcp))))).await??
    }
}

/// Whether a signer that is called now may wait, because this thread runs no event loop.
pub fn may_block_here() -> bool {
    IS_SPARE_THREAD.get()
}

/// Where handshakes that may wait run: at low priority, so that however many threads they take,
/// queries on open connections get the processor first.
static SIDE: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let lower_priority =
        || _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .max_blocking_threads(MAX_WAITING_HANDSHAKES)
        .on_thread_start(lower_priority)
        .build()
});

/// More wait their turn, within the handshake's deadline.
const MAX_WAITING_HANDSHAKES: usize = 4096;

thread_local! {
    static IS_SPARE_THREAD: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Polls `future` on a spare thread, which it holds only while a poll lasts. rustls signs by a
/// blocking call, and so a slow signature delays nothing else, and a slow client holds no thread.
async fn poll_off_loop<F>(mut future: F) -> io::Result<F::Output>
where
    F: Future<Output: Send> + Send + Unpin + 'static,
{
    struct Signal(Notify);

    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.notify_one();
        }
    }
    let signal = Arc::new(Signal(Notify::new()));
    loop {
        let waker = Waker::from(signal.clone());
        let step = move || {
            IS_SPARE_THREAD.set(true);
            (future.poll_unpin(&mut Context::from_waker(&waker)), future)
        };
        match tokio::task::spawn_blocking(step).await? {
            (Poll::Ready(output), _) => return Ok(output),
            (Poll::Pending, unfinished) => future = unfinished,
        }
        signal.0.notified().await;
    }
}
