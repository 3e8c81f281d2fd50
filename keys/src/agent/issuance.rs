//! The record through which a fleet shares an ACME order.

use oblique_service::{Failure, unix_time};

use super::{Agent, odd_reply};
use crate::records::Issuance;
use crate::store::Expect;
use crate::vault::{Reply, Request};

impl Agent {
    /// What a holder of `key` last shared.
    pub(crate) fn issuance(&self, key: &str) -> Option<Issuance> {
        Some(
            self.state
                .load()
                .view
                .holders_record(key, &Issuance::name(key), self.records.borrow().as_ref()?)?
                .1,
        )
    }

    /// Takes the right to order, if this machine holds the key, nobody else has that right, and
    /// what is shared `is_needed`.
    pub(crate) async fn claim_issuance(
        &self,
        key: &str,
        is_needed: impl Fn(&Issuance) -> bool,
    ) -> Result<Option<Issuance>, Failure> {
        if !self.holds(key) {
            return Ok(None);
        }
        let (name, records, now) = (Issuance::name(key), self.store.read().await?, unix_time());
        let (_, shared): (_, Issuance) =
            self.state.load().view.holders_record(key, &name, &records).unwrap_or_default();
        // A claim that ends too far ahead was written under a wrong clock.
        if (now + 1..now + 2 * Issuance::CLAIM_SECONDS).contains(&shared.claimed_until)
            || !is_needed(&shared)
        {
            return Ok(None);
        }
        let claim = Issuance { claimed_until: now + Issuance::CLAIM_SECONDS, ..shared };
        let text =
            self.signed(Request::Share { key: key.to_owned(), issuance: claim.clone() }).await?;
        let is_ours = self
            .store
            .write(&name, Some(&text), Expect::Exactly(records.get(&name).map(String::as_str)))
            .await?;
        Ok(is_ours.then_some(claim))
    }

    pub(crate) async fn share_issuance(
        &self,
        key: &str,
        issuance: &Issuance,
    ) -> Result<(), Failure> {
        let text =
            self.signed(Request::Share { key: key.to_owned(), issuance: issuance.clone() }).await?;
        self.store.write(&Issuance::name(key), Some(&text), Expect::Anything).await.map(drop)
    }

    pub(crate) async fn certificate_request(
        &self,
        key: &str,
        domains: &[String],
    ) -> Result<Vec<u8>, Failure> {
        match self
            .vault
            .call(Request::Csr { key: key.to_owned(), domains: domains.to_vec() })
            .await?
        {
            Reply::Signature(request) => Ok(request.to_vec()),
            _ => Err(odd_reply()),
        }
    }

    /// Whether that is the public half of the newest version of `key`.
    pub(crate) fn is_current(&self, key: &str, public_key: &[u8]) -> bool {
        self.state
            .load()
            .view
            .keys
            .get(key)
            .and_then(|record| record.current())
            .is_some_and(|version| *version.public == *public_key)
    }
}
