//! Decides which of the names that clients choose get figures of their own.

use std::sync::Arc;

use ahash::AHashMap;

/// A capped set of names. Those that have only ever failed have a smaller cap of their own, so
/// that made-up names cannot crowd out real ones.
#[derive(Debug)]
pub struct CardinalityLimiter {
    members: AHashMap<Arc<str>, AdmittedValue>,
    unproven: usize,
    max_proven: usize,
    max_unproven: usize,
}

#[derive(Debug)]
struct AdmittedValue {
    name: Arc<str>,
    proven: bool,
    active: bool,
}

impl CardinalityLimiter {
    pub fn new(max_proven: usize, max_unproven: usize) -> Self {
        Self { members: AHashMap::new(), unproven: 0, max_proven, max_unproven }
    }

    /// The shared copy of `name`, or `None` if there is no room for it.
    pub fn admit(&mut self, name: &str, served: bool) -> Option<Arc<str>> {
        let proven = served && !self.is_full();
        if let Some(member) = self.members.get_mut(name) {
            member.active = true;
            if proven && !member.proven {
                member.proven = true;
                self.unproven -= 1;
            }
            return Some(member.name.clone());
        }
        if !proven && self.unproven >= self.max_unproven {
            return None;
        }
        self.unproven += usize::from(!proven);
        let name = Arc::<str>::from(name);
        self.members
            .insert(name.clone(), AdmittedValue { name: name.clone(), proven, active: true });
        Some(name)
    }

    /// The shared copy of `name`, if it has been admitted.
    pub fn get(&self, name: &str) -> Option<Arc<str>> {
        self.members.get(name).map(|member| member.name.clone())
    }

    /// Whether the limit on names that have succeeded is reached.
    pub fn is_full(&self) -> bool {
        self.members.len() - self.unproven >= self.max_proven
    }

    /// Frees the places of the names that were not seen since the last call.
    pub fn forget_idle(&mut self) {
        self.members.retain(|_, member| std::mem::take(&mut member.active));
        self.unproven = self.members.values().filter(|member| !member.proven).count();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_leave_room_for_real_names() {
        let mut limiter = CardinalityLimiter::new(2, 1);
        let admitted = (0..100).filter_map(|n| limiter.admit(&format!("made-up-{n}"), false));
        assert_eq!(admitted.count(), 1);
        assert!(limiter.admit("a", true).is_some() && limiter.admit("b", true).is_some());
        assert!(limiter.admit("a", false).is_some());
        assert_eq!(limiter.admit("c", true), None);
    }

    #[test]
    fn a_success_or_idleness_frees_a_place() {
        let mut limiter = CardinalityLimiter::new(1, 1);
        limiter.admit("a", false);
        limiter.admit("a", true);
        assert!(limiter.admit("b", false).is_some());
        limiter.forget_idle();
        limiter.admit("b", false);
        assert_eq!(limiter.admit("c", true), None);
        limiter.forget_idle();
        assert!(limiter.admit("c", true).is_some());
    }
}
