//! Runs a handshake a second time with the same random choices.
//!
//! rustls can neither await a signature nor confirm an encrypted hello. So a first run, whose
//! output never leaves the process, finds out what is to be signed or confirmed, and a second run
//! is given the result. A [`Recording`] carries the random bytes and the key exchange from the one
//! to the other, by way of the providers in `provider.rs`.
//!
//! This relies on the order of rustls's random draws, which rustls does not promise, so its version
//! is pinned. A signature is used only for the very message that it was made for, so a change in
//! that order would fail handshakes and never weaken them.

use std::cell::RefCell;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SharedSecret};
use rustls::{Error, NamedGroup};

/// What one handshake has drawn and learnt.
#[derive(Default)]
pub(crate) struct Recording {
    pub(crate) server_name: Option<String>,
    pub(crate) is_resumed: bool,
    /// Whether this run is only to see the ServerHello, and so must sign nothing.
    pub(crate) is_dry_run: bool,
    /// If set, no other key exchange is chosen.
    pub(crate) groups: Option<Vec<NamedGroup>>,
    /// If set, the handshake is padded as if the server's certificates took this many bytes.
    pub(crate) longest_chain: Option<usize>,
    /// The random draws so far. The server's random comes first.
    pub(crate) randoms: Vec<Vec<u8>>,
    /// Whether the handshake may have to be run again.
    pub(crate) is_recording: bool,
    /// TLS 1.3 completes its key exchange before it signs.
    pub(crate) completed_exchange: Option<CompletedKeyExchange>,
    /// TLS 1.2 signs its half of the exchange before it has the client's.
    pub(crate) started_exchange: Option<SharedExchange>,
    draws: usize,
    pending_signature: Option<PendingSignature>,
    signed: Option<Signed>,
}

pub(crate) type PendingSignature = BoxFuture<'static, Option<Signed>>;

/// A signature, with the message that it is for.
pub(crate) struct Signed {
    message: Vec<u8>,
    signature: Vec<u8>,
}

/// A key exchange that both runs start, and that only the second completes.
#[derive(Clone)]
pub(crate) struct SharedExchange {
    group: NamedGroup,
    public: Vec<u8>,
    exchange: Arc<Mutex<Option<Box<dyn ActiveKeyExchange>>>>,
}

impl Recording {
    pub(crate) fn new(is_recording: bool) -> Self {
        Self { is_recording, ..Self::default() }
    }

    /// Runs a step of the handshake, with this as the current recording.
    pub(crate) fn run<T>(&mut self, step: impl FnOnce() -> T) -> T {
        CURRENT.set(Some(std::mem::take(self)));
        let outcome = step();
        *self = CURRENT.take().unwrap_or_default();
        outcome
    }

    /// Runs a first step that signs nothing, and rewinds.
    pub(crate) fn dry_run(&mut self, step: impl FnOnce()) {
        self.is_recording = true;
        self.is_dry_run = true;
        self.run(step);
        self.is_dry_run = false;
        self.draws = 0;
    }

    /// Takes the signature for want of which the last step failed.
    pub(crate) fn take_pending_signature(&mut self) -> Option<PendingSignature> {
        self.pending_signature.take()
    }

    /// Prepares the second run, which will use `signed`.
    pub(crate) fn rewind_with(&mut self, signed: Signed) {
        self.draws = 0;
        self.signed = Some(signed);
        self.is_recording = false;
    }

    /// Drops the secrets, and keeps only what the handshake has shown.
    pub(crate) fn erase(&mut self) {
        let server_name = self.server_name.take();
        *self = Self { server_name, is_resumed: self.is_resumed, ..Self::default() };
    }

    /// Records fresh random `bytes`, or on a second run, overwrites them with the first run's.
    pub(crate) fn note_draw(&mut self, bytes: &mut [u8]) {
        match self.randoms.get(self.draws) {
            Some(recorded) if recorded.len() == bytes.len() => bytes.copy_from_slice(recorded),
            None if self.is_recording => self.randoms.push(bytes.to_vec()),
            _ => {}
        }
        self.draws += 1;
    }

    /// Calls `look` with the recording of the handshake that this thread is running, if any.
    pub(crate) fn with_current<T>(look: impl FnOnce(&mut Self) -> T) -> Option<T> {
        CURRENT.with_borrow_mut(|recording| recording.as_mut().map(look))
    }
}

/// Lets a [`Signer`](rustls::sign::Signer) await a signature without holding a thread.
///
/// The first call fails, and has the handshake await `signing` and start over. The second call
/// returns the signature.
pub fn sign_deferred(
    message: &[u8],
    signing: impl Future<Output = Option<Vec<u8>>> + Send + 'static,
) -> Result<Vec<u8>, Error> {
    let signed = Recording::with_current(|recording| {
        if recording.is_recording {
            let message = message.to_vec();
            let pending = async { Some(Signed { message, signature: signing.await? }) };
            recording.pending_signature = Some(Box::pin(pending));
        }
        recording.signed.take()
    });
    match signed.flatten() {
        Some(signed) if signed.message == message => Ok(signed.signature),
        _ => Err(Error::General("the signature is not at hand".into())),
    }
}

impl SharedExchange {
    pub(crate) fn new(exchange: Box<dyn ActiveKeyExchange>) -> Self {
        Self {
            group: exchange.group(),
            public: exchange.pub_key().to_vec(),
            exchange: Arc::new(Mutex::new(Some(exchange))),
        }
    }
}

impl ActiveKeyExchange for SharedExchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        self.exchange.lock().take().ok_or(Error::HandshakeNotComplete)?.complete(peer)
    }

    fn pub_key(&self) -> &[u8] {
        &self.public
    }

    fn group(&self) -> NamedGroup {
        self.group
    }
}

thread_local! {
    /// rustls hands its providers no context, so they find the recording here.
    static CURRENT: RefCell<Option<Recording>> = const { RefCell::new(None) };
}
