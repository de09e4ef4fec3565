//! The program that `streamtap run` measures: where it would send its requests, and its process.

mod child;
mod dotenv;
mod endpoints;

pub use child::supervise;
pub use endpoints::{Environment, Redirection};
