//! What connections share with the others on their listener, and with the whole server.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use oblique_service::Shutdown;
use tokio::time::Instant;

use super::{ConnectionLog, Registry};
use crate::clients::Clients;
use crate::listen::QuicRouter;
use crate::metrics::{ConnectionMetrics, Transport};
use crate::settings::{Limits, Listener};

/// What all of a server's connections share.
pub(crate) struct Shared {
    pub(crate) shutdown: Shutdown,
    pub(crate) registry: Registry,
    pub(crate) clients: Arc<Clients>,
    pub(crate) log: Option<ConnectionLog>,
    pub(crate) quic_router: QuicRouter,
    /// Present while connections are asked to leave.
    pub(crate) draining_since: ArcSwapOption<Instant>,
}

/// One transport of a server, on all the addresses at which it listens.
pub(crate) struct Frontend {
    pub(crate) transport: Transport,
    pub(crate) settings: ArcSwap<Settings>,
    /// `None` where connections are not counted.
    pub(crate) metrics: Option<ConnectionMetrics>,
    pub(crate) shared: Arc<Shared>,
}

/// What a reload replaces.
pub(crate) struct Settings {
    pub(crate) listener: Listener,
    pub(crate) limits: Arc<Limits>,
}
