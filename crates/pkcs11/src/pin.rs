//! Logs in, and never offers a token a PIN that it has refused. Tokens lock after a few, and a
//! service manager would restart a failing server until they did.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use aws_lc_rs::pbkdf2;
use cryptoki::error::{Error, RvError};
use cryptoki::session::{Session, UserType};
use cryptoki::slot::TokenInfo;
use cryptoki::types::RawAuthPin;
use oblique_service::files::{self, Stored};
use oblique_service::read_text;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::error::TokenError;
use crate::uri::PinSource;

#[derive(Clone)]
pub(crate) struct Pin {
    bytes: Zeroizing<Vec<u8>>,
    /// The folder in which a refusal is remembered.
    state_dir: PathBuf,
}

/// The file that remembers the PIN that a token last refused.
#[derive(Deserialize, Serialize)]
struct Refusal {
    digest: String,
}

impl Stored for Refusal {}

impl Pin {
    pub(crate) fn read(source: PinSource, state_dir: &Path) -> Result<Self, TokenError> {
        let bytes = match source {
            PinSource::Value(bytes) => bytes,
            PinSource::File(path) => {
                let text = Zeroizing::new(read_text(&path)?);
                let line = text.lines().next().map(str::trim).filter(|line| !line.is_empty());
                Zeroizing::new(line.ok_or(TokenError::EmptyPin(path))?.into())
            }
        };
        Ok(Self { bytes, state_dir: state_dir.to_owned() })
    }

    pub(crate) fn log_in(&self, session: &Session, token: &TokenInfo) -> Result<(), TokenError> {
        // This covers a state folder that cannot be written. The lock also keeps two keys in one
        // token from each trying the same wrong PIN.
        static REFUSED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let mut refused = REFUSED.lock();

        let file = self.refusal_file(token);
        let digest = self.digest(token);
        // A file that cannot be read may be about this very PIN.
        let last = files::load::<Refusal>(&file)?;
        if refused.contains(&digest) || last.is_some_and(|last| last.digest == digest) {
            return Err(TokenError::PinRefusedBefore(file));
        }
        if token.user_pin_locked() {
            return Err(TokenError::Locked);
        }
        if token.user_pin_final_try() {
            return Err(TokenError::LastTry);
        }

        let pin = RawAuthPin::new(Box::new(self.bytes.to_vec()));
        match session.login_with_raw(UserType::User, &pin) {
            Ok(()) => {
                let _ = std::fs::remove_file(file);
                Ok(())
            }
            Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => Ok(()),
            Err(Error::Pkcs11(
                RvError::PinIncorrect | RvError::PinInvalid | RvError::PinLenRange,
                _,
            )) => {
                if let Err(error) = files::store(&file, &Refusal { digest: digest.clone() }) {
                    tracing::error!(%error, "cannot remember the refused PIN; a restart would try it");
                }
                refused.insert(digest);
                Err(TokenError::WrongPin)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn refusal_file(&self, token: &TokenInfo) -> PathBuf {
        let name = token_name(token).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        self.state_dir.join(format!("refused-pin-{name}.json"))
    }

    /// A wrong PIN is often nearly the right one, so it is stored only as a slow hash.
    fn digest(&self, token: &TokenInfo) -> String {
        let salt = format!("oblique refused pin {}", token_name(token));
        let mut digest = [0; 32];
        let algorithm = pbkdf2::PBKDF2_HMAC_SHA256;
        pbkdf2::derive(algorithm, ITERATIONS, salt.as_bytes(), &self.bytes, &mut digest);
        hex::encode(digest)
    }
}

fn token_name(token: &TokenInfo) -> String {
    format!("{} {}", token.label(), token.serial_number())
}

const ITERATIONS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
