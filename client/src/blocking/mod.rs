//! Block lists: which apply to a client, which of them wins, and what the user has overridden.
//!
//! The syntaxes and the matching are in `oblique_blocklist`. Here, [`Blocking`] holds the
//! [`LoadedList`]s of one config, and a [`Subscription`] keeps a downloaded one fresh.

mod added;
mod list;
mod overrides;
mod room;
mod subscription;

use std::net::IpAddr;
use std::sync::Arc;

use arc_swap::Guard;
use oblique_blocklist::{Decision, List, Purpose, Subject, Verdict, decide, find_rewrite};
use oblique_service::Failure;
use oblique_wire::{Name, Question};
use smallvec::SmallVec;

use crate::config::{Config, ListSource};
use crate::devices::{Device, Members, Neighbours};
pub(crate) use added::Watched;
pub(crate) use list::LoadedList;
use list::{Contents, Origin, Rank};
pub(crate) use overrides::Scope;
pub(crate) use overrides::{Asker, Lift, OverrideRules, Overrides};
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
    clients: Members,
    /// Whether the lists for all clients apply.
    pub(crate) inherits: bool,
    /// Sorted by step.
    lists: Vec<(Step, Arc<LoadedList>)>,
}

/// When a list is asked. Within a rank, a group's own lists come before the common ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    rank: Rank,
    is_common: bool,
}

/// What a group's lists are asked about.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    /// It is about one link, which is the name that is asked for or an alias of it.
    pub(crate) question: &'a Question,
    /// If set, this address in the answer is matched in place of the name.
    pub(crate) address: Option<IpAddr>,
    /// Whether the common lists are left out.
    pub(crate) is_for_groups_own: bool,
}

/// The rule that decides about a name, and where it stands.
pub(crate) struct Listing {
    pub(crate) verdict: Verdict,
    pub(crate) list: Arc<LoadedList>,
    step: Step,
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
            if table.clients.is_empty() {
                return Err(Failure::new(format_args!("group {:?} has no clients", table.name)));
            }
            if table.clients.has_macs() {
                Neighbours::check()
                    .map_err(|error| error.within(format_args!("group {:?}", table.name)))?;
            }
            let own = blocking.load_lists(
                config,
                [&table.block_lists, &table.allow_lists, &table.rewrite_lists],
            )?;
            let inherits = table.inherit != Some(false);
            blocking.groups.push(Group {
                name: Some(table.name.clone()),
                clients: table.clients.clone(),
                inherits,
                lists: in_steps(&own, if inherits { &common } else { &[] }),
            });
        }
        blocking.everyone_else = Group::common(&common);
        Ok(blocking)
    }

    pub(crate) fn lists(&self) -> &[Arc<LoadedList>] {
        &self.lists
    }

    pub(crate) fn has_groups(&self) -> bool {
        !self.groups.is_empty()
    }

    /// Returns the first group that the device belongs to.
    pub(crate) fn group_of(&self, device: Device) -> &Group {
        let own = self.groups.iter().find(|group| group.clients.contain(device));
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
        let list = Arc::new(LoadedList::load(
            source.clone(),
            purpose,
            Origin::Config,
            config,
            self.room.clone(),
        )?);
        self.lists.push(list.clone());
        Ok(list)
    }
}

impl Group {
    fn common(lists: &[Arc<LoadedList>]) -> Self {
        Self { inherits: true, lists: in_steps(&[], lists), ..Self::default() }
    }

    pub(crate) fn lists(&self) -> impl Iterator<Item = &Arc<LoadedList>> {
        self.lists.iter().map(|(_, list)| list)
    }

    pub(crate) fn rule_on(&self, search: Search<'_>) -> Option<Listing> {
        self.rule(search, |lists, subject| decide(rules_of(lists), subject))
    }

    /// Returns the rewrite of a link that is not blocked.
    pub(crate) fn rewrite_of(&self, question: &Question) -> Option<Listing> {
        let search = Search { question, address: None, is_for_groups_own: false };
        self.rule(search, |lists, subject| find_rewrite(rules_of(lists), subject))
    }

    /// The lists of a later step are asked only if no list of an earlier one has a rule.
    fn rule(
        &self,
        Search { question, address, is_for_groups_own }: Search<'_>,
        find: impl Fn(&[Guard<Arc<Contents>>], Subject<'_>) -> Option<Decision>,
    ) -> Option<Listing> {
        let Question { name, qtype, .. } = question;
        let steps = self.lists.chunk_by(|one, other| one.0 == other.0);
        steps.filter(|lists| !(is_for_groups_own && lists[0].0.is_common)).find_map(|lists| {
            let contents: SmallVec<[_; 8]> =
                lists.iter().map(|(_, list)| list.contents()).collect();
            let Decision { verdict, list, line } =
                find(&contents, Subject { name, qtype: *qtype, address })?;
            let (step, list) = lists[list].clone();
            Some(Listing { verdict, list, step, line, name: name.clone(), address })
        })
    }
}

fn in_steps(own: &[Arc<LoadedList>], common: &[Arc<LoadedList>]) -> Vec<(Step, Arc<LoadedList>)> {
    let mut lists = Vec::new();
    for (some, is_common) in [(own, false), (common, true)] {
        lists.extend(some.iter().map(|list| (Step { rank: list.rank(), is_common }, list.clone())));
    }
    lists.sort_by_key(|(step, _)| *step);
    lists
}

fn rules_of(lists: &[Guard<Arc<Contents>>]) -> impl Iterator<Item = &List> + Clone {
    lists.iter().map(|contents| &contents.rules)
}

impl Listing {
    pub(crate) fn blocks(&self) -> bool {
        matches!(self.verdict, Verdict::Block | Verdict::BlockType)
    }

    pub(crate) fn outranks(&self, other: &Self) -> bool {
        self.step < other.step
    }

    pub(crate) fn is_groups_own(&self) -> bool {
        !self.step.is_common
    }

    /// Reads the rule's text back from its file, since lists are not kept in memory as text.
    /// Returns `None` if the file has changed or gone. It blocks.
    pub(crate) fn read_rule(&self) -> Option<String> {
        self.list.read_line(self.line)
    }
}
