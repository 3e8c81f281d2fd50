//! Runs the server's side of a handshake over TCP.

use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::certificate::Certificates;
use crate::ech::{self, EchKey};
use crate::replay::Recording;
use crate::stream::{self, TlsStream};
use crate::{HandshakeError, client_hello};

/// Runs the handshakes of one listener.
pub struct Acceptor {
    pub(crate) config: Arc<ServerConfig>,
    /// The same, but choosing the suite by our order, for clients that have AES in hardware.
    in_our_order: Arc<ServerConfig>,
    certificates: Option<Arc<Certificates>>,
    ech_keys: Arc<ArcSwap<Vec<EchKey>>>,
}

impl Acceptor {
    pub(crate) fn new(
        config: ServerConfig,
        certificates: Option<Arc<Certificates>>,
        ech_keys: Arc<ArcSwap<Vec<EchKey>>>,
    ) -> Self {
        let mut in_our_order = config.clone();
        in_our_order.ignore_client_order = true;
        Self { config: config.into(), in_our_order: in_our_order.into(), certificates, ech_keys }
    }

    /// Returns the stream, and the name that the client asked for. The caller sets the deadline.
    pub async fn accept(
        &self,
        mut tcp: TcpStream,
    ) -> Result<(Box<TlsStream>, Option<String>), HandshakeError> {
        let mut chunk = stream::receive(&mut tcp).await?;
        let config =
            if client_hello::prefers_aes(&chunk) { &self.in_our_order } else { &self.config };
        let mut recording = self.new_recording();
        let mut confirmed_hello = None;
        if self.has_ech() {
            while client_hello::is_unfinished(&chunk) {
                chunk.extend(stream::receive(&mut tcp).await?);
            }
            let opened =
                ech::substitute_inner(&mut chunk, &self.ech_keys.load(), config, &mut recording);
            confirmed_hello = match opened {
                Ok(hello) => hello,
                Err(alert) => {
                    let _ = tcp.write_all(&ech::alert_record(alert)).await;
                    return Err(HandshakeError::Protocol);
                }
            };
            let certificates = self.certificates.as_ref().filter(|_| confirmed_hello.is_some());
            recording.longest_chain = certificates.map(|all| all.longest_chain());
        }

        let mut tls = Box::new(TlsStream::new(tcp, config.clone())?);
        // What a second run must be given again, and how much of its output has been sent before.
        let mut received = Vec::new();
        let mut sent = 0;
        loop {
            if recording.is_recording {
                received.extend(&chunk);
            }
            let mut outcome = recording.run(|| tls.take_records(&mut chunk, None));
            drop(chunk);
            if let Some(signature) = recording.take_pending_signature() {
                // The first run's state is dropped, so that a waiting handshake holds little.
                let tcp = tls.into_tcp();
                recording.rewind_with(signature.await.ok_or(HandshakeError::Signature)?);
                tls = Box::new(TlsStream::new(tcp, config.clone())?);
                let mut received = std::mem::take(&mut received);
                outcome = recording.run(|| tls.take_records(&mut received, None));
                tls.outgoing.drain(..sent.min(tls.outgoing.len()));
            }

            let has_diverged =
                confirmed_hello.take().is_some_and(|hello| !tls.outgoing.starts_with(&hello));
            if has_diverged || received.len() > stream::MAX_INCOMING {
                return Err(HandshakeError::Protocol);
            }
            if outcome.is_ok() && !tls.is_handshaking() {
                // TLS 1.3 has only tickets left to send, and they wait for the first reply. A
                // TLS 1.2 client may be waiting for our Finished.
                if !tls.is_tls13() {
                    tls.flush().await.map_err(|_| HandshakeError::Closed)?;
                }
                return Ok((tls, recording.server_name.take()));
            }
            // After a failure, this sends the alert.
            sent += tls.outgoing.len();
            let flushed = tls.flush().await;
            outcome?;
            flushed.map_err(|_| HandshakeError::Closed)?;
            chunk = tls.receive().await?;
        }
    }

    /// Returns whether it opens Encrypted Client Hello now.
    pub fn has_ech(&self) -> bool {
        !self.ech_keys.load().is_empty()
    }

    /// It records only if the handshake may have to be run again for a signature.
    pub(crate) fn new_recording(&self) -> Recording {
        let certificates = self.certificates.as_ref();
        Recording::new(certificates.is_some_and(|certificates| certificates.may_sign_elsewhere()))
    }
}
