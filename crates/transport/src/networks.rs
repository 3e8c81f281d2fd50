use std::net::IpAddr;

use ipnet::IpNet;
use oblique_service::config::one_or_many;
use serde::{Deserialize, Deserializer, de};

/// A list of networks in a config file. A bare address is a network of one.
#[derive(Clone, Debug, Default)]
pub struct Networks(pub Vec<IpNet>);

impl Networks {
    /// Whether `address` is in one of them.
    pub fn contain(&self, address: IpAddr) -> bool {
        self.0.iter().any(|network| network.contains(&address))
    }

    /// As an access list, in which none stands for loopback and private networks.
    pub fn admit(&self, client: IpAddr) -> bool {
        if self.0.is_empty() {
            client.is_loopback() || !crate::client::is_public(client)
        } else {
            self.contain(client)
        }
    }
}

impl<'de> Deserialize<'de> for Networks {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: String| {
            let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            network.map_err(|_| {
                de::Error::custom(format_args!(
                    "{text:?} is not an address, or a network such as \"192.0.2.0/24\""
                ))
            })
        };
        one_or_many(deserializer)?.into_iter().map(parse).collect::<Result<_, _>>().map(Self)
    }
}
