//! The kinds of finding.

use serde::{Serialize, Serializer};

macro_rules! kinds {
    ($($variant:ident = $name:literal,)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum FindingKind {
            $($variant,)+
        }

        impl FindingKind {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }
    };
}

kinds! {
    Errors = "errors",
    RateLimited = "rate_limited",
    Broken = "broken",
    ContextTruncated = "context_truncated",
    Hangs = "hangs",
    Timeouts = "timeouts",
    Retries = "retries",
    Queueing = "queueing",
    ColdStart = "cold_start",
    PromptChanged = "prompt_changed",
    OtherReplica = "other_replica",
    NotReused = "not_reused",
    NotRequested = "not_requested",
    Buffering = "buffering",
    Interference = "interference",
    EnginePauses = "engine_pauses",
    Preemption = "preemption",
    Stalls = "stalls",
    SlowerEngine = "slower_engine",
    SlowGroup = "slow_group",
    BusyEngine = "busy_engine",
    LongContext = "long_context",
    BetweenTurns = "between_turns",
    Unexplained = "unexplained",
}

impl Serialize for FindingKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

const _: () = assert!(FindingKind::ALL.len() <= u32::BITS as usize);

impl FindingKind {
    /// Its place in a record's `context.findings`.
    pub fn bit(self) -> u32 {
        1 << self as u32
    }

    pub fn each_in(bits: u32) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(move |kind| bits & kind.bit() != 0)
    }

    /// Whether its requests went without a sound answer, which is worse than a slow one.
    pub fn harms_the_answer(self) -> bool {
        matches!(
            self,
            Self::Errors
                | Self::RateLimited
                | Self::Broken
                | Self::ContextTruncated
                | Self::Hangs
                | Self::Timeouts
        )
    }

    pub fn is_cache_miss(self) -> bool {
        matches!(
            self,
            Self::PromptChanged | Self::OtherReplica | Self::NotReused | Self::NotRequested
        )
    }
}
