//! Which targets may be reached, and the connections that all clients share.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use oblique_service::config::{ConfigPath, one_or_many};
use oblique_service::{Failure, Span};
use oblique_transport::client::{
    Connector, Dialer, Error, HttpConnection, Pool, PoolLimits, TlsOptions, Trust,
};
use oblique_transport::{Bucket, Scheme, ServerUrl};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer};
use tokio::time::Instant;

use crate::key_lists::KeyLists;
use crate::status::Refusal;

/// The `[targets]` table.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Policy {
    #[serde(deserialize_with = "one_or_many")]
    pub(crate) allow: Vec<Authority>,
    pub(crate) allow_only: bool,
    pub(crate) ca: Option<ConfigPath>,
    timeout: Span,
    idle_timeout: Span,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            allow_only: false,
            ca: None,
            timeout: Span::seconds(5),
            idle_timeout: Span::seconds(120),
        }
    }
}

/// A target's `HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Authority(pub(crate) ServerUrl);

impl FromStr for Authority {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = ServerUrl::from_authority(Scheme::Https, text);
        url.map(Self).map_err(|cause| format!("expected HOST[:PORT], and {cause}"))
    }
}

impl<'de> Deserialize<'de> for Authority {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        oblique_service::config::parsed(deserializer)
    }
}

pub(crate) struct Targets {
    listed: HashMap<Authority, Arc<Target>>,
    /// `None` if only listed targets may be reached.
    others: Option<quick_cache::sync::Cache<Authority, Arc<Target>>>,
    /// Each new target costs a look-up and a dial.
    newcomers: Mutex<Bucket>,
    template: Template,
}

struct Template {
    tls: TlsOptions,
    limits: PoolLimits,
    timeout: Duration,
}

pub(crate) struct Target {
    pub(crate) pool: Pool<HttpConnection>,
    pub(crate) key_lists: KeyLists,
    pub(crate) tunnels: Mutex<Bucket>,
    timeout: Duration,
}

impl Targets {
    pub(crate) fn new(policy: &Policy) -> Result<Self, Failure> {
        if policy.allow_only && policy.allow.is_empty() {
            return Err(Failure::usage("allow-only is set, but no target is allowed"));
        }
        let template = Template {
            tls: TlsOptions { trust: Trust::load(policy.ca.as_deref())?, ..TlsOptions::default() },
            limits: PoolLimits {
                connections: 16,
                idle_timeout: policy.idle_timeout.0,
                ..PoolLimits::default()
            },
            timeout: policy.timeout.0,
        };
        Ok(Self {
            listed: policy
                .allow
                .iter()
                .map(|listed| (listed.clone(), template.target(listed, false)))
                .collect(),
            others: (!policy.allow_only).then(|| quick_cache::sync::Cache::new(MAX_TARGETS)),
            newcomers: Bucket::new(50.0, 500.0, Instant::now()).into(),
            template,
        })
    }

    pub(crate) fn get(&self, authority: &Authority) -> Result<Arc<Target>, Refusal> {
        if let Some(listed) = self.listed.get(authority) {
            return Ok(listed.clone());
        }
        let Some(others) = self.others.as_ref().filter(|_| authority.0.port == 443) else {
            return Err(Refusal::denied(
                StatusCode::FORBIDDEN,
                "this proxy does not relay to that target",
            ));
        };
        others.get_or_insert_with(authority, || match self.newcomers.lock().take(Instant::now()) {
            true => Ok(self.template.target(authority, true)),
            false => Err(Error::Overloaded.into()),
        })
    }
}

impl Template {
    fn target(&self, authority: &Authority, public_only: bool) -> Arc<Target> {
        let dialer = Dialer { public_only, ..Dialer::default() };
        Arc::new(Target {
            pool: Pool::new(
                Connector::new(authority.0.clone(), dialer, self.tls.clone()),
                self.limits,
            ),
            key_lists: KeyLists::default(),
            tunnels: Bucket::new(20.0, 60.0, Instant::now()).into(),
            timeout: self.timeout,
        })
    }
}

impl Target {
    pub(crate) fn url(&self) -> &ServerUrl {
        self.pool.connector().url()
    }

    pub(crate) async fn send(
        &self,
        request: &Request<Bytes>,
        limit: usize,
    ) -> Result<Response<Bytes>, Error> {
        let sending = self
            .pool
            .run(|connection| async move { connection.send(request.clone(), limit).await });
        tokio::time::timeout(self.timeout, sending).await.unwrap_or(Err(Error::Timeout))
    }
}

const MAX_TARGETS: usize = 1024;
