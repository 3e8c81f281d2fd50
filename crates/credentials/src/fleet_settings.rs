//! `[keys]`: how a machine joins its fleet.

use std::net::SocketAddr;
use std::path::PathBuf;

use oblique_service::config::{ConfigPath, one_or_many};
use serde::{Deserialize, Serialize};

/// How a machine joins its fleet.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "KeysTable")]
pub struct FleetSettings {
    /// The wrapped keys that it serves with.
    pub keys: KeyNames,
    /// The process that opens them.
    pub holder: KeyHolder,
    /// Where they are stored.
    pub store: StoreSettings,
    /// Where it serves other machines.
    pub listen: Option<SocketAddr>,
    /// The address at which they reach `listen`.
    pub advertise: Option<SocketAddr>,
    /// The folder for its copy of the store, which `state-dir` gives.
    pub state_dir: PathBuf,
}

/// The names of the wrapped keys that a machine serves with. Any key may stay unwrapped.
///
/// The machine also reports them in the fleet's store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct KeyNames {
    /// The ODoH key that rotates.
    pub odoh: Option<String>,
    /// The ODoH key that clients may pin.
    pub pinned: Option<String>,
    /// The main certificate's key.
    pub tls: Option<String>,
    /// The key of Encrypted Client Hello.
    pub ech: Option<String>,
    /// The key of session tickets.
    pub tickets: Option<String>,
}

/// The process that opens a machine's wrapped keys.
#[derive(Clone, Debug, PartialEq)]
pub enum KeyHolder {
    /// The server itself, with this machine file.
    InProcess(PathBuf),
    /// The key process that listens on this Unix socket.
    KeyProcess(PathBuf),
}

/// Where a fleet's records are stored.
#[derive(Clone, Debug, PartialEq)]
pub enum StoreSettings {
    /// In this folder, a file a record.
    Folder(PathBuf),
    /// In etcd.
    Etcd(EtcdSettings),
}

/// How to reach etcd.
#[derive(Clone, Debug, PartialEq)]
pub struct EtcdSettings {
    /// The URLs of its members. The path of the first is a prefix for keys.
    pub members: Vec<String>,
    /// The CAs to trust in place of the system's.
    pub ca: Option<PathBuf>,
    /// A client certificate.
    pub certificate: Option<PathBuf>,
    /// The private key of that certificate.
    pub key: Option<PathBuf>,
    /// A file that holds `USER:PASSWORD`.
    pub credentials: Option<PathBuf>,
}

/// The table spells each choice as keys of which just one may be given.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct KeysTable {
    odoh: Option<String>,
    pinned: Option<String>,
    tls: Option<String>,
    ech: Option<String>,
    tickets: Option<String>,
    machine: Option<ConfigPath>,
    socket: Option<ConfigPath>,
    listen: Option<SocketAddr>,
    advertise: Option<SocketAddr>,
    store: Option<ConfigPath>,
    #[serde(deserialize_with = "one_or_many")]
    etcd: Vec<String>,
    etcd_ca: Option<ConfigPath>,
    etcd_certificate: Option<ConfigPath>,
    etcd_key: Option<ConfigPath>,
    etcd_credentials: Option<ConfigPath>,
}

impl TryFrom<KeysTable> for FleetSettings {
    type Error = &'static str;

    fn try_from(table: KeysTable) -> Result<Self, Self::Error> {
        let KeysTable { odoh, pinned, tls, ech, tickets, listen, .. } = table;
        let keys = KeyNames { odoh, pinned, tls, ech, tickets };
        if keys == KeyNames::default() {
            return Err("[keys]: name a key, as `odoh`, `tls`, `ech` or `tickets`");
        }
        let holder = match (table.machine, table.socket) {
            (Some(machine), None) => KeyHolder::InProcess(machine.0),
            (None, Some(socket)) => KeyHolder::KeyProcess(socket.0),
            _ => {
                return Err(
                    "[keys]: give either this machine's file as `machine`, or the `socket` of its key process",
                );
            }
        };
        let advertise = listen.map(|listen| table.advertise.unwrap_or(listen));
        if advertise.is_some_and(|address| address.ip().is_unspecified()) {
            return Err(
                "[keys]: set `advertise` to the address at which other machines reach `listen`",
            );
        }
        let store = match (table.store, table.etcd.is_empty()) {
            (Some(folder), true) => StoreSettings::Folder(folder.0),
            (None, false) => StoreSettings::Etcd(EtcdSettings {
                members: table.etcd,
                ca: table.etcd_ca.map(|path| path.0),
                certificate: table.etcd_certificate.map(|path| path.0),
                key: table.etcd_key.map(|path| path.0),
                credentials: table.etcd_credentials.map(|path| path.0),
            }),
            _ => return Err("[keys]: give one key store: a `store` folder, or `etcd`"),
        };
        Ok(Self { keys, holder, store, listen, advertise, state_dir: PathBuf::new() })
    }
}
