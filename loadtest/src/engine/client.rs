//! One simulated client and its connection.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use oblique_upstream::{Connection, Connector, DnsConnection, Error};
use tokio::sync::OnceCell;

use crate::workload::Behaviour;

/// A client with its own session tickets. It sends new queries on one connection at a time.
pub(crate) struct Client {
    pub(super) connector: Connector,
    current: Rc<SessionSlot>,
    /// How many more queries it will send before it closes its connection.
    queries_left: Cell<u64>,
    think_time: Cell<Duration>,
}

type SessionSlot = RefCell<Option<Rc<Session>>>;

impl Client {
    pub(super) fn new(connector: Connector) -> Self {
        Self {
            connector,
            current: Rc::default(),
            queries_left: 0.into(),
            think_time: Cell::default(),
        }
    }

    /// In a closed loop, the pause before its next query.
    pub(super) fn think_time(&self) -> Duration {
        self.think_time.get()
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.live_session().is_some()
    }

    /// Has it close its connection once it has the answer to its next query.
    pub(crate) fn close_after_next_query(&self) {
        self.queries_left.set(1);
    }

    /// Completes when the server has closed its connection, or at once if it has none.
    pub(crate) async fn disconnected(&self) {
        if let Some(session) = self.live_session()
            && let Some(Ok(connection)) = session.connection.get()
        {
            connection.closed().await;
        }
    }

    /// The session for its next query, whose connection may be yet to open.
    pub(super) fn next_session(&self, behaviour: &Behaviour) -> Rc<Session> {
        let session = self.live_session().unwrap_or_else(|| self.start_session(behaviour));
        let queries_left = self.queries_left.get() - 1;
        self.queries_left.set(queries_left);
        // Once the client lets go, the connection closes as soon as its last query has ended.
        self.current.replace((queries_left > 0).then(|| session.clone()));
        session
    }

    fn live_session(&self) -> Option<Rc<Session>> {
        self.current.borrow().clone().filter(|session| !session.is_over())
    }

    fn start_session(&self, behaviour: &Behaviour) -> Rc<Session> {
        let (queries, think_time) = behaviour.draw();
        self.think_time.set(think_time);
        let carried_over =
            if behaviour.length_includes_timeouts { self.queries_left.get() } else { 0 };
        self.queries_left.set(queries.saturating_add(carried_over));
        let session = Rc::new(Session::new());
        if let Some(timeout) = behaviour.idle_timeout {
            let slot = Rc::downgrade(&self.current);
            tokio::task::spawn_local(close_when_idle(slot, Rc::downgrade(&session), timeout));
        }
        session
    }
}

/// One connection, and how much it has been used.
pub(super) struct Session {
    /// The queries that come while it is opening all wait for the one attempt.
    pub(super) connection: OnceCell<Result<DnsConnection, Error>>,
    has_been_asked: Cell<bool>,
    has_been_answered: Cell<bool>,
    last_used: Cell<Instant>,
}

impl Session {
    fn new() -> Self {
        Self {
            connection: OnceCell::new(),
            has_been_asked: false.into(),
            has_been_answered: false.into(),
            last_used: Instant::now().into(),
        }
    }

    /// Notes that a query is being sent, and says whether it is the first.
    pub(super) fn note_query(&self) -> bool {
        self.last_used.set(Instant::now());
        !self.has_been_asked.replace(true)
    }

    pub(super) fn note_answer(&self) {
        self.last_used.set(Instant::now());
        self.has_been_answered.set(true);
    }

    pub(super) fn has_been_answered(&self) -> bool {
        self.has_been_answered.get()
    }

    fn is_over(&self) -> bool {
        match self.connection.get() {
            Some(Ok(connection)) => connection.is_closed(),
            Some(Err(_)) => true,
            None => false,
        }
    }
}

/// Empties the client's slot once the session in it has gone unused for `timeout`.
async fn close_when_idle(slot: Weak<SessionSlot>, session: Weak<Session>, timeout: Duration) {
    let mut wait = timeout;
    loop {
        tokio::time::sleep(wait).await;
        let (Some(slot), Some(session)) = (slot.upgrade(), session.upgrade()) else { return };
        wait = timeout.saturating_sub(session.last_used.get().elapsed());
        if wait.is_zero() {
            slot.borrow_mut().take_if(|current| Rc::ptr_eq(current, &session));
            return;
        }
    }
}
