//! streamtap and other proxies, routers and gateways under the same load, in alternating runs.
//!
//! `cargo bench --bench proxies -- [--rounds N] [--seconds N] [SCENARIO...]`

#[cfg(target_os = "linux")]
#[path = "../common/mod.rs"]
mod common;
#[cfg(target_os = "linux")]
mod contender;
#[cfg(target_os = "linux")]
mod http2;
#[cfg(target_os = "linux")]
mod load;
#[cfg(target_os = "linux")]
mod profile;
#[cfg(target_os = "linux")]
mod run;
#[cfg(target_os = "linux")]
mod scenarios;
#[cfg(target_os = "linux")]
mod socket;

fn main() {
    #[cfg(target_os = "linux")]
    scenarios::main();
    #[cfg(not(target_os = "linux"))]
    println!("skipped: this benchmark pins cores and reads /proc, so it needs Linux");
}
