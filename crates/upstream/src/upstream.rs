//! Asks one resolver DNS questions.

use std::time::Duration;

use oblique_wire::{Answer, Edns, QueryStyle, Question, Rcode};

use crate::plain::ask_plain_from;
use crate::{Connector, DnsConnection, Error, Pool, PoolLimits, Scheme, ServerUrl};

/// A resolver that takes questions, over any transport but ODoH.
pub struct Upstream(Pool<DnsConnection>, QueryStyle);

impl Upstream {
    /// Makes an upstream, which connects when it is first asked.
    pub fn new(connector: Connector, limits: PoolLimits) -> Self {
        let style = DnsConnection::style(connector.url().scheme);
        Self(Pool::new(connector, limits), style)
    }

    /// Sets whether its queries over a connection ask the server to tell nobody our subnet.
    pub fn hiding_subnet(self, hides_subnet: bool) -> Self {
        Self(self.0, QueryStyle { hides_subnet, ..self.1 })
    }

    /// Returns the server.
    pub fn url(&self) -> &ServerUrl {
        self.0.connector().url()
    }

    /// Returns its connections.
    pub fn pool(&self) -> &Pool<DnsConnection> {
        &self.0
    }

    /// Asks with a query built from the question alone. The caller sets the deadline.
    pub async fn ask(&self, question: &Question) -> Result<Answer, Error> {
        if self.url().scheme == Scheme::Udp {
            return self.ask_udp(question).await;
        }
        let query = &question.to_query(self.1);
        let reply =
            self.0.run(|connection| async move { connection.exchange(query).await }).await?;
        if let Some(timeout) = Edns::of(&reply)?.and_then(|edns| edns.keepalive) {
            self.0.honour_keepalive(timeout);
        }
        Ok(Answer::from_reply(reply, question)?)
    }

    async fn ask_udp(&self, question: &Question) -> Result<Answer, Error> {
        let (addresses, _) = self.0.connector().datagram_addresses().await?;
        let server = self.url().socket_address(addresses[0])?;
        let source = self.0.connector().dialer().source;
        let first = ask_plain_from(source, server, question, QueryStyle::BARE);
        let resent = async {
            tokio::time::sleep(RESEND_AFTER).await;
            Box::pin(ask_plain_from(source, server, question, QueryStyle::BARE)).await
        };
        let answer = tokio::select! {
            answer = first => answer?,
            answer = resent => answer?,
        };
        if answer.rcode() != Rcode::FORMERR {
            return Ok(answer);
        }
        // The server may be older than EDNS.
        let style = QueryStyle { edns: false, ..QueryStyle::BARE };
        Box::pin(ask_plain_from(source, server, question, style)).await
    }
}

const RESEND_AFTER: Duration = Duration::from_millis(600);
