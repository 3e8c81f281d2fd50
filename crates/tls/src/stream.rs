//! TLS on a TCP stream, which holds no buffer while it is idle.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncodeTlsData, EncryptError, UnbufferedStatus, WriteTraffic,
};
use rustls::{HandshakeKind, ProtocolVersion, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use crate::HandshakeError;

/// The server's end of a TLS connection.
pub struct TlsStream {
    tcp: TcpStream,
    tls: UnbufferedServerConnection,
    /// The start of a record or handshake message whose rest has not come.
    incoming: Vec<u8>,
    /// Plain text that the reader had no room for.
    unread: Vec<u8>,
    /// Records that the socket has not taken yet.
    pub(crate) outgoing: Vec<u8>,
    has_peer_closed: bool,
    /// Whether our closing alert has been sent, or is not wanted.
    has_closed: bool,
}

impl TlsStream {
    pub(crate) fn new(tcp: TcpStream, config: Arc<ServerConfig>) -> Result<Self, HandshakeError> {
        Ok(Self {
            tcp,
            tls: UnbufferedServerConnection::new(config)?,
            incoming: Vec::new(),
            unread: Vec::new(),
            outgoing: Vec::new(),
            has_peer_closed: false,
            has_closed: false,
        })
    }

    /// Returns the protocol that ALPN chose.
    pub fn protocol(&self) -> Option<&[u8]> {
        self.tls.alpn_protocol()
    }

    /// Returns whether the client resumed a session.
    pub fn is_resumed(&self) -> bool {
        self.tls.handshake_kind() == Some(HandshakeKind::Resumed)
    }

    /// Returns the certificate that the client showed.
    pub fn client_certificate(&self) -> Option<&CertificateDer<'static>> {
        self.tls.peer_certificates()?.first()
    }

    /// Sends the closing alert, waiting at most a second.
    pub async fn close(mut self: Box<Self>) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.shutdown()).await;
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    pub(crate) fn is_tls13(&self) -> bool {
        self.tls.protocol_version() == Some(ProtocolVersion::TLSv1_3)
    }

    pub(crate) fn into_tcp(self) -> TcpStream {
        self.tcp
    }

    pub(crate) async fn receive(&mut self) -> Result<Vec<u8>, HandshakeError> {
        receive(&mut self.tcp).await
    }

    /// Takes in bytes from the wire. Plain text goes to `reader` as far as it has room.
    pub(crate) fn take_records(
        &mut self,
        chunk: &mut [u8],
        reader: Option<&mut ReadBuf<'_>>,
    ) -> Result<(), rustls::Error> {
        let mut incoming = std::mem::take(&mut self.incoming);
        if !incoming.is_empty() {
            incoming.extend_from_slice(chunk);
        }
        let records = if incoming.is_empty() { chunk } else { &mut incoming };
        let used = self.process(records, reader)?;
        self.incoming = records[used..].to_vec();
        if self.incoming.len() > MAX_INCOMING || self.outgoing.len() > 4 * MAX_OUTGOING {
            return Err(rustls::Error::PeerSentOversizedRecord);
        }
        Ok(())
    }

    /// Returns how many bytes it is done with.
    fn process(
        &mut self,
        records: &mut [u8],
        mut reader: Option<&mut ReadBuf<'_>>,
    ) -> Result<usize, rustls::Error> {
        let mut used = 0;
        let mut failure = None;
        loop {
            // After a failure, only an alert is left to be sent.
            if let Some(failure) = failure.take_if(|_| !self.tls.wants_write()) {
                return Err(failure);
            }
            let UnbufferedStatus { discard, state } =
                self.tls.process_tls_records(&mut records[used..]);
            used += discard;
            match state {
                Ok(ConnectionState::ReadTraffic(mut traffic)) => {
                    while let Some(record) = traffic.next_record().transpose()? {
                        used += record.discard;
                        let room = reader.as_ref().map_or(0, |reader| reader.remaining());
                        let (now, later) = record.payload.split_at(room.min(record.payload.len()));
                        if let Some(reader) = &mut reader {
                            reader.put_slice(now);
                        }
                        self.unread.extend_from_slice(later);
                    }
                }
                Ok(ConnectionState::EncodeTlsData(mut data)) => {
                    encode(&mut data, &mut self.outgoing)
                        .map_err(|_| rustls::Error::EncryptError)?;
                }
                Ok(ConnectionState::TransmitTlsData(data)) => data.done(),
                Ok(ConnectionState::PeerClosed | ConnectionState::Closed) => {
                    self.has_peer_closed = true;
                    return failure.map_or(Ok(used), Err);
                }
                Ok(_) => return failure.map_or(Ok(used), Err),
                Err(error) if failure.is_none() => failure = Some(error),
                Err(error) => return Err(failure.unwrap_or(error)),
            }
        }
    }

    /// Queues `plain` in records, or without it, the closing alert.
    fn seal(&mut self, plain: Option<&[u8]>) -> io::Result<()> {
        // The library may first have a key update of its own to send.
        for _ in 0..2 {
            let UnbufferedStatus { discard, state } =
                self.tls.process_tls_records(&mut self.incoming);
            let is_sealed = match state.map_err(io::Error::other)? {
                ConnectionState::WriteTraffic(mut traffic) => {
                    encrypt(&mut traffic, plain, &mut self.outgoing).map_err(io::Error::other)?;
                    true
                }
                ConnectionState::EncodeTlsData(mut data) => {
                    encode(&mut data, &mut self.outgoing).map_err(io::Error::other)?;
                    false
                }
                _ => false,
            };
            self.incoming.drain(..discard);
            if is_sealed {
                return Ok(());
            }
            self.take_records(&mut [], None).map_err(io::Error::other)?;
        }
        Err(io::ErrorKind::BrokenPipe.into())
    }
}

/// Appends a record of the library's own, such as a handshake message, to `out`.
fn encode(
    data: &mut EncodeTlsData<'_, ServerConnectionData>,
    out: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    // The library tells the size only by refusing a smaller buffer.
    if let Err(EncodeError::InsufficientSize(size)) = data.encode(&mut []) {
        let start = out.len();
        out.resize(start + size.required_size, 0);
        data.encode(&mut out[start..])?;
    }
    Ok(())
}

/// Appends the records for `plain`, or without it the closing alert, to `out`.
fn encrypt(
    traffic: &mut WriteTraffic<'_, ServerConnectionData>,
    plain: Option<&[u8]>,
    out: &mut Vec<u8>,
) -> Result<(), EncryptError> {
    let start = out.len();
    let mut room = plain.map_or(0, <[u8]>::len) + RECORD_OVERHEAD;
    loop {
        out.resize(start + room, 0);
        let outcome = match plain {
            Some(plain) => traffic.encrypt(plain, &mut out[start..]),
            None => traffic.queue_close_notify(&mut out[start..]),
        };
        out.truncate(start + outcome.as_ref().map_or(0, |length| *length));
        match outcome {
            Err(EncryptError::InsufficientSize(size)) if size.required_size > room => {
                room = size.required_size;
            }
            outcome => return outcome.map(drop),
        }
    }
}

/// Reads the next bytes of a handshake.
pub(crate) async fn receive(tcp: &mut TcpStream) -> Result<Vec<u8>, HandshakeError> {
    let reading = poll_fn(|cx| {
        let mut space = [MaybeUninit::uninit(); READ_SIZE];
        let mut chunk = ReadBuf::uninit(&mut space);
        Pin::new(&mut *tcp).poll_read(cx, &mut chunk).map_ok(|()| chunk.filled().to_vec())
    });
    reading.await.ok().filter(|chunk| !chunk.is_empty()).ok_or(HandshakeError::Closed)
}

impl AsyncRead for TlsStream {
    /// Every protocol above frames its messages, so an end with no closing alert is harmless.
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        reader: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = reader.filled().len();
        if !self.unread.is_empty() {
            let (now, later) = self.unread.split_at(reader.remaining().min(self.unread.len()));
            reader.put_slice(now);
            self.unread = later.to_vec();
        }
        while reader.filled().len() == before && reader.remaining() > 0 && !self.has_peer_closed {
            let mut space = [MaybeUninit::uninit(); READ_SIZE];
            let mut chunk = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.tcp).poll_read(cx, &mut chunk))?;
            if chunk.filled().is_empty() {
                // The client left with no closing alert, so ours would only earn a reset.
                self.has_peer_closed = true;
                self.has_closed = true;
                break;
            }
            self.take_records(chunk.filled_mut(), Some(reader)).map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        plain: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.outgoing.len() >= MAX_OUTGOING {
            ready!(self.as_mut().poll_flush(cx))?;
        }
        let plain = &plain[..plain.len().min(MAX_OUTGOING)];
        Poll::Ready(self.seal(Some(plain)).map(|()| plain.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { tcp, outgoing, .. } = &mut *self;
        while !outgoing.is_empty() {
            match ready!(Pin::new(&mut *tcp).poll_write(cx, outgoing))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                all if all == outgoing.len() => *outgoing = Vec::new(),
                some => drop(outgoing.drain(..some)),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !std::mem::replace(&mut self.has_closed, true) {
            let _ = self.seal(None);
        }
        ready!(self.as_mut().poll_flush(cx))?;
        // If both sides are done, closing the socket is enough.
        if self.has_peer_closed {
            Poll::Ready(Ok(()))
        } else {
            Pin::new(&mut self.tcp).poll_shutdown(cx)
        }
    }
}

const READ_SIZE: usize = 17 * 1024;
/// The largest handshake message, with its records' headers.
pub(crate) const MAX_INCOMING: usize = 72 * 1024;
const MAX_OUTGOING: usize = 32 * 1024;
const RECORD_OVERHEAD: usize = 64;
