//! What the stub decides about each link of one client's answer, before the resolver has a say.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use oblique_resolver::{Action, Place, Ruling, Source, View};
use oblique_wire::{Answer, Name, Question, Rcode};
use parking_lot::Mutex;

use super::{Finding, Portal, Stub};
use crate::blocking::{Group, Overrides};
use crate::config::PrivateNamePolicy;
use crate::devices::Device;
use crate::live::Live;
use crate::local::{Tracer, denial};
use crate::plain::Reason;

/// It serves one question. It borrows the stub's parts, unless it has been detached.
pub(crate) struct ClientView<'a> {
    pub(crate) live: Cow<'a, Arc<Live>>,
    pub(super) overrides: Cow<'a, Arc<Overrides>>,
    portal: Cow<'a, Arc<Portal>>,
    /// `None` for the stub's own questions, to which no list applies.
    pub(super) device: Option<Device>,
    pub(super) finding: Mutex<Option<Finding>>,
}

impl<'a> ClientView<'a> {
    pub(crate) fn new(stub: &'a Stub, live: &'a Arc<Live>, device: Option<Device>) -> Self {
        Self {
            live: Cow::Borrowed(live),
            overrides: Cow::Borrowed(&stub.overrides),
            portal: Cow::Borrowed(&stub.portal),
            device,
            finding: Mutex::default(),
        }
    }

    pub(crate) fn group(&self) -> Option<&Group> {
        Some(self.live.blocking.group_of(self.device?))
    }

    pub(crate) fn take_finding(&self) -> Option<Finding> {
        self.finding.lock().take()
    }

    fn own_word(&self, question: &Question) -> Option<Ruling> {
        if let Some(answer) = self.live.hosts.answer(question) {
            return Some(Ruling {
                action: Action::Answer(answer),
                by: "answered from a hosts file",
            });
        }
        if let Some(answer) = Tracer::answer(question) {
            let by = "a tracer of `doctor` or `setup`, which is answered here";
            return Some(Ruling { action: Action::Answer(answer), by });
        }
        (question.name.wire() == FIREFOX_CANARY).then(|| Ruling {
            action: Action::Answer(denial(question, Rcode::NXDOMAIN)),
            by: "always denied, so that Firefox keeps using this stub",
        })
    }

    /// Decides the names that do not go by a rule or a route.
    fn off_route(
        &self,
        Place { question, follows_default_route, .. }: Place<'_>,
    ) -> Option<Ruling> {
        let live = &**self.live;
        let ask = |source: &Arc<dyn Source>, is_private, by| {
            Some(Ruling { action: Action::Ask { source: source.clone(), is_private }, by })
        };
        // A target could otherwise have the stub send names of its choice in the clear.
        let may_go_plain = !follows_default_route;
        if may_go_plain && live.bypassed.contains(&question.name) {
            return ask(&live.plain_sources.bypass, false, "bypassed, and asked unencrypted");
        }
        // Nothing else can set the clock right, and so make the routes work.
        if may_go_plain
            && live.time_servers.contains(&question.name)
            && !live.ruled.contains(&question.name)
            && live.routes.are_all_down_for_dates()
        {
            return ask(
                &live.plain_sources.clock,
                false,
                "a time server, asked unencrypted while the clock is wrong",
            );
        }
        let policy = live.config.private_names;
        let is_kept_home =
            policy != PrivateNamePolicy::Target && live.private_names.contains(question);
        // A portal's login page often has a private name.
        let is_for_portal =
            self.portal.remaining().is_some() && !question.name.is_within(&Name::localhost());
        if !(is_kept_home || is_for_portal) || live.ruled.contains(&question.name) {
            return None;
        }
        if is_for_portal {
            return ask(
                &live.plain_sources.portal,
                true,
                "asked unencrypted, for a captive portal",
            );
        }
        if policy == PrivateNamePolicy::Network
            && may_go_plain
            && !live.plain.servers_for(Reason::Private).is_empty()
        {
            let by = "a private name, which goes only to this network's resolver";
            return ask(&live.plain_sources.private, true, by);
        }
        Some(Ruling {
            action: Action::Answer(live.private_names.answer(question)),
            by: "a private name, which is answered here and never sent out",
        })
    }
}

impl View for ClientView<'_> {
    fn rule_on_link(&self, place: Place<'_>) -> Option<Ruling> {
        self.own_word(place.question)
            .or_else(|| self.word_of_lists(place))
            .or_else(|| self.off_route(place))
    }

    fn block_address(&self, asked: &Question, address: IpAddr) -> Option<Answer> {
        self.block_by_address(asked, address)
    }

    fn detach(&self) -> Box<dyn View> {
        Box::new(ClientView {
            live: Cow::Owned(Arc::clone(&self.live)),
            overrides: Cow::Owned(Arc::clone(&self.overrides)),
            portal: Cow::Owned(Arc::clone(&self.portal)),
            device: self.device,
            finding: Mutex::default(),
        })
    }
}

/// That this name does not exist tells Firefox not to switch to a DoH server of its own choice.
const FIREFOX_CANARY: &[u8] = b"\x13use-application-dns\x03net\0";
