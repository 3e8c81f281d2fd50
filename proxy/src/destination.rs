//! Where a client asks us to go.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use http::uri::PathAndQuery;
use http::{StatusCode, Uri};
use oblique_upstream::{Scheme, ServerUrl};
use percent_encoding::percent_decode;
use serde::{Deserialize, Deserializer};

use crate::response::Refusal;

/// The target and the path that a request names.
#[derive(Debug)]
pub(crate) struct Destination {
    pub(crate) authority: Authority,
    pub(crate) path: PathAndQuery,
}

/// A target's `HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Authority(pub(crate) ServerUrl);

impl Destination {
    /// Reads `targethost` and `targetpath`. Other parameters are ignored, and go no further.
    pub(crate) fn of(uri: &Uri) -> Result<Self, Refusal> {
        if !PATHS.contains(&uri.path()) {
            return Err(Refusal::malformed(StatusCode::NOT_FOUND, "the proxy is at /proxy"));
        }
        let [host, path] = only_values(uri, ["targethost", "targetpath"]);
        let authority = host?.parse();
        let authority = authority.map_err(|_| bad("targethost is not HOST[:PORT]".into()))?;
        let path = path?;
        let path = if path.starts_with('/') { path } else { format!("/{path}").into() };
        let is_plain = path.len() <= MAX_PATH
            && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#');
        match path.parse() {
            Ok(path) if is_plain => Ok(Self { authority, path }),
            _ => Err(bad("targetpath is not a path".into())),
        }
    }
}

impl FromStr for Authority {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = ServerUrl::from_authority(Scheme::Https, text);
        // A client must not choose among this machine's interfaces.
        url.map(|url| Self(ServerUrl { interface: None, ..url }))
            .map_err(|cause| format!("expected HOST[:PORT], and {cause}"))
    }
}

/// Each query looks its target up, and the URL's other parts never differ.
impl Hash for Authority {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.0.host, self.0.port).hash(state);
    }
}

impl<'de> Deserialize<'de> for Authority {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        oblique_service::config::parsed(deserializer)
    }
}

fn only_values<'a>(uri: &'a Uri, names: [&str; 2]) -> [Result<Cow<'a, str>, Refusal>; 2] {
    let mut found = names.map(|name| (name, &[][..], 0));
    for pair in uri.query().unwrap_or_default().as_bytes().split(|byte| *byte == b'&') {
        for (name, value, count) in &mut found {
            if let Some([b'=', rest @ ..]) = pair.strip_prefix(name.as_bytes()) {
                (*value, *count) = (rest, *count + 1);
            }
        }
    }
    found.map(|(name, value, count)| match (value, count) {
        ([_, ..], 1) => Ok(percent_decode(value).decode_utf8_lossy()),
        _ => Err(bad(format!("give {name} once"))),
    })
}

fn bad(reason: String) -> Refusal {
    Refusal::malformed(StatusCode::BAD_REQUEST, reason)
}

/// Other relays serve at these paths, so clients may be set up for any of them.
const PATHS: [&str; 3] = ["/proxy", "/relay", "/"];
const MAX_PATH: usize = 512;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn destination(uri: &str) -> Option<String> {
        let found = Destination::of(&uri.parse().ok()?).ok()?;
        Some(format!("{} {}", found.authority.0.authority(), found.path))
    }

    #[test]
    fn deployed_clients_spellings_mean_the_same() {
        for uri in [
            "/proxy?targethost=t.test&targetpath=%2Fq&body_hash=00",
            "/relay?targetpath=/q&targethost=T.test%3A443",
        ] {
            assert_eq!(destination(uri).unwrap(), "t.test /q");
        }
        assert_eq!(destination("/?targethost=t.test&targetpath=/%252F").unwrap(), "t.test /%2F");
        assert_eq!(destination("/?targethost=a.test&targethost=b.test&targetpath=/q"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9209), cases: 2000, ..Default::default() })]

        #[test]
        fn nothing_can_be_smuggled(host in "([a1.:]|%40|%2F|%0D|%20|%5B){1,6}", path in "([a/?]|%0A|%20|%23|%FF){1,6}") {
            if let Some(found) = destination(&format!("/proxy?targethost={host}&targetpath={path}")) {
                let (host, path) = found.split_once(' ').unwrap();
                prop_assert!(!host.contains(['@', '/', '\r']));
                prop_assert!(path.starts_with('/') && !path.contains([' ', '\n', '#']) && path.is_ascii());
            }
        }
    }
}
