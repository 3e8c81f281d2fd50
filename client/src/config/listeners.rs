//! Where the stub listens, and who may see its page.

use std::net::SocketAddr;

use oblique_server::{Listener, Listeners};
use oblique_service::{Failure, read_text};
use zeroize::Zeroizing;

use super::schema::Config;

impl Config {
    pub(crate) fn listeners(&self) -> Listeners {
        let tcp = [&self.dns, &self.containers, &self.doh, &self.dot, &self.page_listener()];
        Listeners::new(&tcp, &[&self.dns, &self.containers])
    }

    pub(crate) fn page_listener(&self) -> Listener {
        Listener { listen: self.page.listen.clone(), ..Listener::default() }
    }

    /// Returns every address that the stub binds.
    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        let metrics = self.service.metrics.as_slice();
        [&self.dns.listen[..], &self.doh.listen, &self.dot.listen, &self.page.listen, metrics]
            .concat()
    }

    /// Reads the page's password, which it must have if other machines can reach it.
    pub(crate) fn page_password(&self) -> Result<Option<Zeroizing<String>>, Failure> {
        let Some(path) = &self.page.password_file else {
            return match self.page.listen.iter().find(|address| !address.ip().is_loopback()) {
                Some(address) => Err(Failure::usage(format_args!(
                    "other machines could reach the page at {address}; give it a password with page.password-file"
                ))),
                None => Ok(None),
            };
        };
        let text = Zeroizing::new(read_text(path)?);
        match text.lines().map(str::trim).find(|line| !line.is_empty()) {
            Some(password) => Ok(Some(password.to_owned().into())),
            None => Err(Failure::new("the password is empty").within(path.display())),
        }
    }
}
