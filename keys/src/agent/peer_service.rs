//! What a holder does for other enrolled machines. It returns sealed answers and handshake
//! signatures, and never a key or a query.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use oblique_credentials::SealedQuery;
use oblique_odoh::Protocol;
use oblique_server::{Client, HttpService, Listener, Server, Transport, text_response};
use oblique_tls::TlsServer;
use oblique_traces as trace;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::verify_tls13_signature;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};

use super::Agent;
use super::error::AgentError;
use super::peers::{PING_PATH, SIGN_PATH, query_path};
use crate::crypto::sha256;
use crate::vault::SignRequest;

pub(super) fn listen(
    agent: &Arc<Agent>,
    address: SocketAddr,
    server: &Server,
) -> Result<(), AgentError> {
    let certificate = Arc::new(SingleCertAndKey::from(agent.identity.certificate()?));
    let verifier = Arc::new(EnrolmentVerifier(Arc::downgrade(agent)));
    let tls = TlsServer::verifying(certificate, verifier).map_err(AgentError::ListenerTls)?;
    let service = Arc::new(PeerService(agent.clone()));
    server.https(&Listener::at(address), Transport::Keys, &tls, None, service)?;
    Ok(())
}

struct PeerService(Arc<Agent>);

impl HttpService for PeerService {
    const BODY_LIMIT: usize = 8192;

    async fn respond(&self, request: Request<Bytes>, client: Client) -> Response<Bytes> {
        // Each request is checked, so that a removal also ends connections that are open or resumed.
        let certificate = request.extensions().get::<Arc<CertificateDer<'static>>>();
        if !certificate.is_some_and(|certificate| is_enrolled(&self.0, certificate)) {
            return text_response(StatusCode::FORBIDDEN, "this machine is not enrolled");
        }
        let parent = trace::Parent::from_headers(request.headers());
        let body = request.body();
        match request.uri().path() {
            PING_PATH => Response::default(),
            SIGN_PATH => trace::span(parent, "holder signs", self.sign(body)).await,
            path => match self.held_key(path) {
                Some((key, protocol, view_path)) => {
                    let query = SealedQuery { protocol, sealed: body, view_path, client: &client };
                    let answering = self.answer(key, query);
                    trace::span(parent, "holder opens", answering).await
                }
                None => text_response(StatusCode::NOT_FOUND, "this machine does not hold that key"),
            },
        }
    }
}

impl PeerService {
    async fn sign(&self, body: &[u8]) -> Response<Bytes> {
        let Ok(request) = serde_json::from_slice::<SignRequest>(body) else {
            return text_response(StatusCode::BAD_REQUEST, "malformed");
        };
        if !self.0.allows_remote_signing(&request.key) {
            return text_response(StatusCode::FORBIDDEN, "the key forbids remote signing");
        }
        match self.0.sign_here(request).await {
            Ok(signature) => Response::new(signature.into()),
            Err(error) => text_response(StatusCode::CONFLICT, &error.to_string()),
        }
    }

    /// Returns the key, the protocol and any view's path that the path of a query names, if this
    /// machine holds the key.
    fn held_key<'a>(&self, path: &'a str) -> Option<(&'a str, Protocol, Option<&'a str>)> {
        let named = |protocol| Some((path.strip_prefix(query_path(protocol))?, protocol));
        let (rest, protocol) = Protocol::ALL.into_iter().find_map(named)?;
        let (key, view_path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        self.0.holds(key).then(|| (key, protocol, Some(view_path).filter(|path| !path.is_empty())))
    }

    async fn answer(&self, key: &str, query: SealedQuery<'_>) -> Response<Bytes> {
        if query.client.wait_for_turn(0).await.is_err() {
            return text_response(StatusCode::SERVICE_UNAVAILABLE, "overloaded");
        }
        match self.0.answer_here(key, query).await {
            Ok(answer) => Response::new(answer),
            Err(status) => text_response(status, ""),
        }
    }
}

/// Returns whether the manifest lists a machine with the key of that certificate.
fn is_enrolled(agent: &Agent, certificate: &CertificateDer<'_>) -> bool {
    let Ok(parsed) = ParsedCertificate::try_from(certificate) else { return false };
    let pin = sha256(&parsed.subject_public_key_info());
    let state = agent.state.load();
    state.view.manifest.machines.values().any(|machine| machine.transport_pin == pin)
}

/// Admits enrolled machines, over TLS 1.3 alone.
#[derive(Debug)]
struct EnrolmentVerifier(Weak<Agent>);

impl ClientCertVerifier for EnrolmentVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        if self.0.upgrade().is_some_and(|agent| is_enrolled(&agent, leaf)) {
            Ok(ClientCertVerified::assertion())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = oblique_tls::crypto().signature_verification_algorithms;
        verify_tls13_signature(message, leaf, signed, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
