//! Ids and hashes, written as lower-case hex.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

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
                let digits_only =
                    hex.len() == $digits && hex.bytes().all(|b| b.is_ascii_hexdigit());
                $int::from_str_radix(hex, 16).ok().filter(|_| digits_only).map(Self)
            }

            pub(super) fn hex_digits(self) -> [[u8; 2]; $digits / 2] {
                self.0.to_be_bytes().map(|byte| [byte >> 4, byte & 15].map(hex_digit))
            }

            fn with_hex<T>(self, call: impl FnOnce(&str) -> T) -> T {
                call(str::from_utf8(self.hex_digits().as_flattened()).unwrap_or_default())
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
                Self::from_hex(&Cow::<str>::deserialize(deserializer)?)
                    .ok_or_else(|| de::Error::custom(concat!("expected ", $digits, " hex digits")))
            }
        }
    };
}

fn hex_digit(value: u8) -> u8 {
    b"0123456789abcdef"[usize::from(value)]
}

hex_id!(TraceId, u128, 32);
hex_id!(SpanId, u64, 16);
hex_id!(KeyedHash, u64, 16);
