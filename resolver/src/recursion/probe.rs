//! Finds out whether any root server can be reached.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use oblique_wire::{Name, QueryStyle, Question};
use rand::seq::SliceRandom;

use super::recursor::Recursor;
use crate::network::{IpProtocol, NetworkError};

impl Recursor {
    /// Asks one root server after another, for as long as it is polled. Any reply will do. It goes
    /// round the limits and the health of servers, since clients' lookups use those up.
    pub(crate) async fn probe(&self, question: &Question) -> bool {
        let root = self.closest_delegation(&Name::root());
        let named = root.as_ref().map(|root| &root.configured).filter(|named| !named.is_empty());
        let mut servers = named.unwrap_or(&self.root_hints.configured).clone();
        servers.retain(|server| self.uses_family_of(server.ip()));
        servers.shuffle(&mut rand::rng());
        let ask = |(server, turn): (_, u32)| async move {
            tokio::time::sleep(HEAD_START * turn).await;
            let query = question.to_query(QueryStyle::ITERATIVE);
            self.network.exchange(server, question, query, IpProtocol::Udp).await
        };
        let mut replies: FuturesUnordered<_> = servers.into_iter().zip(0..).map(ask).collect();
        while let Some(outcome) = replies.next().await {
            match outcome {
                // Clients can use the sockets up, and that says nothing of the network.
                Ok(_) | Err(NetworkError::OutOfSockets) => return true,
                Err(NetworkError::NoRoute | NetworkError::Closed) => {}
            }
        }
        false
    }
}

const HEAD_START: Duration = Duration::from_millis(100);
