//! Builds the HTTP requests of one proxy and target, and judges the replies.

use bytes::Bytes;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use oblique_net::media;
use oblique_odoh::{AnswerOpener, Protocol, PublicKey, Suite, binary_http};
use oblique_upstream::{Error, HttpConnection, Pool, ServerUrl, bearer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::messages::{is_key_problem, sealed_request};
use crate::{Cause, Hop, RouteError};

/// A target, and the proxy through which it is reached if there is one.
#[derive(Clone, Debug)]
pub struct Path {
    protocol: Protocol,
    proxy: Option<ServerUrl>,
    target: ServerUrl,
    query_uri: Uri,
    token: Option<HeaderValue>,
}

impl Path {
    /// The most bytes that a sealed answer can have.
    pub const MAX_REPLY: usize = 66_200;

    /// `proxy` may be a URI template with `targethost` and `targetpath`. `token` is shown to the
    /// first hop alone. `target` is the URL of a DoH resource, whose host is also its gateway.
    pub fn new(
        protocol: Protocol,
        proxy: Option<ServerUrl>,
        target: ServerUrl,
        token: Option<&str>,
    ) -> Result<Self, Error> {
        if let Some(url) = proxy.iter().chain([&target]).find(|url| !url.scheme.is_http()) {
            return Err(Error::protocol(format_args!("{url} must start with https://")));
        }
        let token = token.map(bearer).transpose()?;
        let mut path = Self { protocol, proxy, target, query_uri: Uri::default(), token };
        path.query_uri = match protocol {
            Protocol::Odoh => path.uri(path.doh_path())?,
            Protocol::Ohttp => path.uri(protocol.well_known_path())?,
        };
        Ok(path)
    }

    /// Sends OHTTP queries to that path of the target, and not to its well-known one.
    pub fn with_gateway_path(self, path: &str) -> Result<Self, Error> {
        if !self.protocol.uses_gateway() || !path.starts_with('/') {
            return Err(Error::protocol("a gateway's path starts with /, and needs mode ohttp"));
        }
        self.target.uri(path)?;
        Ok(Self { query_uri: self.uri(path)?, ..self })
    }

    /// Returns how its queries are sealed.
    pub fn protocol(&self) -> Protocol {
        self.protocol
    }

    /// Seals a DNS query to `key`.
    pub fn seal(
        &self,
        key: &PublicKey,
        dns: &[u8],
    ) -> Result<(Vec<u8>, AnswerOpener), oblique_odoh::Error> {
        match self.protocol {
            Protocol::Odoh => key.seal(dns),
            Protocol::Ohttp => {
                let authority = self.target.authority();
                key.seal(&binary_http::write_request(&authority, self.doh_path(), dns)?)
            }
        }
    }

    /// Returns the DNS message inside a sealed answer.
    pub fn open(&self, opener: &AnswerOpener, sealed: &[u8]) -> Result<Vec<u8>, RouteError> {
        let opened = opener.open(sealed).map_err(|error| self.blame(Hop::Proxy, error))?;
        // The proxy cannot have written what is sealed, so from here on the target is to blame.
        let opened = match self.protocol {
            Protocol::Odoh => Ok((StatusCode::OK, opened)),
            Protocol::Ohttp => binary_http::read_response(&opened),
        };
        match opened.map_err(|error| self.blame(Hop::Target, error))? {
            (StatusCode::OK, dns) => Ok(dns),
            (status, _) => Err(self.blame(Hop::Target, Cause::SealedStatus(status.as_u16()))),
        }
    }

    /// Returns the proxy, if there is one.
    pub fn proxy(&self) -> Option<&ServerUrl> {
        self.proxy.as_ref()
    }

    /// Returns the target.
    pub fn target(&self) -> &ServerUrl {
        &self.target
    }

    /// Returns the server that the client connects to.
    pub fn first_hop(&self) -> &ServerUrl {
        self.proxy.as_ref().unwrap_or(&self.target)
    }

    /// Builds the request that carries a sealed query.
    pub fn request(&self, sealed: Bytes) -> Request<Bytes> {
        self.authorise(sealed_request(self.protocol, &self.query_uri, sealed))
    }

    /// Returns the sealed answer in a reply.
    pub fn sealed_answer(&self, response: Response<Bytes>) -> Result<Bytes, RouteError> {
        self.check_status(&response)?;
        if response.body().is_empty() {
            return Err(self.blame(Hop::Proxy, Cause::Empty));
        }
        if !media::is(response.headers(), self.protocol.answer_type()) {
            return Err(self.blame(Hop::Proxy, Cause::WrongType(self.protocol)));
        }
        Ok(response.into_body())
    }

    /// Makes an error that names `hop`, or the target if there is no proxy.
    pub fn blame(&self, hop: Hop, cause: impl Into<Cause>) -> RouteError {
        let (hop, server) = match (hop, &self.proxy) {
            (Hop::Proxy, Some(proxy)) => (Hop::Proxy, proxy),
            _ => (Hop::Target, &self.target),
        };
        RouteError { hop, server: server.authority(), cause: cause.into() }
    }

    /// Makes the error for a request whose time ran out. A proxy that answers pings is not to blame.
    pub(crate) fn timed_out(&self, first_hop: &Pool<HttpConnection>) -> RouteError {
        let hop = if first_hop.is_connected() { Hop::Target } else { Hop::Proxy };
        self.blame(hop, Error::Timeout)
    }

    pub(crate) fn token(&self) -> Option<HeaderValue> {
        self.token.clone()
    }

    /// Builds the request for the proxy's copy of the key list.
    pub(crate) fn shared_copy_request(&self, suite: Suite) -> Result<Request<Bytes>, Error> {
        let uri = self.uri(&self.protocol.key_list_path(suite))?;
        Ok(self.authorise(Request::get(uri).body(Bytes::new())?))
    }

    /// Returns whether the first hop is an OHTTP relay whose URL stands for one gateway, as RFC 9458
    /// has it. Such a relay cannot be told a target, and so has no copy of a key list.
    pub(crate) fn has_fixed_relay(&self) -> bool {
        let is_fixed = |proxy: &ServerUrl| {
            let path = proxy.path_or("/");
            !["/", "/proxy"].contains(&path) && !path.contains('{')
        };
        self.protocol.uses_gateway() && self.proxy.as_ref().is_some_and(is_fixed)
    }

    pub(crate) fn check_status(&self, response: &Response<Bytes>) -> Result<(), RouteError> {
        if response.status() == StatusCode::OK {
            return Ok(());
        }
        if is_key_problem(response) {
            return Err(self.blame(Hop::Target, Cause::StaleKey));
        }
        let is_passed_on = proxy_status(response, "received-status").is_some();
        let hop = if is_passed_on { Hop::Target } else { Hop::Proxy };
        let wants_token = response.headers().contains_key(WWW_AUTHENTICATE);
        Err(match (response.status().as_u16(), proxy_status(response, "error")) {
            (401, _) if wants_token => self.blame(Hop::Proxy, Cause::Unauthorised),
            (401, _) => self.blame(Hop::Target, Cause::StaleKey),
            (403, Some("http_request_denied")) => self.blame(Hop::Proxy, Cause::Denied),
            (502 | 504, Some(error)) => {
                self.blame(Hop::Target, Cause::Reported(oblique_service::printable(error)))
            }
            (404, _) => self.blame(hop, Cause::NotFound),
            (status, _) => self.blame(hop, Cause::Status(status)),
        })
    }

    fn doh_path(&self) -> &str {
        // Users also give the gateway's own URL, which stands for the usual resource beside it.
        match self.target.path_or(DOH_PATH) {
            path if path == self.protocol.well_known_path() => DOH_PATH,
            path => path,
        }
    }

    fn authorise(&self, mut request: Request<Bytes>) -> Request<Bytes> {
        if let Some(token) = &self.token {
            request.headers_mut().insert(AUTHORIZATION, token.clone());
        }
        request
    }

    fn uri(&self, target_path: &str) -> Result<Uri, http::Error> {
        let Some(proxy) = &self.proxy else { return self.target.uri(target_path) };
        if self.has_fixed_relay() {
            return proxy.uri(&proxy.path);
        }
        let host = utf8_percent_encode(&self.target.authority(), RESERVED).to_string();
        let path = utf8_percent_encode(target_path, RESERVED).to_string();
        let template = proxy.path_or("/proxy");
        let template = template.trim_end_matches("{?targethost,targetpath}");
        let template = template.trim_end_matches("{&targethost,targetpath}");
        if template.contains("{targethost}") {
            return proxy
                .uri(&template.replace("{targethost}", &host).replace("{targetpath}", &path));
        }
        let separator = if template.contains('?') { '&' } else { '?' };
        proxy.uri(&format!("{template}{separator}targethost={host}&targetpath={path}"))
    }
}

/// Returns the value of a parameter in the `Proxy-Status` header (RFC 9209).
fn proxy_status<'a>(response: &'a Response<Bytes>, name: &str) -> Option<&'a str> {
    let header = response.headers().get("proxy-status")?.to_str().ok()?;
    let mut parameters = header.split([';', ',']).filter_map(|pair| pair.trim().split_once('='));
    parameters.find(|(key, _)| *key == name).map(|(_, value)| value)
}

const DOH_PATH: &str = "/dns-query";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_template_is_filled_in() {
        let uri = |proxy: &str| {
            let target = "https://t.test:443/q".parse().unwrap();
            Path::new(Protocol::Odoh, proxy.parse().ok(), target, None)
                .unwrap()
                .query_uri
                .to_string()
        };
        let usual = "https://p.test/proxy?targethost=t.test&targetpath=%2Fq";
        assert_eq!(uri("https://p.test"), usual);
        assert_eq!(uri("https://p.test/proxy{?targethost,targetpath}"), usual);
        assert_eq!(uri("https://p.test/{targethost}/{targetpath}"), "https://p.test/t.test/%2Fq");
    }

    #[test]
    fn a_relay_with_a_path_of_its_own_is_told_no_gateway() {
        let uri = |relay: &str| {
            let target = "https://t.test/q".parse().unwrap();
            Path::new(Protocol::Ohttp, relay.parse().ok(), target, None)
                .unwrap()
                .query_uri
                .to_string()
        };
        let ours =
            "https://p.test/proxy?targethost=t.test&targetpath=%2F.well-known%2Fohttp-gateway";
        assert_eq!(uri("https://p.test/proxy"), ours);
        assert_eq!(uri("https://p.test/t-test?a=b"), "https://p.test/t-test?a=b");
        assert_eq!(uri(""), "https://t.test/.well-known/ohttp-gateway");
    }
}
