//! Oblivious queries. A machine that cannot open one passes it on whole, and gets a sealed answer.

use bytes::Bytes;
use http::StatusCode;
use oblique_credentials::SealedQuery;
use tokio::time::Instant;

use super::Agent;
use super::metrics::{self, Operation};
use super::peers::query_path;
use crate::vault::OpenError;

impl Agent {
    /// Returns the sealed answer to a sealed query.
    pub(super) async fn answer_anywhere(
        &self,
        key: &str,
        query: SealedQuery<'_>,
    ) -> Result<Bytes, StatusCode> {
        // While the key process is down, a query waits for it only if no other holder is there.
        if self.holds(key) && (self.vault.is_up() || !self.peers.can_reach_holder(key)) {
            match self.answer_here(key, query).await {
                Err(StatusCode::SERVICE_UNAVAILABLE) => {}
                outcome => return outcome,
            }
        }
        // The box keeps this rare path out of the future of every local query.
        Box::pin(self.answer_at_holder(key, query)).await
    }

    pub(super) async fn answer_here(
        &self,
        key: &str,
        SealedQuery { protocol, sealed, view_path, client }: SealedQuery<'_>,
    ) -> Result<Bytes, StatusCode> {
        let answer = self.answer.as_ref().ok_or(StatusCode::NOT_FOUND)?;
        let started = Instant::now();
        let opened = self.vault.open_query(key, protocol, sealed).await;
        metrics::observe(Operation::Odoh, self.vault_place(), opened.is_ok(), started);
        match opened {
            Ok(sealer) => answer(sealer, view_path.map(Into::into), client.clone()).await,
            Err(OpenError::UnknownKey) => Err(StatusCode::UNAUTHORIZED),
            Err(OpenError::Malformed) => Err(StatusCode::BAD_REQUEST),
            Err(OpenError::Unavailable) => Err(StatusCode::SERVICE_UNAVAILABLE),
        }
    }

    async fn answer_at_holder(
        &self,
        key: &str,
        SealedQuery { protocol, sealed, view_path, .. }: SealedQuery<'_>,
    ) -> Result<Bytes, StatusCode> {
        protocol.key_id_of(sealed).map_err(|_| StatusCode::BAD_REQUEST)?;
        // A holder that knows nothing of views finds no such key, and so gives no wrong answer.
        let path = format!("{}{key}{}", query_path(protocol), view_path.unwrap_or_default());
        match self.ask_holders(Operation::Odoh, key, &path, sealed).await {
            Ok(response) if response.status() == StatusCode::OK => Ok(response.into_body()),
            Ok(response) => Err(response.status()),
            Err(_) => Err(StatusCode::SERVICE_UNAVAILABLE),
        }
    }
}
