//! Works out a record's figures from what the events said and when they came. It holds all the
//! formulas, and neither reads a clock nor knows a wire format.

mod bursts;
mod checks;
mod choice;
mod conclude;
mod counts;
mod evidence;
mod gaps;
mod outcome;
mod pauses;
mod progress;
mod stalls;
mod stream;
mod tags;
mod tpot;
mod transcript;
mod unknown_fields;

pub use checks::TextScans;
pub use outcome::EndReason;
pub use pauses::{LongGap, PauseDetector, StreamSignal};
pub use progress::Progress;
pub use stream::{MeasureConfig, StreamState};
pub use tags::{ReasoningTags, reasoning_length};
pub use tpot::TpotWindow;
pub use transcript::Transcript;
