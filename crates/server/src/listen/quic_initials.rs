//! Lets a few QUIC Initial packets into each turn, so that open connections do not wait behind them.
//!
//! All of an address's clients share one socket, and an Initial costs up to a whole handshake. So
//! the socket is read dry, and a burst of Initials waits in the scheduler instead.

use std::io::Cursor;
use std::sync::Arc;

use bytes::BytesMut;
use quinn_proto::{DEFAULT_SUPPORTED_VERSIONS, FixedLengthConnectionIdParser, ProtectedHeader};
use tokio::sync::Semaphore;

use crate::overload::{FlowId, Scheduler, Work};

/// The Initials that wait at one worker's socket.
pub(super) struct Initials {
    room: Arc<Semaphore>,
}

impl Initials {
    pub(super) fn new() -> Self {
        Self { room: Semaphore::new(MAX_WAITING).into() }
    }

    /// Returns whether an Initial may be read now. If not, `later` is given it when its turn has
    /// come. One that would wait too long is lost, as on a network, and QUIC sends it again.
    pub(super) fn may_pass(
        &self,
        scheduler: &Scheduler,
        flow: FlowId,
        datagram: &[u8],
        later: impl FnOnce(&[u8]) + Send + 'static,
    ) -> bool {
        let Ok(ticket) = scheduler.request(Work::Initial, flow) else { return false };
        if ticket.is_immediate() {
            return true;
        }
        if let Ok(place) = self.room.clone().try_acquire_owned() {
            let datagram = datagram.to_vec();
            tokio::spawn(async move {
                if ticket.wait().await.is_ok() {
                    later(&datagram);
                }
                drop(place);
            });
        }
        false
    }
}

/// A datagram that also has the client's Finished must not wait, since a query that overtook it
/// would be dropped.
pub(super) fn is_lone_initial(datagram: &[u8]) -> bool {
    // Only a long header has the first bit set.
    if !matches!(datagram, [0x80..=0xff, ..]) || datagram.len() > MAX_BYTES {
        return false;
    }
    let (mut reader, ids) =
        (Cursor::new(BytesMut::from(datagram)), FixedLengthConnectionIdParser::new(0));
    let Ok(ProtectedHeader::Initial(header)) =
        ProtectedHeader::decode(&mut reader, &ids, DEFAULT_SUPPORTED_VERSIONS, true)
    else {
        return false;
    };
    // Some clients fill the datagram up with zeros.
    datagram.get((reader.position() + header.len) as usize).is_none_or(|next| *next == 0)
}

const MAX_WAITING: usize = 1024;
/// No client starts with more than an Ethernet frame holds.
const MAX_BYTES: usize = 1500;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::overload::Turns;

    #[test]
    fn only_an_initial_with_nothing_after_it_may_wait() {
        let initial = [0xc0, 0, 0, 0, 1, 1, 7, 0, 2, 9, 9, 3, 5, 5, 5];
        let handshake = [0xe0, 0, 0, 0, 1, 1, 7, 0, 3, 5, 5, 5];
        assert!(is_lone_initial(&initial));
        assert!(is_lone_initial(&[&initial[..], &[0; 40]].concat()));
        assert!(!is_lone_initial(&[&initial[..], &handshake].concat()));
        for other in [&handshake[..], &[0x40, 7, 5, 5, 5], &initial[..9], &[]] {
            assert!(!is_lone_initial(other));
        }
    }

    #[tokio::test]
    async fn only_1024_initials_wait_and_a_light_source_goes_ahead_of_them() {
        let scheduler = Arc::new(Scheduler::new(Duration::from_secs(3600)));
        let (initials, (sender, mut read)) =
            (Initials::new(), tokio::sync::mpsc::unbounded_channel());
        let offer = |source: u8| {
            let (flow, sender) = (FlowId { source: source.into(), destination: 0 }, sender.clone());
            initials
                .may_pass(&scheduler, flow, &[source], move |late| sender.send(late[0]).unwrap())
        };
        let mut sources = [1; 2000];
        sources[1000] = 2;
        assert_eq!(sources.into_iter().filter(|source| offer(*source)).count(), 1);
        drop(sender);

        tokio::spawn(async move { scheduler.run(Turns::new().unwrap()).await });
        let mut order = Vec::new();
        while let Some(source) = read.recv().await {
            order.push(source);
        }
        assert_eq!(order.len(), 1024);
        assert!(order[..8].contains(&2));
    }
}
