//! What answers HTTP requests, whatever the version.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response, StatusCode};

use super::{StreamingService, text_response};
use crate::clients::Client;

/// Answers requests whose bodies fit in memory.
///
/// Where the client showed a certificate, the request's extensions hold it as an
/// `Arc<CertificateDer>`.
pub trait HttpService: Send + Sync + 'static {
    /// A body over this many bytes gets 413 without being read.
    const BODY_LIMIT: usize;

    /// Returns the reply, within a few seconds.
    fn respond(
        &self,
        request: Request<Bytes>,
        client: Client,
    ) -> impl Future<Output = Response<Bytes>> + Send;

    /// Says whether this is a kind of request that a relay passes on for many clients. Its sender
    /// may send more of those than one client may.
    fn is_relayed<B>(_request: &Request<B>) -> bool {
        false
    }

    /// Returns the service that takes over a TLS connection whose hello asks for that name.
    fn site(&self, _name: &str) -> Option<Arc<dyn StreamingService>> {
        None
    }

    /// Returns the reply to a client that is denied or over its rate, or to a body that is too
    /// large, too slow or broken.
    fn reject(&self, status: StatusCode) -> Response<Bytes> {
        text_response(status, status.canonical_reason().unwrap_or_default())
    }
}
