//! Decides who may see the page and press its buttons.
//!
//! Any web site that the user visits can make the browser send requests here. It could read the
//! replies if its own name resolved to this address, so `Host` is checked. It could submit our
//! forms, so `Origin` is checked. Any user of this machine can send what a browser would, so the
//! buttons always need the password.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderValue, Method, Request};
use oblique_net::Bucket;
use oblique_upstream::Host;
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::time::Instant;
use zeroize::Zeroizing;

pub(super) struct Gate {
    guessers: Mutex<HashMap<Guesser, Allowance>>,
    /// Marks a browser that has given the password before. It opens nothing by itself.
    cookie: String,
}

/// Those who share an allowance of wrong passwords, and so can lock each other out.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Guesser {
    KnownBrowsers,
    Address(IpAddr),
    /// The addresses for which there is no room.
    Others,
}

struct Allowance {
    wrong_passwords: Bucket,
    locked_until: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Denied {
    UnknownHost,
    OtherSite,
    ReadOnly,
    NeedsPassword,
    TooManyGuesses,
}

impl Gate {
    pub(super) fn new() -> Self {
        let cookie = format!("oblique-browser={:032x}", rand::random::<u128>());
        Self { guessers: Mutex::default(), cookie }
    }

    /// Returns the `Set-Cookie` for a browser that has given the password.
    pub(super) fn cookie(&self) -> Option<HeaderValue> {
        format!("{}; Max-Age=31536000; Path=/; HttpOnly; SameSite=Strict", self.cookie)
            .try_into()
            .ok()
    }

    pub(super) fn check(
        &self,
        request: &Request<Bytes>,
        viewer: IpAddr,
        names: &[Host],
        password: Option<&str>,
        now: Instant,
    ) -> Result<(), Denied> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let authority = header(HOST).ok_or(Denied::UnknownHost)?;
        check_host(authority, names).map_err(|_| Denied::UnknownHost)?;
        let is_reading = matches!(*request.method(), Method::GET | Method::HEAD);
        let is_own_origin = match header(ORIGIN) {
            Some(origin) => {
                origin.split_once("://").is_some_and(|(_, own)| own.eq_ignore_ascii_case(authority))
            }
            None => is_reading,
        };
        if !is_own_origin {
            return Err(Denied::OtherSite);
        }
        let Some(password) = password else {
            return if is_reading { Ok(()) } else { Err(Denied::ReadOnly) };
        };
        let mut cookies = header(COOKIE).unwrap_or_default().split(';');
        let guesser = match viewer.to_canonical() {
            _ if cookies
                .any(|sent| sent.trim().as_bytes().ct_eq(self.cookie.as_bytes()).into()) =>
            {
                Guesser::KnownBrowsers
            }
            // A local user can send from any loopback address.
            address if address.is_loopback() => Guesser::Address(Ipv4Addr::LOCALHOST.into()),
            address => Guesser::Address(address),
        };
        self.check_password(guesser, header(AUTHORIZATION), password, now)
    }

    /// While guesses come too fast, even the right password is refused, or the reply would show it.
    fn check_password(
        &self,
        mut guesser: Guesser,
        header: Option<&str>,
        password: &str,
        now: Instant,
    ) -> Result<(), Denied> {
        let encoded =
            header.and_then(|header| header.strip_prefix("Basic ")).ok_or(Denied::NeedsPassword)?;
        let mut guessers = self.guessers.lock();
        guessers.retain(|_, allowance| !allowance.wrong_passwords.is_full(now));
        let has_room = guessers.len() < MAX_GUESSERS || guessers.contains_key(&guesser);
        if !has_room && guesser != Guesser::KnownBrowsers {
            guesser = Guesser::Others;
        }
        let allowance = guessers.entry(guesser).or_insert(Allowance {
            wrong_passwords: Bucket::new(1.0, GUESSES_AT_ONCE, now),
            locked_until: now,
        });
        if now < allowance.locked_until {
            return Err(Denied::TooManyGuesses);
        }
        let credentials =
            Zeroizing::new(BASE64_STANDARD.decode(encoded.trim()).unwrap_or_default());
        let given = credentials.splitn(2, |byte| *byte == b':').nth(1).unwrap_or_default();
        if given.ct_eq(password.as_bytes()).into() {
            return Ok(());
        }
        if !allowance.wrong_passwords.take(now) {
            allowance.locked_until = now + Duration::from_secs(1);
        }
        Err(Denied::NeedsPassword)
    }
}

/// An address cannot be made to point elsewhere, so any will do.
pub(crate) fn check_host(authority: &str, names: &[Host]) -> Result<(), &'static str> {
    let authority = authority.parse::<Authority>().map_err(|_| UNKNOWN_HOST)?;
    match authority.host().parse() {
        Ok(Host::Address(_)) => Ok(()),
        Ok(Host::Name(name)) if name == "localhost" => Ok(()),
        Ok(name) if names.contains(&name) => Ok(()),
        _ => Err(UNKNOWN_HOST),
    }
}

pub(super) const UNKNOWN_HOST: &str = "use the stub's address, or add this name to page.names";
const GUESSES_AT_ONCE: f64 = 10.0;
const MAX_GUESSERS: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    fn try_password(
        gate: &Gate,
        from: [u8; 4],
        cookie: &str,
        password: &str,
        now: Instant,
    ) -> Result<(), Denied> {
        let header = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{password}")));
        let request = Request::get("/").header(HOST, "localhost").header(COOKIE, cookie);
        let request = request.header(AUTHORIZATION, header).body(Bytes::new()).unwrap();
        gate.check(&request, from.into(), &[], Some("right"), now)
    }

    #[test]
    fn guessing_the_password_is_slowed_to_two_tries_a_second() {
        for (network, most) in [(127, 31), (10, 17 * 31)] {
            let (start, gate) = (Instant::now(), Gate::new());
            let is_judged = |at: &u64| {
                let now = start + Duration::from_millis(*at);
                try_password(&gate, [network, 0, 0, *at as u8], "", "wrong", now)
                    == Err(Denied::NeedsPassword)
            };
            assert!((11..=most).contains(&(0..10_000).filter(is_judged).count()));
        }
    }

    #[test]
    fn a_guesser_locks_out_neither_another_address_nor_a_known_browser() {
        let (now, gate) = (Instant::now(), Gate::new());
        let guesser = [10, 0, 0, 1];
        for _ in 0..20 {
            assert!(try_password(&gate, guesser, "oblique-browser=0", "wrong", now).is_err());
        }
        assert_eq!(try_password(&gate, guesser, "", "right", now), Err(Denied::TooManyGuesses));
        assert_eq!(try_password(&gate, [10, 0, 0, 2], "", "right", now), Ok(()));
        let cookie = format!("other=1; {}", gate.cookie);
        assert_eq!(try_password(&gate, guesser, &cookie, "right", now), Ok(()));
        assert_eq!(try_password(&gate, guesser, &cookie, "wrong", now), Err(Denied::NeedsPassword));
        assert_eq!(try_password(&gate, guesser, "", "right", now + Duration::from_secs(1)), Ok(()));
    }
}
