//! Requests to the CA, and what their replies say besides their bodies.
//!
//! `instant_acme` runs accounts and orders through this. The rest is here because that library
//! hides `Retry-After` on errors, asks for renewal information only with an account, and revokes
//! only with an account's key.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_TYPE, DATE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use instant_acme::{
    BodyWrapper, BytesResponse, CertificateIdentifier, HttpClient, Problem, RenewalInfo,
};
use oblique_service::{printable, unix_time};
use oblique_upstream::{
    Connection, Connector, Dialer, HttpConnection, Scheme, ServerUrl, TlsOptions, Trust,
};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::timeout;

use super::error::AcmeError;
use super::settings::AcmeSettings;

/// The CA, for the length of one task such as an order.
#[derive(Clone)]
pub(super) struct Ca {
    settings: Arc<AcmeSettings>,
    last_reply: Arc<Mutex<LastReply>>,
}

#[derive(Clone, Copy, Default)]
struct LastReply {
    status: StatusCode,
    retry_after: Option<Duration>,
    /// How many seconds this machine's clock is ahead of the CA's.
    clock_error: i64,
}

/// The parts of the CA's directory that are used here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Directory {
    new_nonce: String,
    pub(super) revoke_cert: Option<String>,
    pub(super) renewal_info: Option<String>,
    #[serde(default)]
    pub(super) meta: Meta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Meta {
    pub(super) external_account_required: bool,
    pub(super) profiles: BTreeMap<String, serde_json::Value>,
}

impl Ca {
    pub(super) fn new(settings: &Arc<AcmeSettings>) -> Self {
        Self { settings: settings.clone(), last_reply: Arc::default() }
    }

    /// Returns how long the CA's last reply asked to wait.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        self.last_reply.lock().retry_after
    }

    /// Returns whether the last reply was an error that asked to wait.
    pub(super) fn has_asked_to_wait(&self) -> bool {
        let last = self.last_reply.lock();
        last.retry_after.is_some() && !last.status.is_success()
    }

    /// Returns the Unix time by the CA's clock, or by this machine's if the CA has not told it.
    pub(super) fn now(&self) -> u64 {
        unix_time().saturating_add_signed(-self.last_reply.lock().clock_error)
    }

    pub(super) async fn directory(&self) -> Result<Directory, AcmeError> {
        let url = self.settings.directory.to_string();
        let not_a_directory = || AcmeError::NotADirectory(url.clone());
        match self.exchange(Method::GET, &url, Bytes::new()).await {
            Ok(reply) => serde_json::from_slice(reply.body()).map_err(|_| not_a_directory()),
            Err(AcmeError::BadReply(_) | AcmeError::Refused { .. }) => Err(not_a_directory()),
            Err(error) => Err(error),
        }
    }

    /// Returns when the CA would like a certificate renewed (RFC 9773), by this machine's clock.
    pub(super) async fn renewal_window(
        &self,
        base_url: &str,
        certificate: &CertificateIdentifier<'_>,
    ) -> Result<Range<u64>, AcmeError> {
        let url = format!("{}/{certificate}", base_url.trim_end_matches('/'));
        let reply = self.exchange(Method::GET, &url, Bytes::new()).await?;
        let info: RenewalInfo = serde_json::from_slice(reply.body()).map_err(bad_reply)?;
        let window = info.suggested_window;
        if window.end <= window.start {
            return Err(bad_reply("its renewal window ends before it starts"));
        }
        let clock_error = self.last_reply.lock().clock_error;
        let local = |seconds: i64| u64::try_from(seconds + clock_error).unwrap_or(0);
        Ok(local(window.start.unix_timestamp())..local(window.end.unix_timestamp()))
    }

    pub(super) async fn nonce(&self, directory: &Directory) -> Result<String, AcmeError> {
        let reply = self.exchange(Method::HEAD, &directory.new_nonce, Bytes::new()).await?;
        let nonce = header(reply.headers(), "replay-nonce");
        nonce.map(str::to_owned).ok_or_else(|| bad_reply("it gave no nonce"))
    }

    /// Sends a request, and turns any reply but a success into an error.
    pub(super) async fn exchange(
        &self,
        method: Method,
        url: &str,
        signed_body: Bytes,
    ) -> Result<Response<Bytes>, AcmeError> {
        let mut request = Request::builder().method(method).uri(url);
        if !signed_body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/jose+json");
        }
        let reply = self.send(request.body(signed_body).map_err(bad_reply)?).await?;
        if reply.status().is_success() {
            return Ok(reply);
        }
        Err(self.explain(match serde_json::from_slice::<Problem>(reply.body()) {
            Ok(problem) => problem.into(),
            Err(error) => error.into(),
        }))
    }

    /// Finds the cause behind an error of the library.
    pub(super) fn explain(&self, error: instant_acme::Error) -> AcmeError {
        let mut last = self.last_reply.lock();
        match error {
            instant_acme::Error::Api(problem) if problem.r#type.is_some() => problem.into(),
            instant_acme::Error::Other(cause) => match cause.downcast::<AcmeError>() {
                Ok(ours) => *ours,
                Err(other) => bad_reply(other),
            },
            instant_acme::Error::Timeout(retry_at) => {
                let now = std::time::Instant::now();
                last.retry_after = retry_at.map(|time| time.saturating_duration_since(now));
                AcmeError::TimedOut
            }
            // A front end that is overloaded answers with a page, and not with a problem document.
            _ if last.status == StatusCode::TOO_MANY_REQUESTS => {
                AcmeError::RateLimited(last.status.to_string())
            }
            _ if last.status.is_server_error() => AcmeError::Unavailable(last.status),
            other => bad_reply(other),
        }
    }

    async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, AcmeError> {
        let authority = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let url = ServerUrl::from_authority(Scheme::Https, &authority).map_err(bad_reply)?;
        let tls =
            TlsOptions { trust: Trust::load(self.settings.ca.as_deref())?, ..Default::default() };
        let dialer = Dialer { timeout: CONNECT_TIMEOUT, ..Dialer::default() };
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(OUR_NAME));

        // An order has few requests, so each has a connection of its own.
        let exchange = async {
            let (connection, _) = HttpConnection::open(&Connector::new(url, dialer, tls)).await?;
            connection.send(request, MAX_REPLY).await
        };
        let outcome = timeout(REQUEST_TIMEOUT, exchange).await;
        match outcome.unwrap_or(Err(oblique_upstream::Error::Timeout)) {
            Ok(reply) => {
                *self.last_reply.lock() = LastReply::of(&reply, SystemTime::now());
                Ok(reply)
            }
            Err(cause) => Err(AcmeError::Unreachable { authority, cause }),
        }
    }
}

impl HttpClient for Ca {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, instant_acme::Error>> {
        let ca = self.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await;
            match ca.send(Request::from_parts(head, body.to_bytes())).await {
                Ok(reply) => Ok(reply.map(Full::new).into()),
                Err(error) => Err(instant_acme::Error::Other(Box::new(error))),
            }
        })
    }
}

impl LastReply {
    fn of(reply: &Response<Bytes>, now: SystemTime) -> Self {
        let date = |text: &str| httpdate::parse_http_date(text).ok();
        let ca_now = header(reply.headers(), DATE.as_str()).and_then(date).unwrap_or(now);
        let retry_after =
            header(reply.headers(), RETRY_AFTER.as_str()).and_then(|text| match text.parse() {
                Ok(seconds) => Some(Duration::from_secs(seconds)),
                Err(_) => date(text)?.duration_since(ca_now).ok(),
            });
        let seconds =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let clock_error = seconds(now) as i64 - seconds(ca_now) as i64;
        Self { status: reply.status(), retry_after, clock_error }
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

pub(super) fn bad_reply(cause: impl ToString) -> AcmeError {
    AcmeError::BadReply(printable(&cause.to_string()))
}

const OUR_NAME: &str = concat!("oblique/", env!("CARGO_PKG_VERSION"));
const MAX_REPLY: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_in_retry_after_is_read_by_the_cas_own_clock() {
        let reply = Response::builder()
            .header(DATE, "Thu, 01 Jan 1970 01:00:00 GMT")
            .header(RETRY_AFTER, "Thu, 01 Jan 1970 01:30:00 GMT")
            .body(Bytes::new());
        let last = LastReply::of(&reply.unwrap(), UNIX_EPOCH + Duration::from_hours(25));
        assert_eq!(last.retry_after, Some(Duration::from_mins(30)));
        assert_eq!(last.clock_error, 86_400);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_ca_is_given_up_after_ten_seconds() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let authority = silent.local_addr().unwrap().to_string();
        let ca = Ca::new(&Arc::new(AcmeSettings {
            domains: vec!["a.test".into()],
            directory: ServerUrl::from_authority(Scheme::Https, &authority).unwrap(),
            ..AcmeSettings::default()
        }));
        let started = tokio::time::Instant::now();
        let error = ca.directory().await.err();
        assert!(matches!(error, Some(AcmeError::Unreachable { .. })), "{error:?}");
        assert_eq!(started.elapsed().as_secs(), 10);
    }
}
