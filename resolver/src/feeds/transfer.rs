//! Asks a primary for a zone's serial, its changes or all of it, over TCP.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hickory_proto::ProtoError;
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::rdata::SOA;
use hickory_proto::rr::{self, RData, RecordType};
use oblique_service::unix_time;
use oblique_upstream::{Connector, Dialer, Error, Scheme, ServerUrl, TlsOptions};
use oblique_wire::{Name, Rcode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::receiver::{Progress, Receiver, Reply, Request};
use super::tsig::Key;

pub(super) struct Primary {
    pub(super) zone: Name,
    pub(super) address: SocketAddr,
    pub(super) source: Option<IpAddr>,
    pub(super) key: Option<Key>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum TransferError {
    #[error(transparent)]
    Transport(#[from] Error),
    #[error("it answers {0}; check that it lets this address and key transfer the zone")]
    Refused(Rcode),
    #[error("it does not serve that zone, or not to this address and key")]
    NoSuchZone,
    #[error("it knows no TSIG key with that name and algorithm")]
    UnknownKey,
    #[error("it has another secret for that TSIG key")]
    WrongSecret,
    #[error("its clock and this machine's are too far apart for TSIG")]
    Clock,
    #[error("its reply has a wrong TSIG signature")]
    BadSignature,
    #[error("its reply lacks a TSIG signature")]
    Unsigned,
    #[error("its reply is malformed")]
    Malformed,
    #[error("the zone is over 256 MiB")]
    TooLarge,
}

impl Primary {
    pub(super) async fn ask(&self, request: Request) -> Result<Reply, TransferError> {
        let (query, receiver) = self.prepare(request, MAX_ZONE_BYTES).map_err(Error::protocol)?;
        let url = ServerUrl::plain(Scheme::Tcp, self.address);
        let dialer = Dialer { source: self.source, timeout: CONNECT_TIMEOUT, ..Dialer::default() };
        let (stream, _) = Connector::new(url, dialer, TlsOptions::default()).tcp().await?;
        exchange(stream, &query, receiver).await
    }

    /// Returns the query, and what will read its reply.
    pub(super) fn prepare(
        &self,
        request: Request,
        max_bytes: usize,
    ) -> Result<(Vec<u8>, Box<Receiver>), ProtoError> {
        let zone = rr::Name::from_labels(self.zone.labels())?;
        let mut query = Message::query();
        let rtype = match request {
            Request::Soa => RecordType::SOA,
            Request::Axfr => RecordType::AXFR,
            Request::Ixfr(serial) => {
                let soa = SOA::new(rr::Name::root(), rr::Name::root(), serial, 0, 0, 0, 0);
                query.add_authority(rr::Record::from_rdata(zone.clone(), 0, RData::SOA(soa)));
                RecordType::IXFR
            }
        };
        query.add_query(Query::query(zone, rtype));
        let verifier =
            self.key.as_ref().map(|key| key.sign(&mut query, unix_time())).transpose()?;
        let (zone, id) = (self.zone.clone(), query.metadata.id);
        Ok((query.to_vec()?, Receiver::new(zone, request, id, verifier, max_bytes)))
    }
}

pub(super) async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    query: &[u8],
    mut receiver: Box<Receiver>,
) -> Result<Reply, TransferError> {
    let exchanging = async move {
        let framed = [&(query.len() as u16).to_be_bytes()[..], query].concat();
        stream.write_all(&framed).await.map_err(Error::from)?;
        loop {
            let message = timeout(STALL_TIMEOUT, read_message(&mut stream)).await;
            let message = message.unwrap_or(Err(Error::Timeout))?;
            // A message holds thousands of records, and queries must not wait for them.
            let taking = spawn_blocking(move || receiver.take(&message, unix_time()));
            match taking.await.map_err(Error::protocol)?? {
                Progress::Waiting(waiting) => receiver = waiting,
                Progress::Done(reply) => return Ok::<_, TransferError>(reply),
            }
        }
    };
    timeout(TRANSFER_TIMEOUT, exchanging).await.unwrap_or(Err(Error::Timeout.into()))
}

async fn read_message(stream: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>, Error> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

impl From<oblique_wire::Error> for TransferError {
    fn from(_: oblique_wire::Error) -> Self {
        Self::Malformed
    }
}

pub(super) const MAX_ZONE_BYTES: usize = 256 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
