//! Sends spans to a collector, as OTLP over HTTP in JSON.
//!
//! The `opentelemetry` crates are not used. They would bring a second HTTP client, whose lookups
//! go through the system's resolver, which may be this daemon. Their spans also take any attribute,
//! whereas ours have no field that could hold a name or an address.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::CONTENT_TYPE;
use oblique_service::{Failure, Shutdown, Throttle};
use oblique_upstream::{
    Connector, Dialer, Error, HttpConnection, Pool, PoolLimits, ServerUrl, TlsOptions,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::span::{FinishedSpan, Tracer};

/// `[traces]`: where spans go, and how many.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exporter {
    /// An OTLP collector's HTTP or HTTPS address.
    pub endpoint: ServerUrl,
    /// The share of queries that is traced, from 0 to 1.
    #[serde(default = "one_in_a_hundred")]
    pub sample: f64,
}

impl Exporter {
    /// Checks the values.
    pub fn check(&self) -> Result<(), Failure> {
        if !self.endpoint.scheme.is_http() {
            return Err(Failure::new("[traces] endpoint must start with http:// or https://"));
        }
        if !(0.0..=1.0).contains(&self.sample) {
            return Err(Failure::new("[traces] sample must be between 0 and 1"));
        }
        Ok(())
    }

    /// Starts sampling, and exporting once a second.
    pub fn start(&self, service: &'static str, shutdown: &Shutdown) {
        let tracer = Tracer::install(self.sample);
        let connector =
            Connector::new(self.endpoint.clone(), Dialer::default(), TlsOptions::default());
        let collector = Pool::new(connector, PoolLimits::default());
        shutdown.spawn_background(async move {
            let warning = Throttle::new();
            loop {
                tokio::time::sleep(INTERVAL).await;
                let spans = tracer.take_finished();
                if spans.is_empty() {
                    continue;
                }
                if let Err(error) = post(&collector, &encode_batch(service, &spans)).await
                    && warning.is_due()
                {
                    tracing::warn!(%error, "cannot export traces");
                }
            }
        });
    }
}

fn one_in_a_hundred() -> f64 {
    0.01
}

fn encode_batch(service: &str, spans: &[FinishedSpan]) -> Value {
    let system = rustix::system::uname();
    let attributes = json!([
        {"key": "service.name", "value": {"stringValue": service}},
        {"key": "host.name", "value": {"stringValue": system.nodename().to_string_lossy()}},
    ]);
    let spans: Vec<_> = spans.iter().map(encode_span).collect();
    json!({
        "resourceSpans": [{"resource": {"attributes": attributes}, "scopeSpans": [{"spans": spans}]}]
    })
}

fn encode_span(span: &FinishedSpan) -> Value {
    let parent_id = span.parent.span.map(|id| format!("{id:016x}"));
    json!({
        "name": span.name,
        "traceId": format!("{:032x}", span.parent.trace),
        "spanId": format!("{:016x}", span.id),
        "parentSpanId": parent_id.unwrap_or_default(),
        "startTimeUnixNano": span.start.as_nanos().to_string(),
        "endTimeUnixNano": span.end.as_nanos().to_string(),
    })
}

async fn post(collector: &Pool<HttpConnection>, batch: &Value) -> Result<(), Error> {
    let url = collector.connector().url();
    let request = &Request::post(url.uri(url.path_or("/v1/traces"))?)
        .header(CONTENT_TYPE, "application/json")
        .body(Bytes::from(batch.to_string()))?;
    let sending = collector.run(|connection: Arc<HttpConnection>| async move {
        connection.send(request.clone(), MAX_REPLY).await
    });
    let response = oblique_net::within(TIMEOUT, sending).await.ok_or(Error::Timeout)??;
    if !response.status().is_success() {
        return Err(Error::Status(response.status().as_u16()));
    }
    Ok(())
}

const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY: usize = 16 * 1024;
