use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use oblique_service::metrics::{IntCounter, counters};
use oblique_service::{Shutdown, Status};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::frames::append_data;
use crate::message::Exchange;
use crate::output::{Destination, Output};

/// What is written, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Where the messages go.
    pub destination: Destination,
    /// Whether each message says who asked.
    pub client_addresses: bool,
    /// The name of this machine in each message.
    pub identity: Option<Arc<str>>,
}

/// A running log. Dropping it writes what is left, and ends the stream.
pub struct Tap(Arc<Shared>);

struct Shared {
    settings: Settings,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The frames that wait to be written, and how many exchanges they are.
    frames: Vec<u8>,
    exchanges: u64,
    is_closed: bool,
    /// Why nothing is being written.
    failure: Option<String>,
}

impl Tap {
    /// Starts the task that writes. After a failure, it tries again every second.
    pub fn start(settings: Settings, shutdown: &Shutdown) -> Self {
        LazyLock::force(&DROPPED);
        let shared = Arc::new(Shared { settings, state: Mutex::default() });
        shutdown.spawn(shared.clone().run(shutdown.clone()));
        Self(shared)
    }

    /// The settings with which it was started.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Queues an exchange, or counts it as dropped if the buffer is full.
    pub fn record(&self, exchange: &Exchange<'_>) {
        let settings = &self.0.settings;
        let messages = exchange.encode(settings.identity.as_deref(), settings.client_addresses);
        let mut state = self.0.state.lock();
        if state.frames.len() >= MAX_BUFFERED {
            return DROPPED.inc();
        }
        for message in messages {
            append_data(&mut state.frames, &message);
        }
        state.exchanges += 1;
    }

    /// Says in a daemon's status that names are being logged, and whether that works.
    pub fn report(&self, status: &mut Status) {
        let path = self.0.settings.destination.path();
        let addresses = if self.0.settings.client_addresses { "with" } else { "without" };
        status.set(
            "dnstap",
            format_args!("to {}, {addresses} client addresses", path.display()),
            path,
        );
        if let Some(failure) = &self.0.state.lock().failure {
            status.warn(format_args!("cannot write dnstap to {}: {failure}", path.display()));
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
    }
}

impl Shared {
    async fn run(self: Arc<Self>, shutdown: Shutdown) {
        let has_ended = || shutdown.has_begun() || self.state.lock().is_closed;
        while let Err(error) = self.write_stream(has_ended).await {
            let is_new = self.state.lock().failure.replace(error.to_string()).is_none();
            if is_new {
                tracing::warn!(path = %self.settings.destination.path().display(), %error, "cannot write dnstap");
            }
            if has_ended() {
                return;
            }
            sleep(RETRY_AFTER).await;
        }
    }

    async fn write_stream(&self, has_ended: impl Fn() -> bool) -> io::Result<()> {
        let mut output = timeout(STALL_TIMEOUT, self.settings.destination.open()).await??;
        self.state.lock().failure = None;
        loop {
            // Queries that were in flight at the end get one more interval.
            let is_last = has_ended();
            sleep(WRITE_INTERVAL).await;
            self.write_buffered(&mut output).await?;
            if is_last {
                return timeout(STALL_TIMEOUT, output.stop()).await?;
            }
        }
    }

    async fn write_buffered(&self, output: &mut Output) -> io::Result<()> {
        let (frames, exchanges) = {
            let mut state = self.state.lock();
            (std::mem::take(&mut state.frames), std::mem::take(&mut state.exchanges))
        };
        let written = timeout(STALL_TIMEOUT, output.write(&frames)).await;
        let written = written.unwrap_or_else(|elapsed| Err(elapsed.into()));
        written.inspect_err(|_| DROPPED.inc_by(exchanges))
    }
}

static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    counters(
        "oblique_dnstap_dropped_total",
        "Queries that dnstap has left out, because its reader was slow or absent.",
        &[],
    )
    .with_label_values::<&str>(&[])
});

const MAX_BUFFERED: usize = 8 << 20;
const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const STALL_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SocketProtocol;

    #[tokio::test]
    async fn without_a_reader_dnstap_buffers_8_mib_and_counts_the_rest() {
        let destination = Destination::Socket("/nonexistent/dnstap.sock".into());
        let tap = Tap::start(
            Settings { destination, client_addresses: false, identity: None },
            &Shutdown::default(),
        );
        let reply = vec![0; 60_000];
        for _ in 0..200 {
            let client = [192, 0, 2, 1].into();
            tap.record(&Exchange {
                client,
                protocol: SocketProtocol::Tcp,
                query: &[],
                reply: &reply,
                took: Duration::ZERO,
            });
        }
        let state = tap.0.state.lock();
        assert!((8 << 20..(8 << 20) + 61_000).contains(&state.frames.len()));
        assert_eq!(DROPPED.get(), 200 - state.exchanges);
    }
}
