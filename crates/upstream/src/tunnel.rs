//! Streams through a SOCKS5 or HTTP CONNECT proxy. The proxy looks the server's name up.

use std::net::IpAddr;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, HOST};
use http::{HeaderValue, Request};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use oblique_net::{MAX_HEADERS, Stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Connector, Dialer, Error, Host, OpenStream, Scheme, ServerUrl, TlsOptions, UrlError};

/// A proxy that carries streams.
#[derive(Debug)]
pub struct Tunnel {
    proxy: Connector,
    kind: TunnelKind,
}

#[derive(Debug)]
enum TunnelKind {
    Socks5,
    HttpConnect { authorization: Option<HeaderValue> },
}

impl Tunnel {
    /// Reads `socks5://HOST:PORT`, `http://HOST:PORT` or `https://HOST:PORT`.
    pub fn parse(text: &str, tls: TlsOptions) -> Result<Self, UrlError> {
        if let Some(authority) = text.strip_prefix("socks5://").or(text.strip_prefix("socks5h://"))
        {
            let url = ServerUrl::from_authority(Scheme::Tcp, authority)?;
            let proxy = Connector::new(url, Dialer::default(), tls);
            return Ok(Self { proxy, kind: TunnelKind::Socks5 });
        }
        let url: ServerUrl = text.parse()?;
        if !matches!(url.scheme, Scheme::Http | Scheme::Https) {
            return Err(UrlError::NotATunnel(text.to_owned()));
        }
        Ok(Self::http(&url, Dialer::default(), tls, None))
    }

    /// Uses the HTTP proxy at `url`, which is sent the `authorization` header if there is one.
    pub fn http(
        url: &ServerUrl,
        dialer: Dialer,
        tls: TlsOptions,
        authorization: Option<HeaderValue>,
    ) -> Self {
        let proxy = Connector::new(url.over_tcp(), dialer, TlsOptions { http1_only: true, ..tls });
        Self { proxy, kind: TunnelKind::HttpConnect { authorization } }
    }

    async fn open_to(&self, host: &Host, port: u16) -> Result<Box<dyn Stream>, Error> {
        let (mut stream, _) = self.proxy.stream().await?;
        match &self.kind {
            TunnelKind::Socks5 => {
                connect_by_socks(&mut stream, host, port).await?;
                Ok(stream)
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
                error => Error::Tunnel(error.to_string()),
            })
        })
    }
}

async fn connect_by_http(
    stream: Box<dyn Stream>,
    authority: &str,
    authorization: Option<&HeaderValue>,
) -> Result<Box<dyn Stream>, Error> {
    let mut request = Request::connect(authority).header(HOST, authority);
    if let Some(authorization) = authorization {
        request = request.header(AUTHORIZATION, authorization);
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

/// Speaks RFC 1928 without authentication, which is too little to be worth a dependency.
async fn connect_by_socks(stream: &mut impl Stream, host: &Host, port: u16) -> Result<(), Error> {
    stream.write_all(&[SOCKS5, 1, NO_AUTHENTICATION]).await?;
    if stream.read_u16().await?.to_be_bytes() != [SOCKS5, NO_AUTHENTICATION] {
        return Err(Error::protocol("it is not SOCKS5, or wants a password"));
    }

    let address = match host {
        Host::Address(IpAddr::V4(address)) => [&[IPV4], &address.octets()[..]].concat(),
        Host::Address(IpAddr::V6(address)) => [&[IPV6], &address.octets()[..]].concat(),
        Host::Name(name) => [&[DOMAIN_NAME, name.len() as u8], name.as_bytes()].concat(),
    };
    stream.write_all(&[&[SOCKS5, CONNECT, 0], &address[..], &port.to_be_bytes()].concat()).await?;

    let address_length = match stream.read_u32().await?.to_be_bytes() {
        [SOCKS5, SUCCEEDED, _, IPV4] => 4,
        [SOCKS5, SUCCEEDED, _, IPV6] => 16,
        [SOCKS5, SUCCEEDED, _, DOMAIN_NAME] => stream.read_u8().await?.into(),
        [_, code, ..] => return Err(Error::protocol(format_args!("SOCKS reply {code}"))),
    };
    let mut bound_address_and_port = vec![0; address_length + 2];
    stream.read_exact(&mut bound_address_and_port).await?;
    Ok(())
}

const SOCKS5: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const CONNECT: u8 = 1;
const SUCCEEDED: u8 = 0;
const IPV4: u8 = 1;
const DOMAIN_NAME: u8 = 3;
const IPV6: u8 = 4;
