//! Asks for a target's whole chain of trust at once.
//!
//! A validator learns from each answer what it needs next, which takes two round trips for each zone.
//! The first query of a stub waits for that, so every record that may be needed is asked for at the start.

use oblique_wire::{Answer, ExtendedError, Name, Question, RecordType};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::https_records::Channel;

/// The questions that are under way. Dropping it ends them.
#[derive(Default)]
pub(super) struct EarlyChain {
    replies: Vec<(Question, Reply)>,
    tasks: JoinSet<()>,
}

type Reply = oneshot::Receiver<Result<Answer, ExtendedError>>;

impl EarlyChain {
    pub(super) fn ask(host: &Name, channel: &Channel) -> Self {
        let mut chain = Self::default();
        for question in questions(host) {
            let (sender, reply) = oneshot::channel();
            chain.replies.push((question.clone(), reply));
            let channel = channel.clone();
            chain.tasks.spawn(async move { _ = sender.send(channel.ask(&question).await) });
        }
        chain
    }

    /// Returns the reply to `question`, if that has been asked here.
    pub(super) fn take(&mut self, question: &Question) -> Option<Reply> {
        let is_same =
            |(own, _): &(Question, Reply)| own.name == question.name && own.qtype == question.qtype;
        let index = self.replies.iter().position(is_same)?;
        Some(self.replies.swap_remove(index).1)
    }
}

fn questions(host: &Name) -> Vec<Question> {
    let question = |zone: &Name, qtype| Question {
        dnssec_ok: true,
        checking_disabled: true,
        ..Question::new(zone.clone(), qtype)
    };
    let mut questions = vec![question(&Name::root(), RecordType::DNSKEY)];
    for zone in (1..=host.depth().min(MAX_DEPTH)).map(|depth| host.ancestor(depth)) {
        questions.extend([RecordType::DS, RecordType::DNSKEY].map(|qtype| question(&zone, qtype)));
    }
    questions
}

/// This reaches a domain such as `example.co.uk`. Deeper zones are left to the validator.
const MAX_DEPTH: usize = 3;
