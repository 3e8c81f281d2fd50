//! Lets Ctrl-C end a test early without losing its result.

use oblique_service::{Failure, StopSignals};
use tokio_util::sync::CancellationToken;

/// A token that Ctrl-C or SIGTERM cancels. A second signal ends the process.
pub(super) fn stop_on_signal() -> Result<CancellationToken, Failure> {
    let runtime = oblique_service::runtime()?;
    let mut signals = runtime.block_on(async { StopSignals::catch() })?;
    let stop = CancellationToken::new();
    let trigger = stop.clone();
    std::thread::spawn(move || {
        runtime.block_on(signals.next());
        trigger.cancel();
        runtime.block_on(signals.next());
        std::process::exit(INTERRUPTED_STATUS);
    });
    Ok(stop)
}

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED_STATUS: i32 = 130;
