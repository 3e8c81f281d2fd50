//! The authority, a folder store and vaults together.

use oblique_abe::AttributeKey;
use proptest::prelude::*;

use super::*;
use crate::records::{Holdings, Purpose};
use crate::service_key::Step;
use crate::vault::{MachineFile, Reply, Request, Vault};
use crate::view::Refusal;

/// `de` and `at` hold keys `odoh` and `tls`; `fr` does not.
async fn fleet(folder: &Path) -> Authority {
    let store = Location { folder: Some(folder.join("store")), ..Location::default() };
    let mut authority = Authority::create(&folder.join("authority"), store, 2).await.unwrap();
    let applicants = ["de", "at", "fr"].map(|country| {
        Applicant::new(country, [("country", country), ("region", "EU")].into_iter()).unwrap()
    });
    authority.enrol(&applicants, folder, false).unwrap();
    for (key, kind) in [("odoh", Kind::Odoh), ("tls", Kind::EcdsaP256)] {
        let policy = authority.checked_policy("region: EU and not country: FR", false).unwrap();
        authority
            .add_key(
                key,
                kind.purpose(),
                &kind.generate().unwrap(),
                Terms { policy, remote_signing: true, rotation: None },
            )
            .unwrap();
    }
    authority.commit().await.unwrap();
    authority
}

fn machine(folder: &Path, name: &str) -> MachineFile {
    MachineFile::read(&folder.join(format!("{name}.machine.json"))).unwrap()
}

fn holdings(folder: &Path, name: &str, records: &Records) -> Holdings {
    let Ok(Reply::Holdings(holdings)) =
        Vault::new(machine(folder, name)).call(Request::Load(records.clone()))
    else {
        panic!()
    };
    holdings
}

#[tokio::test]
async fn a_removed_or_moved_machine_opens_nothing_current_with_all_it_ever_had() {
    for is_moved in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let (mut authority, at) = (fleet(folder.path()).await, machine(folder.path(), "at"));
        let before = authority.store.read().await.unwrap();
        let mut view = at.passport.view();
        view.update(&before);
        let old_key = AttributeKey::from_bytes(
            &at.wrapping_seed.open(&view.issued[&1].wrapped, "attributes.at.1").unwrap(),
        )
        .unwrap();
        let old_policy_key = Blob::from(
            old_key
                .decrypt(&view.manifest.policies.values().next().unwrap().ciphertexts[&1])
                .unwrap(),
        );

        let moved = Applicant::new("at", [("country", "US")].into_iter()).unwrap();
        let replaced = if is_moved {
            authority.enrol(&[moved], folder.path(), true).unwrap().replaced_keys
        } else {
            authority.remove("at").unwrap()
        };
        authority.commit().await.unwrap();
        let after = authority.store.read().await.unwrap();
        view.update(&after);
        assert_eq!(replaced, ["odoh", "tls"]);
        assert!(
            view.manifest
                .policies
                .values()
                .flat_map(|policy| policy.ciphertexts.values())
                .all(|wrap| old_key.decrypt(wrap).is_err())
        );
        assert!(view.keys.values().all(|record| {
            record.versions.iter().all(|version| record.open(version, &old_policy_key).is_err())
        }));
        assert!(
            holdings(
                folder.path(),
                "at",
                &before.clone().into_iter().chain(after.clone()).collect()
            )
            .keys
            .is_empty()
        );

        let (old, new) =
            (holdings(folder.path(), "de", &before), holdings(folder.path(), "de", &after));
        assert!(
            new.generation == 2
                && !new.has("odoh", &old.keys["odoh"][0])
                && new.keys["tls"][1] == old.keys["tls"][0]
        );
    }
}

#[tokio::test]
async fn each_change_touches_only_what_it_must() {
    let folder = tempfile::tempdir().unwrap();
    let mut authority = fleet(folder.path()).await;
    let wraps =
        |authority: &Authority| serde_json::to_string(&authority.manifest().policies).unwrap();
    let (first, first_wraps) = (authority.store.read().await.unwrap(), wraps(&authority));
    let held = holdings(folder.path(), "de", &first).keys;
    assert!(held.len() == 2 && holdings(folder.path(), "fr", &first).keys.is_empty());

    authority
        .enrol(
            &[Applicant::new("it", [("country", "IT"), ("region", "EU")].into_iter()).unwrap()],
            folder.path(),
            false,
        )
        .unwrap();
    authority.commit().await.unwrap();
    assert_eq!(wraps(&authority), first_wraps);
    for generation in [2, 3] {
        authority.rotate_generation().unwrap();
        authority.commit().await.unwrap();
        let records = authority.store.read().await.unwrap();
        assert!(
            first
                .iter()
                .filter(|(name, _)| name.starts_with("key."))
                .all(|(name, text)| records[name] == *text)
        );
        assert_eq!(
            holdings(folder.path(), "it", &records),
            Holdings { generation, keys: held.clone() }
        );
        let without_latest = records
            .into_iter()
            .filter(|(name, _)| *name != IssuedKey::name("it", generation))
            .collect();
        assert_eq!(
            holdings(folder.path(), "it", &without_latest),
            Holdings { generation: generation - 1, keys: held.clone() }
        );
    }
    for (policy, is_narrower) in [("region: EU", false), ("country: FR", true)] {
        assert_eq!(authority.set_policy("odoh", policy.into()).unwrap(), is_narrower);
        authority.commit().await.unwrap();
        assert_eq!(
            holdings(folder.path(), "fr", &authority.store.read().await.unwrap()).keys["odoh"]
                != held["odoh"],
            is_narrower
        );
    }
}

#[tokio::test]
async fn a_change_cut_short_after_any_write_leaves_working_keys_and_resumes() {
    let folder = tempfile::tempdir().unwrap();
    let mut authority = fleet(folder.path()).await;
    let before = authority.store.read().await.unwrap();
    authority.remove("at").unwrap();
    authority.state.manifest.serial += 1;
    let unpublished = files::secret_json(&authority.state).unwrap();
    authority.publish().await.unwrap();
    let after = authority.store.read().await.unwrap();
    let (path, expected) = (authority.path.clone(), holdings(folder.path(), "de", &after));
    drop(authority);

    // Their names sort in the order in which they are written.
    let writes: Vec<_> =
        after.iter().filter(|(name, text)| before.get(*name) != Some(text)).collect();
    assert_eq!(writes.last().unwrap().0, Manifest::NAME);
    for done in 0..=writes.len() {
        let partial: Records = before
            .iter()
            .chain(writes[..done].iter().copied())
            .map(|(name, text)| (name.clone(), text.clone()))
            .collect();
        assert_eq!(holdings(folder.path(), "de", &partial).keys.len(), 2);
        let store = folder.path().join("store");
        std::fs::remove_dir_all(&store).and_then(|()| std::fs::create_dir(&store)).unwrap();
        partial.iter().for_each(|(name, text)| {
            std::fs::write(store.join(format!("{name}.json")), text).unwrap()
        });
        std::fs::write(&path, &unpublished).unwrap();

        let mut resumed = Authority::open(path.parent().unwrap()).await.unwrap();
        resumed.publish().await.unwrap();
        let records = resumed.store.read().await.unwrap();
        assert!(records.keys().eq(after.keys()));
        assert_eq!(holdings(folder.path(), "de", &records), expected);
    }
}

#[tokio::test]
async fn only_holders_write_odoh_keys_and_nobody_goes_back() {
    let folder = tempfile::tempdir().unwrap();
    let authority = fleet(folder.path()).await;
    let records = authority.store.read().await.unwrap();
    let mut view = machine(folder.path(), "fr").passport.view();
    assert_eq!(view.update(&records), []);
    for (writer, key) in [("fr", "odoh"), ("de", "tls")] {
        let (name, mut record) = (view.manifest.keys[key].record_name(key), view.keys[key].clone());
        record.serial += 1;
        let forged = Signed::write(
            &name,
            &record,
            Some(writer),
            &machine(folder.path(), writer).signing_seed,
        )
        .unwrap();
        assert_eq!(view.update(&[(name.clone(), forged)].into()), [(name, Refusal::Forged)]);
    }
    let (de, name) =
        (Vault::new(machine(folder.path(), "de")), view.manifest.keys["odoh"].record_name("odoh"));
    de.call(Request::Load(records.clone())).unwrap();
    let Ok(Reply::Record(rotated)) =
        de.call(Request::Rotate { key: "odoh".into(), step: Step::Add })
    else {
        panic!()
    };
    assert_eq!(view.update(&[(name.clone(), rotated)].into()), []);
    assert_eq!(view.update(&records), [(name, Refusal::RolledBack)]);
    assert!(view.keys["odoh"].versions.len() == 2 && view.keys["tls"].purpose == Purpose::Tls);

    let manifest = &records[Manifest::NAME];
    proptest!(crate::seeded(), |(at in 0..manifest.len(), replacement in "[a-zA-Z0-9\"{}\\\\]")| {
        let mut damaged = manifest.clone();
        damaged.replace_range(at..=at, &replacement);
        let mut fresh = machine(folder.path(), "fr").passport.view();
        fresh.update(&[(Manifest::NAME.to_owned(), damaged)].into());
        prop_assert!(fresh.is_empty() || serde_json::to_string(&fresh.manifest).unwrap() == serde_json::to_string(&view.manifest).unwrap());
    });
}
