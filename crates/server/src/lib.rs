//! Listeners for DNS and HTTP over UDP, TCP, TLS and QUIC, with the limits that protect them.
//!
//! Read [`Server`] first: each of its methods starts one kind of listener. A daemon gives it a
//! [`DnsService`] or an [`HttpService`] to answer with, and each request comes with its [`Client`].
//!
//! | Folder | Decides |
//! |---|---|
//! | `listen/` | Whether a new connection is taken, and which protocol serves it |
//! | `dns/`, `http/` | How each protocol reads queries and writes replies |
//! | `connection/` | How long a connection lives, and how much memory it may hold |
//! | `clients/` | Who a client is, and whether it is denied or over its rate |
//! | `overload/` | Whose work is done and whose is shed when there is too much |

mod clients;
mod connection;
mod dns;
mod http;
mod listen;
mod metrics;
mod overload;
mod server;
mod settings;
mod tls_settings;

pub use futures_util::future::BoxFuture;

#[cfg(fuzzing)]
pub use clients::proxy_header::read as read_proxy_header;
pub use clients::{
    Audience, Audiences, Client, ClientSample, Denial, DenyList, TokenError, Tokens, read_token,
};
pub use dns::{Asked, Asker, DnsService};
pub use http::{
    Doh, HttpService, STREAM_BUFFER, StreamedBody, StreamingService, parameter, text_response,
    tunnel_of, typed_response, wrong_method,
};
pub use listen::QuicRouter;
pub use metrics::Transport;
pub use overload::{InFlight, Overloaded, Permit};
pub use server::{Server, ServerError};
pub use settings::{Limits, Listener, Listeners};
pub use tls_settings::{ExtraCertificate, KeySetting, TlsSettings};
