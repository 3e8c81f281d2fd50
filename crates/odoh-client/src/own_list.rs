//! Fetches a target's own key list, over a TLS session with the target itself.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Response;
use oblique_net::Stream;
use oblique_odoh::Protocol;
use oblique_upstream::{
    Connection, Connector, Dialer, Error, HttpConnection, OpenStream, Scheme, ServerUrl,
    TlsOptions, Tunnel,
};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::messages::key_list_request;
use crate::{MAX_REDIRECTS, Path};

/// A fetch through the proxy, which runs beside the other steps of a check. Dropping it ends it.
pub(crate) struct TunnelledFetch {
    may_send: watch::Sender<bool>,
    task: JoinSet<Result<Response<Bytes>, Error>>,
}

impl TunnelledFetch {
    /// Opens the tunnel, and sends nothing through it until [`Self::proceed`].
    pub(crate) fn open(path: &Path, proxy: &Connector, target: &Connector, list: String) -> Self {
        let (may_send, gate) = watch::channel(false);
        let tunnel = GatedTunnel { tunnel: Tunnel::http(proxy, path.token()), gate };
        let timeout = proxy.dialer().stretch(TUNNEL_TIMEOUT);
        let dialer = Dialer { tunnel: Some(Arc::new(tunnel)), timeout, ..Dialer::default() };
        let url = ServerUrl { address: None, ..target.url().clone() };
        let connector = Connector::new(url, dialer, target.tls_options());
        let (protocol, mut task) = (path.protocol(), JoinSet::new());
        task.spawn(async move { get_key_list(protocol, &connector, list).await });
        Self { may_send, task }
    }

    /// Lets it ask the target.
    pub(crate) fn proceed(&self) {
        self.may_send.send_replace(true);
    }

    pub(crate) async fn finish(mut self) -> Result<Response<Bytes>, Error> {
        self.proceed();
        self.task.join_next().await.and_then(Result::ok).unwrap_or(Err(Error::Closed))
    }
}

/// A tunnel whose streams are held back until the gate opens.
#[derive(Debug)]
struct GatedTunnel {
    tunnel: Tunnel,
    gate: watch::Receiver<bool>,
}

impl OpenStream for GatedTunnel {
    fn open<'a>(&'a self, server: &'a ServerUrl) -> BoxFuture<'a, Result<Box<dyn Stream>, Error>> {
        Box::pin(async move {
            let stream = self.tunnel.open(server).await?;
            let mut gate = self.gate.clone();
            let is_open = gate.wait_for(|is_open| *is_open).await.is_ok();
            if is_open { Ok(stream) } else { Err(Error::Closed) }
        })
    }
}

/// A gateway may redirect (RFC 9540, section 5). Where it points is used for this one request and
/// then forgotten, since it may point each client somewhere else.
pub(crate) async fn get_key_list(
    protocol: Protocol,
    connector: &Connector,
    path: String,
) -> Result<Response<Bytes>, Error> {
    let mut at = ServerUrl { path, ..connector.url().clone() };
    let (mut connection, _) = HttpConnection::open(connector).await?;
    let mut redirects_left = if protocol.uses_gateway() { MAX_REDIRECTS } else { 0 };
    loop {
        let request = key_list_request(protocol, at.uri(at.path_or("/"))?);
        let response = connection.send(request, MAX_LIST_BYTES).await?;
        let to = at.redirected_by(&response).filter(|to| to.scheme == Scheme::Https);
        let Some(to) = to.filter(|_| redirects_left > 0) else { return Ok(response) };
        if !at.is_same_server(&to) || connection.is_closed() {
            // A gateway must not be able to point us at the devices of this network.
            let public_only = !connector.url().is_same_server(&to);
            let dialer = Dialer { public_only, ..connector.dialer().clone() };
            let ech = connector.tls_options().ech.filter(|_| !public_only);
            let tls = TlsOptions { ech, ..connector.tls_options() };
            (connection, _) =
                HttpConnection::open(&Connector::new(to.clone(), dialer, tls)).await?;
        }
        (at, redirects_left) = (to, redirects_left - 1);
    }
}

pub(crate) const MAX_LIST_BYTES: usize = 16 * 1024;
/// A tunnel needs two TLS handshakes, one of them over both hops.
const TUNNEL_TIMEOUT: Duration = Duration::from_secs(6);
