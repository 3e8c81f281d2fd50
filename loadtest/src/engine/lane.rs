//! Sends one query for a client, and checks the answer.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oblique_upstream::{Connection, Connector, DnsConnection, Error};
use oblique_wire::{Edns, Header, QueryStyle, Question, Rcode};

use super::client::{Client, Session};
use super::failure::QueryError;
use super::odoh::OdohClient;
use super::progress::Progress;
use super::recorder::Recorder;
use crate::results::Step;
use crate::workload::{Behaviour, Names, Workload, is_in_share};

/// One kind of client on one server, as one thread sees it.
pub(crate) struct Lane {
    pub(crate) recorder: Recorder,
    behaviour: Behaviour,
    names: Arc<Names>,
    form: QueryForm,
    /// One for each source address, for the clients that make only full handshakes.
    connectors: Vec<Connector>,
    /// The same for the clients that resume.
    resuming_connectors: Vec<Connector>,
    timeout: Duration,
    announced_idle_timeout: Cell<Option<Duration>>,
}

/// How a question travels on a connection.
enum QueryForm {
    /// As a DNS message.
    Dns(QueryStyle),
    Odoh(Box<OdohClient>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Answered,
    TimedOut,
    Failed,
}

impl Lane {
    /// The lane at `index` of the workload.
    pub(crate) fn new(workload: &Workload, index: usize) -> Self {
        let spec = &workload.lanes[index];
        let endpoint = &spec.endpoint;
        let form = match &endpoint.odoh_path {
            Some(path) => {
                QueryForm::Odoh(OdohClient::new(endpoint, path, workload.presealed).into())
            }
            None => QueryForm::Dns(DnsConnection::style(endpoint.url.scheme)),
        };
        Self {
            recorder: Recorder::new(workload.interval_seconds()),
            behaviour: spec.behaviour.clone(),
            names: workload.names.clone(),
            form,
            connectors: endpoint.connectors(false),
            resuming_connectors: endpoint.connectors(true),
            timeout: endpoint.timeout(),
            announced_idle_timeout: Cell::default(),
        }
    }

    pub(super) fn with_progress(mut self, progress: Progress) -> Self {
        self.recorder.progress = progress;
        self
    }

    /// Does the work that must not be charged to the first queries. If that fails, the queries
    /// try again and count the failure.
    pub(crate) async fn prepare(&self) {
        match &self.form {
            QueryForm::Dns(_) => {}
            QueryForm::Odoh(odoh) => odoh.prepare(&self.recorder, &self.names).await,
        }
    }

    /// A new client. Its number decides its source address, and whether it resumes.
    pub(crate) fn client(&self, number: u64) -> Client {
        let resumes = is_in_share(self.behaviour.resumed_share, number);
        let connectors = if resumes { &self.resuming_connectors } else { &self.connectors };
        Client::new(connectors[number as usize % connectors.len()].sibling())
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The idle timeout that the server last announced (RFC 7828).
    pub(crate) fn announced_idle_timeout(&self) -> Option<Duration> {
        self.announced_idle_timeout.get()
    }

    /// Asks the name at `position` and records the outcome. The latency and the timeout both count
    /// from `due`.
    pub(crate) async fn ask(&self, client: &Client, position: u64, due: Instant) -> Outcome {
        let question = match self.names.get(position) {
            Ok(question) => question,
            Err(error) => {
                self.recorder.failed(due, &QueryError::Names(error));
                return Outcome::Failed;
            }
        };
        let deadline = (due + self.timeout).into();
        match tokio::time::timeout_at(deadline, self.ask_with_resending(client, &question)).await {
            Ok(Ok(reply)) => {
                self.recorder.answered(due, reply);
                Outcome::Answered
            }
            Ok(Err(error)) if !error.is_timeout() => {
                self.recorder.failed(due, &error);
                Outcome::Failed
            }
            Ok(Err(_)) | Err(_) => {
                self.recorder.timed_out(due);
                Outcome::TimedOut
            }
        }
    }

    /// A real client resends what a closing connection dropped, and so does this one.
    async fn ask_with_resending(
        &self,
        client: &Client,
        question: &Question,
    ) -> Result<Header, QueryError> {
        let mut tries_without_progress = 0;
        loop {
            let session = client.next_session(&self.behaviour);
            let connection = match session.connection.get() {
                Some(opened) => opened,
                // The box keeps the large future of a handshake out of every query's task.
                None => Box::pin(session.connection.get_or_init(|| self.connect(client))).await,
            };
            let connection = connection.as_ref().map_err(Error::clone)?;
            let error = match self.exchange(&session, connection, question).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // A server may close every connection after a few answers, and still make progress.
            if !session.has_been_answered() || matches!(error, QueryError::StaleKey) {
                tries_without_progress += 1;
            }
            if !error.calls_for_resending() || tries_without_progress == MAX_TRIES {
                return Err(error);
            }
            self.recorder.resending();
        }
    }

    async fn connect(&self, client: &Client) -> Result<DnsConnection, Error> {
        let (connection, setup) = DnsConnection::open(&client.connector).await?;
        self.recorder.connected(&setup);
        Ok(connection)
    }

    async fn exchange(
        &self,
        session: &Session,
        connection: &DnsConnection,
        question: &Question,
    ) -> Result<Header, QueryError> {
        let step = if session.note_query() { Step::FirstQuery } else { Step::LaterQuery };
        let (reply, took) = match &self.form {
            QueryForm::Dns(style) => {
                let query = question.to_query(*style);
                let sent_at = Instant::now();
                self.recorder.sent();
                (connection.exchange(&query).await?, sent_at.elapsed())
            }
            QueryForm::Odoh(odoh) => {
                Box::pin(odoh.exchange(&self.recorder, connection, question)).await?
            }
        };
        session.note_answer();
        self.recorder.time(step, took);
        Ok(self.check(&reply, question)?)
    }

    /// Returns the header of a reply that is well formed and is to this question.
    fn check(&self, reply: &[u8], question: &Question) -> Result<Header, oblique_wire::Error> {
        let header = Header::parse(reply)?;
        let is_error_without_question =
            header.has(Header::QR) && header.counts[0] == 0 && header.rcode() != Rcode::NOERROR;
        if !is_error_without_question && !question.is_answered_by(reply) {
            return Err(oblique_wire::Error::WrongQuestion);
        }
        // A truncated reply may end in the middle of a record.
        if !header.has(Header::TC) {
            let edns = Edns::of(reply)?.unwrap_or_default();
            if edns.extended_rcode != 0 {
                let code = u16::from(edns.extended_rcode) << 4 | u16::from(header.rcode().0);
                return Err(oblique_wire::Error::ExtendedRcode(code));
            }
            self.announced_idle_timeout.set(edns.keepalive);
        }
        Ok(header)
    }
}

const MAX_TRIES: u32 = 3;
