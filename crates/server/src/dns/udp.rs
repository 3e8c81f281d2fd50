//! DNS over UDP. Each reply leaves from the address that was asked.

use std::io::{self, IoSliceMut};
use std::net::IpAddr;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use oblique_service::sockets::Group;
use oblique_service::{platform, workers};
use oblique_wire::{Answer, Header, Query, Question, Rcode, Rejection, ReplyStyle, UDP_PAYLOAD};
use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::Instant;

use super::service::{Miss, Start, prohibited, start_miss};
use super::{Asked, Asker, DnsService};
use crate::clients::{Admission, Clients, proxy_header};
use crate::connection::Frontend;
use crate::metrics::Transport;
use crate::settings::Limits;

pub(crate) fn serve(
    Group { address, sockets }: Group,
    frontend: &Arc<Frontend>,
    service: &Arc<dyn DnsService>,
) -> io::Result<()> {
    let count = sockets.len();
    for (worker, socket) in sockets.into_iter().enumerate() {
        let socket = workers::on(worker, || UdpSocket::from_std(socket.into()))?;
        let listener = Arc::new(Listener {
            is_wildcard: address.ip().is_unspecified(),
            state: UdpSocketState::new((&socket).into())?,
            socket,
            sockets: count,
            frontend: frontend.clone(),
            service: service.clone(),
        });
        workers::on(worker, || frontend.shared.shutdown.spawn_listener(listener.run()));
    }
    Ok(())
}

/// One socket, which one worker reads.
struct Listener {
    socket: UdpSocket,
    /// How many its address has.
    sockets: usize,
    state: UdpSocketState,
    is_wildcard: bool,
    frontend: Arc<Frontend>,
    service: Arc<dyn DnsService>,
}

/// The replies to one batch of queries.
#[derive(Default)]
struct Replies {
    bytes: Vec<u8>,
    /// Where each reply lies in `bytes`, and whom it is for.
    list: Vec<(Range<usize>, RecvMeta)>,
}

impl Listener {
    async fn run(self: Arc<Self>) {
        let mut space = vec![0; BATCH * SLOT];
        let mut replies = Replies::default();
        while self.socket.readable().await.is_ok() {
            let end_of_turn = Instant::now() + MAX_TURN;
            while let Some(read_at) = self.serve_batch(&mut space, &mut replies) {
                if read_at > end_of_turn {
                    tokio::task::yield_now().await;
                    break;
                }
            }
        }
    }

    /// Returns when the batch was read, or `None` if there was none.
    fn serve_batch(self: &Arc<Self>, space: &mut [u8], replies: &mut Replies) -> Option<Instant> {
        let mut senders = [RecvMeta::default(); BATCH];
        let mut slots = space.chunks_mut(SLOT);
        let mut slots = [(); BATCH].map(|()| IoSliceMut::new(slots.next().unwrap_or_default()));
        let mut count = 0;
        let receive = || {
            count = self.state.recv((&self.socket).into(), &mut slots, &mut senders)?;
            // A batch that is not full has emptied the socket, so no call need find that out.
            if count < BATCH { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        };
        // Any other error is about an earlier reply, such as ICMP from a client that has left.
        let outcome = self.socket.try_io(Interest::READABLE, receive);
        if count == 0 && outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            return None;
        }
        let settings = self.frontend.settings.load();
        let now = Instant::now();
        for (slot, sender) in slots.iter().zip(&senders).take(count) {
            for message in slot[..sender.len].chunks(sender.stride.max(1)) {
                let peer = sender.addr.ip().to_canonical();
                let (client, message) = match settings.listener.proxy_protocol.contain(peer) {
                    true => proxy_header::split(message),
                    false => (None, message),
                };
                let (address, start) = (client.unwrap_or(peer), replies.bytes.len());
                // A lookup stays on the worker in whose name its query was taken.
                workers::on(workers::deal(self.sockets, rand::random), || {
                    let out = &mut replies.bytes;
                    self.take_query(message, address, sender, &settings.limits, now, out);
                });
                if replies.bytes.len() > start {
                    replies.list.push((start..replies.bytes.len(), *sender));
                }
            }
        }
        self.send_all(replies);
        replies.bytes.clear();
        replies.list.clear();
        Some(now)
    }

    /// Appends the reply to `out`, unless there is none or it has to be looked up.
    fn take_query(
        self: &Arc<Self>,
        message: &[u8],
        address: IpAddr,
        sender: &RecvMeta,
        limits: &Limits,
        now: Instant,
        out: &mut Vec<u8>,
    ) {
        let clients = &self.frontend.shared.clients;
        let mut parsed = Query::parse(message);
        let admission = clients.admit_datagram(parsed.as_mut().ok(), address, limits, now);
        let query = match parsed {
            _ if admission == Admission::Drop => return,
            Ok(query) => query,
            Err(Rejection::Reply(refusal)) => {
                Transport::Udp.count_reply(&refusal, now);
                return out.extend(refusal);
            }
            Err(Rejection::NotAQuery) => return,
        };
        let asked = Asked { query, transport: Transport::Udp, client: address, at: now };
        let start = self.start(&asked, admission, limits);
        let unproven_len = (admission == Admission::Unproven).then_some(message.len());
        match start {
            Start::Answered(answer) => self.write_reply(&asked, answer, unproven_len, limits, out),
            Start::Miss(miss) => {
                let looking_up = self.clone().look_up(asked, miss, unproven_len, *sender);
                self.frontend.shared.shutdown.spawn(looking_up);
            }
        }
    }

    fn start(&self, asked: &Asked, admission: Admission, limits: &Limits) -> Start {
        let (question, address) = (&asked.query.question, asked.client);
        let identify = match admission {
            Admission::Proven => Clients::identify,
            Admission::Unproven => Clients::unproven,
            Admission::Truncate => return Start::Answered(truncated(question)),
            Admission::Refuse | Admission::Drop => {
                return Start::Answered(prohibited(question, ""));
            }
        };
        let asker = Asker { is_proven: admission == Admission::Proven, ..asked.asker(None) };
        match self.service.answer_now(question, asker) {
            Some(answer) => Start::Answered(answer),
            None => start_miss(question, &identify(&self.frontend.shared.clients, address, limits)),
        }
    }

    async fn look_up(
        self: Arc<Self>,
        asked: Asked,
        miss: Miss,
        unproven_len: Option<usize>,
        sender: RecvMeta,
    ) {
        let asker = Asker { is_proven: unproven_len.is_none(), ..asked.asker(None) };
        let answer = self.service.finish(&asked.query.question, asker, miss).await;
        let mut reply = Vec::new();
        let settings = self.frontend.settings.load();
        self.write_reply(&asked, answer, unproven_len, &settings.limits, &mut reply);
        self.send(&reply, &sender);
    }

    /// `unproven_len` is the query's length, unless its source is proven.
    fn write_reply(
        &self,
        asked: &Asked,
        mut answer: Answer,
        unproven_len: Option<usize>,
        limits: &Limits,
        out: &mut Vec<u8>,
    ) {
        let error_len = answer.error.as_ref().map_or(0, |error| error.text.len());
        let reply_len = (answer.message.len() + error_len).min(UDP_PAYLOAD.into());
        let clients = &self.frontend.shared.clients;
        if unproven_len
            .is_some_and(|len| !clients.admits_reply(asked.client, len, reply_len, limits))
        {
            answer = truncated(&asked.query.question);
        }
        self.service.write_reply(asked, &answer, ReplyStyle::Udp, out);
    }

    fn send_all(&self, replies: &Replies) {
        let replies = replies.list.iter().map(|(range, to)| (&replies.bytes[range.clone()], to));
        // On a wildcard socket, each reply must be told its source address.
        if self.is_wildcard {
            replies.for_each(|(reply, to)| self.send(reply, to));
        } else {
            let datagrams = replies.map(|(reply, to)| (reply, to.addr));
            platform::send_datagrams(self.socket.as_fd(), datagrams);
        }
    }

    /// A reply that the kernel has no room for is dropped, as the network might drop it.
    fn send(&self, reply: &[u8], to: &RecvMeta) {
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

fn truncated(question: &Question) -> Answer {
    let mut answer = Answer::empty(question, Rcode::NOERROR);
    answer.set_flag(Header::TC, true);
    answer
}

/// It is 32 on Linux, and 1 on a Mac.
const BATCH: usize = quinn::udp::BATCH_SIZE;
/// A client that asks again as soon as it is refused never lets the socket run dry. This leaves
/// about half of the processor for the queries that were accepted.
const MAX_TURN: Duration = Duration::from_millis(2);
/// The kernel may join one sender's datagrams up to this size. Untouched pages cost nothing.
const SLOT: usize = 64 * 1024;

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures_util::future::BoxFuture;
    use oblique_service::Shutdown;
    use oblique_wire::{QueryStyle, RecordType};

    use super::*;
    use crate::{Client, Server, settings};

    /// It counts its answers, and is so slow that one batch outlasts a turn.
    #[derive(Default)]
    struct SlowService(AtomicUsize);

    impl DnsService for SlowService {
        fn answer_now(&self, question: &Question, _: Asker<'_>) -> Option<Answer> {
            std::thread::sleep(MAX_TURN / 16);
            self.0.fetch_add(1, Relaxed);
            Some(Answer::empty(question, Rcode::NOERROR))
        }

        fn answer<'a>(
            &'a self,
            _: &'a Question,
            _: Asker<'a>,
            _: &'a Client,
        ) -> BoxFuture<'a, Answer> {
            unreachable!("every answer is at hand")
        }
    }

    #[tokio::test]
    async fn other_tasks_run_before_a_backlog_of_datagrams_is_through() {
        const BACKLOG: usize = 160;
        let server = Server::new(&Limits::default(), None, &Shutdown::default()).unwrap();
        let service = Arc::new(SlowService::default());
        let listener = settings::Listener::at((Ipv4Addr::LOCALHOST, 0).into());
        let address = server.dns(&listener, service.clone()).unwrap()[0];
        let client = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let query =
            Question::new("a.test".parse().unwrap(), RecordType::A).to_query(QueryStyle::BARE);
        for _ in 0..BACKLOG {
            client.send_to(&query, address).unwrap();
        }

        let mut counts = Vec::new();
        let watching = async {
            while service.0.load(Relaxed) < BACKLOG {
                counts.push(service.0.load(Relaxed));
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), watching).await.unwrap();
        assert!(counts.iter().any(|count| *count > 0));
    }
}
