//! An HTTP client and a scripted HTTPS server, on hyper.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;

pub use bytes::Bytes;
pub use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{client, server};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::{Pki, runtime};

pub const DNS: &str = "application/dns-message";
pub const ODOH: &str = "application/oblivious-dns-message";

pub fn get(url: &str) -> Request<Bytes> {
    Request::get(url).body(Bytes::new()).unwrap()
}

pub fn post(url: &str, media_type: &str, body: impl Into<Bytes>) -> Request<Bytes> {
    Request::post(url).header("content-type", media_type).body(body.into()).unwrap()
}

pub fn reply(status: u16, media_type: &str, body: impl Into<Bytes>) -> Response<Bytes> {
    Response::builder().status(status).header("content-type", media_type).body(body.into()).unwrap()
}

pub fn header<'a>(response: &'a Response<Bytes>, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

/// Sends a request on a new connection, in the HTTP version that `tls` offers.
pub fn send(tls: &Arc<ClientConfig>, request: Request<Bytes>) -> Response<Bytes> {
    runtime().block_on(async {
        let tcp =
            TcpStream::connect(("127.0.0.1", request.uri().port_u16().unwrap())).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        let connecting = tokio_rustls::TlsConnector::from(tls.clone())
            .connect("localhost".try_into().unwrap(), tcp);
        let stream = TokioIo::new(connecting.await.unwrap());
        let response = if tls.alpn_protocols[0] == b"h2" {
            let (mut sender, driver) =
                client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
            tokio::spawn(driver);
            sender.send_request(request.map(Full::new)).await
        } else {
            let (mut sender, driver) = client::conn::http1::handshake(stream).await.unwrap();
            tokio::spawn(driver);
            sender.send_request(request.map(Full::new)).await
        };
        let (head, body) = response.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes())
    })
}

/// The whole reply to a cleartext GET.
pub fn fetch(server: SocketAddr, path: &str) -> String {
    let mut stream = std::net::TcpStream::connect(server).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    match reply.split_once("\r\n\r\n") {
        // dnsdist's chunks end in the middle of lines. Its text has no carriage returns of its own.
        Some((head, body)) if head.to_lowercase().contains("transfer-encoding: chunked") => {
            format!("{head}\r\n\r\n{}", body.split("\r\n").skip(1).step_by(2).collect::<String>())
        }
        _ => reply,
    }
}

/// Returns the sum of the series whose lines hold every word of `selector`. There must be one, so
/// that a misspelt name cannot pass for a count of zero.
#[track_caller]
pub fn metric(server: SocketAddr, selector: &str) -> f64 {
    let text = fetch(server, "/metrics");
    let is_selected =
        |line: &&str| !line.starts_with('#') && selector.split(' ').all(|word| line.contains(word));
    let value = |line: &str| line.split_whitespace().last().unwrap().parse::<f64>().unwrap();
    let values: Vec<_> = text.lines().filter(is_selected).map(value).collect();
    assert!(!values.is_empty(), "no series matches {selector:?}");
    values.iter().sum()
}

/// A scripted HTTPS server. The script may block. CONNECT is honoured, to loopback alone.
/// A request's extensions hold the `SocketAddr` from which its connection came.
pub struct Fake {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
    _task: JoinSet<()>,
}

type Script = Arc<dyn Fn(Request<Bytes>) -> Response<Bytes> + Send + Sync>;

impl Fake {
    pub fn new(
        pki: &Pki,
        script: impl Fn(Request<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        let address = crate::free_address();
        let listener = runtime().block_on(TcpListener::bind(address)).unwrap();
        let mut config = pki.server();
        config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let seen = Arc::<Mutex<Vec<Request<Bytes>>>>::default();
        let log = seen.clone();
        let script: Script = Arc::new(move |request| {
            log.lock().push(request.clone());
            script(request)
        });
        let mut task = JoinSet::new();
        let serve = async move {
            while let Ok((tcp, peer)) = listener.accept().await {
                let (acceptor, script) = (acceptor.clone(), script.clone());
                tcp.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    let tls = acceptor.accept(tcp).await.ok()?;
                    let service =
                        hyper::service::service_fn(move |mut request: Request<Incoming>| {
                            request.extensions_mut().insert(peer);
                            respond(script.clone(), request)
                        });
                    if tls.get_ref().1.alpn_protocol() == Some(b"h2") {
                        let builder = server::conn::http2::Builder::new(TokioExecutor::new());
                        return builder.serve_connection(TokioIo::new(tls), service).await.ok();
                    }
                    server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(tls), service)
                        .with_upgrades()
                        .await
                        .ok()
                });
            }
        };
        task.spawn_on(serve, runtime().handle());
        Self { address, seen, _task: task }
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://localhost:{}{path}", self.address.port())
    }

    /// The requests so far with that method.
    pub fn seen(&self, method: &str) -> Vec<Request<Bytes>> {
        self.seen.lock().iter().filter(|request| request.method() == method).cloned().collect()
    }
}

async fn respond(
    script: Script,
    request: Request<Incoming>,
) -> hyper::Result<Response<Full<Bytes>>> {
    if request.method() == "CONNECT" {
        let mut far =
            TcpStream::connect(("127.0.0.1", request.uri().port_u16().unwrap())).await.unwrap();
        tokio::spawn(async move {
            let mut near = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
            tokio::io::copy_bidirectional(&mut near, &mut far).await.ok()
        });
        return Ok(Response::default());
    }
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    Ok(tokio::task::spawn_blocking(move || script(request)).await.unwrap().map(Full::new))
}

/// Sends `request` on to the same path at another loopback server.
pub fn pass_on(
    tls: &Arc<ClientConfig>,
    mut request: Request<Bytes>,
    server: SocketAddr,
) -> Response<Bytes> {
    let path = request.uri().path_and_query().unwrap();
    *request.uri_mut() = format!("https://localhost:{}{path}", server.port()).parse().unwrap();
    request.headers_mut().remove("host");
    *request.version_mut() = http::Version::HTTP_11;
    send(tls, request)
}
