//! How a role has its say about the links of one client's answers.

use std::net::IpAddr;
use std::sync::Arc;

use oblique_wire::{Answer, Question};

use crate::source::Source;

/// What a role decides for one client: its hosts files, its lists, and its private names.
///
/// Its rulings may change at any time, and differ from client to client. So an answer in which it
/// had a say is never cached, and it sees every link of a cached answer before the client does.
pub trait View: Send + Sync {
    /// Decides a link, or leaves it to the resolver.
    fn rule_on_link(&self, place: Place<'_>) -> Option<Ruling>;

    /// Returns the answer to `asked` if that must not hold `address`.
    fn block_address(&self, asked: &Question, address: IpAddr) -> Option<Answer>;

    /// Returns a copy, for a lookup that goes on after the client has been answered.
    fn detach(&self) -> Box<dyn View>;
}

/// Where a link stands in its chain.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// What the client asked.
    pub asked: &'a Question,
    /// The same about the link's own name.
    pub question: &'a Question,
    /// An earlier link came by the default route, so a stranger may have chosen this name.
    pub follows_default_route: bool,
}

/// What a [`View`] has decided.
pub struct Ruling {
    /// What is done.
    pub action: Action,
    /// Says why, for a trace. It completes "the name is".
    pub by: &'static str,
}

/// What a [`View`] does with a link.
pub enum Action {
    /// This answers the link's question. If it holds an alias, that is followed.
    Answer(Answer),
    /// This answers the client's question, whatever links came before.
    Block(Answer),
    /// The link is asked of `source`, and is neither validated nor cached.
    Ask {
        /// It is believed about later links only if their rulings name it too.
        source: Arc<dyn Source>,
        /// Whether the name may have private addresses.
        is_private: bool,
    },
}
