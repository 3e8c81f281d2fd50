//! Puts the answer of DNS64 together from the plain answers for AAAA and for A.
//!
//! Only those two are cached, so every view can share them, and every filter has seen the addresses.

use std::pin::pin;
use std::time::Duration;

use oblique_wire::{Question, RecordType};
use tokio::time::timeout;

use super::walk::{Outcome, Walk};
use crate::lookup::{LookupError, StepKind};
use crate::policy::Dns64;

impl Walk<'_> {
    /// `plain` answers a question as if there were no DNS64.
    pub(crate) async fn with_dns64<F: Future<Output = Option<Outcome>>>(
        self,
        dns64: Dns64,
        question: &Question,
        plain: impl Fn(Question) -> F,
    ) -> Option<Outcome> {
        let links = &self.engine.fetcher.links;
        let mut real = pin!(plain(question.clone()));
        let in_time = match self.context() {
            None => real.as_mut().await,
            Some(_) => timeout(AAAA_HEAD_START, &mut real).await.ok().flatten(),
        };
        let silence;
        let denial = match &in_time {
            Some(outcome) => &outcome.answer,
            None if self.context().is_none() && !links.lacks_aaaa(&question.name) => return None,
            None => {
                silence = LookupError::Timeout.to_answer(question);
                &silence
            }
        };
        if Dns64::wants_synthesis(denial) {
            let ipv4 = plain(question.about(question.name.clone(), RecordType::A)).await?;
            if let Some(answer) = dns64.synthesise(question, denial, &ipv4.answer) {
                if let Some(context) = self.context() {
                    let is_unfiltered = in_time.as_ref().is_none_or(|real| real.suits_others);
                    if is_unfiltered && denial.lifetime().is_none() {
                        links.note_lack_of_aaaa(&question.name, Dns64::TTL_AFTER_FAILURE);
                    }
                    let text = "DNS64 makes AAAA records from the A records";
                    context.trace(StepKind::Local, || text.into());
                }
                return Some(Outcome { answer, suits_others: false, ..ipv4 });
            }
        }
        match (in_time, self.context()) {
            (None, Some(_)) => real.await,
            (outcome, _) => outcome,
        }
    }
}

/// Some servers ignore AAAA queries. After this long, there is still time to ask for A.
const AAAA_HEAD_START: Duration = Duration::from_millis(2500);
