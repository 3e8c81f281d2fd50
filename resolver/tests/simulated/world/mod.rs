//! A small Internet: a signed root, a signed `com`, and the zones that a test adds.

mod authority;
mod keys;
mod reply;
mod zone;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use oblique_resolver::{IpProtocol, Network, NetworkError, Resolver, Settings};
use oblique_wire::{Answer, Edns, Header, Name, Question, Rcode, RecordType};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::Instant;

pub(crate) use keys::{Algorithm, Key};
pub(crate) use reply::Reply;
pub(crate) use zone::{DAY, Denial, EPOCH, Rr, Zone, name, records};

#[derive(Clone)]
pub(crate) struct World(Arc<Shared>);

struct Shared {
    zones: Mutex<Vec<Zone>>,
    /// The addresses of each zone's servers.
    addresses: HashMap<Name, Vec<IpAddr>>,
    scripts: Mutex<HashMap<Name, Script>>,
    log: Mutex<Vec<Asked>>,
    folder: TempDir,
    started: Instant,
}

type Script = Arc<dyn Fn(&Asked, &mut Reply) + Send + Sync>;

/// A query that the resolver has sent.
#[derive(Clone)]
pub(crate) struct Asked {
    pub(crate) server: IpAddr,
    /// The zone for which the server answers it; the root if the server has none for the name.
    pub(crate) zone: Name,
    /// Which of that zone's servers it is, from 1; 0 if none.
    pub(crate) number: usize,
    pub(crate) name: Name,
    pub(crate) qtype: RecordType,
    pub(crate) protocol: IpProtocol,
    pub(crate) has_edns: bool,
}

impl World {
    pub(crate) fn new(zones: impl IntoIterator<Item = Zone>) -> Self {
        let mut zones: Vec<Zone> = zones.into_iter().collect();
        for apex in [".", "com"] {
            if zones.iter().all(|zone| zone.apex != name(apex)) {
                zones.push(Zone::signed(apex, ""));
            }
        }
        let addresses = assign_addresses(&zones);
        for index in 0..zones.len() {
            delegate(&mut zones, index, &addresses);
        }
        let world = Self(Arc::new(Shared {
            zones: Mutex::new(zones),
            addresses,
            scripts: Mutex::default(),
            log: Mutex::default(),
            folder: tempfile::tempdir().unwrap(),
            started: Instant::now(),
        }));
        let hint = |address: &IpAddr| format!("ns. A {address}\n");
        world.write("hints", &world.servers(".").iter().map(hint).collect::<String>());
        world.write_anchor(".");
        world
    }

    /// The default settings, with this world's root.
    pub(crate) fn settings(&self) -> Settings {
        let mut settings = Settings { network: self.0.clone(), ..Settings::default() };
        settings.recursion.root_hints = Some(self.path("hints"));
        settings.dnssec.trust_anchors = vec![self.path("anchor-.")];
        settings.cache.max_bytes = 16 << 20;
        settings
    }

    /// A cold resolver with the default settings.
    pub(crate) fn resolver(&self) -> Resolver {
        self.resolver_with(|_| {})
    }

    pub(crate) fn resolver_with(&self, change: impl FnOnce(&mut Settings)) -> Resolver {
        let mut settings = self.settings();
        change(&mut settings);
        Resolver::new(settings).unwrap()
    }

    /// From now on, `script` may change every reply that is given for `zone`.
    pub(crate) fn script(
        &self,
        zone: &str,
        script: impl Fn(&Asked, &mut Reply) + Send + Sync + 'static,
    ) {
        self.0.scripts.lock().insert(name(zone), Arc::new(script));
    }

    /// Reads or changes a zone.
    pub(crate) fn zone<T>(&self, apex: &str, with: impl FnOnce(&mut Zone) -> T) -> T {
        with(self.0.zones.lock().iter_mut().find(|zone| zone.apex == name(apex)).unwrap())
    }

    pub(crate) fn servers(&self, zone: &str) -> Vec<IpAddr> {
        self.0.addresses[&name(zone)].clone()
    }

    /// The queries sent since the last call.
    pub(crate) fn take_log(&self) -> Vec<Asked> {
        std::mem::take(&mut self.0.log.lock())
    }

    /// The same for one zone, each as a name and a type. Those for other zones are forgotten.
    pub(crate) fn take_log_of(&self, zone: &str) -> Vec<String> {
        let in_zone = self.take_log().into_iter().filter(|asked| asked.zone == name(zone));
        in_zone.map(|asked| format!("{} {}", asked.name, asked.qtype)).collect()
    }

    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.0.folder.path().join(file)
    }

    pub(crate) fn write(&self, file: &str, text: &str) -> PathBuf {
        std::fs::write(self.path(file), text).unwrap();
        self.path(file)
    }

    /// Writes a file with the DS record of a zone's first key.
    pub(crate) fn write_anchor(&self, apex: &str) -> PathBuf {
        let ds = self.zone(apex, |zone| zone.keys[0].ds(&zone.apex, 2));
        let text = format!("{} DS \\# {} {}\n", name(apex), ds.len(), hex::encode(ds));
        self.write(&format!("anchor-{apex}"), &text)
    }
}

impl Shared {
    fn reply(&self, asked: &mut Asked) -> Reply {
        let zones = self.zones.lock();
        let is_served_here = |zone: &&Zone| self.addresses[&zone.apex].contains(&asked.server);
        let mut served = zones.iter().filter(is_served_here).peekable();
        if served.peek().is_none() {
            return Reply { delay: None, ..Reply::default() };
        }
        let holders = served.filter(|zone| asked.name.is_within(&zone.apex));
        // A server that has both sides of a cut answers DS from the parent.
        let preference = |zone: &&Zone| {
            (asked.qtype != RecordType::DS || zone.apex != asked.name, zone.apex.depth())
        };
        let Some(zone) = holders.max_by_key(preference) else {
            return Reply::with_rcode(Rcode::REFUSED);
        };
        asked.zone = zone.apex.clone();
        asked.number =
            1 + self.addresses[&zone.apex].iter().position(|own| *own == asked.server).unwrap();
        zone.reply(&asked.name, asked.qtype)
    }
}

impl Network for Shared {
    fn exchange<'a>(
        &'a self,
        server: SocketAddr,
        question: &'a Question,
        query: Vec<u8>,
        protocol: IpProtocol,
    ) -> BoxFuture<'a, Result<Vec<u8>, NetworkError>> {
        let mut asked = Asked {
            server: server.ip(),
            zone: Name::root(),
            number: 0,
            name: question.name.clone(),
            qtype: question.qtype,
            protocol,
            has_edns: Edns::of(&query).unwrap().is_some(),
        };
        let mut reply = self.reply(&mut asked);
        let script = self.scripts.lock().get(&asked.zone).filter(|_| asked.number > 0).cloned();
        if let Some(script) = script {
            script(&asked, &mut reply);
        }
        let mut message = reply.to_wire(&query, question, asked.has_edns);
        if protocol == IpProtocol::Udp && message.len() > 1232 {
            let truncated = Reply { flags: reply.flags | Header::TC, ..Reply::default() };
            message = truncated.to_wire(&query, question, asked.has_edns);
        }
        self.log.lock().push(asked);
        Box::pin(async move {
            match reply.delay {
                Some(delay) => tokio::time::sleep(delay).await,
                None => std::future::pending().await,
            }
            reply.error.map_or(Ok(message), Err)
        })
    }

    fn unix_time(&self) -> u64 {
        EPOCH + self.started.elapsed().as_secs()
    }
}

/// The servers of the Nth zone are 11.0.N.1 and so on. No packet ever goes there.
fn assign_addresses(zones: &[Zone]) -> HashMap<Name, Vec<IpAddr>> {
    let addresses_of = |zone: &Zone| {
        let owner = zone.hosted_with.as_ref().unwrap_or(&zone.apex);
        let index = zones.iter().position(|other| other.apex == *owner).unwrap();
        let address = |number| Ipv4Addr::new(11, 0, index as u8 + 1, number).into();
        (zone.apex.clone(), (1..=zones[index].servers).map(address).collect())
    };
    zones.iter().map(addresses_of).collect()
}

/// Gives a zone its NS records, and puts them, its glue and its DS in its parent.
fn delegate(zones: &mut [Zone], index: usize, addresses: &HashMap<Name, Vec<IpAddr>>) {
    let Zone { apex, hosts, ds, delegation_ttl: ttl, .. } = &zones[index];
    let (apex, ttl) = (apex.clone(), *ttl);
    let own = &addresses[&apex];
    let in_zone =
        (1..=own.len()).map(|number| apex.child(format!("ns{number}").as_bytes()).unwrap());
    let hosts = if hosts.is_empty() { in_zone.collect() } else { hosts.clone() };
    let record = |rtype, data: &[u8]| Rr { owner: apex.clone(), rtype, ttl, data: data.to_vec() };
    let servers: Vec<Rr> = hosts.iter().map(|host| record(RecordType::NS, host.wire())).collect();
    let mut in_parent = servers.clone();
    in_parent.extend(ds.iter().map(|ds| record(RecordType::DS, ds)));

    zones[index].records.extend(servers);
    for (host, address) in hosts.iter().zip(own.iter().cycle()) {
        let address = records(&format!("{host} {ttl} A {address}"));
        if host.is_within(&apex) {
            in_parent.extend(address.clone());
        }
        if !host.first_label().starts_with(b"missing") {
            closest_zone(zones, host).records.extend(address);
        }
    }
    if !apex.is_root() {
        closest_zone(zones, &apex.parent()).records.extend(in_parent);
    }
}

fn closest_zone<'a>(zones: &'a mut [Zone], name: &Name) -> &'a mut Zone {
    zones
        .iter_mut()
        .filter(|zone| name.is_within(&zone.apex))
        .max_by_key(|zone| zone.apex.depth())
        .unwrap()
}

/// Reads `NAME TYPE`, which `+do` and `+cd` may follow.
pub(crate) fn question(text: &str) -> Question {
    let words: Vec<&str> = text.split(' ').collect();
    Question {
        dnssec_ok: words.contains(&"+do"),
        checking_disabled: words.contains(&"+cd"),
        ..Question::new(name(words[0]), words[1].parse().unwrap())
    }
}

/// The [`summary`] of the answer to a [`question`].
pub(crate) async fn ask(resolver: &Resolver, text: &str) -> String {
    summary(&resolver.resolve(&question(text)).await)
}

/// The response code, `AD` if that is set, each address or other type in the answer section, and
/// the Extended DNS Error in brackets.
pub(crate) fn summary(answer: &Answer) -> String {
    let mut words = vec![answer.rcode().to_string()];
    if answer.header().has(Header::AD) {
        words.push("AD".into());
    }
    for record in answer.answer_records() {
        let address = record.address(&answer.message);
        words.push(address.map_or(record.rtype.to_string(), |address| address.to_string()));
    }
    if let Some(error) = &answer.error {
        words.push(format!("[{} {}]", error.code, error.text));
    }
    words.join(" ")
}

/// Lets simulated time pass.
pub(crate) async fn wait(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// Asks `count` questions in the background, `per_second`. `#` in `pattern` becomes a serial number.
pub(crate) fn flood(resolver: &Resolver, pattern: &'static str, count: u32, per_second: u32) {
    let resolver = resolver.clone();
    tokio::spawn(async move {
        let start = Instant::now();
        for number in 0..count {
            tokio::time::sleep_until(start + Duration::from_secs(number.into()) / per_second).await;
            let resolver = resolver.clone();
            tokio::spawn(async move {
                ask(&resolver, &pattern.replace('#', &number.to_string())).await
            });
        }
    });
}

/// Asserts that a text matches a pattern, in which `*` stands for anything.
macro_rules! assert_like {
    ($text:expr, $pattern:expr $(, $context:expr)?) => {{
        let (text, pattern) = (&$text, &$pattern);
        let context = String::new() $(+ &format!("{:?}", $context))?;
        assert!($crate::world::is_like(text, pattern), "\n got: {text}\nwant: {pattern}\n{context}");
    }};
}
pub(crate) use assert_like;

pub(crate) fn is_like(text: &str, pattern: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return text == pattern };
    let Some(text) = text.strip_prefix(start) else { return false };
    (0..=text.len()).any(|skipped| text.get(skipped..).is_some_and(|text| is_like(text, rest)))
}
