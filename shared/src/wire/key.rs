//! The public key that is a controller's or an agent's whole identity.

use core::fmt;
use core::str::FromStr;

use postcard::experimental::max_size::MaxSize;
use serde::{Deserialize, Serialize};

/// Ed25519. Written as `rq1:` and 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, MaxSize)]
pub struct PublicKey(pub [u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("a key is `rq1:` and 64 hex digits")]
pub struct BadKey;

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("rq1:")?;
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for PublicKey {
    type Err = BadKey;

    fn from_str(text: &str) -> Result<Self, BadKey> {
        let parts = text.trim().split_once(':');
        let (_, digits) = parts.filter(|(tag, _)| tag.eq_ignore_ascii_case("rq1")).ok_or(BadKey)?;
        let mut key = [0; 32];
        hex::decode_to_slice(digits, &mut key).map_err(|_| BadKey)?;
        Ok(Self(key))
    }
}
