//! The entries that `--gate` accepts.

use std::fmt;
use std::str::FromStr;

use super::metric::{Metric, parse_figure};
use crate::stats::{Figure, Ratio, Statistic};

/// One entry of `--gate`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GateEntry {
    Figure(Figure),
    Metric(Metric),
    /// `errors`, `broken` or `hangs`. The limit is relative to the baseline's rate, not in points.
    Rise(Ratio),
}

impl FromStr for GateEntry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.trim().to_ascii_lowercase() {
            "errors" => Ok(Self::Rise(Ratio::Errors)),
            "broken" => Ok(Self::Rise(Ratio::Broken)),
            "hangs" => Ok(Self::Rise(Ratio::Hung)),
            text => parse_figure(text).map(Self::Figure).or_else(|_| match text.parse()? {
                Metric::Figure(_, statistic) if statistic == Statistic::MAX => {
                    Err("a maximum has no confidence interval; gate a percentile, like p99".into())
                }
                metric => Ok(Self::Metric(metric)),
            }),
        }
    }
}

impl fmt::Display for GateEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Figure(figure) => f.write_str(figure.name()),
            Self::Metric(metric) => metric.fmt(f),
            Self::Rise(Ratio::Errors) => f.write_str("errors"),
            Self::Rise(Ratio::Hung) => f.write_str("hangs"),
            Self::Rise(_) => f.write_str("broken"),
        }
    }
}

impl GateEntry {
    pub const DEFAULTS: &str = "ttft,tpot,completed,errors,broken,hangs";
}
