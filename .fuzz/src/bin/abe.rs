//! Keys and ciphertexts. Chance would never make a curve point, so the input damages real ones.
#![no_main]

use std::hash::{DefaultHasher, Hasher};
use std::sync::LazyLock;

use oblique_abe::{AttributeKey, MasterKey, PublicKey, policy_of, setup};

static REAL: LazyLock<(AttributeKey, [Vec<u8>; 4])> = LazyLock::new(|| {
    // The same objects every time, so that a finding can be replayed.
    let mut hasher = DefaultHasher::new();
    let mut random = |bytes: &mut [u8]| {
        bytes.fill_with(|| {
            hasher.write_u8(0);
            hasher.finish() as u8
        });
        Ok(())
    };
    let (public, master) = setup(&mut random).unwrap();
    let key = master
        .issue(&[("a".into(), "x".into()), ("b".into(), "y".into())].into(), &mut random)
        .unwrap();
    let ciphertext =
        public.encrypt(&"a: x and not b: z".parse().unwrap(), b"secret", &mut random).unwrap();
    let objects =
        [ciphertext, key.to_bytes().to_vec(), public.to_bytes(), master.to_bytes().to_vec()];
    (key, objects)
});

libfuzzer_sys::fuzz_target!(|input: (u8, u16, Vec<(u16, u8)>)| {
    let ((key, real), (kind, cut, damage)) = (&*REAL, input);
    let mut bytes = real[usize::from(kind % 4)].clone();
    let length = bytes.len();
    damage.iter().for_each(|(at, byte)| bytes[usize::from(*at) % length] = *byte);
    bytes.truncate(cut.into());
    match kind % 4 {
        0 => {
            let _ = policy_of(&bytes).map(|policy| policy.to_string());
            assert!(key.decrypt(&bytes).ok().is_none_or(|plain| *plain == b"secret"));
        }
        1 => assert!(
            AttributeKey::from_bytes(&bytes)
                .and_then(|key| key.decrypt(&real[0]))
                .ok()
                .is_none_or(|plain| *plain == b"secret")
        ),
        2 => drop(PublicKey::from_bytes(&bytes)),
        _ => drop(MasterKey::from_bytes(&bytes)),
    }
});
