//! Encrypted Client Hello (RFC 9849), which rustls lacks on the server's side. Experimental.
//!
//! The inner hello takes the outer one's place before rustls sees either. A hello that does not
//! open is served as it is. Retry configs cannot be sent, so keys overlap for long.

use std::sync::{Arc, LazyLock};

use aws_lc_rs::agreement::{PrivateKey, X25519};
use aws_lc_rs::digest::{SHA256, digest};
use oblique_service::metrics::{IntCounter, counters};
use rustls::crypto::aws_lc_rs::hpke::{
    DH_KEM_X25519_HKDF_SHA256_AES_128, DH_KEM_X25519_HKDF_SHA256_CHACHA20_POLY1305,
};
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePrivateKey};
use rustls::{AlertDescription, NamedGroup, ServerConfig, ServerConnection};

use crate::Seed;
use crate::client_hello::{
    self, ClientHello, FirstFlight, HANDSHAKE, Reader, prefixed8, prefixed16,
};
use crate::replay::Recording;

/// A private key, and the config that tells clients of it.
pub struct EchKey {
    id: u8,
    config: Vec<u8>,
    secret: HpkePrivateKey,
}

/// Why an ECH key cannot be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum EchKeyError {
    #[error("the seed is not an X25519 key")]
    Seed,
    #[error("the public name is too long")]
    PublicName,
}

impl EchKey {
    /// Derives a key. `public_name` is what onlookers see in place of the server's name.
    pub fn new(seed: &Seed, public_name: &str) -> Result<Self, EchKeyError> {
        let private = PrivateKey::from_private_key(&X25519, &**seed).ok();
        let public = private.and_then(|private| private.compute_public_key().ok());
        let public = public.ok_or(EchKeyError::Seed)?;
        let id = digest(&SHA256, public.as_ref()).as_ref()[0];
        let config = encode_config(id, public.as_ref(), public_name);
        Ok(Self {
            id,
            config: config.ok_or(EchKeyError::PublicName)?,
            secret: seed.to_vec().into(),
        })
    }

    /// Returns an ECHConfigList of this key alone.
    pub fn config_list(&self) -> Vec<u8> {
        prefixed16(&self.config).unwrap_or_default()
    }
}

/// If the hello in `flight` is encrypted to one of `keys`, puts the inner one in its place, and
/// sets the recording up to confirm that. Returns the record with which the reply must then begin.
pub(crate) fn substitute_inner(
    flight: &mut Vec<u8>,
    keys: &[EchKey],
    config: &Arc<ServerConfig>,
    recording: &mut Recording,
) -> Result<Option<Vec<u8>>, AlertDescription> {
    let [accepted, unopened, malformed] = &*RESULTS;
    let FirstFlight::Whole(body, rest) = FirstFlight::parse(flight) else { return Ok(None) };
    let mut reader = Reader(&body);
    let Some(outer) = ClientHello::read(&mut reader) else { return Ok(None) };
    let Some(extension) = outer.extension(ECH) else { return Ok(None) };
    // The encryption does not cover bytes after the hello, so anyone on the path could add them.
    if !reader.0.is_empty() || extension.first() != Some(&OUTER) {
        malformed.inc();
        return Err(match reader.0 {
            [] => AlertDescription::IllegalParameter,
            _ => AlertDescription::DecodeError,
        });
    }
    // Browsers with no config send a decoy, which cannot be told from a stale key.
    let Some(encoded) = open(&outer, keys) else {
        unopened.inc();
        return Ok(None);
    };
    let confirmed = expand(&encoded, &outer).and_then(|inner| {
        // A HelloRetryRequest could not be confirmed, so only groups that need none are allowed.
        recording.groups = Some(offered_shares(&inner)?);
        let message = inner.message()?;
        Some((confirm(&message, &inner.start[2..], config, recording)?, message))
    });
    if confirmed.is_some() { accepted } else { malformed }.inc();
    let (reply, message) = confirmed.ok_or(AlertDescription::IllegalParameter)?;
    *flight = [&client_hello::records(&message), rest].concat();
    Ok(Some(reply))
}

/// Returns the record of a fatal alert.
pub(crate) fn alert_record(alert: AlertDescription) -> [u8; 7] {
    [ALERT, 3, 3, 0, 2, FATAL, alert.into()]
}

/// Returns an ECHConfig (RFC 9849, section 4).
fn encode_config(id: u8, public_key: &[u8], public_name: &str) -> Option<Vec<u8>> {
    let mut contents = vec![id];
    contents.extend(KEM);
    contents.extend(prefixed16(public_key)?);
    contents.extend(prefixed16(&[AES, CHACHA].concat())?);
    contents.push(PADDED_NAME);
    contents.extend(prefixed8(public_name.as_bytes())?);
    // There are no extensions.
    contents.extend(prefixed16(&[])?);
    Some([&ECH.to_be_bytes()[..], &prefixed16(&contents)?].concat())
}

/// Decrypts the inner hello, which is still in its compressed encoding.
fn open(outer: &ClientHello<'_>, keys: &[EchKey]) -> Option<Vec<u8>> {
    let extension = outer.extension(ECH)?;
    let mut reader = Reader(extension.strip_prefix(&[OUTER])?);
    let hpke: &dyn Hpke = match reader.take(4)?.try_into().ok()? {
        AES => DH_KEM_X25519_HKDF_SHA256_AES_128,
        CHACHA => DH_KEM_X25519_HKDF_SHA256_CHACHA20_POLY1305,
        _ => return None,
    };
    let id = reader.take(1)?[0];
    let encapsulated = EncapsulatedSecret(reader.bytes16()?.to_vec());
    let payload = reader.bytes16()?;
    // The associated data is the outer hello, with zeros in place of the payload.
    let mut blanked = extension[..extension.len() - payload.len()].to_vec();
    blanked.resize(extension.len(), 0);
    let mut associated = outer.clone();
    associated.extensions.iter_mut().find(|(kind, _)| *kind == ECH)?.1 = &blanked;
    let associated = associated.message().filter(|_| reader.0.is_empty())?;
    let mut candidates = keys.iter().filter(|key| key.id == id);
    candidates.find_map(|key| {
        hpke.open(
            &encapsulated,
            &[b"tls ech\0", &key.config[..]].concat(),
            &associated[4..],
            payload,
            &key.secret,
        )
        .ok()
    })
}

/// Decodes the inner hello, and copies in the extensions that it shares with the outer one.
fn expand<'a>(encoded: &'a [u8], outer: &ClientHello<'a>) -> Option<ClientHello<'a>> {
    let mut reader = Reader(encoded);
    let mut inner = ClientHello::read(&mut reader)?;
    // They must be named in their order, so that each is copied at most once.
    let mut outer_extensions = outer.extensions.iter().filter(|(kind, _)| *kind != ECH);
    for (kind, data) in std::mem::take(&mut inner.extensions) {
        if kind != OUTER_EXTENSIONS {
            inner.extensions.push((kind, data));
            continue;
        }
        for wanted in Reader(data).bytes8()?.chunks(2) {
            inner
                .extensions
                .push(*outer_extensions.find(|(kind, _)| kind.to_be_bytes() == wanted)?);
        }
    }
    let offers_old_tls = Reader(inner.extension(SUPPORTED_VERSIONS)?)
        .bytes8()?
        .chunks(2)
        .any(|version| matches!(version, [3, ..=3]));
    let is_sound = reader.0.iter().all(|padding| *padding == 0)
        && inner.session_id.is_empty()
        && inner.extension(ECH)? == [INNER]
        && !offers_old_tls;
    inner.session_id = outer.session_id;
    is_sound.then_some(inner)
}

fn offered_shares(hello: &ClientHello<'_>) -> Option<Vec<NamedGroup>> {
    let mut shares = Reader(Reader(hello.extension(KEY_SHARE)?).bytes16()?);
    let mut groups = Vec::new();
    while !shares.0.is_empty() {
        groups.push(shares.u16()?.into());
        shares.bytes16()?;
    }
    Some(groups)
}

/// Makes the ServerHello in a dry run, and writes the acceptance confirmation into the last bytes
/// of its recorded random. Returns the record that the real run must then produce.
fn confirm(
    message: &[u8],
    client_random: &[u8],
    config: &Arc<ServerConfig>,
    recording: &mut Recording,
) -> Option<Vec<u8>> {
    let mut scratch = ServerConnection::new(config.clone()).ok()?;
    let mut output = Vec::new();
    recording.dry_run(|| {
        let records = client_hello::records(message);
        let mut unread = &records[..];
        while !unread.is_empty()
            && scratch.read_tls(&mut unread).is_ok()
            && scratch.process_new_packets().is_ok()
        {}
    });
    scratch.write_tls(&mut output).ok()?;
    let length = Reader(output.strip_prefix(&[HANDSHAKE, 3, 3])?).bytes16()?.len();
    output.truncate(RECORD_HEADER + length);
    let random =
        recording.randoms.first_mut().filter(|random| output.get(RANDOM) == Some(random))?;
    output[CONFIRMATION].fill(0);

    let suite = scratch.negotiated_cipher_suite()?.tls13()?;
    let transcript = suite.common.hash_provider.hash(&[message, &output[RECORD_HEADER..]].concat());
    let label = [
        &[0, 8][..],
        &prefixed8(b"tls13 ech accept confirmation")?,
        &prefixed8(transcript.as_ref())?,
    ]
    .concat();
    suite
        .hkdf_provider
        .extract_from_secret(None, client_random)
        .expand_slice(&[&label], &mut output[CONFIRMATION])
        .ok()?;
    random.copy_from_slice(&output[RANDOM]);
    Some(output)
}

/// Takes `bytes` as the start of a connection, and `encoded` as what was found inside its hello.
#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8], encoded: &[u8]) {
    let FirstFlight::Whole(body, _) = FirstFlight::parse(bytes) else { return };
    let mut reader = Reader(&body);
    let Some(outer) = ClientHello::read(&mut reader) else { return };
    assert_eq!(
        outer.message().as_ref().map(|message| &message[4..]),
        Some(&body[..body.len() - reader.0.len()])
    );
    let keys: Vec<_> = EchKey::new(&[7; 32].into(), "public.test").into_iter().collect();
    assert!(open(&outer, &keys).is_none());
    if let Some(inner) = expand(encoded, &outer) {
        offered_shares(&inner);
        assert!(
            inner.message().is_none_or(|message| message.len() <= 4 + body.len() + encoded.len())
        );
    }
}

pub(crate) fn register_metrics() {
    LazyLock::force(&RESULTS);
}

static RESULTS: LazyLock<[IntCounter; 3]> = LazyLock::new(|| {
    let family = counters("oblique_ech_hellos_total", "Hellos that offered ECH.", &["result"]);
    ["accepted", "unopened", "malformed"].map(|result| family.with_label_values(&[result]))
});

const ECH: u16 = 0xfe0d;
const OUTER_EXTENSIONS: u16 = 0xfd00;
const SUPPORTED_VERSIONS: u16 = 43;
const KEY_SHARE: u16 = 51;
const ALERT: u8 = 21;
const FATAL: u8 = 2;
const OUTER: u8 = 0;
const INNER: u8 = 1;
/// X25519.
const KEM: [u8; 2] = [0, 0x20];
/// Each with HKDF-SHA256.
const AES: [u8; 4] = [0, 1, 0, 1];
const CHACHA: [u8; 4] = [0, 1, 0, 3];
/// Clients pad names to this length.
const PADDED_NAME: u8 = 64;
const RECORD_HEADER: usize = 5;
/// Places in a ServerHello's record.
const RANDOM: std::ops::Range<usize> = 11..43;
const CONFIRMATION: std::ops::Range<usize> = 35..43;
