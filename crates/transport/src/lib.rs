//! Listeners and pooled connections: UDP, TCP, TLS, HTTP and QUIC, each written once.

pub mod client;
pub mod media;
mod networks;
pub mod pem;
mod rate;
pub mod server;
pub mod stamp;
pub mod trace;
mod url;

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use tokio::io::{AsyncRead, AsyncWrite};

pub use networks::Networks;
pub use rate::Bucket;
#[cfg(fuzzing)]
pub use server::{proxy_header::read as read_proxy_header, tls::ech::fuzz as fuzz_ech};
pub use url::{Host, Scheme, ServerUrl};

/// Any two-way stream of bytes.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

impl hyper_util::client::legacy::connect::Connection for Box<dyn Stream> {
    fn connected(&self) -> hyper_util::client::legacy::connect::Connected {
        hyper_util::client::legacy::connect::Connected::new()
    }
}

/// The cryptography behind every TLS session.
pub fn crypto() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        // Seeding takes some 50 ms, which would otherwise pass for the first handshake's.
        let _ = aws_lc_rs::rand::fill(&mut [0]);
        rustls::crypto::aws_lc_rs::default_provider().into()
    });
    PROVIDER.clone()
}

/// The output of `work`, unless it takes over `limit`. Work that is ready at once reads no clock.
pub async fn within<F: Future>(limit: std::time::Duration, work: F) -> Option<F::Output> {
    let (mut work, mut timer) = (std::pin::pin!(work), None);
    std::future::poll_fn(|cx| match work.as_mut().poll(cx) {
        std::task::Poll::Pending => timer
            .get_or_insert_with(|| Box::pin(tokio::time::sleep(limit)))
            .as_mut()
            .poll(cx)
            .map(|()| None),
        ready => ready.map(Some),
    })
    .await
}

/// The most that the headers of one HTTP message may weigh.
const MAX_HEADERS: u32 = 16 * 1024;
