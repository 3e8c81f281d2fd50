//! Tells the operator which HTTPS record to publish in DNS, at the start and after each rotation.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use oblique_odoh::Protocol;
use oblique_server::Listener;
use oblique_service::{Shutdown, Status, Throttle};
use parking_lot::Mutex;

/// The data of a server's HTTPS record (RFC 9460), which carries its ECH, ODoH and OHTTP keys.
#[derive(Clone, Default)]
pub struct HttpsRecord {
    ech_config_list: Arc<Mutex<Option<Vec<u8>>>>,
    /// Why the hook's last run failed, if it did.
    hook_failure: Arc<Mutex<Option<String>>>,
}

impl HttpsRecord {
    /// Logs the record whenever it changes, if it has a key in it. `hook` gets each record as its
    /// one argument, and is run again until it succeeds.
    pub fn keep_announcing(
        &self,
        [https, http3]: [&Listener; 2],
        key_list: impl Fn(Protocol) -> Option<Vec<u8>> + Send + 'static,
        hook: Option<PathBuf>,
        shutdown: &Shutdown,
    ) {
        let has_http3 = http3.port().is_some() && http3.port() == https.port();
        let record = self.clone();
        shutdown.spawn_background(async move {
            let warning = Throttle::new();
            let mut logged = String::new();
            let mut published = String::new();
            loop {
                if let Some(data) = record.data(has_http3, &key_list) {
                    if data != logged {
                        tracing::info!("to publish this server's keys in DNS: HTTPS {data}");
                        logged.clone_from(&data);
                    }
                    if let Some(hook) = &hook
                        && data != published
                        && record.publish(hook, &data, &warning).await
                    {
                        published = data;
                    }
                }
                tokio::time::sleep(CHECK_PERIOD).await;
            }
        });
    }

    pub(crate) fn set_ech_config_list(&self, list: Option<Vec<u8>>) {
        *self.ech_config_list.lock() = list;
    }

    pub(crate) fn report(&self, status: &mut Status) {
        if let Some(failure) = &*self.hook_failure.lock() {
            status.warn(format_args!("the record hook fails, so DNS may be stale: {failure}"));
        }
    }

    /// Returns the record's data in master-file form, or `None` if there is no key to publish.
    fn data(
        &self,
        has_http3: bool,
        key_list: impl Fn(Protocol) -> Option<Vec<u8>>,
    ) -> Option<String> {
        let key_lists = Protocol::ALL.map(|protocol| Some((protocol, key_list(protocol)?)));
        let key_lists: Vec<_> = key_lists.into_iter().flatten().collect();
        let ech_config_list = self.ech_config_list.lock().clone();
        if ech_config_list.is_none() && key_lists.is_empty() {
            return None;
        }
        // Our QUIC cannot open ECH, so a client that took both offers might retry in the clear.
        let protocols = if has_http3 && ech_config_list.is_none() { "h2,h3" } else { "h2" };
        let mut data = format!("1 . alpn={protocols}");
        if let Some(list) = ech_config_list {
            let _ = write!(data, " ech={}", BASE64_STANDARD.encode(list));
        }
        // Parameters are given by number, which name servers that lack their names read too.
        for flag in key_lists.iter().filter_map(|(protocol, _)| protocol.record_flag()) {
            let _ = write!(data, " key{flag}");
        }
        for (protocol, list) in key_lists {
            let _ = write!(data, " key{}=", protocol.record_parameter());
            for byte in list {
                let _ = write!(data, "\\{byte:03}");
            }
        }
        Some(data)
    }

    /// Runs the hook, and returns whether it succeeded.
    async fn publish(&self, hook: &Path, data: &str, warning: &Throttle) -> bool {
        let outcome = run_hook(hook, data).await;
        let failure = outcome.err().map(|error| format!("{}: {error}", hook.display()));
        if let Some(error) = &failure
            && warning.is_due()
        {
            tracing::error!(error, "the record hook failed; trying again");
        }
        self.hook_failure.lock().clone_from(&failure);
        failure.is_none()
    }
}

async fn run_hook(hook: &Path, data: &str) -> Result<(), HookError> {
    // A bare file name would be looked up in PATH.
    let mut command = tokio::process::Command::new(std::path::absolute(hook)?);
    command.arg(data).stdin(Stdio::null()).kill_on_drop(true);
    let finished = tokio::time::timeout(HOOK_TIMEOUT, command.status()).await;
    let status = finished.map_err(|_| HookError::TimedOut)??;
    if status.success() { Ok(()) } else { Err(HookError::Failed(status)) }
}

#[derive(Debug, thiserror::Error)]
enum HookError {
    #[error(transparent)]
    NotStarted(#[from] std::io::Error),
    #[error("it ran for {} s, and was stopped", HOOK_TIMEOUT.as_secs())]
    TimedOut,
    #[error("{0}")]
    Failed(ExitStatus),
}

const CHECK_PERIOD: Duration = Duration::from_secs(1);
const HOOK_TIMEOUT: Duration = Duration::from_secs(60);

#[cfg(test)]
mod tests {
    use super::*;

    /// The hook is `sleep`, and the record is the number of seconds.
    #[tokio::test(start_paused = true)]
    async fn a_record_hook_that_hangs_is_stopped() {
        let started = tokio::time::Instant::now();
        let outcome = run_hook(Path::new("/bin/sleep"), "600").await;
        assert!(matches!(outcome, Err(HookError::TimedOut)), "{outcome:?}");
        assert_eq!(started.elapsed().as_secs(), 60);
    }
}
