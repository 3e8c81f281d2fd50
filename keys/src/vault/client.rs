//! The agent's access to its vault, in this process or over the key process's socket.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use oblique_credentials::KeyHolder;
use oblique_odoh::{AnswerSealer, Protocol};
use oblique_service::FileError;
use oblique_service::Throttle;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use zeroize::Zeroizing;

use super::error::VaultError;
use super::keyring::Vault;
use super::machine_file::MachineFile;
use super::protocol::{CALL, GREETING, MAX_FRAME, OPEN_QUERY, OpenError, Reply, Request, SUCCESS};

pub(crate) enum VaultClient {
    InProcess(Arc<Vault>),
    KeyProcess(KeyProcess),
}

impl VaultClient {
    pub(crate) fn new(holder: &KeyHolder) -> Result<Self, FileError> {
        Ok(match holder {
            KeyHolder::InProcess(path) => {
                Self::InProcess(Vault::new(MachineFile::read(path)?).into())
            }
            KeyHolder::KeyProcess(socket) => Self::KeyProcess(KeyProcess::connect(socket)),
        })
    }

    /// Returns whether the vault can be reached, as far as is known.
    pub(crate) fn is_up(&self) -> bool {
        match self {
            Self::InProcess(_) => true,
            Self::KeyProcess(process) => process.socket.is_up.load(Ordering::Relaxed),
        }
    }

    pub(crate) async fn open_query(
        &self,
        key: &str,
        protocol: Protocol,
        sealed: &[u8],
    ) -> Result<AnswerSealer, OpenError> {
        match self {
            Self::InProcess(vault) => vault.open_query(key, protocol, sealed),
            Self::KeyProcess(process) => process.open_query(key, protocol, sealed).await,
        }
    }

    pub(crate) async fn call(&self, request: Request) -> Result<Reply, VaultError> {
        match self {
            Self::InProcess(vault) => {
                let vault = vault.clone();
                tokio::task::spawn_blocking(move || vault.call(request)).await?
            }
            Self::KeyProcess(process) => process.call(&request).await,
        }
    }
}

/// Two connections to the key process. Queries have their own, so that none waits behind a slow
/// request of another kind.
pub(crate) struct KeyProcess {
    queries: mpsc::Sender<Job>,
    calls: mpsc::Sender<Job>,
    socket: Arc<Socket>,
}

impl KeyProcess {
    fn connect(path: &Path) -> Self {
        let socket = Arc::new(Socket {
            path: path.to_owned(),
            last_load: Mutex::default(),
            is_up: AtomicBool::new(true),
            is_other_release: AtomicBool::new(false),
            warning: Throttle::new(),
        });
        let connection = || {
            let (sender, jobs) = mpsc::channel(MAX_WAITING);
            tokio::spawn(socket.clone().stay_connected(jobs));
            sender
        };
        Self { queries: connection(), calls: connection(), socket }
    }

    async fn open_query(
        &self,
        key: &str,
        protocol: Protocol,
        sealed: &[u8],
    ) -> Result<AnswerSealer, OpenError> {
        // A key's name has at most 100 bytes.
        let request =
            [&[OPEN_QUERY, protocol as u8, key.len() as u8], key.as_bytes(), sealed].concat();
        let reply = submit(&self.queries, request, QUERY_TIMEOUT).await;
        match reply.as_ref().and_then(|reply| reply.split_first()) {
            Some((&SUCCESS, sealer)) => {
                AnswerSealer::from_bytes(sealer).map_err(|_| OpenError::Unavailable)
            }
            Some((&error, _)) => Err(OpenError::from_byte(error)),
            None => Err(OpenError::Unavailable),
        }
    }

    async fn call(&self, request: &Request) -> Result<Reply, VaultError> {
        let frame = [&[CALL][..], &serde_json::to_vec(request)?].concat();
        if let Request::Load(_) = request {
            *self.socket.last_load.lock() = Some(frame.clone());
        }
        let limit = if let Request::Sign(_) = request { QUERY_TIMEOUT } else { CALL_TIMEOUT };
        let reply = submit(&self.calls, frame, limit).await;
        match reply.as_ref().and_then(|reply| reply.split_first()) {
            Some((&SUCCESS, json)) => Ok(serde_json::from_slice(json)?),
            Some((_, text)) => {
                Err(VaultError::FromKeyProcess(String::from_utf8_lossy(text).into()))
            }
            None if self.socket.is_other_release.load(Ordering::Relaxed) => {
                Err(VaultError::OtherRelease)
            }
            None => Err(VaultError::Unreachable(self.socket.path.clone())),
        }
    }
}

struct Job {
    request: Vec<u8>,
    reply: oneshot::Sender<Zeroizing<Vec<u8>>>,
}

/// Returns `None` at once if the queue is full, and after `limit` if no reply has come.
async fn submit(
    jobs: &mpsc::Sender<Job>,
    request: Vec<u8>,
    limit: Duration,
) -> Option<Zeroizing<Vec<u8>>> {
    let (reply, replied) = oneshot::channel();
    jobs.try_send(Job { request, reply }).ok()?;
    timeout(limit, replied).await.ok()?.ok()
}

/// What both connections know about the key process.
struct Socket {
    path: PathBuf,
    /// It is sent first on every new connection, since a restarted vault knows no records.
    last_load: Mutex<Option<Vec<u8>>>,
    is_up: AtomicBool,
    is_other_release: AtomicBool,
    warning: Throttle,
}

/// The jobs that have been sent and not answered, the oldest first.
type Unanswered = Mutex<VecDeque<Job>>;

impl Socket {
    /// Jobs that one key process leaves unanswered go to the next.
    async fn stay_connected(self: Arc<Self>, mut jobs: mpsc::Receiver<Job>) {
        let unanswered = Unanswered::default();
        while let Err(error) = self.run_connection(&mut jobs, &unanswered).await {
            self.is_up.store(false, Ordering::Relaxed);
            if self.warning.is_due() {
                let socket = self.path.display();
                tracing::warn!(%socket, %error, "lost the key process; retrying");
            }
            sleep(RECONNECT_DELAY).await;
        }
    }

    /// Returns `Ok` only when the client has been dropped.
    async fn run_connection(
        &self,
        jobs: &mut mpsc::Receiver<Job>,
        unanswered: &Unanswered,
    ) -> io::Result<()> {
        let (mut reader, mut writer) = UnixStream::connect(&self.path).await?.into_split();
        writer.write_all(&[&(GREETING.len() as u32).to_be_bytes(), GREETING].concat()).await?;
        let is_other_release = *read_frame(&mut reader).await? != [SUCCESS];
        self.is_other_release.store(is_other_release, Ordering::Relaxed);
        if is_other_release {
            // Waiting would not help, so the jobs fail at once.
            while jobs.try_recv().is_ok() {}
            return Err(io::Error::other(VaultError::OtherRelease));
        }
        self.is_up.store(true, Ordering::Relaxed);

        // The receiver is kept, since a job that nobody waits for is not sent.
        let (reply, _loaded) = oneshot::channel();
        let load = self.last_load.lock().clone().map(|request| Job { request, reply });
        let first_jobs = load.into_iter().chain(unanswered.lock().drain(..)).collect();
        tokio::select! {
            outcome = send_requests(writer, first_jobs, jobs, unanswered) => outcome,
            outcome = receive_replies(reader, unanswered) => outcome,
        }
    }
}

async fn send_requests(
    mut writer: OwnedWriteHalf,
    mut batch: Vec<Job>,
    jobs: &mut mpsc::Receiver<Job>,
    unanswered: &Unanswered,
) -> io::Result<()> {
    let mut frames = Vec::new();
    loop {
        for job in batch.drain(..).filter(|job| !job.reply.is_closed()) {
            frames.extend((job.request.len() as u32).to_be_bytes());
            frames.extend(&job.request);
            unanswered.lock().push_back(job);
        }
        writer.write_all(&frames).await?;
        frames.clear();
        if jobs.recv_many(&mut batch, MAX_WAITING).await == 0 {
            return Ok(());
        }
    }
}

async fn receive_replies(reader: OwnedReadHalf, unanswered: &Unanswered) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(READ_BUFFER, reader);
    loop {
        let reply = read_frame(&mut reader).await?;
        let job = unanswered.lock().pop_front().ok_or(io::ErrorKind::InvalidData)?;
        // The caller may have timed out.
        let _ = job.reply.send(reply);
    }
}

async fn read_frame(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Zeroizing<Vec<u8>>> {
    let length = reader.read_u32().await?.min(MAX_FRAME);
    let mut frame = Zeroizing::new(vec![0; length as usize]);
    reader.read_exact(&mut frame).await?;
    Ok(frame)
}

const MAX_WAITING: usize = 8192;
const READ_BUFFER: usize = 64 * 1024;
const RECONNECT_DELAY: Duration = Duration::from_millis(25);
/// Long enough to bridge a restart of the key process.
const QUERY_TIMEOUT: Duration = Duration::from_millis(1500);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn queries_for_an_absent_key_process_are_limited_in_number_and_time() {
        let folder = tempfile::tempdir().unwrap();
        let process = KeyProcess::connect(&folder.path().join("absent.sock"));
        let started = Instant::now();
        let waits = join_all((0..MAX_WAITING + 10).map(|_| async {
            let outcome = process.open_query("odoh", Protocol::Odoh, b"sealed").await;
            assert_eq!(outcome.err(), Some(OpenError::Unavailable));
            started.elapsed().as_millis()
        }));
        let waits = waits.await;
        assert_eq!(waits.iter().filter(|wait| **wait == 0).count(), 10);
        assert_eq!(waits.iter().filter(|wait| **wait == 1500).count(), 8192);
    }
}
