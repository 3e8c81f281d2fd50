//! The SOCKS5 or HTTP proxy that a user names as a first hop.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Deserializer};
use zeroize::Zeroizing;

use crate::{Scheme, ServerUrl, UrlError};

/// A proxy of streams, written as `SCHEME://[USER:PASSWORD@]HOST:PORT`. The scheme is `socks5`,
/// `http` or `https`. It is never printed with its password.
#[derive(Clone)]
pub struct Via {
    /// For SOCKS, its scheme is `tcp`.
    pub(crate) url: ServerUrl,
    pub(crate) login: Option<Login>,
}

/// A user name and a password.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) password: Zeroizing<String>,
}

impl Via {
    pub(crate) fn is_socks(&self) -> bool {
        self.url.scheme == Scheme::Tcp
    }
}

impl FromStr for Via {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(UrlError::NotATunnel)?;
        let (login, authority) = rest.rsplit_once('@').unwrap_or(("", rest));
        let authority = authority.trim_end_matches('/');
        let url = match scheme.to_ascii_lowercase().as_str() {
            // Names are always left to the proxy, which curl spells with an `h`.
            "socks5" | "socks5h" => {
                let has_port = authority.contains(':') && !authority.ends_with(']');
                let url = ServerUrl::from_authority(Scheme::Tcp, authority)?;
                ServerUrl { port: if has_port { url.port } else { SOCKS_PORT }, ..url }
            }
            "http" => ServerUrl::from_authority(Scheme::Http, authority)?,
            "https" => ServerUrl::from_authority(Scheme::Https, authority)?,
            _ => return Err(UrlError::NotATunnel),
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = match login.split_once(':').map(|(user, word)| [user, word].map(decode)) {
            _ if login.is_empty() => None,
            Some(parts) if parts.iter().all(|part| (1..=255).contains(&part.len())) => {
                let [user, password] = parts;
                Some(Login { user, password: password.into() })
            }
            _ => return Err(UrlError::BadLogin),
        };
        Ok(Self { url, login })
    }
}

impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ServerUrl { scheme, host, port, .. } = &self.url;
        let scheme: &dyn fmt::Display = if self.is_socks() { &"socks5" } else { scheme };
        write!(f, "{scheme}://{host}:{port}")
    }
}

impl fmt::Debug for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<'de> Deserialize<'de> for Via {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        oblique_service::config::parsed(deserializer)
    }
}

impl Login {
    /// Tor puts streams with different logins on different circuits, and checks none of them.
    pub(crate) fn random() -> Self {
        let word = || format!("{:016x}", rand::random::<u64>());
        Self { user: word(), password: word().into() }
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

const SOCKS_PORT: u16 = 1080;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_read_and_no_password_is_printed() {
        for (text, printed) in [
            (" SOCKS5H://me:s3cret%40@127.0.0.1:9050/ ", "socks5://127.0.0.1:9050"),
            ("socks5://[::1]", "socks5://[::1]:1080"),
            ("http://Proxy.test", "http://proxy.test:80"),
            ("socks4://me:s3cret@127.0.0.1:9050", "it must start with socks5://"),
            ("127.0.0.1:9050", "it must start with socks5://"),
            ("socks5://s3cret@127.0.0.1:9050", "USER:PASSWORD"),
        ] {
            let outcome = text.parse::<Via>();
            let shown = outcome.map_or_else(|error| error.to_string(), |via| format!("{via:?}"));
            assert!(shown.contains(printed) && !shown.contains("s3cret"), "{shown}");
        }
        let via: Via = "socks5://me:a%40b@localhost:1".parse().unwrap();
        assert_eq!(*via.login.unwrap().password, "a@b");
    }
}
