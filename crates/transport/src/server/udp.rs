//! DNS over UDP. Each reply leaves from the address that was asked.

use std::io::{self, IoSliceMut};
use std::sync::Arc;

use oblique_service::Shutdown;
use oblique_wire::{Answer, ExtendedError, Header, Query, Rejection, ReplyStyle};
use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use super::{DnsService, Transport};

pub(super) fn serve(
    socket: UdpSocket,
    service: Arc<dyn DnsService>,
    shutdown: &Shutdown,
) -> io::Result<()> {
    let port = Port {
        state: UdpSocketState::new((&socket).into())?,
        socket,
        service,
        lookups: Semaphore::new(MAX_LOOKUPS).into(),
        shutdown: shutdown.clone(),
    };
    shutdown.spawn_chore(Arc::new(port).run());
    Ok(())
}

struct Port {
    socket: UdpSocket,
    state: UdpSocketState,
    service: Arc<dyn DnsService>,
    lookups: Arc<Semaphore>,
    shutdown: Shutdown,
}

impl Port {
    async fn run(self: Arc<Self>) {
        let mut space = vec![0; BATCH * SLOT];
        let mut senders = [RecvMeta::default(); BATCH];
        let mut reply = Vec::new();
        loop {
            let mut slots = space.chunks_mut(SLOT);
            let mut slots = [(); BATCH].map(|()| IoSliceMut::new(slots.next().unwrap_or_default()));
            let receive = || self.state.recv((&self.socket).into(), &mut slots, &mut senders);
            // Errors here are about earlier replies, such as ICMP from a client that has left.
            let Ok(count) = self.socket.async_io(Interest::READABLE, receive).await else {
                continue;
            };
            for (slot, sender) in slots.iter().zip(&senders).take(count) {
                for message in slot[..sender.len].chunks(sender.stride.max(1)) {
                    reply.clear();
                    self.take(message, sender, &mut reply);
                }
            }
        }
    }

    fn take(self: &Arc<Self>, message: &[u8], sender: &RecvMeta, reply: &mut Vec<u8>) {
        let query = match Query::parse(message) {
            Ok(query) => query,
            Err(Rejection::NotAQuery) => return,
            Err(Rejection::Reply(reply)) => return self.send(&reply, sender),
        };
        let answer = match self.service.answer_now(&query.question, sender.addr.ip().to_canonical())
        {
            Some(answer) => answer,
            None => match self.lookups.clone().try_acquire_owned() {
                Ok(permit) => {
                    let (port, sender) = (self.clone(), *sender);
                    return self.shutdown.spawn(async move {
                        let answer = port.service.answer(&query.question).await;
                        port.send(&query.reply(&answer, ReplyStyle::Udp), &sender);
                        drop(permit);
                    });
                }
                Err(_) => {
                    let busy =
                        ExtendedError::new(ExtendedError::OTHER, "too many queries are waiting");
                    Answer::failure(&query.question, busy)
                }
            },
        };
        query.write_reply(&answer, ReplyStyle::Udp, reply);
        self.send(reply, sender);
    }

    /// A reply that the kernel has no room for is dropped, as the network might drop it.
    fn send(&self, reply: &[u8], to: &RecvMeta) {
        Transport::Udp.count(Header::parse(reply).unwrap_or_default().rcode());
        let transmit = Transmit {
            destination: to.addr,
            ecn: None,
            contents: reply,
            segment_size: None,
            src_ip: to.dst_ip,
        };
        let _ = self.state.try_send((&self.socket).into(), &transmit);
    }
}

const BATCH: usize = 16;
/// The kernel may join one sender's datagrams up to this size. Untouched pages cost nothing.
const SLOT: usize = 64 * 1024;
const MAX_LOOKUPS: usize = 8192;
