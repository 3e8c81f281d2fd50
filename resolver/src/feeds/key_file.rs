//! Reads a TSIG key as BIND, NSD and Knot write it, or as `ALGORITHM:NAME:SECRET`.
//!
//! No error quotes the file, since any word of it may be the secret.

use std::path::Path;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use hickory_proto::rr::Name;
use hickory_proto::rr::rdata::tsig::TsigAlgorithm;
use oblique_service::{Context, Failure, files};
use zeroize::Zeroizing;

use super::tsig::Key;

pub(super) fn load(file: &Path) -> Result<Key, Failure> {
    parse(&files::read_secret_text(file)?).context(file.display())
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum KeyError {
    #[error("it gives no {0}; it must be as `tsig-keygen` writes it, or ALGORITHM:NAME:SECRET")]
    Lacks(&'static str),
    #[error("it holds several keys; give this one a file of its own")]
    Several,
    #[error("the key's name is not a domain name")]
    Name,
    #[error("the secret is not base64")]
    Secret,
    #[error("HMAC-MD5 must no longer be used (RFC 8945); ask for a key with hmac-sha256")]
    Md5,
    #[error("the algorithm is none of hmac-sha1, -sha224, -sha256, -sha384 and -sha512")]
    Algorithm,
}

struct Word<'a> {
    text: &'a str,
    is_quoted: bool,
}

fn parse(text: &str) -> Result<Key, KeyError> {
    let words = words(text);
    let (mut name, mut algorithm, mut secret) = (None, None, None);
    let mut rest = &words[..];
    while let [word, value, ..] = rest {
        rest = &rest[1..];
        // In NSD's and Knot's syntax, `key:` only opens a section.
        let is_section = ["name", "id", "algorithm", "secret"].iter().any(|label| value.is(label));
        if word.is("name") || word.is("id") || word.is("key") && !is_section {
            name.get_or_insert(value.text);
        } else if word.is("algorithm") {
            algorithm = Some(value.text);
        } else if word.is("secret") {
            if secret.replace(value.text).is_some() {
                return Err(KeyError::Several);
            }
        } else {
            continue;
        }
        rest = &rest[1..];
    }
    if let (None, [first, second, third]) = (algorithm.or(secret), &words[..]) {
        (algorithm, name, secret) = (Some(first.text), Some(second.text), Some(third.text));
    }

    let secret = decode(secret.ok_or(KeyError::Lacks("secret"))?)?;
    let (algorithm, hash) = algorithm_of(algorithm.ok_or(KeyError::Lacks("algorithm"))?)?;
    let name = name.ok_or(KeyError::Lacks("name for the key"))?;
    let mut name = Name::from_ascii(name.trim()).map_err(|_| KeyError::Name)?;
    name.set_fqdn(true);
    Ok(Key { name, algorithm, secret: hmac::Key::new(hash, &secret) })
}

/// Splits `text` without copying it, and leaves out comments and punctuation.
fn words(mut text: &str) -> Vec<Word<'_>> {
    let is_quote = |c: char| "\"'“”‘’".contains(c);
    let is_gap = |c: char| c.is_whitespace() || "{};:\u{feff}\u{200b}\x1a".contains(c);
    let mut words: Vec<Word<'_>> = Vec::new();
    loop {
        // Base64 may start with two slashes.
        let is_value = text.starts_with(":/") || words.last().is_some_and(|word| word.is("secret"));
        text = text.trim_start_matches(is_gap);
        if text.is_empty() {
            return words;
        } else if text.starts_with('#') || text.starts_with("//") && !is_value {
            text = text.split_once(['\n', '\r']).map_or("", |(_, rest)| rest);
        } else if text.starts_with("/*") {
            text = text.split_once("*/").map_or("", |(_, rest)| rest);
        } else if let Some(quoted) = text.strip_prefix(is_quote) {
            let (word, rest) = quoted.split_once(is_quote).unwrap_or((quoted, ""));
            words.push(Word { text: word, is_quoted: true });
            text = rest;
        } else {
            let (word, rest) = text.split_at(text.find(is_gap).unwrap_or(text.len()));
            if !matches!(word, "-" | "=") {
                words.push(Word { text: word, is_quoted: false });
            }
            text = rest;
        }
    }
}

impl Word<'_> {
    fn is(&self, keyword: &str) -> bool {
        !self.is_quoted && self.text.eq_ignore_ascii_case(keyword)
    }
}

/// BIND's tools put spaces into a long secret.
fn decode(secret: &str) -> Result<Zeroizing<Vec<u8>>, KeyError> {
    let mut digits = Zeroizing::new(String::with_capacity(secret.len()));
    digits.extend(secret.split_whitespace());
    let mut bytes = Zeroizing::new(Vec::with_capacity(secret.len() + 3));
    match STANDARD_NO_PAD.decode_vec(digits.trim_end_matches('='), &mut bytes) {
        Ok(()) if !bytes.is_empty() => Ok(bytes),
        _ => Err(KeyError::Secret),
    }
}

fn algorithm_of(name: &str) -> Result<(TsigAlgorithm, hmac::Algorithm), KeyError> {
    let name = Zeroizing::new(name.trim().to_ascii_lowercase());
    Ok(match name.trim_start_matches("hmac-").trim_end_matches('.') {
        "sha1" => (TsigAlgorithm::HmacSha1, hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
        "sha224" => (TsigAlgorithm::HmacSha224, hmac::HMAC_SHA224),
        "sha256" => (TsigAlgorithm::HmacSha256, hmac::HMAC_SHA256),
        "sha384" => (TsigAlgorithm::HmacSha384, hmac::HMAC_SHA384),
        "sha512" => (TsigAlgorithm::HmacSha512, hmac::HMAC_SHA512),
        "md5" | "md5.sig-alg.reg.int" => return Err(KeyError::Md5),
        _ => return Err(KeyError::Algorithm),
    })
}
