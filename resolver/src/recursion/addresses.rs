//! Finds the addresses of a zone's name servers: in glue, in the cache, or by lookups of their own.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use oblique_wire::{Name, Question, RecordType};
use rand::seq::SliceRandom;

use super::delegation::{DNS_PORT, Delegation};
use super::recursor::{HostAddresses, Recursor, Request};
use super::selection::ServerSelection;
use crate::lookup::{HostFault, LookupError, Work};
use crate::records::Found;

impl Recursor {
    /// The servers of a zone whose addresses are at hand, and the lookups that might give more.
    pub(super) fn select_from(&self, zone: &Delegation, avoid: &[SocketAddr]) -> ServerSelection {
        let mut selection = ServerSelection::default();
        let mut unresolved = Vec::new();
        for host in &zone.hosts {
            let is_inside = host.is_within(&zone.zone);
            let mut addresses: Vec<IpAddr> = zone.glue_of(host).collect();
            let mut fault = Some(if is_inside { HostFault::NoGlue } else { HostFault::NoAddress });
            for rtype in self.address_types() {
                match self.addresses.get(&(host.clone(), rtype)) {
                    Some(Some(known)) => addresses.extend(known.iter()),
                    Some(None) => {
                        fault = Some(HostFault::NoName);
                        break;
                    }
                    // Only the zone itself could tell, and it is what cannot be reached yet.
                    None if is_inside => {}
                    None => {
                        unresolved.push((host.clone(), rtype));
                        fault = None;
                    }
                }
            }
            if !is_inside {
                addresses.extend(self.glue_from_above(host));
            }
            self.add_host(&mut selection, host, &addresses, fault, avoid);
        }
        for server in &zone.configured {
            if self.uses_family_of(server.ip()) && !avoid.contains(server) {
                selection.add_server(*server);
            }
        }
        // The last are tried first: IPv4, and hosts whose glue has not had its turn already.
        unresolved.shuffle(&mut rand::rng());
        unresolved.sort_by_key(|(host, rtype)| {
            (*rtype == RecordType::A, zone.glue_of(host).next().is_none())
        });
        selection.set_lookups(unresolved);
        selection
    }

    /// Adds the servers that a lookup of `host` has found.
    pub(super) fn add_looked_up(
        &self,
        selection: &mut ServerSelection,
        host: &Name,
        found: Result<HostAddresses, HostFault>,
        avoid: &[SocketAddr],
    ) {
        // The lookup may have learnt glue even if it failed.
        let mut addresses = self.glue_from_above(host);
        let fault = match found {
            Ok(Some(found)) => {
                addresses.extend(found.iter());
                HostFault::NoAddress
            }
            Ok(None) => HostFault::NoName,
            Err(fault) => fault,
        };
        self.add_host(selection, host, &addresses, Some(fault), avoid);
    }

    /// Looks up a name server of `zone` in its own zone. It is boxed because it recurses.
    pub(super) fn look_up_host<'a>(
        self: &'a Arc<Self>,
        host: Name,
        rtype: RecordType,
        zone: &'a Name,
        request: Request<'a>,
    ) -> BoxFuture<'a, Result<HostAddresses, HostFault>> {
        Box::pin(async move {
            if request.dependents.len() >= MAX_DEPTH {
                return Err(HostFault::TooDeep);
            }
            let dependents = [request.dependents, std::slice::from_ref(zone)].concat();
            let request =
                Request { dependents: &dependents, avoid: &[], zone_asked: None, ..request };
            let found = self.follow_to_addresses(&host, rtype, request).await;
            let (addresses, ttl) = found.map_err(HostFault::Lookup)?;
            let bytes = addresses.as_deref().map_or(0, size_of_val);
            self.addresses.insert((host, rtype), addresses.clone(), ttl, bytes);
            Ok(addresses)
        })
    }

    /// The addresses, and their TTL. RFC 2181 forbids a name server to be an alias, but many are.
    async fn follow_to_addresses(
        self: &Arc<Self>,
        host: &Name,
        rtype: RecordType,
        request: Request<'_>,
    ) -> Result<(HostAddresses, u32), LookupError> {
        let mut question = Question { dnssec_ok: true, ..Question::new(host.clone(), rtype) };
        let mut ttl = u32::MAX;
        for _ in 0..=MAX_ALIASES {
            request.context.budget.charge(Work::AddressLookup, 1)?;
            // A stranger's referrals can name random hosts in a flooded zone. A known host is never
            // refused, since other zones depend on it.
            if !self.floods.known.covers(&question) {
                self.floods.charge(&question, request.context.requester)?;
                self.defend(&question, request.context.requester)?;
            }
            let link =
                self.fetch_unless_failing(Request { question: &question, ..request }).await?.link;
            self.floods.known.learn(&question.name, &link);
            ttl = ttl.min(link.lifetime());
            let addresses = match &link.found {
                Found::Data(set) => Some(set.addresses().take(MAX_ADDRESSES).collect()),
                Found::NoData => Some(Arc::default()),
                Found::NoName => None,
                Found::Alias(set) => {
                    question.name = set.redirect(&question.name).ok_or(LookupError::AliasLoop)?;
                    continue;
                }
            };
            return Ok((addresses, ttl));
        }
        Err(LookupError::AliasLoop)
    }

    /// `fault` says why the host has no addresses, if it has none and none are being sought.
    fn add_host(
        &self,
        selection: &mut ServerSelection,
        host: &Name,
        addresses: &[IpAddr],
        fault: Option<HostFault>,
        avoid: &[SocketAddr],
    ) {
        let mut has_allowed = false;
        for address in addresses.iter().filter(|address| self.may_ask(**address)) {
            has_allowed = true;
            let server = SocketAddr::new(*address, DNS_PORT);
            if !avoid.contains(&server) {
                selection.add_server(server);
            }
        }
        let fault = if addresses.is_empty() { fault } else { Some(HostFault::Forbidden) };
        if !has_allowed && let Some(fault) = fault {
            selection.record_host_fault(host.clone(), fault);
        }
    }

    /// The glue for `host` in the delegations of the zones above it, whose parents may speak for it.
    fn glue_from_above(&self, host: &Name) -> Vec<IpAddr> {
        let mut glue = Vec::new();
        for delegation in host.suffixes().filter_map(|zone| self.cuts.get(zone).flatten()) {
            glue.extend(delegation.glue_of(host));
        }
        glue
    }

    fn address_types(&self) -> impl Iterator<Item = RecordType> {
        let ipv4 = self.settings.ipv4.then_some(RecordType::A);
        let ipv6 = self.settings.ipv6.then_some(RecordType::AAAA);
        ipv4.into_iter().chain(ipv6)
    }
}

/// How many zones may wait for one another's name servers.
const MAX_DEPTH: usize = 6;
const MAX_ALIASES: usize = 3;
const MAX_ADDRESSES: usize = 16;
