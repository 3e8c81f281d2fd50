//! The public test vectors of odoh-go, read from `$OBLIQUE_SHARED/vectors` (default `../shared`).

use std::path::{Path, PathBuf};

use oblique_odoh::{AnswerOpener, PrivateKey, Protocol, PublicKey, Suite};
use serde_json::Value;

#[test]
fn public_vectors_open() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let shared = std::env::var_os("OBLIQUE_SHARED").map_or("../shared".into(), PathBuf::from);
    let path = project.join(shared).join("vectors/odoh.json");
    let text = std::fs::read(&path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    let file: Value = serde_json::from_slice(&text).unwrap();
    let bytes = |value: &Value| hex::decode(value.as_str().unwrap()).unwrap();

    let mut opened = 0;
    for vector in file["vectors"].as_array().unwrap() {
        let key = PrivateKey::derive(
            Protocol::Odoh,
            Suite::MANDATORY,
            &bytes(&vector["public_key_seed"]),
        )
        .unwrap();
        let keys = vec![key.public().clone()];
        let list = bytes(&vector["odohconfigs"]);
        assert_eq!(PublicKey::encode_list(&keys), list);
        assert_eq!(PublicKey::parse_list(&list), Ok(keys));

        for transaction in vector["transactions"].as_array().unwrap() {
            let sealed = bytes(&transaction["obliviousQuery"]);
            assert_eq!(Protocol::Odoh.key_id_of(&sealed).unwrap(), bytes(&vector["key_id"]));
            let sealer = key.open(&sealed).unwrap();
            let query = sealer.query().unwrap().to_vec();
            assert_eq!(query, bytes(&transaction["query"]));
            let answer = AnswerOpener::from(sealer).open(&bytes(&transaction["obliviousResponse"]));
            assert_eq!(answer, Ok(bytes(&transaction["response"])));
            opened += 1;
        }
    }
    assert_eq!(opened, 8);
}
