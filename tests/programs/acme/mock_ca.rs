//! A scripted CA, for what pebble lacks. It validates nothing and checks no signature, since the
//! tests in `tests/interop/acme.rs` have pebble do that.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use oblique_service::{format_time, unix_time};
use oblique_testkit::web::{self, Bytes, Request, Response};
use oblique_testkit::{Pki, Site};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub(super) const DAY: u64 = 86_400;

/// It issues certificates for `localhost`, under the root in `issuer/ca.pem`.
pub(super) struct MockCa {
    server: web::Fake,
    state: Arc<Mutex<State>>,
}

/// What the CA does, and what it has seen.
#[derive(Default)]
pub(super) struct State {
    /// How many of its 90 days a certificate has used up when it is issued.
    pub(super) days_backdated: u64,
    /// The reply to every new order, in place of the order.
    pub(super) refusal: Option<Response<Bytes>>,
    /// Whether an order that names a certificate to replace is refused.
    pub(super) refuses_replacements: bool,
    /// For each request for advice in turn, in how many days its window of one day starts. The
    /// last is repeated. With none, the CA offers no advice.
    pub(super) advice: Vec<i64>,
    /// How many accounts it has made.
    pub(super) accounts: usize,
    /// The body of each new order.
    pub(super) orders: Vec<Value>,
    /// The certificate that each request for advice named.
    pub(super) advised: Vec<String>,
    /// Each certificate, in PEM.
    pub(super) issued: Vec<String>,
    is_finalized: bool,
}

impl MockCa {
    pub(super) fn new(site: &Site) -> Self {
        std::fs::create_dir_all(site.path("issuer")).unwrap();
        let issuer = Pki::new(&site.path("issuer"));
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let server = web::Fake::new(&site.pki, move |request| {
            let mut reply = shared.lock().respond(&request, &issuer);
            reply.headers_mut().insert("replay-nonce", "bm9uY2U".parse().unwrap());
            reply
        });
        Self { server, state }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn url(&self, path: &str) -> String {
        self.server.url(path)
    }

    /// Returns the settings that make a server get its certificate here.
    pub(super) fn settings(&self) -> String {
        format!(
            "tls.certificate =\ntls.key =\nacme.domains = 'localhost'\nacme.ca = 'ca.pem'\n\
             acme.directory = '{}'",
            self.url("/directory")
        )
    }
}

impl State {
    fn respond(&mut self, request: &Request<Bytes>, issuer: &Pki) -> Response<Bytes> {
        let base = format!("https://localhost:{}", request.uri().port_u16().unwrap());
        let path = request.uri().path();
        if let Some(certificate) = path.strip_prefix("/advice/") {
            return self.advise(certificate);
        }
        match path {
            "/directory" | "/other/directory" => reply(200, &self.directory(&base)),
            "/nonce" => web::reply(200, "text/plain", ""),
            "/account" => {
                self.accounts += 1;
                created(&json!({}), &format!("{base}/account/1"))
            }
            "/order" => self.new_order(payload(request), &base),
            "/order/1" => reply(200, &self.order(&base)),
            "/finalize" => {
                self.issue(&payload(request), issuer);
                reply(200, &self.order(&base))
            }
            "/certificate" => web::reply(200, "text/plain", self.issued.last().unwrap().clone()),
            "/padded" => {
                let padded = self.directory(&base).to_string() + &" ".repeat(1 << 20);
                web::reply(200, "application/json", padded)
            }
            "/busy" => web::reply(503, "text/html", "<h1>Try later</h1>"),
            _ => web::reply(404, "text/html", "<h1>Not found</h1>"),
        }
    }

    fn directory(&self, base: &str) -> Value {
        json!({
            "newNonce": format!("{base}/nonce"),
            "newAccount": format!("{base}/account"),
            "newOrder": format!("{base}/order"),
            "renewalInfo": (!self.advice.is_empty()).then(|| format!("{base}/advice")),
            "meta": {"profiles": {"classic": "90 days", "shortlived": "6 days"}},
        })
    }

    fn new_order(&mut self, order: Value, base: &str) -> Response<Bytes> {
        let is_replacement = !order["replaces"].is_null();
        self.orders.push(order);
        if let Some(refusal) = &self.refusal {
            return refusal.clone();
        }
        if is_replacement && self.refuses_replacements {
            return problem(409, "alreadyReplaced", "another order replaces it");
        }
        self.is_finalized = false;
        created(&self.order(base), &format!("{base}/order/1"))
    }

    fn order(&self, base: &str) -> Value {
        json!({
            "status": if self.is_finalized { "valid" } else { "ready" },
            "authorizations": [],
            "finalize": format!("{base}/finalize"),
            "certificate": format!("{base}/certificate"),
            "replaces": self.orders.last().unwrap()["replaces"],
        })
    }

    fn issue(&mut self, payload: &Value, issuer: &Pki) {
        let request = BASE64_URL_SAFE_NO_PAD.decode(payload["csr"].as_str().unwrap()).unwrap();
        let start = Duration::from_secs(unix_time() - self.days_backdated * DAY - 60);
        let certificate = issuer.sign_der_request(&request, |certificate| {
            certificate.not_before = rcgen::date_time_ymd(1970, 1, 1) + start;
            certificate.not_after = certificate.not_before + Duration::from_secs(90 * DAY);
            certificate.serial_number = Some((0x80 + self.issued.len() as u64).into());
            certificate.use_authority_key_identifier_extension = true;
        });
        self.issued.push(certificate);
        self.is_finalized = true;
    }

    fn advise(&mut self, certificate: &str) -> Response<Bytes> {
        let days = self.advice[self.advised.len().min(self.advice.len() - 1)];
        self.advised.push(certificate.to_owned());
        let start = unix_time().saturating_add_signed(days * DAY as i64);
        let window = json!({"start": format_time(start), "end": format_time(start + DAY)});
        let mut advice = reply(200, &json!({"suggestedWindow": window}));
        advice.headers_mut().insert("retry-after", "1".parse().unwrap());
        advice
    }
}

pub(super) fn problem(status: u16, kind: &str, detail: &str) -> Response<Bytes> {
    reply(status, &json!({"type": format!("urn:ietf:params:acme:error:{kind}"), "detail": detail}))
}

fn reply(status: u16, body: &Value) -> Response<Bytes> {
    web::reply(status, "application/json", body.to_string())
}

fn created(body: &Value, location: &str) -> Response<Bytes> {
    let mut reply = reply(201, body);
    reply.headers_mut().insert("location", location.parse().unwrap());
    reply
}

fn payload(request: &Request<Bytes>) -> Value {
    let signed: Value = serde_json::from_slice(request.body()).unwrap();
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(signed["payload"].as_str().unwrap()).unwrap();
    serde_json::from_slice(&bytes).unwrap()
}
