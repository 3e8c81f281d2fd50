//! The status page. It is plain HTML with forms, and loads nothing from any other server. Its one
//! script only keeps it current.

mod access;
mod exits;
mod headline;
mod own_rules;
mod view;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION, SET_COOKIE, WWW_AUTHENTICATE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use oblique_daemon::ctl::Controller;
use oblique_resolver_ctl::Block;
use oblique_server::{Client, HttpService, text_response};
use oblique_service::{Failure, Span};
use oblique_wire::RecordType;
use tokio::time::Instant;

use crate::blocking::Scope;
use crate::control::{self, Command};
use crate::devices::{Device, DeviceName, Mac};
use crate::stub::Stub;
pub(crate) use access::check_host;
use access::{Denied, Gate, UNKNOWN_HOST};
use view::{Inquiry, View};

pub(crate) struct Page {
    stub: Arc<Stub>,
    controller: Controller<Command>,
    gate: Gate,
}

/// The fields of a form, without those that were left empty.
struct Form(HashMap<String, String>);

impl Page {
    pub(crate) fn new(stub: Arc<Stub>, controller: Controller<Command>) -> Self {
        Self { stub, controller, gate: Gate::new() }
    }

    async fn admit(&self, request: &Request<Bytes>, viewer: IpAddr) -> Response<Bytes> {
        let live = self.stub.live().clone();
        let password = live.page_password.as_deref().map(String::as_str);
        // A reload can take the password away, and cannot close a listener.
        if password.is_none() && !viewer.to_canonical().is_loopback() {
            return text_response(
                StatusCode::FORBIDDEN,
                "the page has no password, so it is for this machine alone",
            );
        }
        if let Err(denied) =
            self.gate.check(request, viewer, &live.config.page.names, password, Instant::now())
        {
            return refusal(denied);
        }
        let mut response = self.route(request, viewer).await;
        let cookie = password.and_then(|_| self.gate.cookie());
        response.headers_mut().extend(cookie.map(|cookie| (SET_COOKIE, cookie)));
        response
    }

    async fn route(&self, request: &Request<Bytes>, viewer: IpAddr) -> Response<Bytes> {
        match (request.method(), request.uri().path()) {
            (&Method::GET, "/") => {
                let form = Form::parse(request.uri().query().unwrap_or_default().as_bytes());
                // A link on another site must not make the stub look a name up.
                let site = request.headers().get("sec-fetch-site");
                let is_own = site.is_none_or(|site| site == "same-origin" || site == "none");
                let mut inquiry = Inquiry::default();
                if is_own {
                    let max_age = form.get("again").map_or(CHECK_ON_OPENING, |_| CHECK_WHILE_OPEN);
                    let routes = self.stub.live().routes.clone();
                    routes.check(max_age).await;
                    inquiry = self.inquire(&form, viewer).await;
                }
                inquiry.is_blocked_only = form.get("show") == Some("blocked");
                self.render(StatusCode::OK, &inquiry, None)
            }
            (&Method::GET, "/refresh.js") => {
                typed("text/javascript; charset=utf-8", include_str!("refresh.js").into())
            }
            (&Method::GET, "/style.css") => {
                typed("text/css; charset=utf-8", include_str!("style.css").into())
            }
            (&Method::POST, action) => match self.act(action, &Form::parse(request.body())).await {
                Ok(response) => response,
                Err(error) => self.render(
                    StatusCode::BAD_REQUEST,
                    &Inquiry::default(),
                    Some(&error.to_string()),
                ),
            },
            _ => text_response(StatusCode::NOT_FOUND, "there is only the page at /"),
        }
    }

    async fn inquire(&self, form: &Form, viewer: IpAddr) -> Inquiry {
        let Some(name) = form.get("name") else { return Inquiry::default() };
        let explained = async {
            let client = form.client()?.unwrap_or(DeviceName::Address(viewer));
            let device = match (client, form.get("mac").and_then(Mac::parse)) {
                // The link of a recent query has both, since the address may be a forwarder's.
                (DeviceName::Address(address), mac @ Some(_)) => {
                    Device { address: Some(address), mac }
                }
                _ => self.stub.device_named(client).await?,
            };
            let qtype = form.get("type").map_or(Ok(RecordType::A), str::parse)?;
            Ok(control::explain(&self.stub, control::parse_name(name)?, qtype, device).await)
        };
        Inquiry {
            name: name.to_owned(),
            client: form.get("client").unwrap_or_default().to_owned(),
            outcome: Some(explained.await),
            ..Inquiry::default()
        }
    }

    async fn act(&self, action: &str, form: &Form) -> Result<Response<Bytes>, Failure> {
        let field = |name| form.get(name).unwrap_or_default();
        let duration = || field("for").parse::<Span>();
        let name = field("name").to_owned();
        let scope = Scope { client: form.client()?, group: form.get("group").map(Into::into) };
        let command = match action {
            "/allow" => Command::Allow { name, duration: duration()?, always: false, scope },
            "/allow/always" => {
                Command::Allow { name, duration: Span::seconds(0), always: true, scope }
            }
            "/block" | "/unblock" => {
                Command::Block(Block { name: Some(name), undo: action == "/unblock", action: None })
            }
            "/subscribe" | "/unsubscribe" => {
                Command::Subscribe { url: field("url").to_owned(), undo: action == "/unsubscribe" }
            }
            "/pause" => Command::Pause { duration: duration()?, scope },
            "/portal" => Command::Portal { end: false },
            "/portal/end" => Command::Portal { end: true },
            _ => return Ok(text_response(StatusCode::NOT_FOUND, "there is no such button")),
        };
        let reply = self.controller.execute(command).await?;
        if action == "/portal" && self.stub.portal.remaining().is_none() {
            return Ok(self.render(StatusCode::OK, &Inquiry::default(), Some(&reply.text)));
        }
        // Reloading the page that follows must not press the button again.
        let mut response = text_response(StatusCode::SEE_OTHER, "done");
        response.headers_mut().insert(LOCATION, HeaderValue::from_static("/"));
        Ok(response)
    }

    fn render(
        &self,
        status: StatusCode,
        inquiry: &Inquiry,
        notice: Option<&str>,
    ) -> Response<Bytes> {
        let html = View::of(&self.stub).render(inquiry, notice).into_string();
        let mut response = typed("text/html; charset=utf-8", html.into());
        *response.status_mut() = status;
        response
    }
}

impl HttpService for Page {
    const BODY_LIMIT: usize = 4096;

    async fn respond(&self, request: Request<Bytes>, client: Client) -> Response<Bytes> {
        let mut response = self.admit(&request, client.address()).await;
        for (name, value) in SECURITY_HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

impl Form {
    fn parse(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    fn client(&self) -> Result<Option<DeviceName>, Failure> {
        Ok(self.get("client").map(str::parse::<DeviceName>).transpose()?)
    }

    fn get(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(|value| value.trim()).filter(|value| !value.is_empty())
    }
}

fn typed(media_type: &'static str, body: Bytes) -> Response<Bytes> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn refusal(denied: Denied) -> Response<Bytes> {
    let (status, text) = match denied {
        Denied::UnknownHost => (StatusCode::FORBIDDEN, UNKNOWN_HOST),
        Denied::OtherSite => (StatusCode::FORBIDDEN, "only the page itself may send this"),
        Denied::ReadOnly => {
            (StatusCode::FORBIDDEN, "the buttons need page.password-file; or use oblique ctl")
        }
        Denied::NeedsPassword => {
            (StatusCode::UNAUTHORIZED, "give the page's password, with any user name")
        }
        Denied::TooManyGuesses => {
            (StatusCode::TOO_MANY_REQUESTS, "too many wrong passwords; wait a moment")
        }
    };
    let mut response = text_response(status, text);
    if denied == Denied::NeedsPassword {
        let challenge = HeaderValue::from_static("Basic realm=\"Oblique\", charset=\"UTF-8\"");
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    response
}

/// The routes are probed if the last word from them is older than this.
const CHECK_ON_OPENING: Duration = Duration::from_secs(1);
const CHECK_WHILE_OPEN: Duration = Duration::from_secs(20);

const SECURITY_HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
    // With `no-referrer`, browsers would send `Origin: null` with our own forms.
    ("referrer-policy", "same-origin"),
];
