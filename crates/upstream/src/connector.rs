//! Opens single connections, and times each step.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::HeaderValue;
use oblique_net::Stream;
use parking_lot::Mutex;
use rustls::HandshakeKind;
use rustls::pki_types::ServerName;
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use crate::addresses::AddressCache;
use crate::dial::race;
use crate::quic::Endpoints;
use crate::tls::TlsClient;
use crate::{Dialer, Error, Host, Scheme, ServerUrl, TlsOptions, bearer, ech};

/// Opens connections from one client to one server.
#[derive(Debug)]
pub struct Connector {
    url: ServerUrl,
    dialer: Dialer,
    tls: TlsClient,
    addresses: AddressCache,
    endpoints: Endpoints,
    authorization: Option<HeaderValue>,
    /// This machine's address in the latest TCP connection.
    source: Mutex<Option<IpAddr>>,
}

/// A connection that a [`Connector`] can open and a [`Pool`](crate::Pool) can keep.
pub trait Connection: Sized + Send + Sync + 'static {
    /// Connects.
    fn open(connector: &Connector) -> BoxFuture<'_, Result<(Self, Setup), Error>>;
    /// Returns how many requests it carries at once without queueing them.
    fn capacity(&self) -> usize;
    /// Whether it takes no new request.
    fn is_closed(&self) -> bool;
    /// Whether the peer shows a sign of life within `wait`.
    fn ping(&self, wait: Duration) -> impl Future<Output = bool> + Send;
}

/// What setting a connection up took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// Finding the address, if the server was given by name.
    pub lookup: Option<Duration>,
    /// The TCP handshake, with any tunnel's.
    pub connect: Option<Duration>,
    /// The TLS or QUIC handshake.
    pub handshake: Option<Duration>,
    /// Whether that handshake was resumed.
    pub resumed: bool,
    /// Whether the server chose HTTP/2.
    pub is_http2: bool,
}

type TimedStream = (Box<dyn Stream>, Setup);

impl Connector {
    /// Makes a connector, without connecting.
    pub fn new(url: ServerUrl, dialer: Dialer, tls: TlsOptions) -> Self {
        Self {
            url,
            dialer,
            tls: TlsClient::new(tls),
            addresses: AddressCache::default(),
            endpoints: Endpoints::default(),
            authorization: None,
            source: Mutex::default(),
        }
    }

    /// Presents that bearer token with every HTTP request.
    pub fn with_token(self, token: Option<&str>) -> Result<Self, Error> {
        Ok(Self { authorization: token.map(bearer).transpose()?, ..self })
    }

    /// Falls back on those addresses, from an earlier run, while the server's name cannot be looked
    /// up.
    pub fn with_last_good(self, addresses: Vec<IpAddr>) -> Self {
        self.addresses.set_last_good(addresses);
        self
    }

    /// Returns the addresses that its name had when a connection last succeeded.
    pub fn last_good(&self) -> Vec<IpAddr> {
        self.addresses.last_good()
    }

    /// Makes another client of the same server, with session tickets of its own.
    pub fn sibling(&self) -> Self {
        Self {
            addresses: self.addresses.clone(),
            endpoints: self.endpoints.clone(),
            authorization: self.authorization.clone(),
            ..Self::new(self.url.clone(), self.dialer.clone(), self.tls_options())
        }
    }

    /// Makes a client of the same HTTP server that can ask for tunnels. It needs no lookup of its
    /// own, and resumes no session, which would link one tunnel to the next.
    pub(crate) fn for_tunnels(&self) -> Self {
        let tls = TlsOptions { http1_only: true, never_resume: true, ..self.tls_options() };
        let addresses = self.addresses.clone();
        Self { addresses, ..Self::new(self.url.over_tcp(), self.dialer.clone(), tls) }
    }

    /// Returns the server.
    pub fn url(&self) -> &ServerUrl {
        &self.url
    }

    /// Returns its TLS options, with the newest ECH config that it has learnt.
    pub fn tls_options(&self) -> TlsOptions {
        TlsOptions { ech: self.tls.latest_ech(), ..self.tls.options.clone() }
    }

    /// Returns how it finds and reaches the server.
    pub fn dialer(&self) -> &Dialer {
        &self.dialer
    }

    /// Returns the addresses that it would dial, of which there is at least one.
    pub async fn addresses(&self) -> Result<Vec<IpAddr>, Error> {
        let addresses = match (&self.url.host, self.url.address) {
            (_, Some(address)) | (&Host::Address(address), _) => vec![address],
            (Host::Name(name), None) => self.addresses.get(name, &self.dialer.lookup).await?,
        };
        self.dialer.permitted(addresses)
    }

    /// Opens TCP, with TLS on top if the scheme calls for it.
    pub async fn stream(&self) -> Result<TimedStream, Error> {
        let opened = match self.try_stream().await {
            Err(Error::EchRejected(retry)) => Box::pin(self.stream_after_stale_ech(retry)).await,
            opened => opened,
        };
        opened.inspect(|_| self.addresses.confirm()).inspect_err(|_| self.addresses.distrust())
    }

    /// Opens TCP alone.
    pub async fn tcp(&self) -> Result<TimedStream, Error> {
        let (addresses, mut setup) = match self.dialer.tunnel {
            // The far end of the tunnel looks the name up.
            Some(_) => (Vec::new(), Setup::default()),
            None => self.timed_addresses().await?,
        };
        let started = Instant::now();
        let connecting = async {
            if let Some(tunnel) = &self.dialer.tunnel {
                return tunnel.open(&self.url).await;
            }
            let attempt =
                |address| async move { self.dialer.tcp(self.url.socket_address(address)?).await };
            let stream = race(&addresses, attempt).await?;
            self.note_source(stream.local_addr()?.ip());
            Ok(Box::new(stream) as Box<dyn Stream>)
        };
        let stream = timeout(self.dialer.timeout, connecting).await;
        setup.connect = Some(started.elapsed());
        Ok((stream.map_err(|_| Error::ConnectTimeout)??, setup))
    }

    pub(crate) async fn udp(&self) -> Result<(UdpSocket, Setup), Error> {
        let (addresses, setup) = self.datagram_addresses().await?;
        let server = self.url.socket_address(addresses[0])?;
        let socket = UdpSocket::bind(self.dialer.local_address(server)).await?;
        socket.connect(server).await?;
        Ok((socket, setup))
    }

    pub(crate) async fn quic(&self, protocol: &[u8]) -> Result<(quinn::Connection, Setup), Error> {
        let (addresses, mut setup) = self.datagram_addresses().await?;
        let tls = self.tls.config(&[protocol])?;
        let name = self.server_name()?;
        let started = Instant::now();
        let checks_before = tls.verifier.checks();
        let (name, config) = (&name, &tls.config);
        let attempt = |address| async move {
            let server = self.url.socket_address(address)?;
            let local = self.dialer.local_address(server);
            self.endpoints.connect(local, server, name, config.clone()).await
        };
        let connected = timeout(self.dialer.timeout, race(&addresses, attempt)).await;
        let connection = connected.unwrap_or(Err(Error::ConnectTimeout)).map_err(|error| {
            self.addresses.distrust();
            tls.verifier.take_error().map_or(error, Error::from)
        })?;
        setup.handshake = Some(started.elapsed());
        setup.resumed = tls.verifier.checks() == checks_before;
        self.addresses.confirm();
        Ok((connection, setup))
    }

    pub(crate) fn authorization(&self) -> Option<&HeaderValue> {
        self.authorization.as_ref()
    }

    /// Drops what belongs to the last network: tickets, sockets, and trust in old addresses.
    pub(crate) fn forget_network(&self) {
        self.tls.forget_sessions();
        self.addresses.distrust();
        self.endpoints.forget();
        if let Some(tunnel) = &self.dialer.tunnel {
            tunnel.forget_identity();
        }
    }

    /// A ticket would link two addresses of this machine, and a dead connection may be replaced
    /// before anything else has noticed the move.
    fn note_source(&self, source: IpAddr) {
        if self.source.lock().replace(source).is_some_and(|last| last != source) {
            self.tls.forget_sessions();
        }
    }

    /// Tries the config that the server sent or else the one that it publishes. Only then, and
    /// only if the policy allows, does it connect without ECH.
    async fn stream_after_stale_ech(&self, sent: Option<Vec<u8>>) -> Result<TimedStream, Error> {
        let policy = &self.tls.options.stale_ech;
        let mut newer = sent;
        if newer.is_none()
            && let Some(source) = &policy.source
        {
            newer = source.current_list(&self.url).await;
        }
        if let Some(list) = newer.filter(|list| ech::parse_config(list).is_ok()) {
            self.tls.replace_ech(list);
            match self.try_stream().await {
                Err(Error::EchRejected(_)) => {}
                opened => return opened,
            }
        }
        if policy.is_required {
            return Err(Error::EchRejected(None));
        }
        tracing::warn!(
            server = self.url.authority(),
            "the ECH config is stale, so the server's name now shows on the wire; get the new one"
        );
        self.tls.suspend_ech();
        self.try_stream().await
    }

    async fn try_stream(&self) -> Result<TimedStream, Error> {
        let (stream, mut setup) = self.tcp().await?;
        let protocols: &[&[u8]] = match self.url.scheme {
            Scheme::Udp | Scheme::Tcp | Scheme::Http => return Ok((stream, setup)),
            Scheme::Tls | Scheme::Quic => &[b"dot"],
            Scheme::Https | Scheme::Http3 if self.tls.options.http1_only => &[b"http/1.1"],
            Scheme::Https | Scheme::Http3 => &[b"h2", b"http/1.1"],
        };
        let tls = TlsConnector::from(self.tls.config(protocols)?.config);
        let started = Instant::now();
        let time_left = self.dialer.timeout.saturating_sub(setup.connect.unwrap_or_default());
        let handshake = Box::pin(tls.connect(self.server_name()?, stream));
        let stream = timeout(time_left, handshake).await.map_err(|_| Error::ConnectTimeout)??;
        let (_, session) = stream.get_ref();
        setup.handshake = Some(started.elapsed());
        setup.resumed = session.handshake_kind() == Some(HandshakeKind::Resumed);
        setup.is_http2 = session.alpn_protocol() == Some(b"h2");
        Ok((Box::new(stream), setup))
    }

    pub(crate) async fn datagram_addresses(&self) -> Result<(Vec<IpAddr>, Setup), Error> {
        match self.dialer.tunnel {
            Some(_) => Err(Error::Tunnel("it cannot carry UDP or QUIC".into())),
            None => self.timed_addresses().await,
        }
    }

    async fn timed_addresses(&self) -> Result<(Vec<IpAddr>, Setup), Error> {
        let started = Instant::now();
        let addresses = Box::pin(self.addresses()).await?;
        let is_named = self.url.address.is_none() && matches!(self.url.host, Host::Name(_));
        Ok((addresses, Setup { lookup: is_named.then(|| started.elapsed()), ..Setup::default() }))
    }

    fn server_name(&self) -> Result<ServerName<'static>, Error> {
        match &self.url.host {
            Host::Address(address) => Ok((*address).into()),
            Host::Name(name) => name.clone().try_into().map_err(Error::protocol),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stalled_handshake_ends_at_the_connect_timeout() {
        let never_accepts = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = ServerUrl::plain(Scheme::Tls, never_accepts.local_addr().unwrap());
        let connector = Connector::new(url, Dialer::default(), TlsOptions::default());
        let started = Instant::now();
        assert_eq!(connector.stream().await.err(), Some(Error::ConnectTimeout));
        assert_eq!(started.elapsed(), Duration::from_secs(2));
    }
}
