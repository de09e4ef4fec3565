//! Tells a signal to the whole process group from one to streamtap alone, which the kernel does not.
//!
//! A shell waits in the group, and exits with the number of any signal that reaches it.

use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The shell's exit and streamtap's own copy of the signal are noticed within this time.
const SAME_MOMENT: Duration = Duration::from_millis(250);
const MAX_RESTARTS: u32 = 1000;

pub struct GroupWitness {
    script: String,
    /// `None` on a system without a shell, where every signal counts as streamtap's own.
    shell: Option<Child>,
    restarts: Range<u32>,
    latest: Option<(i32, Instant)>,
}

impl GroupWitness {
    pub fn start(signals: &[i32]) -> Self {
        let traps = signals.iter().map(|signal| format!("trap 'exit {signal}' {signal}; "));
        let script = traps.collect::<String>() + "read line";
        Self { shell: spawn(&script), script, restarts: 0..MAX_RESTARTS, latest: None }
    }

    /// Call it whenever a child has ended.
    pub fn look(&mut self) {
        let Some(Ok(Some(status))) = self.shell.as_mut().map(Child::try_wait) else { return };
        let signal = status.signal().or(status.code());
        self.latest = signal.map(|signal| (signal, Instant::now()));
        // A shell that fails by itself would be started again without end.
        self.shell = self.restarts.next().and_then(|_| spawn(&self.script));
    }

    pub fn has_just_seen(&self, signal: i32) -> bool {
        self.latest.is_some_and(|(seen, at)| seen == signal && at.elapsed() < SAME_MOMENT)
    }
}

/// It ends when its input closes, so at the latest with streamtap.
fn spawn(script: &str) -> Option<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).env_clear();
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}
