//! Checks that the arguments of each function call are valid JSON.

use crate::tap::JsonValidator;

/// Calls can interleave. When more than this many have begun, the oldest is taken to be over.
const MAX_OPEN_CALLS: usize = 64;

#[derive(Debug, Default)]
pub struct ArgumentChecker {
    calls: Vec<(u16, JsonValidator)>,
    /// Set when a call was dropped unfinished, so that its rest cannot be judged.
    lost_track: bool,
}

impl ArgumentChecker {
    /// Some servers give every call the same index, and others repeat the name with each part of
    /// the arguments. So a name begins a new call only once the arguments before it are whole.
    pub fn begin(&mut self, index: u16) {
        let call = self.call(index);
        if !call.is_invalid() {
            *call = JsonValidator::default();
        }
    }

    pub fn call(&mut self, index: u16) -> &mut JsonValidator {
        let position =
            self.calls.iter().rposition(|&(call, _)| call == index).unwrap_or_else(|| {
                if self.calls.len() == MAX_OPEN_CALLS {
                    self.lost_track |= self.calls.remove(0).1.is_invalid();
                }
                self.calls.push((index, JsonValidator::default()));
                self.calls.len() - 1
            });
        &mut self.calls[position].1
    }

    pub fn any_invalid(&self) -> bool {
        !self.lost_track && self.calls.iter().any(|(_, call)| call.is_invalid())
    }
}
