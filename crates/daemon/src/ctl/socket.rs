//! The daemon's end of the control socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use oblique_service::{Context, Failure, Shutdown, files};
use socket2::{Domain, SockAddr, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::command::{Request, Response};
use super::place::is_socket;
use super::{Controller, Place, no_such_command};
use crate::Daemon;
use crate::config::ControlSocket;
use crate::life::MAX_WAITING;

/// A control socket that is bound under a temporary name.
///
/// It takes its real name only when the daemon is ready. So during a restart, the name leads to the
/// old process until the new one can answer, and stays with the old one if the new one fails.
pub(crate) struct Socket {
    listener: UnixListener,
    file: SocketFile,
    path: PathBuf,
}

/// Removes the socket's file when dropped, unless a successor has replaced it.
pub(crate) struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Socket {
    /// Returns `None` if the socket is off, or if its default place cannot be used. A daemon does
    /// not fail over a socket that nobody asked for.
    pub(crate) fn open(
        setting: &ControlSocket,
        place: Place<'_>,
        is_successor: bool,
    ) -> Result<Option<Self>, Failure> {
        match setting {
            ControlSocket::Off => Ok(None),
            ControlSocket::At(path) => Self::bind(path, is_successor).map(Some),
            ControlSocket::Default => {
                let bound = place.default_path().and_then(|path| Self::bind(&path, is_successor));
                if let Err(error) = &bound {
                    tracing::warn!(%error, "`oblique ctl` will not work; set control-socket");
                }
                Ok(bound.ok())
            }
        }
    }

    pub(crate) fn serve<D: Daemon>(
        self,
        controller: Controller<D::Command>,
        shutdown: &Shutdown,
    ) -> Result<SocketFile, Failure> {
        let Self { listener, mut file, path } = self;
        fs::rename(&file.path, &path).context(path.display())?;
        tracing::info!(socket = %path.display(), "taking commands from `oblique ctl`");
        file.path = path;
        // It outlasts the other listeners, so that whoever has connected gets an answer.
        tokio::spawn(accept_forever::<D>(listener, controller, shutdown.clone()));
        Ok(file)
    }

    fn bind(path: &Path, is_successor: bool) -> Result<Self, Failure> {
        let refuse = |reason| Err(Failure::new(reason).within(path.display()));
        if path.symlink_metadata().is_ok() && !is_socket(path) {
            return refuse("it exists, and is not a socket");
        }
        if !is_successor && std::os::unix::net::UnixStream::connect(path).is_ok() {
            return refuse("another daemon is listening on it");
        }
        SockAddr::unix(path).context(path.display())?;
        let temporary = path.with_file_name(format!(".{}", std::process::id()));
        files::create_private_folder(&path.with_file_name(""))?;
        let (listener, file) = bind_private(temporary).context(path.display())?;
        Ok(Self { listener, file, path: path.to_owned() })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Nobody can connect before `listen`, so the mode is set before that.
fn bind_private(path: PathBuf) -> io::Result<(UnixListener, SocketFile)> {
    if is_socket(&path) {
        fs::remove_file(&path)?;
    }
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(&path)?)?;
    let file = SocketFile { inode: path.metadata()?.ino(), path };
    fs::set_permissions(&file.path, Permissions::from_mode(0o600))?;
    socket.listen(MAX_CONNECTIONS as i32)?;
    socket.set_nonblocking(true)?;
    Ok((UnixListener::from_std(socket.into())?, file))
}

async fn accept_forever<D: Daemon>(
    listener: UnixListener,
    controller: Controller<D::Command>,
    shutdown: Shutdown,
) {
    shutdown.opened().await;
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // The process is out of descriptors, and trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let controller = controller.clone();
        shutdown.spawn(async move {
            // A client that has gone needs no reply.
            let _ = serve_connection::<D>(stream, &controller).await;
            drop(slot);
        });
    }
}

async fn serve_connection<D: Daemon>(
    mut stream: UnixStream,
    controller: &Controller<D::Command>,
) -> io::Result<()> {
    let mut line = Vec::new();
    let mut reader = BufReader::new((&mut stream).take(MAX_REQUEST));
    timeout(IO_TIMEOUT, reader.read_until(b'\n', &mut line)).await??;
    let response: Response = match serde_json::from_slice(&line) {
        Ok(Request { command }) => controller.call(command).await.map_err(|why| why.to_string()),
        Err(error) if error.is_data() => Err(no_such_command::<D>()),
        Err(_) => Err("the daemon does not understand that command".into()),
    };
    let mut bytes = serde_json::to_vec(&response)?;
    bytes.push(b'\n');
    timeout(IO_TIMEOUT, stream.write_all(&bytes)).await?
}

const MAX_CONNECTIONS: usize = MAX_WAITING + 16;
const MAX_REQUEST: u64 = 16 * 1024;
const IO_TIMEOUT: Duration = Duration::from_secs(5);
