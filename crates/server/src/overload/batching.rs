//! Reads and writes a connection only now and then, while its queries are waiting anyway.
//!
//! Turns are short under overload, and in each of them every busy connection would pay for a read
//! and a write to move one or two queries. That can take more than half of the processor.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::time::{Sleep, sleep};

/// Decides in which turns one connection uses its socket.
#[derive(Default)]
pub(crate) struct Batching {
    pause: Option<Pin<Box<Sleep>>>,
}

impl Batching {
    /// Returns whether to leave the socket alone in this turn. If so, the task is woken when the
    /// pause ends. `has_backlog` tells whether another pause is to follow a turn that has none.
    pub(crate) fn is_paused(
        &mut self,
        has_backlog: impl FnOnce() -> bool,
        cx: &mut Context<'_>,
    ) -> bool {
        if self.pause.as_mut().is_some_and(|pause| pause.as_mut().poll(cx).is_pending()) {
            return true;
        }
        self.pause = has_backlog().then(|| Box::pin(sleep(PAUSE)));
        false
    }
}

const PAUSE: Duration = Duration::from_millis(20);

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_socket_is_used_once_in_each_pause_and_only_while_there_is_a_backlog() {
        let mut batching = Batching::default();
        let mut turns_with_io = async |has_backlog| {
            let mut count = 0;
            for _ in 0..100 {
                let cx = &mut Context::from_waker(Waker::noop());
                count += u32::from(!batching.is_paused(|| has_backlog, cx));
                tokio::time::advance(PAUSE / 10).await;
            }
            count
        };
        assert_eq!(turns_with_io(false).await, 100);
        assert_eq!(turns_with_io(true).await, 10);
        assert_eq!(turns_with_io(false).await, 100);
    }
}
