//! Targets in Germany, France and the United States on etcd, of which Germany alone holds the keys.

use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hpke::{Kem, Serializable};
use oblique_testkit::{
    Daemon, Process, Site, assert_has, eventually, free_address, number, output, peers, sleep_ms,
    web,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

const POLICY: &str = "--policy 'region: EU and not country: FR' --force";
const SEED: [u8; 32] = *b"a seed that the test can look up";
const ETCD_FILES: [(&str, &str); 4] =
    [("ca", "ca.pem"), ("certificate", "etcd.pem"), ("key", "etcd.key"), ("credentials", "login")];

struct Fleet {
    site: Site,
    etcd: Option<Process>,
    etcd_address: SocketAddr,
}

impl Fleet {
    fn new(odoh_flags: &str) -> Self {
        let (site, etcd_address) = (Site::default(), free_address());
        let etcd = Some(peers::etcd(&site, etcd_address, true));
        for command in ["user add root:pw", "user grant-role root root", "auth enable"] {
            peers::etcdctl(&site, etcd_address, command);
        }
        ["etcd", "target"].iter().for_each(|name| site.pki.issue(name, |_| {}));
        site.write("login", "root:pw\n");
        site.write("seed", hex::encode(SEED));
        site.write("fleet.toml", "[de]\ncountry = 'DE'\nregion = 'EU'\n[fr]\ncountry = 'FR'\nregion = 'EU'\n[us]\ncountry = 'US'\nregion = 'NA'\n");
        let flags = ETCD_FILES.map(|(flag, file)| format!("--etcd-{flag} {file}")).join(" ");
        site.keys(&format!(
            "init --etcd https://{},https://{etcd_address} {flags}",
            free_address()
        ));
        site.keys("issue --inventory fleet.toml");
        site.keys(&format!("import odoh --file seed {POLICY} {odoh_flags}"));
        site.keys(&format!("import tls --file target.key {POLICY}"));
        Self { site, etcd, etcd_address }
    }

    fn target(&self, machine: &str, settings: &str) -> Daemon {
        let files = ETCD_FILES.map(|(key, file)| format!("keys.etcd-{key} = '{file}'")).join("\n");
        self.site.fleet_target(machine, &format!("tls.certificate = 'target.pem'\nkeys.store =\nkeys.etcd = 'https://{}'\n{files}\n{settings}", self.etcd_address))
    }

    fn all(&self) -> [Daemon; 3] {
        let targets = ["de", "fr", "us"].map(|machine| self.target(machine, ""));
        targets.iter().for_each(|target| self.assert_serves(target));
        targets
    }

    fn ask(&self, flag: &str, target: &Daemon) -> String {
        let (_, answer, error) =
            output(&mut self.site.command(&format!(
                "oblique query www.z.test --ca ca.pem {flag} {}",
                target.url("")
            )));
        answer + &error
    }

    fn assert_serves(&self, target: &Daemon) {
        eventually("DoH", || self.ask("--server", target).contains("192.0.2.1"));
        assert_has!(self.ask("--target", target), "192.0.2.1");
    }

    fn published(&self, target: &Daemon) -> web::Bytes {
        web::send(&self.site.pki.client("h2"), web::get(&target.url("/.well-known/odohconfigs")))
            .into_body()
    }

    fn etcdctl(&self, arguments: &str) -> String {
        peers::etcdctl(&self.site, self.etcd_address, &format!("--user root:pw {arguments}"))
    }

    /// Whether the ODoH key and the TLS key are in `bytes`, in any form that a program keeps them in.
    fn keys_in(&self, bytes: &[u8]) -> [bool; 2] {
        let (odoh, _) =
            hpke::kem::X25519HkdfSha256::derive_keypair(&[&SEED[..], b"x25519-aes128gcm"].concat());
        let scalar = PrivateKeyDer::from_pem_file(self.site.path("target.key"))
            .unwrap()
            .secret_der()[36..68]
            .to_vec();
        let pem = self.site.read("target.key").lines().nth(1).unwrap()[48..].into();
        let odoh_forms = [odoh.to_bytes()[1..31].to_vec(), SEED.into(), hex::encode(SEED).into()];
        let tls_forms = [scalar.iter().rev().copied().collect(), scalar, pem];
        [odoh_forms, tls_forms]
            .map(|forms| forms.iter().any(|form| memchr::memmem::find(bytes, form).is_some()))
    }
}

fn memory_of(process: &Process) -> Vec<u8> {
    let (maps, memory) = (
        std::fs::read_to_string(format!("/proc/{}/smaps", process.pid())).unwrap(),
        std::fs::File::open(format!("/proc/{}/mem", process.pid())).unwrap(),
    );
    let pages = std::fs::File::open(format!("/proc/{}/pagemap", process.pid())).unwrap();
    let mut dump = Vec::new();
    for line in maps.lines().filter(|line| line.contains(" rw")) {
        let [start, end] = [0, 1].map(|index| {
            u64::from_str_radix(line.split([' ', '-']).nth(index).unwrap(), 16).unwrap()
        });
        let mut entries = vec![0; (end - start) as usize / 4096 * 8];
        pages.read_exact_at(&mut entries, start / 4096 * 8).unwrap();
        // The top bits say that a page is present or swapped; the others were never touched.
        for (address, _) in
            (start..).step_by(4096).zip(entries.chunks(8)).filter(|(_, entry)| entry[7] >> 6 != 0)
        {
            let mut page = [0; 4096];
            if memory.read_exact_at(&mut page, address).is_ok() {
                dump.extend_from_slice(&page);
            }
        }
    }
    dump
}

fn files_under(folder: &Path) -> Vec<u8> {
    let entries = folder.read_dir().unwrap().flatten().map(|entry| entry.path());
    entries
        .flat_map(
            |path| if path.is_dir() { files_under(&path) } else { std::fs::read(path).unwrap() },
        )
        .collect()
}

#[test]
fn all_serve_and_only_the_holder_ever_has_the_keys() {
    let fleet = Fleet::new("");
    let [mut de, fr, us] = fleet.all();
    assert_eq!(fleet.keys_in(&memory_of(&de)), [true; 2]);
    for (name, outsider) in [("fr", &fr), ("us", &us)] {
        let on_disk = [
            files_under(&fleet.site.path(&format!("state-{name}"))),
            fleet.site.read(&format!("{name}.machine.json")).into(),
        ];
        assert_eq!(
            [fleet.keys_in(&memory_of(outsider)), fleet.keys_in(&on_disk.concat())],
            [[false; 2]; 2]
        );
        assert_eq!(outsider.metric("oblique_queries_total \"odoh\""), 0.0);
    }
    assert_eq!(fleet.keys_in(fleet.etcdctl("get --prefix /").as_bytes()), [false; 2]);

    de.kill();
    let started = std::time::Instant::now();
    assert_has!(fleet.ask("--server", &fr), "error");
    assert!(started.elapsed().as_secs() < 4, "it failed only by the client's own timeout");
    assert_has!(fr.log(), "no holder of the key can be reached", "de: connection refused");

    let _vault = fleet.site.key_process("de");
    let isolated = fleet.target("de", "keys.machine =\nkeys.socket = 'de.sock'");
    [&isolated, &fr, &us].iter().for_each(|target| fleet.assert_serves(target));
    assert_eq!(fleet.keys_in(&memory_of(&isolated)), [false; 2]);
}

#[test]
fn both_kinds_of_rotation_under_load_lose_no_query() {
    let fleet = Fleet::new("--rotate-every 2s --overlap 2s");
    let targets = fleet.all();
    let (first, servers) = (
        fleet.published(&targets[0]),
        targets.each_ref().map(|target| target.address.to_string()).join(","),
    );
    std::thread::scope(|scope| {
        let line = format!(
            "run -s {servers},{servers} -m odoh,odoh,odoh,doh,doh,doh --ca ca.pem --domain any.z.test -Q 120 -l 10 -c 12 --queries-per-connection 20"
        );
        let site = &fleet.site;
        let load = scope.spawn(move || site.load_test(&line));
        for generation in [2.0, 3.0] {
            sleep_ms(2000);
            eventually("a rotation", || {
                output(&mut site.command("oblique keys rotate-authority")).0 == 0
            });
            eventually("all to take it up", || {
                targets.iter().all(|target| target.metric("key_generation in_use") == generation)
            });
        }
        assert_eq!(number(&load.join().unwrap(), "/total/rcodes/NOERROR"), 1200.0);
    });
    eventually("one new key", || {
        targets.iter().all(|target| fleet.published(target) == fleet.published(&targets[0]))
    });
    assert!(fleet.published(&targets[0]) != first && targets[0].metric("late_publications") == 0.0);
}

#[test]
fn removed_machines_forgeries_and_rollbacks_get_nowhere() {
    let fleet = Fleet::new("");
    fleet.site.keys("issue at country=AT region=EU");
    let ([de, mut fr, _us], at) = (fleet.all(), fleet.target("at", ""));
    let (old_key, old_manifest) =
        (fleet.published(&de), fleet.etcdctl("get --print-value-only /oblique/manifest"));
    assert_has!(fleet.site.keys("remove at"), "needs reissue");
    eventually("the removal", || {
        at.log().contains("removed from the fleet") && fleet.published(&de) != old_key
    });
    assert_has!(fleet.ask("--server", &at), "error");
    eventually("agreement", || fleet.published(&fr) == fleet.published(&de));
    let new_key = fleet.published(&de);

    let forged = old_manifest.trim().replace("\\\"serial\\\":", "\\\"serial\\\":9");
    for (record, reason) in [(&*forged, "forged"), (old_manifest.trim(), "rolled_back")] {
        fleet.etcdctl(&format!("put /oblique/manifest '{record}'"));
        eventually(reason, || {
            [&de, &fr]
                .iter()
                .all(|target| target.metric(&format!("records_refused_total {reason}")) > 0.0)
        });
    }
    fr.kill();
    fr.start_again();
    fleet.assert_serves(&fr);
    assert_eq!([fleet.published(&de), fleet.published(&fr)], [new_key.clone(), new_key]);
}

#[test]
fn with_the_store_down_targets_serve_restart_and_keep_their_key() {
    let mut fleet = Fleet::new("--rotate-every 2s --overlap 1s");
    let mut targets = fleet.all();
    fleet.etcd = None;
    eventually("all to notice", || {
        targets.iter().all(|target| target.metric("key_store_up") == 0.0)
    });
    let key = fleet.published(&targets[0]);
    sleep_ms(3500);
    for target in &mut targets {
        target.kill();
        target.start_again();
        fleet.assert_serves(target);
        assert_has!(target.log(), "starting from the local copy");
    }
    assert_eq!(fleet.published(&targets[0]), key);
    fleet.etcd = Some(peers::etcd(&fleet.site, fleet.etcd_address, true));
    eventually("rotation to resume", || fleet.published(&targets[2]) != key);
}
