//! Our additions to rustls: a stream that holds no buffer while idle, signatures that can be
//! awaited, and the server's side of Encrypted Client Hello.
//!
//! Read [`TlsServer`] first. It holds a daemon's certificates and keys, and makes an [`Acceptor`]
//! for each listener, which turns a TCP connection into a [`TlsStream`]. `replay.rs` explains how
//! the awaited signatures and ECH are done on an unmodified rustls.

mod acceptor;
mod certificate;
mod client_hello;
mod ech;
mod error;
mod padding;
pub mod pem;
mod provider;
pub mod quic;
mod replay;
mod server;
mod stream;
mod tickets;

pub use acceptor::Acceptor;
pub use certificate::{
    CertificateError, CertificateWatch, Certificates, KeyFile, KeyInMemory, SigningSource,
    SourceError,
};
#[cfg(fuzzing)]
pub use ech::fuzz as fuzz_ech;
pub use ech::{EchKey, EchKeyError};
pub use error::HandshakeError;
pub use provider::crypto;
pub use replay::sign_deferred;
pub use server::TlsServer;
pub use stream::TlsStream;

/// The secret from which an ECH key or a ticket key is made.
pub type Seed = zeroize::Zeroizing<[u8; 32]>;

/// The ALPN protocol with which an ACME server validates a name (RFC 8737).
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";
