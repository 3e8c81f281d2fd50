//! A server that only echoes, on the same libraries and allocator as ours. It has no DNS, limits,
//! metrics or deadlines, so what it costs is what those libraries cost.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use h2::RecvStream;
use h2::client::SendRequest;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use oblique_testkit::web::DNS;
use quinn::crypto::rustls::QuicServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// Serves HTTP/2 and HTTP/3 at `address`, and DoQ at [`doq_address`], with the certificate in the
/// current folder. With an `upstream`, it relays each POST there in place of echoing it.
pub(crate) fn serve(address: SocketAddr, upstream: Option<SocketAddr>) {
    oblique_service::raise_descriptor_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        listen_quic(doq_address(address), "doq", [28, 0], echo_doq);
        listen_quic(address, "h3", [100, 8], echo_http3);
        let upstream = match upstream {
            Some(address) => Some(connect(address).await),
            None => None,
        };
        let acceptor = TlsAcceptor::from(tls("h2"));
        let listener = TcpListener::bind(address).await.unwrap();
        while let Ok((tcp, _)) = listener.accept().await {
            tokio::spawn(serve_http2(acceptor.clone(), tcp, upstream.clone()));
        }
    });
}

pub(crate) fn doq_address(address: SocketAddr) -> SocketAddr {
    (address.ip(), address.port() + 1).into()
}

/// The limits on two-way and one-way streams are those that a target starts with.
fn listen_quic<F: Future<Output = Outcome> + Send + 'static>(
    address: SocketAddr,
    protocol: &str,
    [two_way, one_way]: [u8; 2],
    serve: fn(Box<quinn::Incoming>) -> F,
) {
    let mut transport = quinn::TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(two_way.into())
        .max_concurrent_uni_streams(one_way.into())
        .datagram_receive_buffer_size(None)
        .mtu_discovery_config(None);
    let crypto = QuicServerConfig::try_from(tls(protocol)).unwrap();
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    config.transport_config(transport.into());
    let endpoint = quinn::Endpoint::server(config, address).unwrap();
    tokio::spawn(async move {
        while let Some(incoming) = endpoint.accept().await {
            tokio::spawn(serve(Box::new(incoming)));
        }
    });
}

fn tls(protocol: &str) -> Arc<rustls::ServerConfig> {
    let chain = vec![CertificateDer::from_pem_file("server.pem").unwrap()];
    let key = PrivateKeyDer::from_pem_file("server.key").unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = rustls::ServerConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = builder.with_single_cert(chain, key).unwrap();
    config.alpn_protocols = vec![protocol.into()];
    config.send_tls13_tickets = 0;
    config.into()
}

async fn connect(address: SocketAddr) -> SendRequest<Bytes> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file("ca.pem").unwrap()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = rustls::ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec!["h2".into()];

    let tcp = TcpStream::connect(address).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    let connector = TlsConnector::from(Arc::new(config));
    let tls = connector.connect("localhost".try_into().unwrap(), tcp).await.unwrap();
    let mut builder = h2::client::Builder::new();
    let (sender, connection) =
        builder.initial_connection_window_size(WINDOW).handshake(tls).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn serve_http2(
    acceptor: TlsAcceptor,
    tcp: TcpStream,
    upstream: Option<SendRequest<Bytes>>,
) -> Outcome {
    tcp.set_nodelay(true)?;
    let tls = Box::pin(acceptor.accept(tcp)).await?;
    let handshake =
        h2::server::Builder::new().data_frame_budget(WINDOW as usize).handshake(Box::new(tls));
    let mut connection = Box::pin(handshake).await?;
    while let Some(stream) = connection.accept().await {
        let (request, mut responder) = stream?;
        if request.method() == "GET" {
            let mut sender = responder.send_response(reply_head(), false)?;
            sender.send_data(Bytes::from_static(&[0; 64]), true)?;
        } else {
            tokio::spawn(answer_post(request, responder, upstream.clone()));
        }
    }
    Ok(())
}

async fn answer_post(
    request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
    upstream: Option<SendRequest<Bytes>>,
) -> Outcome {
    let (head, body) = request.into_parts();
    let query = read_body(body).await?;
    let (head, reply) = match upstream {
        None => (reply_head(), as_reply(query.into(), 0)),
        Some(mut upstream) => {
            let (response, mut sender) =
                upstream.send_request(Request::from_parts(head, ()), false)?;
            sender.send_data(query, true)?;
            let (head, body) = response.await?.into_parts();
            (Response::from_parts(head, ()), read_body(body).await?)
        }
    };
    Ok(responder.send_response(head, false)?.send_data(reply, true)?)
}

async fn read_body(mut stream: RecvStream) -> Result<Bytes, h2::Error> {
    let mut body = Bytes::new();
    while let Some(piece) = stream.data().await.transpose()? {
        stream.flow_control().release_capacity(piece.len())?;
        body = if body.is_empty() { piece } else { [body, piece].concat().into() };
    }
    Ok(body)
}

async fn echo_http3(incoming: Box<quinn::Incoming>) -> Outcome {
    let quic = h3_quinn::Connection::new(incoming.accept()?.await?);
    let mut connection = h3::server::builder().send_grease(false).build::<_, Bytes>(quic).await?;
    while let Some(resolver) = connection.accept().await? {
        // The box keeps a request's state out of an idle connection's task.
        Box::pin(async {
            let (_, mut stream) = resolver.resolve_request().await?;
            let mut query = Vec::new();
            while let Some(piece) = stream.recv_data().await? {
                query.put(piece);
            }
            stream.send_response(reply_head()).await?;
            stream.send_data(as_reply(query, 0)).await?;
            stream.finish().await
        })
        .await?;
    }
    Ok(())
}

async fn echo_doq(incoming: Box<quinn::Incoming>) -> Outcome {
    let connection = incoming.accept()?.await?;
    loop {
        let (mut send, mut receive) = connection.accept_bi().await?;
        let query = receive.read_to_end(4096).await?;
        send.write_chunk(as_reply(query, 2)).await?;
    }
}

/// Sets the QR bit of the message that begins at `start`.
fn as_reply(mut query: Vec<u8>, start: usize) -> Bytes {
    query[start + 2] |= 0x80;
    query.into()
}

fn reply_head() -> Response<()> {
    let mut head = Response::new(());
    head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(DNS));
    head
}

const WINDOW: u32 = 4 << 20;
