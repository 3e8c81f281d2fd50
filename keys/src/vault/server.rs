//! The key process: the vault behind a Unix socket, in a sandbox.

use std::convert::Infallible;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;

use oblique_odoh::Protocol;
use oblique_service::FileError;
use rustix::fs::Mode;
use zeroize::Zeroizing;

use super::error::{KeyProcessError, VaultError};
use super::keyring::Vault;
use super::machine_file::MachineFile;
use super::protocol::{CALL, FAILURE, GREETING, MAX_FRAME, OPEN_QUERY, SUCCESS};
use super::sandbox;

/// Serves the vault of `machine_file` at `socket`, as `user` if one is given. It calls `on_listening`
/// just before it enters the sandbox, and returns only if it fails.
pub fn serve(
    machine_file: &Path,
    socket: &Path,
    user: Option<&str>,
    on_listening: impl FnOnce(),
) -> Result<Infallible, KeyProcessError> {
    sandbox::forbid_dumps()?;
    let vault = Arc::new(Vault::new(MachineFile::read(machine_file)?));
    let listener = listen(socket).map_err(FileError::at(socket))?;
    if let Some(user) = user {
        let (uid, gid) = oblique_service::account(user)?;
        std::os::unix::fs::chown(socket, Some(uid), Some(gid)).map_err(FileError::at(socket))?;
        oblique_service::become_user(user)?;
        // A change of user resets the kernel's flag.
        sandbox::forbid_dumps()?;
    }
    on_listening();
    sandbox::confine()?;
    tracing::info!(socket = %socket.display(), "ready");

    loop {
        let (stream, _) = listener.accept()?;
        // Each connection's thread holds one clone of the vault.
        if Arc::strong_count(&vault) <= MAX_CONNECTIONS {
            let vault = vault.clone();
            std::thread::Builder::new().spawn(move || serve_connection(&vault, &stream))?;
        }
    }
}

/// Makes a socket that only this user and group can reach, in place of a dead one.
fn listen(socket: &Path) -> io::Result<UnixListener> {
    let is_socket = socket.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
    if is_socket && UnixStream::connect(socket).is_err() {
        std::fs::remove_file(socket)?;
    }
    if let Some(folder) = socket.parent() {
        std::fs::create_dir_all(folder)?;
    }
    rustix::process::umask(Mode::from_raw_mode(0o117));
    UnixListener::bind(socket)
}

fn serve_connection(vault: &Vault, stream: &UnixStream) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(BUFFER, stream);
    let mut writer = BufWriter::with_capacity(BUFFER, stream);
    let mut request = Vec::new();
    let mut is_greeted = false;
    loop {
        // Replies leave in batches, but not so large that the other side sits idle.
        if reader.buffer().is_empty() || writer.buffer().len() > MAX_BATCH {
            writer.flush()?;
        }
        if reader.fill_buf()?.is_empty() {
            return Ok(());
        }
        let mut length = [0; 4];
        reader.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length).min(MAX_FRAME);
        request.clear();
        (&mut reader).take(length.into()).read_to_end(&mut request)?;

        let (status, reply) = if is_greeted {
            answer(vault, &request).ok_or(io::ErrorKind::InvalidData)?
        } else if request == GREETING {
            is_greeted = true;
            (SUCCESS, Zeroizing::default())
        } else {
            failure(&VaultError::OtherRelease)
        };
        writer.write_all(&(1 + reply.len() as u32).to_be_bytes())?;
        writer.write_all(&[status])?;
        writer.write_all(&reply)?;
    }
}

/// Returns the first byte of the reply and the rest, or `None` if the request makes no sense.
fn answer(vault: &Vault, request: &[u8]) -> Option<(u8, Zeroizing<Vec<u8>>)> {
    match request {
        [OPEN_QUERY, protocol, name_length, rest @ ..] => {
            let (key, sealed) = rest.split_at_checked((*name_length).into())?;
            let protocol = *Protocol::ALL.get(usize::from(*protocol))?;
            Some(match vault.open_query(str::from_utf8(key).ok()?, protocol, sealed) {
                Ok(sealer) => (SUCCESS, sealer.to_bytes()),
                Err(error) => (error as u8, Zeroizing::default()),
            })
        }
        [CALL, json @ ..] => Some(match vault.call(serde_json::from_slice(json).ok()?) {
            Ok(reply) => (SUCCESS, Zeroizing::new(serde_json::to_vec(&reply).ok()?)),
            Err(error) => failure(&error),
        }),
        _ => None,
    }
}

fn failure(error: &VaultError) -> (u8, Zeroizing<Vec<u8>>) {
    (FAILURE, Zeroizing::new(error.to_string().into_bytes()))
}

const MAX_CONNECTIONS: usize = 64;
const BUFFER: usize = 64 * 1024;
const MAX_BATCH: usize = 8 * 1024;
