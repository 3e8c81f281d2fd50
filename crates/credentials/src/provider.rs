//! The traits through which a server reaches keys that are not in its own files.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::StatusCode;
use oblique_odoh::{AnswerSealer, Protocol, PublicKey};
use oblique_server::{Client, Server};
use oblique_service::{Shutdown, Status};
use oblique_tls::SigningSource;

use crate::acme::WrappedTlsKey;
use crate::fleet_settings::FleetSettings;
use crate::key_ring::SeedListener;
use crate::provider_error::ProviderError;
use crate::settings::TokenSettings;

/// The implementations that a program has chosen for keys outside files.
pub trait KeyProviders: 'static {
    /// Checks as much as can be checked without the fleet's store or the key process.
    fn check_fleet(settings: &FleetSettings) -> Result<(), ProviderError>;

    /// Reads the fleet's store, and keeps following it.
    fn join_fleet(
        settings: &FleetSettings,
        context: FleetContext<'_>,
    ) -> impl Future<Output = Result<Arc<dyn Fleet>, ProviderError>>;

    /// Logs in to a hardware token, and finds the key in it. This blocks.
    fn open_token(settings: &TokenSettings) -> Result<Arc<dyn SigningSource>, ProviderError>;
}

/// What a machine needs from its server in order to work for the others in its fleet.
pub struct FleetContext<'a> {
    /// Answers the oblivious queries that it opens. A proxy has none.
    pub answer: Option<AnswerFn>,
    /// Runs the listener for other machines.
    pub server: &'a Server,
    /// Runs its tasks.
    pub shutdown: &'a Shutdown,
}

/// An oblivious query as it has arrived.
#[derive(Clone, Copy)]
pub struct SealedQuery<'a> {
    /// How it is sealed.
    pub protocol: Protocol,
    /// The request's body.
    pub sealed: &'a Bytes,
    /// The request's path, if that chooses a view. OHTTP has its path inside.
    pub view_path: Option<&'a str>,
    /// Who has relayed it.
    pub client: &'a Client,
}

/// Resolves an opened query, which may have come to a view's path, and seals the answer.
pub type AnswerFn = Box<
    dyn Fn(AnswerSealer, Option<String>, Client) -> BoxFuture<'static, Result<Bytes, StatusCode>>
        + Send
        + Sync,
>;

/// The public keys that a target lists for one protocol. Each version has one for each suite.
pub struct ListedKeys {
    /// The version that clients are to use.
    pub current: Vec<PublicKey>,
    /// The version that will follow, once it has been made. It is accepted already.
    pub next: Vec<PublicKey>,
    /// For how many seconds clients may keep the list.
    pub max_age: u64,
}

/// The wrapped keys of a fleet, by name, as one of its machines can use them.
pub trait Fleet: Send + Sync {
    /// Returns a TLS key, which signs here or at a machine that holds it.
    fn tls_key(self: Arc<Self>, key: &str) -> Arc<dyn WrappedTlsKey>;

    /// Calls `listener` with the seeds of an ECH or ticket key, now and after each change. A machine
    /// outside the key's policy gets none.
    fn follow_seeds(
        self: Arc<Self>,
        key: String,
        listener: SeedListener,
    ) -> BoxFuture<'static, Result<(), ProviderError>>;

    /// Returns the public halves of an ODoH key for one protocol.
    fn oblivious_keys(&self, key: &str, protocol: Protocol) -> Option<ListedKeys>;

    /// Returns the sealed answer to a sealed query, from here or from a machine that holds the
    /// key.
    fn answer_sealed<'a>(
        &'a self,
        key: &'a str,
        query: SealedQuery<'a>,
    ) -> BoxFuture<'a, Result<Bytes, StatusCode>>;

    /// Describes the machine's place in the fleet, and whatever keeps it from serving.
    fn report(&self, status: &mut Status);
}
