//! The methods of [`Server`](crate::Server) that start listeners.

mod quic;
mod quic_ids;
mod quic_initials;
mod quic_router;
mod tcp;

pub use quic_router::QuicRouter;
