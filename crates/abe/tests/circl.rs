//! Against CIRCL: its vectors (`$OBLIQUE_ABE_VECTORS`, or the shared ones) and its code.

mod formulas;

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use oblique_abe::{
    AttributeKey, Error, MasterKey, Policy, PublicKey, policy_of, setup, system_random,
};
use oblique_testkit::{Site, peers, shared};
use proptest::test_runner::TestRunner;
use serde_json::Value;
use shake::Shake256;
use shake::digest::{ExtendableOutput, Update, XofReader};

fn seeded_stream(seed: &Value) -> impl FnMut(&mut [u8]) -> Result<(), Error> + use<> {
    let mut stream = Shake256::default().chain(seed.as_str().unwrap()).finalize_xof();
    move |bytes| {
        stream.read(bytes);
        Ok(())
    }
}

#[test]
fn vectors_are_reproduced_byte_for_byte() {
    let path = std::env::var_os("OBLIQUE_ABE_VECTORS")
        .map_or_else(|| shared("vectors/abe.json"), Into::into);
    let file: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let bytes = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap();
    let list = |name: &str| file[name].as_array().cloned().unwrap_or_default();

    let (public, master) = setup(&mut seeded_stream(&file["setup_rng_seed"])).unwrap();
    assert!(
        public.to_bytes() == bytes(&file["public_key"])
            && *master.to_bytes() == bytes(&file["master_key"]),
        "set-up"
    );
    let (public, master) = (
        PublicKey::from_bytes(&public.to_bytes()).unwrap(),
        MasterKey::from_bytes(&master.to_bytes()).unwrap(),
    );
    let mut keys = Vec::new();
    for key in list("keys") {
        let attributes = serde_json::from_value::<Option<_>>(key["attributes"].clone())
            .unwrap()
            .unwrap_or_default();
        let issued = master.issue(&attributes, &mut seeded_stream(&key["rng_seed"])).unwrap();
        assert!(*issued.to_bytes() == bytes(&key["key"]), "key {}", key["name"]);
        keys.push((
            key["name"].as_str().unwrap().to_owned(),
            attributes,
            AttributeKey::from_bytes(&bytes(&key["key"])).unwrap(),
        ));
    }
    for case in list("cases") {
        let (policy, plaintext): (Policy, _) =
            (case["policy"].as_str().unwrap().parse().unwrap(), bytes(&case["plaintext"]));
        let ciphertext =
            public.encrypt(&policy, &plaintext, &mut seeded_stream(&case["rng_seed"])).unwrap();
        assert!(ciphertext == bytes(&case["ciphertext"]), "ciphertext for {policy}");
        assert_eq!(policy_of(&ciphertext).unwrap().to_string(), case["printed"]);
        for (name, attributes, key) in &keys {
            let should = case["decrypts"][name].as_bool().unwrap();
            assert_eq!(
                key.decrypt(&ciphertext).ok().as_deref(),
                should.then_some(&plaintext),
                "{name} on {policy}"
            );
            assert_eq!(policy.holds_for(attributes), should);
            assert!(
                key.decrypt(&bytes(&case["ciphertext_legacy"])).is_err(),
                "the old format is unsound"
            );
        }
    }
    for case in list("syntax") {
        let printed =
            case["input"].as_str().unwrap().parse::<Policy>().ok().map(|policy| policy.to_string());
        assert_eq!(
            printed.as_deref(),
            case["circl_printed"].as_str().filter(|_| case["must_reject"] == false),
            "{}",
            case["input"]
        );
    }
    assert!(!keys.is_empty() && !list("cases").is_empty());
    println!(
        "{} keys, {} ciphertexts and {} syntax cases match",
        keys.len(),
        list("cases").len(),
        list("syntax").len()
    );
}

#[test]
fn each_opens_the_others_ciphertexts_on_random_policies() {
    let (site, oracle) = (Site::default(), peers::abe_oracle());
    let (public, master) = setup(&mut system_random).unwrap();
    site.write("public", public.to_bytes());
    site.write("master", master.to_bytes());
    let circl = |arguments: [&str; 3]| {
        let input = std::fs::File::open(site.write("message", "secret")).unwrap();
        let done = Command::new(&oracle)
            .args(arguments)
            .current_dir(site.folder())
            .stdin(input)
            .output()
            .unwrap();
        assert!(matches!(done.status.code(), Some(0 | 1)), "{done:?}");
        done.status.success().then_some(done.stdout)
    };
    let cases = (formulas::formula(), formulas::attributes());
    let outcome = TestRunner::new(formulas::seeded(60)).run(&cases, |(formula, attributes)| {
        let expected = (formula.truth(&attributes) == Some(true)).then(|| b"secret".to_vec());
        site.write("key", master.issue(&attributes, &mut system_random).unwrap().to_bytes());
        site.write(
            "ours",
            public
                .encrypt(&formula.text().parse().unwrap(), b"secret", &mut system_random)
                .unwrap(),
        );
        assert_eq!(circl(["decrypt", "key", "ours"]), expected);

        let key =
            circl(["keygen", "master", &serde_json::to_string(&attributes).unwrap()]).unwrap();
        let theirs = circl(["encrypt", "public", &formula.text()]).unwrap();
        assert_eq!(
            AttributeKey::from_bytes(&key)
                .unwrap()
                .decrypt(&theirs)
                .ok()
                .map(|opened| opened.to_vec()),
            expected
        );
        Ok(())
    });
    outcome.unwrap();
}
