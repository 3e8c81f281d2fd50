//! The config keys that a reload cannot change.

use std::any::Any;

use crate::Daemon;

/// The keys that only a restart changes, by name, with the values that one config gives them.
#[derive(Default)]
pub struct RestartOnly(Vec<(&'static str, Box<dyn Value>)>);

impl RestartOnly {
    /// Returns all of a daemon's: those that every daemon has, and its own.
    pub fn of<D: Daemon>(config: &mut D::Config) -> Self {
        let own = D::restart_only(config).key("state-dir", &D::common(config).state_dir);
        let service = D::service(config);
        own.key("service.metrics", &service.metrics)
            .key("service.control-socket", &service.control_socket)
            .key("service.workers", &service.workers)
            .key("service.log-format", &service.log_format)
            .key("service.drain-timeout", &service.drain_timeout)
            .key("service.drain-before-stop", &service.drain_before_stop)
            .key("service.user", &service.user)
            .key("service.connection-log", &service.connection_log)
    }

    /// Adds a key, or a whole table.
    pub fn key<T: Clone + PartialEq + 'static>(mut self, name: &'static str, value: &T) -> Self {
        self.0.push((name, Box::new(value.clone())));
        self
    }

    /// Returns the names, as a config file has them.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(name, _)| *name)
    }

    /// Returns the names of those that differ in `newer`, which is of the same daemon.
    pub(crate) fn changed_in(&self, newer: &Self) -> Vec<&'static str> {
        let pairs = self.0.iter().zip(&newer.0);
        pairs.filter(|(old, new)| !old.1.equals(&*new.1)).map(|(old, _)| old.0).collect()
    }
}

trait Value: Any {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: PartialEq + 'static> Value for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
