//! QUIC handshakes that await a signature without holding a thread or a lock.
//!
//! quinn asks for handshake data only when a packet comes. So the handshake stays silent, and goes
//! on at the first of the client's probes (RFC 9002, section 6.2.2.1) after the signature is there.
//! quinn-proto does not promise when it asks, so its version is pinned.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use quinn::crypto::rustls::{NoInitialCipherSuite, QuicServerConfig};
use quinn::crypto::{
    ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey, ServerConfig, Session,
    UnsupportedVersion,
};
use quinn::{ConnectionId, Side};
use quinn_proto::TransportError;
use quinn_proto::transport_parameters::TransportParameters;
use tokio::sync::oneshot;

use crate::Acceptor;
use crate::replay::{Recording, Signed};

/// The TLS side of a QUIC listener.
pub struct QuicAcceptor {
    tls: Arc<QuicServerConfig>,
    acceptor: Acceptor,
}

/// What `Connection::handshake_data` returns for a finished handshake.
pub struct HandshakeData {
    /// Whether the client resumed a session.
    pub is_resumed: bool,
    /// The name that the client asked for.
    pub server_name: Option<String>,
}

struct Handshake {
    tls: Box<dyn Session>,
    recording: Mutex<Recording>,
    /// What a second run needs. It is kept only while there may have to be one.
    replay: Option<Box<Replay>>,
}

struct Replay {
    config: Arc<QuicServerConfig>,
    version: u32,
    parameters: TransportParameters,
    received: Vec<Vec<u8>>,
    signature: Option<oneshot::Receiver<Option<Signed>>>,
}

impl QuicAcceptor {
    /// Runs handshakes as `acceptor` does over TCP.
    pub fn new(acceptor: Acceptor) -> Result<Self, NoInitialCipherSuite> {
        Ok(Self { tls: Arc::new(acceptor.config.clone().try_into()?), acceptor })
    }
}

impl ServerConfig for QuicAcceptor {
    fn initial_keys(&self, version: u32, id: &ConnectionId) -> Result<Keys, UnsupportedVersion> {
        self.tls.initial_keys(version, id)
    }

    fn retry_tag(&self, version: u32, id: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        self.tls.retry_tag(version, id, packet)
    }

    fn start_session(
        self: Arc<Self>,
        version: u32,
        parameters: &TransportParameters,
    ) -> Box<dyn Session> {
        let recording = self.acceptor.new_recording();
        let replay = || {
            Box::new(Replay {
                config: self.tls.clone(),
                version,
                parameters: *parameters,
                received: Vec::new(),
                signature: None,
            })
        };
        Box::new(Handshake {
            tls: self.tls.clone().start_session(version, parameters),
            replay: recording.is_recording.then(replay),
            recording: recording.into(),
        })
    }
}

impl Handshake {
    /// Starts over if the signature has come. If it never does, the handshake's deadline ends the wait.
    fn resume(&mut self) -> Option<()> {
        let Some(Replay { config, version, parameters, received, signature: Some(signature) }) =
            self.replay.as_deref_mut()
        else {
            return Some(());
        };
        let recording = self.recording.get_mut();
        recording.rewind_with(signature.try_recv().ok()??);
        self.tls = config.clone().start_session(*version, parameters);
        for piece in received {
            // This discards any HelloRetryRequest, which the first run has sent.
            self.tls.write_handshake(&mut Vec::new());
            recording.run(|| self.tls.read_handshake(piece)).ok()?;
        }
        self.replay = None;
        Some(())
    }
}

impl Session for Handshake {
    fn read_handshake(&mut self, piece: &[u8]) -> Result<bool, TransportError> {
        let recording = self.recording.get_mut();
        let outcome = recording.run(|| self.tls.read_handshake(piece));
        let Some(replay) = &mut self.replay else { return outcome };
        replay.received.push(piece.to_vec());
        let Some(signing) = recording.take_pending_signature() else { return outcome };
        let (sender, signature) = oneshot::channel();
        tokio::spawn(async { sender.send(signing.await) });
        replay.signature = Some(signature);
        Ok(false)
    }

    fn write_handshake(&mut self, out: &mut Vec<u8>) -> Option<Keys> {
        self.resume()?;
        let keys = self.tls.write_handshake(out)?;
        self.replay = None;
        self.recording.get_mut().erase();
        Some(keys)
    }

    fn handshake_data(&self) -> Option<Box<dyn Any>> {
        let Recording { is_resumed, server_name, .. } = &*self.recording.lock();
        Some(Box::new(HandshakeData { is_resumed: *is_resumed, server_name: server_name.clone() }))
    }

    fn initial_keys(&self, id: &ConnectionId, side: Side) -> Keys {
        self.tls.initial_keys(id, side)
    }

    fn peer_identity(&self) -> Option<Box<dyn Any>> {
        None
    }

    fn early_crypto(&self) -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)> {
        None
    }

    fn early_data_accepted(&self) -> Option<bool> {
        None
    }

    fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    fn transport_parameters(&self) -> Result<Option<TransportParameters>, TransportError> {
        self.tls.transport_parameters()
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        self.tls.next_1rtt_keys()
    }

    fn is_valid_retry(&self, id: &ConnectionId, header: &[u8], payload: &[u8]) -> bool {
        self.tls.is_valid_retry(id, header, payload)
    }

    fn export_keying_material(
        &self,
        out: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        self.tls.export_keying_material(out, label, context)
    }
}
