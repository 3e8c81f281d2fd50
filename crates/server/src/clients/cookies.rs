//! DNS cookies (RFC 7873 and 9018), with which a client shows over UDP that it is at its address.

use std::hash::Hasher;
use std::net::IpAddr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use siphasher::sip::SipHasher24;
use siphasher::sip128;
use zeroize::Zeroizing;

/// Makes and checks server cookies. The secret is this process's own. A client that brings another
/// server's cookie is treated like one that has none, and is given ours.
pub(crate) struct Cookies {
    secret: Zeroizing<[u8; 16]>,
}

impl Cookies {
    pub(crate) fn new() -> Self {
        Self { secret: Zeroizing::new(rand::random()) }
    }

    /// Takes the value of a query's option, and returns the reply's, and whether the query's was
    /// made here for that client within the last hour.
    pub(crate) fn renew(&self, sent: &[u8], client: IpAddr, now: u32) -> Option<(Cookie, bool)> {
        let own = *sent.first_chunk()?;
        let made_at =
            sent.get(12..16).and_then(|time| time.try_into().ok()).map(u32::from_be_bytes);
        let is_valid = made_at.is_some_and(|made_at| {
            (-MAX_SECONDS_AHEAD..=MAX_AGE_SECONDS)
                .contains(&now.wrapping_sub(made_at).cast_signed())
                && verify_slices_are_equal(sent, &self.cookie(own, client, made_at)).is_ok()
        });
        Some((self.cookie(own, client, now), is_valid))
    }

    /// Each day has a key of its own, since RFC 7873 lets none be used for long.
    fn cookie(&self, own: [u8; 8], client: IpAddr, time: u32) -> Cookie {
        let day = (time / 86_400).to_be_bytes();
        let key = sip128::SipHasher24::new_with_key(&self.secret).hash(&day).as_bytes();
        cookie(&Zeroizing::new(key), own, client, time)
    }
}

/// The client's cookie, and then ours: a version, three reserved bytes, the time and a hash.
type Cookie = [u8; 24];

fn cookie(key: &[u8; 16], own: [u8; 8], client: IpAddr, time: u32) -> Cookie {
    let mut cookie = [0; 24];
    cookie[..8].copy_from_slice(&own);
    cookie[8] = VERSION;
    cookie[12..16].copy_from_slice(&time.to_be_bytes());
    let mut hasher = SipHasher24::new_with_key(key);
    hasher.write(&cookie[..16]);
    match client {
        IpAddr::V4(address) => hasher.write(&address.octets()),
        IpAddr::V6(address) => hasher.write(&address.octets()),
    }
    cookie[16..].copy_from_slice(&hasher.finish().to_le_bytes());
    cookie
}

const VERSION: u8 = 1;
const MAX_AGE_SECONDS: i32 = 3600;
const MAX_SECONDS_AHEAD: i32 = 300;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_that_of_rfc_9018_appendix_a_1() {
        let key = 0xe5e9_73e5_a6b2_a43f_48e7_dc84_9e37_bfcf_u128.to_be_bytes();
        let own = 0x2464_c4ab_cf10_c957_u64.to_be_bytes();
        let cookie = cookie(&key, own, [198, 51, 100, 100].into(), 1_559_731_985);
        assert_eq!(cookie[8..], 0x0100_0000_5cf7_9f11_1f81_30c3_eee2_9480_u128.to_be_bytes());
    }

    #[test]
    fn a_cookie_proves_only_its_own_address_and_only_for_an_hour() {
        let (cookies, client, midnight) = (Cookies::new(), [192, 0, 2, 1].into(), 20_000 * 86_400);
        let (cookie, is_valid) = cookies.renew(&[7; 8], client, midnight - 1).unwrap();
        let proves =
            |cookies: &Cookies, client, now| cookies.renew(&cookie, client, now).unwrap().1;
        assert!(!is_valid && !proves(&Cookies::new(), client, midnight));
        assert!(!proves(&cookies, [192, 0, 2, 2].into(), midnight));
        let times = [midnight - 302, midnight - 301, midnight + 3599, midnight + 3600];
        assert_eq!(times.map(|now| proves(&cookies, client, now)), [false, true, true, false]);
    }
}
