//! The program that `streamtap run` measures: where it would send its requests, and its process.

mod child;
mod endpoints;
mod own_settings;
mod witness;

pub use child::{Inheritance, supervise};
pub use endpoints::{Environment, Redirection};
