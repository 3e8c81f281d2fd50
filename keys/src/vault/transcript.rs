//! The only two things that a TLS key signs, so that holders are no general signing service.

pub(super) fn is_server_handshake(message: &[u8]) -> bool {
    let Some((start, rest)) = message.split_at_checked(64) else { return false };
    match rest.strip_prefix(b"TLS 1.3, server CertificateVerify\0") {
        // RFC 8446, section 4.4.3.
        Some(hash) => start == [b' '; 64] && matches!(hash.len(), 32 | 48),
        // RFC 8422, section 5.4: two randoms, then a named curve and a point on it.
        None => match rest {
            [3, 0, 29, 32, point @ ..] => point.len() == 32,
            [3, 0, 23, 65, 4, point @ ..] => point.len() == 64,
            [3, 0, 24, 97, 4, point @ ..] => point.len() == 96,
            _ => false,
        },
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn nothing_but_the_two_exact_forms_passes(tail in prop::collection::vec(any::<u8>(), 0..70)) {
            let passes = |middle: &[u8]| is_server_handshake(&[&[b' '; 64], middle, &tail].concat());
            prop_assert_eq!(passes(b"TLS 1.3, server CertificateVerify\0"), [32, 48].contains(&tail.len()));
            prop_assert_eq!(passes(&[3, 0, 29, 32]), tail.len() == 32);
            prop_assert!(!passes(b"TLS 1.3, client CertificateVerify\0") && !passes(b""));
        }
    }
}
