//! What the two load tests share: a child process, and what Linux says of it.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use streamtap::unstable::record::Record;

/// The binary under test. `STREAMTAP_BIN` names another build.
pub fn binary() -> String {
    std::env::var("STREAMTAP_BIN").unwrap_or(env!("CARGO_BIN_EXE_streamtap").into())
}

/// Killed on drop.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command, stderr: &Path) -> Self {
        let stderr = File::create(stderr).unwrap();
        Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(stderr).spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().try_into().unwrap()), signal).unwrap();
    }

    /// Stops it gracefully, and says whether it exited with 0.
    pub fn stop(&mut self) -> bool {
        self.signal(Signal::SIGTERM);
        self.0.wait().unwrap().success()
    }

    /// Resident memory that is not the program's own code, in KiB.
    pub fn memory(&self) -> f64 {
        self.status("RssAnon") + self.status("RssShmem")
    }

    /// The most that [`Self::memory`] has been.
    #[allow(dead_code, reason = "only one of the benchmarks that share this module needs it")]
    pub fn peak_memory(&self) -> f64 {
        self.status("VmHWM") - self.status("RssFile")
    }

    fn status(&self, name: &str) -> f64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let line = status.lines().find(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub fn proc(&self, entry: &str) -> String {
        format!("/proc/{}/{entry}", self.0.id())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The proxy's address and the admin address, from streamtap's start-up lines.
pub fn addresses(stderr: &Path) -> [SocketAddr; 2] {
    ["  listening ", "  admin "].map(|label| {
        wait_for("streamtap to start", || {
            let text = fs::read_to_string(stderr).ok().filter(|text| text.contains("  clock "))?;
            let (_, url) = text.split_once(label)?.1.split_once("://")?;
            url.split(['/', '\n']).next()?.parse().ok()
        })
    })
}

/// Each record of a log, with the number that its request had in `x-request-id`.
pub fn numbered_records(log: &Path) -> impl Iterator<Item = (usize, Record)> + use<> {
    let lines = std::io::BufRead::lines(std::io::BufReader::new(File::open(log).unwrap()));
    lines.map(|line| {
        let record: Record = serde_json::from_str(&line.unwrap()).unwrap();
        (record.request_id.as_ref().unwrap().parse().unwrap(), record)
    })
}

pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Both ends of every stream are in this process, so it needs two descriptors for each.
pub fn raise_file_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let (_, hard) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, hard, hard).unwrap();
}
