//! Waits for the program, and makes streamtap invisible to its terminal and its signals.
//!
//! Both are in one process group, so the terminal's keys reach the program by themselves. Only a
//! signal that was sent to streamtap alone has to be passed on.

use std::fs::File;
use std::io;
use std::process::{Child, Command, ExitCode};
use std::thread;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};
use signal_hook::consts::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::emulate_default_handler;

use super::witness::GroupWitness;

const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2];

/// How long the witness gets to show that the program has had a signal already.
const WITNESS_DELAY: Duration = Duration::from_millis(100);

/// Shells report a death by a signal as its number plus this.
const SIGNAL_STATUS: i32 = 128;

/// The limit on open files that streamtap began with. The proxy raises it, but a program that uses
/// `select` can break under a higher one.
pub struct Inheritance(nix::Result<(u64, u64)>);

impl Inheritance {
    pub fn current() -> Self {
        Self(getrlimit(Resource::RLIMIT_NOFILE))
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Program> {
        let witness = GroupWitness::start(&PASSED_ON);
        // The program may run, and be told to stop, before `spawn` has returned.
        let signals = SignalsInfo::new([SIGTERM, SIGUSR1, SIGUSR2, SIGCHLD, SIGCONT])?;
        let raised = Self::current();
        self.apply();
        let child = command.spawn();
        raised.apply();
        // Set earlier, these would undo the SIG_IGN that `nohup` or a shell hands down.
        PASSED_ON.into_iter().try_for_each(|signal| signals.add_signal(signal))?;
        Ok(Program { child: child?, signals, witness })
    }

    fn apply(&self) {
        self.0.and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft, hard)).ok();
    }
}

pub struct Program {
    child: Child,
    signals: SignalsInfo<WithOrigin>,
    witness: GroupWitness,
}

pub struct Ending {
    status: i32,
    by_ctrl_c: bool,
}

impl Ending {
    pub fn exit(self) -> ExitCode {
        // A shell leaves a loop only if Ctrl-C killed its command.
        if self.by_ctrl_c {
            emulate_default_handler(SIGINT).ok();
        }
        ExitCode::from(self.status as u8)
    }
}

/// The handlers stay afterwards, so that a second Ctrl-C cannot cost the last records.
pub fn supervise(Program { child, mut signals, mut witness }: Program) -> io::Result<Ending> {
    let program = Pid::from_raw(child.id().cast_signed());
    let (mut to_pass_on, mut saw_ctrl_c) = (Vec::new(), false);
    loop {
        match waitpid(program, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED))? {
            WaitStatus::Exited(_, status) => return Ok(Ending { status, by_ctrl_c: false }),
            WaitStatus::Signaled(_, signal, _) => {
                let by_ctrl_c = saw_ctrl_c && signal == Signal::SIGINT;
                return Ok(Ending { status: SIGNAL_STATUS + signal as i32, by_ctrl_c });
            }
            // The shell takes the terminal back only once its own child has stopped.
            WaitStatus::Stopped(..) if is_in_foreground() => raise(Signal::SIGSTOP)?,
            _ => {}
        }
        witness.look();
        for signal in to_pass_on.drain(..).filter(|&signal| !witness.has_just_seen(signal)) {
            kill(program, Signal::try_from(signal)?).ok();
        }
        for origin in signals.wait().filter(|origin| origin.signal != SIGCHLD) {
            match origin.process {
                Some(sender) if sender.pid == program.as_raw() => {}
                _ if origin.signal == SIGCONT => _ = kill(program, Signal::SIGCONT),
                // A terminal that closes tells only the leader of its session.
                None if origin.signal != SIGHUP => saw_ctrl_c |= origin.signal == SIGINT,
                _ => to_pass_on.push(origin.signal),
            }
        }
        if !to_pass_on.is_empty() {
            thread::sleep(WITNESS_DELAY);
        }
    }
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}
