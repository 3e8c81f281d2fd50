//! The scheme through its public interface.

mod formulas;

use std::sync::LazyLock;

use formulas::{attributes, formula, seeded};
use oblique_abe::{
    AttributeKey, Error, MasterKey, Policy, PublicKey, policy_of, setup, system_random,
};
use proptest::prelude::*;

static AUTHORITY: LazyLock<(PublicKey, MasterKey)> =
    LazyLock::new(|| setup(&mut system_random).unwrap());

fn sample() -> (AttributeKey, Vec<u8>) {
    let key = AUTHORITY.1.issue(&[("a".into(), "1".into())].into(), &mut system_random).unwrap();
    (
        key,
        AUTHORITY
            .0
            .encrypt(&"not a:2 or b:1".parse().unwrap(), b"secret", &mut system_random)
            .unwrap(),
    )
}

#[test]
fn any_changed_missing_or_added_byte_is_refused() {
    let (key, ciphertext) = sample();
    assert_eq!(*key.decrypt(&ciphertext).unwrap(), b"secret");
    for at in 0..ciphertext.len() {
        let mut changed = ciphertext.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(
            key.decrypt(&changed).is_err() && key.decrypt(&ciphertext[..at]).is_err(),
            "byte {at}"
        );
    }
    assert!(key.decrypt(&[&ciphertext[..], &[0]].concat()).is_err());
}

#[test]
fn hostile_sizes_and_nesting_are_refused() {
    let nested = |depth| format!("{}a:1{}", "(".repeat(depth), ")".repeat(depth)).parse::<Policy>();
    assert!(nested(63).is_ok());
    assert!(matches!(
        (nested(64), nested(1_000_000)),
        (Err(Error::Syntax { column: 64, .. }), Err(_))
    ));
    assert!(format!("{}a:1", "not ".repeat(100_000)).parse::<Policy>().is_err());
    assert_eq!(format!("{}a:1", "a:1 or ".repeat(100_000)).parse::<Policy>(), Err(Error::TooLarge));
    assert_eq!(format!("a:{}", "x".repeat(70_000)).parse::<Policy>(), Err(Error::TooLarge));
    let long: Policy = format!("{}a:1", "a:1 and ".repeat(1200)).parse().unwrap();
    assert!(long.holds_for(&[("a".into(), "1".into())].into()) && long.to_string().len() > 10_000);

    let (key, mut ciphertext) = sample();
    ciphertext[40..44].fill(0xff);
    assert_eq!(key.decrypt(&ciphertext), Err(Error::Malformed("it is cut short")));
    let reserved = [("internal-boneh-katz-transform-attribute".into(), "1".into())].into();
    assert_eq!(AUTHORITY.1.issue(&reserved, &mut system_random).err(), Some(Error::ReservedLabel));
}

#[test]
fn the_whole_text_must_be_a_policy() {
    for (text, column) in [
        ("(a:1) AND (b:2)", 7),
        ("(a:1) not b:2", 7),
        ("a:1) and b:2", 4),
        ("a:us-east", 5),
        ("é", 1),
        ("", 1),
    ] {
        assert!(
            matches!(text.parse::<Policy>(), Err(Error::Syntax { column: found, .. }) if found == column),
            "{text}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn decryption_succeeds_exactly_when_the_policy_holds(formula in formula(), attributes in attributes(), message: Vec<u8>) {
        let policy: Policy = formula.text().parse().unwrap();
        let holds = formula.truth(&attributes) == Some(true);
        let key = AUTHORITY.1.issue(&attributes, &mut system_random).unwrap();
        let ciphertext = AUTHORITY.0.encrypt(&policy, &message, &mut system_random).unwrap();
        let opened = AttributeKey::from_bytes(&key.to_bytes()).unwrap().decrypt(&ciphertext).map(|opened| opened.to_vec());
        prop_assert_eq!(opened, if holds { Ok(message) } else { Err(Error::NotSatisfied) });
        prop_assert_eq!(policy_of(&ciphertext).unwrap().holds_for(&attributes), holds);
        prop_assert_eq!(policy.to_string().parse(), Ok(policy));
    }

    #[test]
    fn a_damaged_key_is_refused_or_read_as_written(at: prop::sample::Index, flip in 1u8..) {
        let damage = |bytes: &[u8]| {
            let mut bytes = bytes.to_vec();
            *at.get_mut(&mut bytes) ^= flip;
            bytes
        };
        prop_assert!(PublicKey::from_bytes(&damage(&AUTHORITY.0.to_bytes())).is_err());
        let (master, key) = (damage(&AUTHORITY.1.to_bytes()), damage(&sample().0.to_bytes()));
        prop_assert!(MasterKey::from_bytes(&master).map_or(true, |read| *read.to_bytes() == master));
        prop_assert!(AttributeKey::from_bytes(&key).map_or(true, |read| *read.to_bytes() == key));
    }
}
