//! Oblique's own HTTP headers about keys. Other programs ignore them, and are served without them.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{Protocol, PublicKey, Suite};

/// A stub's word on which key its query is sealed to, which a proxy compares with its copy.
///
/// A query's own key id would not do, since OHTTP's is one byte of the target's choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamedKey {
    hash: [u8; 32],
    /// The only suite that the stub accepts. Without one, it takes the first key of the usual list.
    pub suite: Option<Suite>,
}

impl NamedKey {
    /// Names `key` as the choice of a stub that wants `suite`.
    pub fn new(key: &PublicKey, suite: Option<Suite>) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, &list_of(key)).as_ref());
        Self { hash, suite }
    }

    /// Returns each name that a stub could give if `keys` is the list that it has read.
    pub fn choices_in(keys: &[PublicKey]) -> Vec<Self> {
        let choice = |wanted: Option<Suite>| {
            let first = keys.iter().find(|key| wanted.is_none_or(|suite| suite == key.suite()));
            first.map(|key| Self::new(key, wanted))
        };
        Suite::all().map(Some).chain([None]).filter_map(choice).collect()
    }

    /// Reads the value of a request's [`KEY_CHECK`].
    pub fn from_header(value: &HeaderValue) -> Option<Self> {
        let mut words = value.to_str().ok()?.splitn(2, ' ');
        let hash = BASE64_STANDARD.decode(words.next()?).ok()?.try_into().ok()?;
        Some(Self { hash, suite: words.next().map(str::parse).transpose().ok()? })
    }

    /// Writes that value: the SHA-256 of a list of the key alone, in base64, and then any suite.
    pub fn to_header(self) -> HeaderValue {
        let hash = BASE64_STANDARD.encode(self.hash);
        header(self.suite.map(|suite| format!("{hash} {suite}")).unwrap_or(hash))
    }
}

/// Returns the key that a key list's [`NEXT_KEY`] announces, if it is one that we can read.
pub fn next_key(protocol: Protocol, headers: &HeaderMap) -> Option<PublicKey> {
    let list = BASE64_STANDARD.decode(headers.get(NEXT_KEY)?).ok()?;
    protocol.parse_keys(&list).ok()?.into_iter().next()
}

/// Announces `key` as the one that will follow.
pub fn set_next_key(headers: &mut HeaderMap, key: &PublicKey) {
    headers.insert(NEXT_KEY, header(BASE64_STANDARD.encode(list_of(key))));
}

fn list_of(key: &PublicKey) -> Vec<u8> {
    key.protocol().encode_keys(std::slice::from_ref(key))
}

fn header(text: String) -> HeaderValue {
    text.try_into().expect("base64 and the names of suites are printable")
}

/// In a query, this holds a [`NamedKey`]. Beside a key list, it says that the proxy checks those.
pub const KEY_CHECK: HeaderName = HeaderName::from_static("oblique-key-check");
/// A header, since some clients cannot use a list that has more than the current key.
const NEXT_KEY: HeaderName = HeaderName::from_static("oblique-next-key");

#[cfg(test)]
mod tests {
    use super::*;
    use crate::KeyFamily;

    #[test]
    fn only_the_key_that_every_such_stub_takes_is_a_choice() {
        for protocol in Protocol::ALL {
            let [one, other] =
                [1, 2].map(|byte| KeyFamily::derive(&[byte; 32]).unwrap().public_keys(protocol));
            let choices = NamedKey::choices_in(&[one[1].clone(), one[0].clone(), other[0].clone()]);
            let is_choice = |key, suite| {
                let sent = NamedKey::new(key, suite).to_header();
                choices.contains(&NamedKey::from_header(&sent).unwrap())
            };
            assert!(is_choice(&one[1], None) && is_choice(&one[0], Some(Suite::MANDATORY)));
            assert!(!is_choice(&one[0], None) && !is_choice(&other[0], Some(Suite::MANDATORY)));
        }
    }
}
