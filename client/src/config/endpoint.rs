//! A `[[proxy]]`, `[[target]]` or `[[server]]` table.

use std::net::IpAddr;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use oblique_odoh::{Protocol, PublicKey, Suite};
use oblique_service::Failure;
use oblique_service::config::{ConfigPath, one_or_many, parsed};
use oblique_upstream::stamp::{Role, Stamp, StampError};
use oblique_upstream::{
    EchList, Host, Pin, Scheme, ServerUrl, StaleEchPolicy, TlsOptions, Trust, UrlError,
};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use zeroize::Zeroizing;

/// A proxy, a target, or a server that is asked directly.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Endpoint {
    #[serde(deserialize_with = "parsed")]
    pub(crate) url: UrlOrStamp,
    pub(crate) address: Option<IpAddr>,
    pub(crate) operator: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    pub(crate) pins: Vec<Pin>,
    /// The pins alone authenticate it, as with a self-signed certificate.
    #[serde(default)]
    pub(crate) pins_only: bool,
    pub(crate) ech: Option<EchList>,
    #[serde(default)]
    pub(crate) require_ech: bool,
    pub(crate) token: Option<ConfigPath>,
    #[serde(default, deserialize_with = "key_list")]
    pub(crate) key: Option<Vec<PublicKey>>,
    #[serde(default, deserialize_with = "suite")]
    pub(crate) suite: Option<Suite>,
    /// How a target's queries are sealed.
    #[serde(default, deserialize_with = "parsed")]
    pub(crate) mode: Protocol,
    /// The `HOST[:PORT]` of the one OHTTP target that a relay reaches.
    pub(crate) gateway: Option<String>,
    /// Where an OHTTP target takes queries, if not at the well-known path.
    pub(crate) gateway_path: Option<String>,
    /// What a list of servers, or dnscrypt-proxy's config, calls it.
    #[serde(skip)]
    pub(crate) name: String,
}

/// A URL, a URI template or a DNS stamp.
#[derive(Clone, Debug)]
pub(crate) struct UrlOrStamp {
    pub(crate) url: ServerUrl,
    pub(crate) stamp: Option<Stamp>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum EndpointError {
    #[error(transparent)]
    Url(#[from] UrlError),
    #[error(transparent)]
    Stamp(#[from] StampError),
}

impl FromStr for UrlOrStamp {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        if !text.trim().starts_with("sdns:") {
            return Ok(Self { url: text.parse()?, stamp: None });
        }
        let stamp: Stamp = text.parse()?;
        let url = ServerUrl { address: stamp.address, ..stamp.url.parse()? };
        Ok(Self { url, stamp: Some(stamp) })
    }
}

impl From<UrlOrStamp> for Endpoint {
    fn from(url: UrlOrStamp) -> Self {
        Self {
            url,
            address: None,
            operator: None,
            pins: Vec::new(),
            pins_only: false,
            ech: None,
            require_ech: false,
            token: None,
            key: None,
            suite: None,
            mode: Protocol::Odoh,
            gateway: None,
            gateway_path: None,
            name: String::new(),
        }
    }
}

impl Endpoint {
    /// Returns its URL, if it can play `role`.
    pub(crate) fn url_as(&self, role: Role) -> Result<ServerUrl, Failure> {
        let url = &self.url.url;
        if let Some(fault) = self.fault_as(role) {
            let table = format!("{role:?}").to_lowercase();
            return Err(Failure::usage(format_args!("{table} {url}: {fault}")));
        }
        Ok(ServerUrl { address: self.address.or(url.address), ..url.clone() })
    }

    /// Returns whether this proxy can carry queries to `target`.
    pub(crate) fn reaches(&self, target: &Self) -> bool {
        self.gateway.as_ref().is_none_or(|gateway| {
            let authority = ServerUrl::from_authority(Scheme::Https, gateway.trim());
            target.mode.uses_gateway()
                && authority.is_ok_and(|url| url.authority() == target.url.url.authority())
        })
    }

    pub(crate) fn host(&self) -> &Host {
        &self.url.url.host
    }

    /// Returns its address, if that is known without a lookup.
    pub(crate) fn known_address(&self) -> Option<IpAddr> {
        let literal = match self.host() {
            Host::Address(address) => Some(*address),
            Host::Name(_) => None,
        };
        self.address.or(self.url.url.address).or(literal)
    }

    /// Returns the role that its stamp gives it, if it has one.
    pub(crate) fn stamped_role(&self) -> Option<Role> {
        self.url.stamp.as_ref().map(|stamp| stamp.role)
    }

    pub(crate) fn tls_options(&self, trust: &Trust) -> TlsOptions {
        let mut pins = self.pins.clone();
        if let Some(stamp) = &self.url.stamp {
            pins.extend(stamp.certificate_hashes.iter().copied().map(Pin::Certificate));
        }
        TlsOptions {
            trust: if self.pins_only { Trust::Anyone } else { trust.clone() },
            pins,
            ech: self.ech.clone().map(|list| list.0),
            stale_ech: StaleEchPolicy { source: None, is_required: self.require_ech },
            ..TlsOptions::default()
        }
    }

    pub(crate) fn read_token(&self) -> Result<Option<Zeroizing<String>>, Failure> {
        let Some(file) = &self.token else { return Ok(None) };
        Ok(Some(oblique_server::read_token(file)?))
    }

    fn fault_as(&self, role: Role) -> Option<&'static str> {
        let scheme = self.url.url.scheme;
        if self.stamped_role().is_some_and(|stamped| stamped != role) {
            return Some("its stamp is for another role");
        }
        if role != Role::Target && (self.key.is_some() || self.suite.is_some()) {
            return Some("`key` and `suite` belong to a [[target]]");
        }
        if role != Role::Target && self.mode != Protocol::default() {
            return Some("`mode` belongs to a [[target]]");
        }
        if role != Role::Target && self.gateway_path.is_some() {
            return Some("`gateway-path` belongs to a [[target]]");
        }
        if role != Role::Proxy && self.gateway.is_some() {
            return Some("`gateway` belongs to a [[proxy]]");
        }
        if self.key.iter().flatten().any(|key| key.protocol() != self.mode) {
            return Some("its `key` is for the other `mode`; ODoH and OHTTP have separate keys");
        }
        if self.pins_only && self.pins.is_empty() {
            return Some("`pins-only` needs `pins`");
        }
        if self.require_ech && self.ech.is_none() {
            return Some("`require-ech` needs `ech`");
        }
        if self.ech.is_some() && matches!(scheme, Scheme::Http3 | Scheme::Quic) {
            return Some("`ech` works only over TCP");
        }
        if self.token.is_some() && (role == Role::Target || !scheme.is_http()) {
            return Some("`token` is for a proxy or a DoH server");
        }
        match (role, scheme) {
            (_, Scheme::Https | Scheme::Http3) | (Role::Server, Scheme::Tls | Scheme::Quic) => None,
            (Role::Server, _) => Some("it must start with https://, h3://, tls:// or quic://"),
            _ => Some("it must start with https://"),
        }
    }
}

fn key_list<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<PublicKey>>, D::Error> {
    let text: String = String::deserialize(deserializer)?.split_whitespace().collect();
    let list =
        BASE64_STANDARD.decode(text).map_err(|_| D::Error::custom("the key is not base64"))?;
    let keys = Protocol::Odoh.parse_keys(&list);
    let keys = keys.or_else(|error| Protocol::Ohttp.parse_keys(&list).map_err(|_| error));
    keys.map(Some).map_err(D::Error::custom)
}

fn suite<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Suite>, D::Error> {
    parsed(deserializer).map(Some)
}
