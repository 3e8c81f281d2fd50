//! The authority, a folder store and vaults together, with the store and former holders as enemies.

mod changes;
mod former_holders;
mod hostile_store;
mod recovery;

use std::path::PathBuf;

use oblique_credentials::{KeyNames, Rotation, StoreSettings};
use tempfile::TempDir;

use super::{Access, Applicant, Authority, EnrolOptions, Terms};
use crate::key_kind::Kind;
use crate::records::{Holdings, Records, Registration, Schedule, Usage, View};
use crate::vault::{Heartbeat, MachineFile, Request, Vault};

const POLICY: &str = "region: EU and not country: FR";

/// A fleet in which `de` and `at` hold the keys `odoh`, `tls` and `tickets`, and `fr` does not.
struct TestFleet {
    folder: TempDir,
    authority: Authority,
}

impl TestFleet {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = StoreSettings::Folder(folder.path().join("store"));
        let authority = Authority::create(&folder.path().join("authority"), store, 2, None).await;
        let mut fleet = Self { authority: authority.unwrap(), folder };
        for country in ["de", "at", "fr"] {
            fleet.enrol(country, country);
        }
        for (key, kind) in
            [("odoh", Kind::Odoh), ("tls", Kind::EcdsaP256), ("tickets", Kind::Tickets)]
        {
            fleet.add_key(key, kind);
        }
        fleet.commit().await;
        fleet
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Enrols a machine in the EU, or moves it to that country.
    fn enrol(&mut self, name: &str, country: &str) {
        let applicant = Applicant::new(name, [("country", country), ("region", "EU")]).unwrap();
        let readmit = &[name.to_owned()];
        let options = EnrolOptions { folder: self.folder.path(), may_change: true, readmit };
        self.authority.enrol(&[applicant], options).unwrap();
    }

    fn add_key(&mut self, key: &str, kind: Kind) {
        let schedule = |rotation: Rotation| Schedule::new(rotation, Schedule::DEFAULT_DEADLINE);
        let terms = Terms {
            policy: self.authority.checked_policy(POLICY, false).unwrap(),
            remote_signing: true,
            rotation: kind.purpose().default_rotation().map(schedule),
        };
        self.authority.add_key(key, kind.purpose(), &kind.generate().unwrap(), terms).unwrap();
    }

    /// Commits, and returns what the store then holds.
    async fn commit(&mut self) -> Records {
        self.authority.commit().await.unwrap();
        self.stored().await
    }

    async fn stored(&mut self) -> Records {
        self.authority.read_store().await.unwrap();
        self.authority.stored.clone()
    }

    /// Makes the store hold these records and no others.
    fn overwrite_store(&self, records: &Records) {
        let store = self.path("store");
        std::fs::remove_dir_all(&store).unwrap();
        std::fs::create_dir(&store).unwrap();
        for (name, text) in records {
            std::fs::write(store.join(format!("{name}.json")), text).unwrap();
        }
    }

    fn back_up(&self) -> Vec<u8> {
        std::fs::read(self.path("authority/authority.json")).unwrap()
    }

    async fn restore(&mut self, backup: &[u8]) {
        std::fs::write(self.path("authority/authority.json"), backup).unwrap();
        self.authority = Authority::open(&self.path("authority"), None, Access::Read).unwrap();
        self.authority.read_store().await.unwrap();
    }

    fn machine(&self, name: &str) -> MachineFile {
        MachineFile::read(&self.path(&format!("{name}.machine.json"))).unwrap()
    }

    /// Returns what that machine believes once it has seen `records`.
    fn view(&self, name: &str, records: &Records) -> View {
        let mut view = self.machine(name).identity.new_view();
        view.update(records);
        view
    }

    fn vault(&self, name: &str, records: &Records) -> (Vault, Holdings) {
        let vault = Vault::new(self.machine(name));
        let holdings = vault.call(Request::Load(records.clone())).unwrap().into_holdings().unwrap();
        (vault, holdings)
    }

    fn holdings(&self, name: &str, records: &Records) -> Holdings {
        self.vault(name, records).1
    }

    /// Registers a machine as running on the store's present keys, with `tls` as its TLS key.
    async fn register(&mut self, name: &str, tls: &str) {
        let stored = self.stored().await;
        let view = self.view(name, &stored);
        let keys = KeyNames {
            odoh: Some("odoh".into()),
            tls: Some(tls.into()),
            tickets: Some("tickets".into()),
            ..KeyNames::default()
        };
        let tls_versions = vec![view.keys[tls].versions[0].id.clone()];
        let heartbeat = Heartbeat {
            address: Some(([127, 0, 0, 1], 1).into()),
            round_trips_ms: Default::default(),
            usage: Usage { manifest: view.manifest_id, keys, tls_versions },
            last_serial: 0,
        };
        let (vault, _) = self.vault(name, &stored);
        let text = vault.call(Request::Register(heartbeat)).unwrap().into_record().unwrap();
        std::fs::write(self.path(&format!("store/{}.json", Registration::name(name))), text)
            .unwrap();
        self.stored().await;
    }

    fn replaced_keys(&self) -> Vec<&str> {
        self.authority.replaced_keys().collect()
    }

    fn policy_of(&self, key: &str) -> &str {
        &self.authority.manifest().keys[key].policy
    }
}

/// Returns `old` with `new` written over it, as a store that never deletes would have them.
fn merged(old: &Records, new: &Records) -> Records {
    old.clone().into_iter().chain(new.clone()).collect()
}
