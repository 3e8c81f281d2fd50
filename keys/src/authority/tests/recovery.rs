//! An old backup catches up.

use oblique_service::files;

use super::TestFleet;
use crate::authority::{AuthorityError, Risk};
use crate::records::{Manifest, Refusal, StoreCopy};

#[tokio::test]
async fn a_backup_catches_up_with_every_key_and_without_the_removed_machine() {
    let mut fleet = TestFleet::new().await;
    let backup = fleet.back_up();
    fleet.authority.remove(&["at"]).unwrap();
    fleet.enrol("it", "IT");
    let lost_change = fleet.commit().await;

    fleet.restore(&backup).await;
    let refusal = fleet.authority.check_up_to_date();
    assert!(matches!(refusal, Err(AuthorityError::Outdated { own: 1, stored: 2 })));
    assert_eq!(fleet.authority.catch_up(&[]).unwrap(), Some(2));
    assert!(fleet.replaced_keys().is_empty());
    let recovered = fleet.commit().await;

    let mut view = fleet.view("it", &lost_change);
    assert_eq!(view.update(&recovered), []);
    assert_eq!(view.manifest.machines.keys().collect::<Vec<_>>(), ["de", "fr", "it"]);
    assert_eq!(fleet.holdings("it", &recovered).keys, fleet.holdings("it", &lost_change).keys);
    assert_eq!(fleet.holdings("it", &recovered).generation, 3);
    assert!(fleet.holdings("at", &recovered).keys.is_empty());
    assert_eq!(fleet.authority.catch_up(&[]).unwrap(), None);
}

#[tokio::test]
async fn two_histories_merge_with_the_removals_of_both() {
    let mut fleet = TestFleet::new().await;
    let backup = fleet.back_up();
    let common = fleet.stored().await;
    fleet.authority.remove(&["at"]).unwrap();
    let first = fleet.commit().await;
    let copy = StoreCopy { records: fleet.view("de", &first).accepted };
    files::store(&fleet.path("copy.json"), &copy).unwrap();

    fleet.overwrite_store(&common);
    fleet.restore(&backup).await;
    fleet.authority.remove(&["fr"]).unwrap();
    let second = fleet.commit().await;
    fleet.authority.catch_up(&[fleet.path("copy.json")]).unwrap();
    let merged = fleet.commit().await;

    for history in [first, second] {
        let mut view = fleet.view("de", &history);
        assert!(!view.update(&merged).contains(&(Manifest::NAME.into(), Refusal::RolledBack)));
        assert_eq!(view.manifest.machines.keys().collect::<Vec<_>>(), ["de"]);
    }
    assert_eq!(fleet.holdings("de", &merged).keys.len(), 3);
    assert!(fleet.holdings("at", &merged).keys.is_empty());
}

/// The first release put nothing in a manifest from which the authority could recover a policy key.
#[tokio::test]
async fn keys_that_the_backup_cannot_open_are_replaced_and_the_risk_is_named() {
    let mut fleet = TestFleet::new().await;
    let backup = fleet.back_up();
    fleet.authority.remove(&["at"]).unwrap();
    fleet.authority.save_change().unwrap();
    for key in fleet.authority.state.manifest.policies.values_mut() {
        key.recovery = None;
    }
    fleet.authority.publish().await.unwrap();
    fleet.register("de", "tls").await;

    fleet.restore(&backup).await;
    fleet.authority.catch_up(&[]).unwrap();
    assert_eq!(fleet.replaced_keys(), ["odoh", "tickets", "tls"]);
    assert!(matches!(fleet.authority.risks()[..], [Risk::VersionInUse { .. }]));
    let recovered = fleet.commit().await;
    assert_eq!(fleet.holdings("de", &recovered).keys["tls"].len(), 2);
}
