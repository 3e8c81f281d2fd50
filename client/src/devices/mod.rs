//! Which device asks: by its address, by the kernel's table of neighbours, or by a forwarder's word.
//!
//! A [`Device`] only chooses a group and its rules. Queries are rebuilt from the question alone, so
//! nothing here can leave the stub.

mod mac;
mod neighbours;

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use oblique_net::{Networks, parse_network};
use oblique_server::Asker;
use oblique_service::config::{one_or_many, parsed};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use mac::Mac;
pub(crate) use neighbours::Neighbours;

/// What is known of the device that asks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Device {
    /// It is absent only when the user asks about a MAC address.
    pub(crate) address: Option<IpAddr>,
    pub(crate) mac: Option<Mac>,
}

/// What a query itself tells of its device.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    address: IpAddr,
    /// The address is only that of the forwarder in between.
    is_forwarders: bool,
    /// What a trusted forwarder has added.
    mac: Option<Mac>,
}

/// One device, as the user names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceName {
    /// Whichever device has this address.
    Address(IpAddr),
    /// This device, at any address.
    Mac(Mac),
}

/// The `clients` of a group.
#[derive(Clone, Debug, Default)]
pub(crate) struct Members {
    networks: Networks,
    macs: Vec<Mac>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not an address: give an IP address, or a MAC address such as \"a4:83:e7:01:02:03\""
)]
pub struct NotADevice(String);

impl Device {
    pub(crate) fn names(self) -> impl Iterator<Item = DeviceName> {
        self.mac.map(DeviceName::Mac).into_iter().chain(self.address.map(DeviceName::Address))
    }
}

impl Origin {
    pub(crate) fn at(address: IpAddr) -> Self {
        Self { address: address.to_canonical(), is_forwarders: false, mac: None }
    }

    /// Anyone can put options into a query, so only those of `forwarders` are believed.
    pub(crate) fn of(asker: Asker<'_>, forwarders: &Networks) -> Self {
        let sender = Self::at(asker.address);
        if !forwarders.contain(sender.address) {
            return sender;
        }
        let edns = asker.query.and_then(|query| query.edns.as_ref());
        let mac = edns.and_then(|edns| Mac::from_option(edns.client_mac.as_deref()?));
        match edns.and_then(|edns| edns.client_address) {
            Some(address) => Self { mac, ..Self::at(address) },
            None => Self { mac, is_forwarders: true, ..sender },
        }
    }

    /// The kernel's word comes first, since dnsmasq's copy of it may be 90 seconds old.
    pub(crate) fn device(self, in_table: Option<Mac>) -> Device {
        Device { address: Some(self.address), mac: in_table.or(self.mac) }
    }
}

impl Members {
    pub(crate) fn is_empty(&self) -> bool {
        self.networks.0.is_empty() && !self.has_macs()
    }

    pub(crate) fn has_macs(&self) -> bool {
        !self.macs.is_empty()
    }

    pub(crate) fn contain(&self, device: Device) -> bool {
        device.mac.is_some_and(|mac| self.macs.contains(&mac))
            || device.address.is_some_and(|address| self.networks.contain(address))
    }
}

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut members = Self::default();
        for text in one_or_many::<D, String>(deserializer)? {
            match (parse_network(&text), Mac::parse(&text)) {
                (Ok(network), _) => members.networks.0.push(network),
                (_, Some(mac)) => members.macs.push(mac),
                (Err(error), None) => {
                    return Err(D::Error::custom(format_args!(
                        "{error}, or a MAC address such as \"a4:83:e7:01:02:03\""
                    )));
                }
            }
        }
        Ok(members)
    }
}

impl FromStr for DeviceName {
    type Err = NotADevice;

    fn from_str(text: &str) -> Result<Self, NotADevice> {
        match text.trim().parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => Mac::parse(text).map(Self::Mac).ok_or_else(|| NotADevice(text.into())),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Mac(mac) => mac.fmt(f),
        }
    }
}

impl Serialize for DeviceName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for DeviceName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}
