//! Follows a gateway that has moved away from its well-known path (RFC 9540, section 5).

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, Uri};
use oblique_odoh::Protocol;
use oblique_odoh_client::MAX_REDIRECTS;
use oblique_upstream::{Error, Scheme, ServerUrl};

use super::{Target, Targets};
use crate::destination::Authority;
use crate::response::Refusal;

impl Targets {
    /// Sends `request` wherever `response` redirects to, if that is the reply of `target` to `sent`
    /// and this is a gateway's well-known URI. Returns the last reply.
    pub(crate) async fn follow_redirects(
        &self,
        protocol: Protocol,
        (target, sent): (&Target, &Uri),
        mut response: Response<Bytes>,
        request: impl Fn(&Uri) -> Request<Bytes>,
        limit: usize,
    ) -> Result<Response<Bytes>, Refusal> {
        let is_well_known = |uri: &Uri| uri.path() == protocol.well_known_path();
        if !protocol.uses_gateway() || !is_well_known(sent) {
            return Ok(response);
        }
        let mut at = ServerUrl { path: sent.path().to_owned(), ..target.url().clone() };
        for _ in 0..MAX_REDIRECTS {
            let Some(to) = at.redirected_by(&response).filter(|to| to.scheme == Scheme::Https)
            else {
                break;
            };
            let next = self.get(&Authority(ServerUrl { path: String::new(), ..to.clone() }))?;
            let uri = to.uri(to.path_or("/")).map_err(Error::from)?;
            // A stranger's gateway could otherwise have us post a client's bytes to any URL.
            if !(to.is_same_server(target.url()) || next.is_listed || is_well_known(&uri)) {
                let reason = "the gateway redirects to a path of another host, which is not listed";
                return Err(Refusal::denied(StatusCode::FORBIDDEN, reason));
            }
            if request(&uri).method() == Method::POST
                && let Some(vetting) = next.vetting(protocol, self)
            {
                vetting.await?;
            }
            if !next.admits_query() {
                return Err(Refusal::too_many_queries());
            }
            response = next.send(|| request(&uri), limit).await?;
            at = to;
        }
        Ok(response)
    }
}
