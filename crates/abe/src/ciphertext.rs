//! The Boneh-Katz transform: a seed gives a one-time identity and a MAC key, and travels inside.

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::curve::Gt;
use crate::hash::{digest, stream};
use crate::kem::Terms;
use crate::wire::{Entry, Reader, put_field, put_long_field};
use crate::{AttributeKey, Error, Policy, PublicKey, Random};

impl PublicKey {
    /// Encrypts `message` for the keys whose attributes satisfy `policy`.
    pub fn encrypt(
        &self,
        policy: &Policy,
        message: &[u8],
        random: Random<'_>,
    ) -> Result<Vec<u8>, Error> {
        let mut envelope = Zeroizing::new([&[0; SEED_LEN], message].concat());
        random(&mut envelope[..SEED_LEN])?;
        let [identity, mac_key] = derive(&envelope[..SEED_LEN]);
        let terms = Terms::new(policy, &*identity);
        let (capsule, secret) = terms.encapsulate(self, random)?;
        mask(&mut envelope, &secret);

        let mut body = Vec::new();
        put_long_field(&mut body, &terms.write_header(&capsule)?)?;
        put_long_field(&mut body, &envelope)?;
        let mut out = MARKER.to_vec();
        put_field(&mut out, &*identity)?;
        put_long_field(&mut out, &body)?;
        put_field(&mut out, &*digest(&*mac_key, &[&body]))?;
        Ok(out)
    }
}

impl AttributeKey {
    /// The message, if this key satisfies the policy and no byte has changed.
    pub fn decrypt(&self, ciphertext: &[u8]) -> Result<Zeroizing<Vec<u8>>, Error> {
        let parts = Parts::split(ciphertext)?;
        let terms = Terms::new(&parts.policy, parts.identity);
        let chosen = terms.choose(self)?;
        let secret = terms.decapsulate(self, &terms.read_capsule(parts.points)?, &chosen)?;
        let mut envelope = Zeroizing::new(parts.envelope.to_vec());
        mask(&mut envelope, &secret);
        let [identity, mac_key] = derive(&envelope[..SEED_LEN]);
        let is_intact =
            identity.ct_eq(parts.identity) & digest(&*mac_key, &[parts.body]).ct_eq(parts.tag);
        bool::from(is_intact)
            .then(|| Zeroizing::new(envelope[SEED_LEN..].to_vec()))
            .ok_or(Error::Decryption)
    }
}

/// The policy that a ciphertext claims. Only decrypting shows that the claim is true.
pub fn policy_of(ciphertext: &[u8]) -> Result<Policy, Error> {
    Parts::split(ciphertext).map(|parts| parts.policy)
}

struct Parts<'a> {
    identity: &'a [u8],
    body: &'a [u8],
    tag: &'a [u8],
    policy: Policy,
    points: Reader<'a>,
    envelope: &'a [u8],
}

impl<'a> Parts<'a> {
    fn split(ciphertext: &'a [u8]) -> Result<Self, Error> {
        let mut outer = Reader(
            ciphertext
                .strip_prefix(MARKER)
                .ok_or(Error::Malformed("it is not in the current format"))?,
        );
        let (identity, body, tag) = (outer.field()?, outer.long_field()?, outer.field()?);
        let mut inner = Reader(body);
        let (mut points, envelope) = (Reader(inner.long_field()?), inner.long_field()?);
        outer.end().and(inner.end())?;
        if identity.len() != 32 || tag.len() != 32 || envelope.len() < SEED_LEN {
            return Err(Error::Malformed("a field has the wrong length"));
        }
        Ok(Self {
            identity,
            body,
            tag,
            policy: Policy::from_bytes(points.field()?)?,
            points,
            envelope,
        })
    }
}

fn derive(seed: &[u8]) -> [Zeroizing<[u8; 32]>; 2] {
    ["id computation hash", "key computation hash"]
        .map(|purpose| digest(&[], &[purpose.as_bytes(), seed]))
}

fn mask(envelope: &mut [u8], secret: &Gt) {
    let mut bytes = Zeroizing::new(Vec::with_capacity(Gt::LEN));
    secret.write(&mut bytes);
    envelope
        .iter_mut()
        .zip(stream(&*digest(&[], &[&bytes]), &[]))
        .for_each(|(byte, mask)| *byte ^= mask);
}

const MARKER: &[u8] = b"v1.3.8";
const SEED_LEN: usize = 72;
