//! Keeps a stalled reader of stderr from stalling those who log.

use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::metrics::{IntCounter, counter};

/// From now on a thread writes the log, and lines that find no room are dropped and counted.
///
/// Call [`flush_log`] before the program exits.
pub fn log_in_background() -> io::Result<()> {
    LazyLock::force(&DROPPED);
    let queue = QUEUE.get_or_init(Queue::default);
    std::thread::Builder::new().name("log".into()).spawn(|| queue.write_forever()).map(drop)
}

/// Waits up to a second for the lines that are still to be written.
pub fn flush_log() {
    if let Some(queue) = QUEUE.get() {
        let is_busy = |pending: &mut Pending| pending.is_writing || !pending.lines.is_empty();
        queue.changed.wait_while_for(&mut queue.pending.lock(), is_busy, FLUSH_TIMEOUT);
    }
}

/// Takes a whole line in each write.
pub(crate) struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match QUEUE.get() {
            Some(queue) => queue.push(line),
            None => io::stderr().write_all(line)?,
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Queue {
    pending: Mutex<Pending>,
    changed: Condvar,
}

#[derive(Default)]
struct Pending {
    lines: Vec<u8>,
    is_writing: bool,
}

impl Queue {
    fn push(&self, line: &[u8]) {
        let mut pending = self.pending.lock();
        if pending.lines.len() + line.len() > MAX_PENDING {
            return DROPPED.inc();
        }
        pending.lines.extend(line);
        self.changed.notify_all();
    }

    fn write_forever(&self) {
        loop {
            let mut pending = self.pending.lock();
            pending.is_writing = false;
            self.changed.notify_all();
            self.changed.wait_while(&mut pending, |pending| pending.lines.is_empty());
            pending.is_writing = true;
            let lines = std::mem::take(&mut pending.lines);
            drop(pending);
            // A pipe keeps a short write whole, even while another process writes to it too.
            for line in lines.split_inclusive(|byte| *byte == b'\n') {
                if io::stderr().write_all(line).is_err() {
                    DROPPED.inc();
                }
            }
        }
    }
}

static QUEUE: OnceLock<Queue> = OnceLock::new();
static DROPPED: LazyLock<IntCounter> = LazyLock::new(|| {
    counter("oblique_log_lines_dropped_total", "Log lines that stderr did not take in time.")
});

const MAX_PENDING: usize = 256 << 10;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
