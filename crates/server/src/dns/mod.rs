//! DNS over UDP, TCP, TLS and QUIC. DNS over HTTP is in `http/`.

mod asker;
pub(crate) mod doq;
mod service;
pub(crate) mod stream;
pub(crate) mod udp;

pub use asker::Asker;
pub(crate) use asker::host_of;
pub use service::{Asked, DnsService};
