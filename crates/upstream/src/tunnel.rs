//! Streams through a SOCKS5 or HTTP CONNECT proxy. The proxy looks the server's name up.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, HOST, PROXY_AUTHORIZATION};
use http::{HeaderName, HeaderValue, Request};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use oblique_net::{MAX_HEADERS, Stream};
use parking_lot::Mutex;
use tokio_socks::tcp::Socks5Stream;
use tokio_socks::{Error as SocksError, TargetAddr};
use zeroize::Zeroizing;

use crate::via::Login;
use crate::{Connector, Dialer, Error, Host, OpenStream, ServerUrl, TlsOptions, Via};

/// A proxy that carries streams.
#[derive(Debug)]
pub struct Tunnel {
    proxy: Connector,
    kind: TunnelKind,
}

#[derive(Debug)]
enum TunnelKind {
    /// It logs in as the user has said, or else under a made-up name that is changed on request.
    Socks5 {
        given: Option<Login>,
        made_up: Mutex<Login>,
    },
    HttpConnect {
        authorization: Option<(HeaderName, HeaderValue)>,
    },
}

impl Tunnel {
    /// Uses the proxy that a user has named, which `dialer` reaches.
    pub fn new(via: &Via, dialer: Dialer, tls: TlsOptions) -> Self {
        let kind = if via.is_socks() {
            TunnelKind::Socks5 { given: via.login.clone(), made_up: Login::random().into() }
        } else {
            let value = via.login.as_ref().and_then(basic_authorization);
            TunnelKind::HttpConnect { authorization: value.map(|it| (PROXY_AUTHORIZATION, it)) }
        };
        let tls = TlsOptions { http1_only: true, ..tls };
        Self { proxy: Connector::new(via.url.clone(), dialer, tls), kind }
    }

    /// Uses the HTTP proxy that `proxy` reaches, and sends it `authorization` if there is one.
    pub fn http(proxy: &Connector, authorization: Option<HeaderValue>) -> Self {
        let authorization = authorization.map(|value| (AUTHORIZATION, value));
        Self { proxy: proxy.for_tunnels(), kind: TunnelKind::HttpConnect { authorization } }
    }

    async fn open_to(&self, host: &Host, port: u16) -> Result<Box<dyn Stream>, Error> {
        let (stream, _) = self.proxy.stream().await?;
        match &self.kind {
            TunnelKind::Socks5 { given, made_up } => {
                let login = given.clone().unwrap_or_else(|| made_up.lock().clone());
                connect_by_socks(stream, host, port, &login).await
            }
            TunnelKind::HttpConnect { authorization } => {
                connect_by_http(stream, &format!("{host}:{port}"), authorization.as_ref()).await
            }
        }
    }
}

impl OpenStream for Tunnel {
    fn open<'a>(&'a self, server: &'a ServerUrl) -> BoxFuture<'a, Result<Box<dyn Stream>, Error>> {
        Box::pin(async move {
            let host = server.address.map_or_else(|| server.host.clone(), Host::Address);
            let opened = self.open_to(&host, server.port).await;
            opened.map_err(|error| match error {
                // With these, a proxy that works says that the server does not.
                Error::Status(502 | 504) => Error::protocol("the tunnel's proxy cannot reach it"),
                // That is the failure of an outer tunnel, which has been named already.
                Error::Tunnel(_) => error,
                error => Error::Tunnel(format!("{}: {error}", self.proxy.url().authority())),
            })
        })
    }

    fn forget_identity(&self) {
        if let TunnelKind::Socks5 { made_up, .. } = &self.kind {
            *made_up.lock() = Login::random();
        }
        self.proxy.forget_network();
    }
}

async fn connect_by_http(
    stream: Box<dyn Stream>,
    authority: &str,
    authorization: Option<&(HeaderName, HeaderValue)>,
) -> Result<Box<dyn Stream>, Error> {
    let mut request = Request::connect(authority).header(HOST, authority);
    if let Some((name, value)) = authorization {
        request = request.header(name, value);
    }
    let request = request.body(Empty::<Bytes>::new())?;

    let mut builder = http1::Builder::new();
    builder.max_buf_size(MAX_HEADERS as usize);
    let (mut sender, driver) = builder.handshake(TokioIo::new(stream)).await?;
    // The task ends once the tunnel is open, or the request has been dropped.
    tokio::spawn(driver.with_upgrades());
    let response = sender.send_request(request).await?;
    if !response.status().is_success() {
        return Err(Error::Status(response.status().as_u16()));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
}

/// It also offers no authentication, so a proxy that wants none never sees the login.
async fn connect_by_socks(
    stream: Box<dyn Stream>,
    host: &Host,
    port: u16,
    Login { user, password }: &Login,
) -> Result<Box<dyn Stream>, Error> {
    let server = match host {
        Host::Address(address) => TargetAddr::Ip((*address, port).into()),
        Host::Name(name) => TargetAddr::Domain(name.into(), port),
    };
    match Socks5Stream::connect_with_password_and_socket(stream, server, user, password).await {
        Ok(stream) => Ok(stream.into_inner()),
        Err(SocksError::Io(error)) => Err(error.into()),
        Err(
            SocksError::NetworkUnreachable
            | SocksError::HostUnreachable
            | SocksError::ConnectionRefused
            | SocksError::TtlExpired,
        ) => Err(Error::Status(502)),
        Err(error) => Err(Error::protocol(format_args!("SOCKS5: {error}"))),
    }
}

fn basic_authorization(Login { user, password }: &Login) -> Option<HeaderValue> {
    let pair = Zeroizing::new([user.as_str(), password].join(":"));
    let mut value =
        HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(pair))).ok()?;
    value.set_sensitive(true);
    Some(value)
}
