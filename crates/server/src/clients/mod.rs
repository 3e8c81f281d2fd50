//! Who a client is, and what it may do.

mod audience;
mod client;
mod cookies;
mod datagram_rates;
mod datagrams;
mod deny;
pub(crate) mod forwarded;
pub(crate) mod proxy_header;
mod sampler;
mod seat;
mod sources;
mod tokens;

pub use audience::{Audience, Audiences};
pub use client::Client;
pub(crate) use client::{Clients, QueryTicket};
pub(crate) use datagrams::Admission;
pub use deny::{Denial, DenyList};
pub use sampler::ClientSample;
pub(crate) use sampler::Event;
pub(crate) use seat::Seat;
pub use tokens::{TokenError, Tokens, read_token};
