//! Who a client is, and what it may do.

mod client;
mod datagram_rates;
mod deny;
pub(crate) mod forwarded;
pub(crate) mod proxy_header;
mod sampler;
mod sources;
mod tokens;

pub use client::Client;
pub(crate) use client::{Clients, QueryTicket};
pub use deny::{Denial, DenyList};
pub use sampler::ClientSample;
pub(crate) use sampler::Event;
pub use tokens::{TokenError, Tokens, read_token};
