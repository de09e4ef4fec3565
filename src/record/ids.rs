//! Ids and hashes, written as lower-case hex.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::parse_str;

macro_rules! hex_id {
    ($name:ident, $int:ident, $digits:literal) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub struct $name(pub $int);

        impl $name {
            /// Never zero, which W3C Trace Context reserves for "no id".
            pub fn random() -> Self {
                Self(fastrand::$int(1..))
            }

            pub fn from_hex(hex: &str) -> Option<Self> {
                let mut bytes = [0; $digits / 2];
                const_hex::decode_to_slice(hex, &mut bytes).ok()?;
                // It would also take a leading `0x`.
                (hex.len() == $digits).then_some(Self($int::from_be_bytes(bytes)))
            }

            fn with_hex<T>(self, call: impl FnOnce(&str) -> T) -> T {
                call(const_hex::Buffer::<{ $digits / 2 }>::new().format(&self.0.to_be_bytes()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.with_hex(|hex| f.write_str(hex))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.with_hex(|hex| serializer.serialize_str(hex))
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                parse_str(deserializer, concat!($digits, " hex digits"), Self::from_hex)
            }
        }
    };
}

hex_id!(TraceId, u128, 32);
hex_id!(SpanId, u64, 16);
hex_id!(KeyedHash, u64, 16);
