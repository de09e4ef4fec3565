//! From breakdowns to causes: what each request lost, to what, through whom and since when.

pub mod abandonment;
pub mod changes;
pub mod culprit;
pub mod losses;
pub mod onset;
pub mod pace;
pub mod patterns;
mod segments;
