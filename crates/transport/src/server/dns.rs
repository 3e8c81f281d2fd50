use std::net::IpAddr;

use futures_util::future::BoxFuture;
use oblique_wire::{Answer, Question};

/// What answers DNS questions, whatever carried them.
pub trait DnsService: Send + Sync + 'static {
    /// The answer, if it needs no waiting. This is the hot path.
    fn answer_now(&self, question: &Question, client: IpAddr) -> Option<Answer>;

    /// The answer when [`Self::answer_now`] had none, within a few seconds.
    fn answer<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Answer>;
}
