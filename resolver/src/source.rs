use futures_util::future::BoxFuture;
use oblique_wire::{Answer, ExtendedError, Question};

/// Another resolver, or a set of them, to which questions are forwarded.
pub trait Source: Send + Sync + 'static {
    /// Finds the answer to `question`, or says why there is none.
    fn lookup<'a>(&'a self, question: &'a Question)
    -> BoxFuture<'a, Result<Answer, ExtendedError>>;

    /// Asks with CD set, if [`lookup`](Self::lookup) holds that flag back. Otherwise there is no
    /// point in asking again, and this is `None`.
    fn lookup_with_cd<'a>(
        &'a self,
        _question: &'a Question,
    ) -> Option<BoxFuture<'a, Result<Answer, ExtendedError>>> {
        None
    }

    /// Returns whether it can be reached. Any reply to `question` shows that.
    fn probe<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, bool> {
        Box::pin(async { self.lookup(question).await.is_ok() })
    }

    /// Names each resolver that it asks, for the status. When a reload takes one of these away, the
    /// answers that may have come from it are dropped.
    fn upstreams(&self) -> Vec<UpstreamStatus> {
        Vec::new()
    }

    /// Whether an expired answer may stand in if it fails now.
    fn allows_stale(&self) -> bool {
        true
    }
}

/// One resolver that a [`Source`] asks.
#[derive(Clone, Debug)]
pub struct UpstreamStatus {
    /// Its URL, or something else that tells it from the others and holds no secret.
    pub label: String,
    /// Its HTTP path, if it has one. That may choose a view, and is not shown, since it may be secret.
    pub path: String,
    /// Why the last query to it failed, if that is recent and none has succeeded since.
    pub failure: Option<String>,
}
