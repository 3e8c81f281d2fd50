//! Listeners and pooled connections: UDP, TCP, TLS, HTTP and QUIC, each written once.

pub mod client;
pub mod media;
pub mod pem;
mod rate;
pub mod server;
mod url;

use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use tokio::io::{AsyncRead, AsyncWrite};

pub use rate::Bucket;
pub use url::{Host, Scheme, ServerUrl};

/// Any two-way stream of bytes.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// The cryptography behind every TLS session.
pub fn crypto() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| rustls::crypto::aws_lc_rs::default_provider().into());
    PROVIDER.clone()
}

/// The most that the headers of one HTTP message may weigh.
const MAX_HEADERS: u32 = 16 * 1024;
