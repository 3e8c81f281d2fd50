//! Block lists: which apply to a client, which of them wins, and what the user has overridden.
//!
//! The syntaxes and the matching are in `oblique_blocklist`. Here, [`Blocking`] holds the
//! [`LoadedList`]s of one config, and a [`Subscription`] keeps a downloaded one fresh.

mod download;
mod list;
mod overrides;
mod room;
mod subscription;

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::Guard;
use oblique_blocklist::{Decision, List, Purpose, Subject, Verdict, decide, find_rewrite};
use oblique_net::Networks;
use oblique_service::Failure;
use oblique_wire::{Name, Question};
use smallvec::SmallVec;

use crate::config::{Config, ListSource};
pub(crate) use download::HostResolver;
use list::Contents;
pub(crate) use list::LoadedList;
pub(crate) use overrides::{OverrideRules, Overrides};
use room::Room;
pub(crate) use subscription::Subscription;

pub(crate) struct Blocking {
    lists: Vec<Arc<LoadedList>>,
    groups: Vec<Group>,
    everyone_else: Group,
    room: Arc<Room>,
}

/// The lists that apply to some clients.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) name: Option<String>,
    clients: Networks,
    /// Sorted by rank.
    lists: Vec<Arc<LoadedList>>,
}

/// The rule that decides about a name, and where it stands.
pub(crate) struct Listing {
    pub(crate) verdict: Verdict,
    pub(crate) list: Arc<LoadedList>,
    pub(crate) line: u32,
    /// The name that the rule matched, which is the one asked for or an alias of it.
    pub(crate) name: Name,
    /// The address in the answer that the rule matched instead, if it did.
    pub(crate) address: Option<IpAddr>,
}

impl Blocking {
    /// Reads every list. A subscription is read from its copy in the state folder, if it has one.
    pub(crate) fn load(config: &Config) -> Result<Self, Failure> {
        let mut blocking = Self {
            lists: Vec::new(),
            groups: Vec::new(),
            everyone_else: Group::default(),
            room: Room::new(config).into(),
        };
        let common = blocking.load_lists(
            config,
            [&config.block_lists, &config.allow_lists, &config.rewrite_lists],
        )?;
        for table in &config.group {
            if table.clients.0.is_empty() {
                return Err(Failure::new(format_args!("group {:?} has no clients", table.name)));
            }
            let mut lists = blocking.load_lists(
                config,
                [&table.block_lists, &table.allow_lists, &table.rewrite_lists],
            )?;
            if table.inherit != Some(false) {
                lists.extend(common.iter().cloned());
            }
            blocking.groups.push(Group::new(
                Some(table.name.clone()),
                table.clients.clone(),
                lists,
            ));
        }
        blocking.everyone_else = Group::new(None, Networks::default(), common);
        Ok(blocking)
    }

    pub(crate) fn lists(&self) -> &[Arc<LoadedList>] {
        &self.lists
    }

    pub(crate) fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Returns the first group that the client belongs to.
    pub(crate) fn group_of(&self, client: IpAddr) -> &Group {
        let own = self.groups.iter().find(|group| group.clients.contain(client.to_canonical()));
        own.unwrap_or(&self.everyone_else)
    }

    fn load_lists(
        &mut self,
        config: &Config,
        [block, allow, rewrite]: [&[ListSource]; 3],
    ) -> Result<Vec<Arc<LoadedList>>, Failure> {
        let mut lists = Vec::new();
        for (sources, purpose) in
            [(block, Purpose::Block), (allow, Purpose::Allow), (rewrite, Purpose::Rewrite)]
        {
            for source in sources {
                // The user's own files need no leave to give addresses and aliases.
                let is_own = matches!(source, ListSource::Own(_));
                let purpose =
                    if is_own && purpose == Purpose::Block { Purpose::Rewrite } else { purpose };
                lists.push(self.load_once(config, source, purpose)?);
            }
        }
        Ok(lists)
    }

    /// Groups that name the same list share it.
    fn load_once(
        &mut self,
        config: &Config,
        source: &ListSource,
        purpose: Purpose,
    ) -> Result<Arc<LoadedList>, Failure> {
        let is_same = |list: &&Arc<LoadedList>| list.source == *source && list.purpose == purpose;
        if let Some(list) = self.lists.iter().find(is_same) {
            return Ok(list.clone());
        }
        let list = Arc::new(LoadedList::load(source.clone(), purpose, config, self.room.clone())?);
        self.lists.push(list.clone());
        Ok(list)
    }
}

impl Group {
    fn new(name: Option<String>, clients: Networks, mut lists: Vec<Arc<LoadedList>>) -> Self {
        lists.sort_by_key(|list| list.rank());
        Self { name, clients, lists }
    }

    /// Returns the rule about a link, which is the name that is asked for or an alias of it.
    pub(crate) fn rule_on(&self, question: &Question) -> Option<Listing> {
        self.rule(question, None, |lists, subject| decide(rules_of(lists), subject))
    }

    /// Returns the rewrite of a link that is not blocked.
    pub(crate) fn rewrite_of(&self, question: &Question) -> Option<Listing> {
        self.rule(question, None, |lists, subject| find_rewrite(rules_of(lists), subject))
    }

    /// Returns the rule about an address in the answer to `asked`.
    pub(crate) fn rule_on_address(&self, asked: &Question, address: IpAddr) -> Option<Listing> {
        self.rule(asked, Some(address), |lists, subject| decide(rules_of(lists), subject))
    }

    /// Lists of a lower rank are asked only if no list of a higher one has a rule.
    fn rule(
        &self,
        Question { name, qtype, .. }: &Question,
        address: Option<IpAddr>,
        find: impl Fn(&[Guard<Arc<Contents>>], Subject<'_>) -> Option<Decision>,
    ) -> Option<Listing> {
        self.lists.chunk_by(|one, other| one.rank() == other.rank()).find_map(|lists| {
            let contents: SmallVec<[_; 8]> = lists.iter().map(|list| list.contents()).collect();
            let Decision { verdict, list, line } =
                find(&contents, Subject { name, qtype: *qtype, address })?;
            Some(Listing { verdict, list: lists[list].clone(), line, name: name.clone(), address })
        })
    }
}

fn rules_of(lists: &[Guard<Arc<Contents>>]) -> impl Iterator<Item = &List> + Clone {
    lists.iter().map(|contents| &contents.rules)
}

impl Listing {
    pub(crate) fn blocks(&self) -> bool {
        matches!(self.verdict, Verdict::Block | Verdict::BlockType)
    }

    pub(crate) fn outranks(&self, other: &Self) -> bool {
        self.list.rank() < other.list.rank()
    }

    /// Reads the rule's text back from its file, since lists are not kept in memory as text.
    /// Returns `None` if the file has changed or gone. It blocks.
    pub(crate) fn read_rule(&self) -> Option<String> {
        self.list.read_line(self.line)
    }
}
