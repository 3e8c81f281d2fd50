//! Downloads over HTTP, straight to a writer. A large list would not fit a router's memory.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{ETAG, HOST, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, USER_AGENT};
use http::{HeaderName, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use oblique_net::Stream;
use oblique_upstream::{Connector, Dialer, Error, Host, Scheme, ServerUrl, TlsOptions};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

/// Finds the addresses of a list's host, through the stub's own routes.
pub trait HostResolver: Send + Sync {
    /// Returns the addresses of `host`.
    fn addresses<'a>(&'a self, host: &'a str) -> BoxFuture<'a, Result<Vec<IpAddr>, Error>>;

    /// Returns the way through the first hop, if there is one. That is given the host's name.
    fn first_hop(&self) -> Result<Option<Dialer>, Error>;
}

/// What lets a server say that a list has not changed (RFC 9110, section 8.8).
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
}

/// How a download has ended well.
pub enum Downloaded {
    /// The server still has what the validators describe, and nothing was written.
    Unchanged,
    /// It was written whole, and has these validators.
    New(Validators),
}

/// Why a download has failed. No variant holds the URL, which may have a secret in it.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum DownloadError {
    #[error(transparent)]
    Transport(#[from] Error),
    #[error("the download was cut short")]
    CutShort,
    #[error("it is over 128 MiB")]
    TooLarge,
    #[error("it redirects more than {MAX_REDIRECTS} times")]
    TooManyRedirects,
    #[error("it redirects to something other than an https:// URL")]
    BadRedirect,
    #[error("writing it: {0}")]
    Write(#[from] std::io::Error),
}

/// Makes GET requests, and follows their redirects.
pub struct Downloader<'a> {
    /// How hosts are found and reached.
    pub route: Route<'a>,
    /// Whose certificates are trusted.
    pub tls: &'a TlsOptions,
}

/// How a [`Downloader`] finds and reaches a host.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    /// As any other program on this machine does.
    System,
    /// As this says. A stub cannot use the system's resolver, which may be that very stub.
    Own(&'a dyn HostResolver),
}

impl Downloader<'_> {
    /// Writes what is at `url` to `file`, unless it is what `known` describes.
    pub async fn download(
        &self,
        url: &ServerUrl,
        known: &Validators,
        file: &mut (impl AsyncWrite + Unpin),
    ) -> Result<Downloaded, DownloadError> {
        let downloading = timeout(DOWNLOAD_TIMEOUT, self.follow_redirects(url, known, file));
        downloading.await.unwrap_or(Err(Error::Timeout.into()))
    }

    async fn follow_redirects(
        &self,
        url: &ServerUrl,
        known: &Validators,
        file: &mut (impl AsyncWrite + Unpin),
    ) -> Result<Downloaded, DownloadError> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let response = timeout(STALL_TIMEOUT, self.get(&url, known)).await;
            let response = response.unwrap_or(Err(Error::Timeout))?;
            match response.status() {
                StatusCode::OK => {
                    let validators = Validators {
                        etag: header(&response, ETAG),
                        last_modified: header(&response, LAST_MODIFIED),
                    };
                    copy_body(response.into_body(), file).await?;
                    return Ok(Downloaded::New(validators));
                }
                StatusCode::NOT_MODIFIED if *known != Validators::default() => {
                    return Ok(Downloaded::Unchanged);
                }
                status if status.is_redirection() && status != StatusCode::NOT_MODIFIED => {
                    // Another host is followed only over TLS, so that a list's host cannot have
                    // the stub send requests to the devices at home.
                    let is_safe =
                        |to: &ServerUrl| to.scheme == Scheme::Https || url.is_same_server(to);
                    let next = url.redirected_by(&response).filter(is_safe);
                    url = next.ok_or(DownloadError::BadRedirect)?;
                }
                status => return Err(Error::Status(status.as_u16()).into()),
            }
        }
        Err(DownloadError::TooManyRedirects)
    }

    async fn get(&self, url: &ServerUrl, known: &Validators) -> Result<Response<Incoming>, Error> {
        // Some hosts refuse a request with no agent, and our own name would be a rare one.
        let mut request = Request::get(url.path_or("/"))
            .header(HOST, url.authority())
            .header(USER_AGENT, "Mozilla/5.0");
        if let Some(etag) = &known.etag {
            request = request.header(IF_NONE_MATCH, etag);
        }
        if let Some(date) = &known.last_modified {
            request = request.header(IF_MODIFIED_SINCE, date);
        }
        let request = request.body(Empty::<Bytes>::new())?;

        let stream = TokioIo::new(self.connect(url).await?);
        let (mut sender, driver) =
            http1::Builder::new().max_buf_size(BUFFER_BYTES).handshake(stream).await?;
        // The task ends when the response has been read or dropped.
        tokio::spawn(driver);
        Ok(sender.send_request(request).await?)
    }

    async fn connect(&self, url: &ServerUrl) -> Result<Box<dyn Stream>, Error> {
        let tls = TlsOptions { http1_only: true, ..self.tls.clone() };
        let direct = Dialer { timeout: CONNECT_TIMEOUT, ..Dialer::default() };
        let Route::Own(resolver) = self.route else {
            return Ok(Connector::new(url.clone(), direct, tls).stream().await?.0);
        };
        if let Some(dialer) = resolver.first_hop()? {
            return Ok(Connector::new(url.clone(), dialer, tls).stream().await?.0);
        }
        let addresses = match (&url.host, url.address) {
            (_, Some(address)) | (&Host::Address(address), _) => vec![address],
            (Host::Name(name), None) => resolver.addresses(name).await?,
        };
        let mut first_error = None;
        for address in addresses.into_iter().take(MAX_ADDRESSES_TRIED) {
            let url = ServerUrl { address: Some(address), ..url.clone() };
            match Connector::new(url, direct.clone(), tls.clone()).stream().await {
                Ok((stream, _)) => return Ok(stream),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or(Error::Lookup("the name has no address".into())))
    }
}

async fn copy_body(
    mut body: Incoming,
    file: &mut (impl AsyncWrite + Unpin),
) -> Result<(), DownloadError> {
    let mut length = 0;
    while length + body.size_hint().lower() <= MAX_LIST_BYTES {
        let frame = timeout(STALL_TIMEOUT, body.frame()).await.map_err(|_| Error::Timeout)?;
        let Some(frame) = frame else { return Ok(file.flush().await?) };
        if let Ok(data) = frame.map_err(|_| DownloadError::CutShort)?.into_data() {
            length += data.len() as u64;
            file.write_all(&data).await?;
        }
    }
    Err(DownloadError::TooLarge)
}

fn header(response: &Response<Incoming>, name: HeaderName) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

const MAX_LIST_BYTES: u64 = 128 << 20;
const MAX_REDIRECTS: usize = 5;
const MAX_ADDRESSES_TRIED: usize = 4;
/// The thread that answers queries decrypts this much at a time, so it must be small.
const BUFFER_BYTES: usize = 64 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);
