//! The plaintext of a message: DNS, then zeros up to an RFC 8467 block.

use oblique_wire::{QUERY_BLOCK, REPLY_BLOCK};

use crate::Error;
use crate::framing::{MAX_FIELD_LEN, Reader, TAG_LEN, put_field, put_len};

/// Returns the length of a query with its padding, when `enc_len` bytes of key share go before it.
pub(crate) fn padded_query_len(len: usize, enc_len: usize) -> Result<usize, Error> {
    if len <= MAX_RELAYED_QUERY_LEN {
        return round_up(len, QUERY_BLOCK, MAX_RELAYED_QUERY_LEN);
    }
    round_up(len, QUERY_BLOCK, MAX_ANSWER_LEN - enc_len)
}

pub(crate) fn padded_answer_len(len: usize) -> Result<usize, Error> {
    round_up(len, REPLY_BLOCK, MAX_ANSWER_LEN)
}

fn round_up(len: usize, block: usize, max: usize) -> Result<usize, Error> {
    if len == 0 {
        return Err(Error::Empty);
    }
    if len > max {
        return Err(Error::TooLong { len, max });
    }
    Ok(len.next_multiple_of(block).min(max))
}

pub(crate) fn put_plaintext(out: &mut Vec<u8>, dns: &[u8], padded_len: usize) {
    let zeros = padded_len - dns.len();
    put_field(out, dns);
    put_len(out, zeros);
    out.resize(out.len() + zeros, 0);
}

/// Returns the DNS message in a plaintext, whose padding must be all zeros.
pub(crate) fn dns_of(plaintext: &[u8]) -> Result<&[u8], Error> {
    let mut reader = Reader::new(plaintext, "plaintext");
    let dns = reader.field()?;
    let padding = reader.last_field()?;
    // Every byte is read, so that the time taken does not tell where the padding is wrong.
    if padding.iter().fold(0, |seen, byte| seen | byte) != 0 {
        return Err(Error::Padding);
    }
    if dns.is_empty() {
        return Err(Error::Empty);
    }
    Ok(dns)
}

/// The longest DNS answer that can be sealed.
pub const MAX_ANSWER_LEN: usize = MAX_FIELD_LEN - TAG_LEN - LENGTHS_LEN;
/// The two length prefixes of a plaintext.
pub(crate) const LENGTHS_LEN: usize = 4;
/// Sealed with X25519 this is 511 bytes; deployed relays and targets refuse 512.
const MAX_RELAYED_QUERY_LEN: usize = 422;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn bad_plaintexts_are_told_apart() {
        assert_eq!(dns_of(&[0, 1, 7, 0, 2, 0, 0]), Ok(&[7][..]));
        assert_eq!(dns_of(&[0, 1, 7, 0, 2, 0, 1]), Err(Error::Padding));
        assert_eq!(dns_of(&[0, 0, 0, 0]), Err(Error::Empty));
        assert_eq!(dns_of(&[0, 1, 7, 0, 0, 0]), Err(Error::Malformed("plaintext")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9230), cases: 4096, ..Default::default() })]

        #[test]
        fn an_accepted_plaintext_is_canonical(bytes in prop::collection::vec(prop_oneof![3 => Just(0u8), 1 => 1u8..4], 0..9)) {
            if let Ok(dns) = dns_of(&bytes) {
                let mut again = Vec::new();
                put_plaintext(&mut again, dns, bytes.len() - LENGTHS_LEN);
                prop_assert_eq!(again, bytes);
            }
        }
    }
}
