//! Where a server is and how to speak to it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use http::header::LOCATION;
use http::uri::PathAndQuery;
use http::{Response, Uri};
use serde::{Deserialize, Deserializer};

use crate::Error;
use crate::scope::on_interface;

/// A server, written as `SCHEME://HOST[:PORT][/PATH]` or as a bare address for plain DNS.
///
/// `tls://192.0.2.1#dns.example` dials the address and expects the name's certificate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServerUrl {
    /// How to speak to it.
    pub scheme: Scheme,
    /// What its certificate must name.
    pub host: Host,
    /// Its port.
    pub port: u16,
    /// The path and query of an HTTP server; empty if none was given.
    pub path: String,
    /// Where to dial, without looking `host` up.
    pub address: Option<IpAddr>,
    /// The interface of a link-local address, which is written after it: `fe80::1%lan0`.
    pub interface: Option<Box<str>>,
}

/// Why a text is not a [`ServerUrl`], or not a part of one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum UrlError {
    #[error("{0:?} is none of udp, tcp, tls, quic, https, h3 and http")]
    UnknownScheme(String),
    #[error("start it with https://, tls:// or quic://, as in \"https://{0}\"")]
    MissingScheme(String),
    #[error("{0:?} is not a host name or an address")]
    BadHost(String),
    #[error("{0:?} is not a port")]
    BadPort(String),
    #[error("its path holds a character that URLs may not")]
    BadPath,
    #[error("{0} takes no path")]
    UnexpectedPath(Scheme),
    #[error("#NAME follows only an address, as in tls://IP#NAME")]
    MisplacedName,
    #[error("it must start with socks5://, http:// or https://")]
    NotATunnel,
    #[error("what stands before its @ must be USER:PASSWORD, each of 1 to 255 bytes")]
    BadLogin,
    /// One of the other errors, with the whole text in which it was found.
    #[error("{text:?} is not a server: {cause}")]
    InServer { text: String, cause: Box<Self> },
}

impl ServerUrl {
    /// Reads `HOST[:PORT]`.
    pub fn from_authority(scheme: Scheme, authority: &str) -> Result<Self, UrlError> {
        if let Some((address, rest)) = authority.split_once('%')
            && address.trim_start_matches('[').parse::<Ipv6Addr>().is_ok()
        {
            let (interface, port) = rest.split_at(rest.find(']').unwrap_or(rest.len()));
            // A URL spells the percent sign as %25 (RFC 6874).
            let named =
                interface.strip_prefix("25").filter(|rest| rest.starts_with(char::is_alphabetic));
            if interface.is_empty() || interface.contains(':') || port.contains('%') {
                return Err(UrlError::BadHost(authority.to_owned()));
            }
            let url = Self::from_authority(scheme, &format!("{address}{port}"))?;
            return Ok(Self { interface: Some(named.unwrap_or(interface).into()), ..url });
        }
        let is_bare_ipv6 = authority.parse::<Ipv6Addr>().is_ok() || authority.ends_with(']');
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !is_bare_ipv6 => (host, parse_port(port)?),
            _ => (authority, scheme.default_port()),
        };
        Ok(Self {
            scheme,
            host: host.parse()?,
            port,
            path: String::new(),
            address: None,
            interface: None,
        })
    }

    /// Describes the plain DNS server at `address`.
    pub fn plain(scheme: Scheme, address: SocketAddr) -> Self {
        let host = Host::Address(address.ip());
        let interface = match address {
            SocketAddr::V6(address) if address.scope_id() > 0 => {
                Some(address.scope_id().to_string().into())
            }
            _ => None,
        };
        Self { scheme, host, port: address.port(), path: String::new(), address: None, interface }
    }

    /// Returns where to reach it at one of its addresses. An interface may get another number each
    /// time that it comes up, so the result should not be kept.
    pub fn socket_address(&self, address: IpAddr) -> Result<SocketAddr, Error> {
        on_interface(address, self.port, self.interface.as_deref())
    }

    /// Returns `HOST`, or `HOST:PORT` where the port is not the scheme's own.
    pub fn authority(&self) -> String {
        if self.port == self.scheme.default_port() {
            return self.host.to_string();
        }
        format!("{}:{}", self.host, self.port)
    }

    /// Returns the same server, with HTTP/3 replaced by HTTPS over TCP.
    pub fn over_tcp(&self) -> Self {
        let scheme = if self.scheme == Scheme::Http3 { Scheme::Https } else { self.scheme };
        Self { scheme, ..self.clone() }
    }

    /// Returns the path, or `default` if none was given.
    pub fn path_or<'a>(&'a self, default: &'a str) -> &'a str {
        if self.path.is_empty() { default } else { &self.path }
    }

    /// Returns the URI of `path` on this HTTP server.
    pub fn uri(&self, path: &str) -> Result<Uri, http::Error> {
        let scheme = if self.scheme == Scheme::Http { "http" } else { "https" };
        Uri::builder().scheme(scheme).authority(self.authority()).path_and_query(path).build()
    }

    /// Returns where a reply from this URL redirects to, if it does so properly. The same server
    /// keeps its `address` and `interface`.
    pub fn redirected_by<B>(&self, response: &Response<B>) -> Option<Self> {
        if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
            return None;
        }
        let location = response.headers().get(LOCATION)?.to_str().ok()?;
        let to = ::url::Url::parse(&self.over_tcp().to_string()).ok()?.join(location).ok()?;
        let to: Self = to[..::url::Position::AfterQuery].parse().ok()?;
        Some(if self.is_same_server(&to) { Self { path: to.path, ..self.clone() } } else { to })
    }

    /// Returns whether the two differ at most in their paths.
    pub fn is_same_server(&self, other: &Self) -> bool {
        (self.scheme, &self.host, self.port) == (other.scheme, &other.host, other.port)
    }

    fn parse(text: &str) -> Result<Self, UrlError> {
        let (location, certificate_name) = match text.split_once('#') {
            Some((location, name)) => (location, Some(name)),
            None => (text, None),
        };
        let (scheme, rest) = match location.split_once("://") {
            Some((scheme, rest)) => (Some(scheme.parse()?), rest),
            None => (None, location),
        };
        let (authority, path) = rest.split_at(rest.find(['/', '?', '{']).unwrap_or(rest.len()));
        let mut url = Self::from_authority(scheme.unwrap_or(Scheme::Udp), authority)?;

        // Only a bare address means plain DNS. Anything more was surely meant to be encrypted.
        let has_path = !matches!(path, "" | "/");
        let is_named = matches!(&url.host, Host::Name(name) if name != "localhost");
        if scheme.is_none() && (is_named || has_path) {
            return Err(UrlError::MissingScheme(text.to_owned()));
        }
        if url.scheme.is_http() {
            url.path = parse_path(path)?;
        } else if has_path {
            return Err(UrlError::UnexpectedPath(url.scheme));
        }

        let Some(name) = certificate_name else { return Ok(url) };
        match url.host {
            Host::Address(address) if url.scheme.is_encrypted() => {
                Ok(Self { host: name.parse()?, address: Some(address), ..url })
            }
            _ => Err(UrlError::MisplacedName),
        }
    }
}

impl FromStr for ServerUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        Self::parse(text)
            .map_err(|cause| UrlError::InServer { text: text.to_owned(), cause: cause.into() })
    }
}

fn parse_port(text: &str) -> Result<u16, UrlError> {
    match text.parse() {
        Ok(port @ 1..) if !text.starts_with('+') => Ok(port),
        _ => Err(UrlError::BadPort(text.to_owned())),
    }
}

fn parse_path(text: &str) -> Result<String, UrlError> {
    // The only variable of a DoH template is for GET, and we POST.
    let text = text.trim_end_matches("{?dns}");
    if text.is_empty() {
        return Ok(String::new());
    }
    let path = if text.starts_with('/') { text.to_owned() } else { format!("/{text}") };
    if !path.is_ascii() || PathAndQuery::from_str(&path).is_err() {
        return Err(UrlError::BadPath);
    }
    Ok(path)
}

impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.authority(), self.path)
    }
}

impl<'de> Deserialize<'de> for ServerUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        oblique_service::config::parsed(deserializer)
    }
}

/// How to speak to a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    /// `udp`: plain DNS.
    Udp,
    /// `tcp`: plain DNS.
    Tcp,
    /// `tls`: DoT.
    Tls,
    /// `quic`: DoQ.
    Quic,
    /// `https`: HTTP/2, or HTTP/1.1 if the server has no better.
    Https,
    /// `h3`: HTTP/3.
    Http3,
    /// `http`: HTTP/1.1 in the clear.
    Http,
}

impl Scheme {
    const NAMES: [(Self, &str); 7] = [
        (Self::Udp, "udp"),
        (Self::Tcp, "tcp"),
        (Self::Tls, "tls"),
        (Self::Quic, "quic"),
        (Self::Https, "https"),
        (Self::Http3, "h3"),
        (Self::Http, "http"),
    ];

    /// Returns the port used when none is given.
    pub fn default_port(self) -> u16 {
        match self {
            Self::Udp | Self::Tcp => 53,
            Self::Tls | Self::Quic => 853,
            Self::Https | Self::Http3 => 443,
            Self::Http => 80,
        }
    }

    /// Whether it is some version of HTTP.
    pub fn is_http(self) -> bool {
        matches!(self, Self::Https | Self::Http3 | Self::Http)
    }

    /// Whether it is encrypted.
    pub fn is_encrypted(self) -> bool {
        !matches!(self, Self::Udp | Self::Tcp | Self::Http)
    }
}

impl FromStr for Scheme {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let known = Self::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        known.map(|(scheme, _)| *scheme).ok_or_else(|| UrlError::UnknownScheme(text.to_owned()))
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].1)
    }
}

/// A name in lower case with no final dot, or an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// A DNS name.
    Name(String),
    /// An address.
    Address(IpAddr),
}

impl FromStr for Host {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        match rustls::pki_types::DnsName::try_from(text) {
            Ok(_) => Ok(Self::Name(text.trim_end_matches('.').to_ascii_lowercase())),
            Err(_) => Err(UrlError::BadHost(text.to_owned())),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Self::Address(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn spellings_of_one_server_are_equal() {
        let shown = |text: &str| text.parse::<ServerUrl>().unwrap().to_string();
        assert_eq!(shown("HTTPS://A.test.:443/q{?dns}"), "https://a.test/q");
        assert_eq!(shown("::1"), "udp://[::1]");
        assert_eq!(shown("[::1]:5353"), "udp://[::1]:5353");
        assert_eq!(shown("tls://192.0.2.1:8853#a.test"), "tls://a.test:8853");
    }

    #[test]
    fn without_a_scheme_only_an_address_is_taken_and_the_error_says_what_to_type() {
        for text in ["dns.example", "localhost:8443/proxy", "192.0.2.1/dns-query"] {
            let error = text.parse::<ServerUrl>().unwrap_err().to_string();
            assert!(error.ends_with(&format!("as in \"https://{text}\"")), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn what_is_accepted_can_be_shown_and_requested(text in "(https|tls|h3)://[a1.:@\\[\\]]{1,6}[/a?% {}é]{0,4}") {
            if let Ok(url) = text.parse::<ServerUrl>() {
                prop_assert!(url.uri(url.path_or("/")).is_ok());
                prop_assert_eq!(url.to_string().parse(), Ok(url));
            }
        }
    }
}
