//! State that a new process takes over from the one it replaces, without touching the disk.
//!
//! The two processes share a socket pair. The new one sends the name of a part, as a line. The old
//! one replies with that part's bytes in chunks, each behind a 4-byte length, and ends with an
//! empty chunk. A name that it does not know gets the empty chunk alone. A line of JSON is the new
//! process's report, which ends the exchange.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

/// A part of a daemon whose state outlives an upgrade, such as a cache.
///
/// The two processes may be different releases, so the bytes should start with a version. Both
/// methods run on a thread that may block. Each write is a system call, so buffer small ones.
pub trait Transferable: Send + Sync + 'static {
    /// Writes the state as it is now.
    fn export(&self, output: &mut dyn Write) -> io::Result<()>;

    /// Takes up what [`export`](Self::export) wrote in the old process.
    fn import(&self, input: &mut dyn Read) -> io::Result<()>;
}

/// Connects a daemon's [`Transferable`] parts with those of the processes before and after it.
#[derive(Clone, Default)]
pub struct Handover {
    predecessor: Option<Arc<Mutex<UnixStream>>>,
    parts: Arc<Mutex<Vec<NamedPart>>>,
}

type NamedPart = (&'static str, Arc<dyn Transferable>);

impl Handover {
    /// Fills `part` from the predecessor, if there is one, and offers it to any successor.
    ///
    /// Call it while the daemon starts. A part that cannot be read is logged, and starts empty. If
    /// the channel fails, so does the upgrade.
    pub async fn register(&self, name: &'static str, part: Arc<dyn Transferable>) {
        self.parts.lock().push((name, part.clone()));
        let Some(channel) = self.predecessor.clone() else { return };
        let importing = move || {
            let channel = channel.lock();
            if let Err(error) = import(&channel, name, &*part) {
                tracing::error!(name, %error, "cannot take over the old process's state");
                let _ = channel.shutdown(Shutdown::Both);
            }
        };
        let _ = tokio::task::spawn_blocking(importing).await;
    }

    pub(crate) fn from_predecessor(channel: UnixStream) -> Self {
        Self { predecessor: Some(Arc::new(channel.into())), parts: Arc::default() }
    }

    /// Sends the report to the predecessor, and returns its [`reply`].
    pub(crate) async fn report(&self, line: String) -> io::Result<Vec<u8>> {
        let channel = self.predecessor.clone().ok_or(io::ErrorKind::NotConnected)?;
        let reporting = move || {
            let channel = channel.lock();
            // The predecessor either replies or closes the channel, and decides which.
            channel.set_read_timeout(None)?;
            let mut reply = Vec::new();
            request(&channel, &line)?.read_to_end(&mut reply)?;
            Ok(reply)
        };
        tokio::task::spawn_blocking(reporting).await?
    }

    /// Answers a successor's requests, and returns its report, unless it ends without one.
    pub(crate) fn serve_successor(&self, channel: &UnixStream) -> io::Result<Option<String>> {
        channel.set_write_timeout(Some(STALL_TIMEOUT))?;
        for line in BufReader::new(channel.take(MAX_REQUEST_BYTES)).lines() {
            let line = line?;
            if line.starts_with('{') {
                return Ok(Some(line));
            }
            let part = self.parts.lock().iter().find(|(own, _)| *own == line).cloned();
            if let Some((_, part)) = part {
                part.export(&mut ChunkWriter(channel))?;
            }
            write_chunk(channel, &[])?;
        }
        Ok(None)
    }
}

/// Answers a successor's report.
pub(crate) fn reply(channel: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    ChunkWriter(channel).write_all(bytes)?;
    write_chunk(channel, &[])
}

fn request<'a>(mut channel: &'a UnixStream, line: &str) -> io::Result<ChunkReader<'a>> {
    writeln!(channel, "{line}")?;
    Ok(ChunkReader { left: read_length(channel)?, channel })
}

/// Fails only if the channel does, so that one unreadable part does not cost the others.
fn import(channel: &UnixStream, name: &str, part: &dyn Transferable) -> io::Result<()> {
    channel.set_read_timeout(Some(STALL_TIMEOUT))?;
    let mut reader = request(channel, name)?;
    if reader.left == 0 {
        return Ok(());
    }
    match part.import(&mut reader) {
        Ok(()) => tracing::info!(name, "took over the old process's state"),
        Err(error) => tracing::warn!(name, %error, "cannot use the old process's state"),
    }
    io::copy(&mut reader, &mut io::sink()).map(drop)
}

struct ChunkWriter<'a>(&'a UnixStream);

impl Write for ChunkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(MAX_CHUNK)];
        if !chunk.is_empty() {
            write_chunk(self.0, chunk)?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkReader<'a> {
    channel: &'a UnixStream,
    /// The unread bytes of the current chunk. Zero means that the part has ended.
    left: usize,
}

impl Read for ChunkReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.left);
        self.channel.read_exact(&mut buffer[..length])?;
        self.left -= length;
        if length > 0 && self.left == 0 {
            self.left = read_length(self.channel)?;
        }
        Ok(length)
    }
}

fn write_chunk(mut channel: &UnixStream, chunk: &[u8]) -> io::Result<()> {
    channel.write_all(&(chunk.len() as u32).to_be_bytes())?;
    channel.write_all(chunk)
}

fn read_length(mut channel: &UnixStream) -> io::Result<usize> {
    let mut length = [0; 4];
    channel.read_exact(&mut length)?;
    Ok(u32::from_be_bytes(length) as usize)
}

const MAX_CHUNK: usize = 1 << 20;
const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// How long either process waits for the other to move a byte.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

#[cfg(test)]
mod tests {
    use super::*;

    struct Bytes(Mutex<Vec<u8>>);

    impl Transferable for Bytes {
        fn export(&self, output: &mut dyn Write) -> io::Result<()> {
            output.write_all(&self.0.lock())
        }

        fn import(&self, input: &mut dyn Read) -> io::Result<()> {
            let mut version = [0];
            input.read_exact(&mut version)?;
            if version != [1] {
                return Err(io::ErrorKind::InvalidData.into());
            }
            input.read_to_end(&mut self.0.lock()).map(drop)
        }
    }

    #[tokio::test]
    async fn a_part_that_is_unknown_or_unreadable_does_not_cost_the_next() {
        let part = |bytes: Vec<u8>| Arc::new(Bytes(bytes.into()));
        let old = Handover::default();
        old.register("newer", part(vec![2; 3 * MAX_CHUNK])).await;
        old.register("cache", part(vec![1; 2 * MAX_CHUNK + 1])).await;
        let (near, far) = UnixStream::pair().unwrap();
        let serving = std::thread::spawn(move || old.serve_successor(&far));

        let new = Handover::from_predecessor(near);
        for (name, length) in [("unknown", 0), ("newer", 0), ("cache", 2 * MAX_CHUNK)] {
            let imported = part(Vec::new());
            new.register(name, imported.clone()).await;
            assert_eq!(imported.0.lock().len(), length, "{name}");
        }
        drop(new);
        serving.join().unwrap().unwrap();
    }
}
