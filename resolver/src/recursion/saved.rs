//! What a recursor has learnt, in a form that another can take over.

use std::net::IpAddr;
use std::sync::Arc;

use oblique_wire::{Name, RecordType};
use serde::{Deserialize, Serialize};

use super::delegation::Delegation;
use super::health::SavedHealth;
use super::recursor::Recursor;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedServers {
    delegations: Vec<SavedDelegation>,
    addresses: Vec<SavedAddresses>,
    health: SavedHealth,
    known_names: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct SavedDelegation {
    zone: Name,
    hosts: Vec<Name>,
    glue: Vec<(Name, IpAddr)>,
    seconds_left: u32,
}

#[derive(Serialize, Deserialize)]
struct SavedAddresses {
    host: Name,
    rtype: u16,
    addresses: Option<Vec<IpAddr>>,
    seconds_left: u32,
}

impl Recursor {
    pub(crate) fn save(&self) -> SavedServers {
        let delegations = self.cuts.entries().filter_map(|(zone, delegation, seconds_left)| {
            let Delegation { hosts, glue, .. } = &*delegation?;
            Some(SavedDelegation { zone, hosts: hosts.clone(), glue: glue.clone(), seconds_left })
        });
        let addresses = self.addresses.entries().map(|((host, rtype), addresses, seconds_left)| {
            SavedAddresses {
                host,
                rtype: rtype.0,
                addresses: addresses.as_deref().map(Vec::from),
                seconds_left,
            }
        });
        SavedServers {
            delegations: delegations.collect(),
            addresses: addresses.collect(),
            health: self.health.save(),
            known_names: self.floods.known.save(),
        }
    }

    /// Takes over what `saved` says of every name but those that `is_wrong`.
    pub(crate) fn restore(&self, saved: SavedServers, is_wrong: impl Fn(&Name) -> bool) {
        for SavedDelegation { zone, hosts, glue, seconds_left } in saved.delegations {
            if !is_wrong(&zone) {
                self.remember(&Arc::new(Delegation::restored(zone, hosts, glue, seconds_left)));
            }
        }
        for SavedAddresses { host, rtype, addresses, seconds_left } in saved.addresses {
            if !is_wrong(&host) {
                let bytes = addresses.as_deref().map_or(0, size_of_val);
                self.addresses.insert(
                    (host, RecordType(rtype)),
                    addresses.map(Arc::from),
                    seconds_left,
                    bytes,
                );
            }
        }
        self.health.restore(saved.health);
        self.floods.known.restore(saved.known_names);
    }
}
