//! The serving side of every transport.

mod accept;
mod admin;
mod bind;
mod certificate;
mod dns;
mod frames;
mod http;
mod http1;
mod http2;
mod metrics;
mod session;
mod stream;
mod tls;
mod udp;

pub use accept::Server;
pub use certificate::{CertificateFiles, CertificateWatch, SigningSource};
pub use dns::DnsService;
pub(crate) use frames::{append, split_frames};
pub use http::{HttpService, text_response, tunnel_of};
pub use metrics::Transport;
pub use session::Listener;
pub use tls::{TlsServer, may_block_here};
