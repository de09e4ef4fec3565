//! Reads logs through the filters that `report` and `export` share.

use std::ops::Range;

use jiff::Timestamp;

use super::diagnostic::print_diagnostic;
use super::error::ReportError;
use super::filter::{Condition, has_id};
use super::key::RecordKey;
use super::log::FileStats;
use super::metric::parse_time;
use super::records::Records;
use super::warmup::{Warmup, WarmupCutoff, WarmupScan};
use crate::record::Record;

#[derive(Debug, clap::Args)]
pub struct FilterArgs {
    /// Keep requests that began at or after a time: 2026-01-02, 2026-01-02T03:04:05Z, or 15m for
    /// that long ago. A time without an offset is UTC
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Filters")]
    pub since: Option<Timestamp>,

    /// Keep requests that began before a time
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Filters")]
    pub until: Option<Timestamp>,

    /// Keep requests that meet a condition, like outcome=cancelled, label.team!=search or
    /// 'ttft>2s'. If you repeat it, all must hold, but = on the same key gives alternatives
    #[arg(long = "where", value_name = "CONDITION", help_heading = "Filters")]
    pub conditions: Vec<Condition>,

    /// Leave out the start of each run: a time like 30s, a percentage of its time, or a number of
    /// requests. With no value, it is 10%
    #[arg(long, value_name = "AMOUNT", num_args = 0..=1, default_missing_value = "10%")]
    #[arg(help_heading = "Filters")]
    pub skip_warmup: Option<Warmup>,
}

impl FilterArgs {
    pub fn validate(&self) -> Result<(), ReportError> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            return Err(ReportError::Usage("--since must be earlier than --until".into()));
        }
        Ok(())
    }

    pub fn keys(&self) -> impl Iterator<Item = &RecordKey> {
        self.conditions.iter().map(|condition| &condition.key)
    }

    /// The filters that were given, as they could be typed again.
    pub fn describe(&self) -> Vec<String> {
        let since = self.since.map(|time| format!("--since {time}"));
        let until = self.until.map(|time| format!("--until {time}"));
        let warmup = self.skip_warmup.map(|amount| format!("--skip-warmup {amount}"));
        let conditions = self.conditions.iter().map(|condition| option("--where", condition));
        [since, until, warmup].into_iter().flatten().chain(conditions).collect()
    }
}

/// A flag with its value, quoted for a shell if it needs to be.
pub fn option(flag: &str, value: impl ToString) -> String {
    let value = value.to_string();
    if !value.is_empty()
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "=._-/:,%+@".contains(c))
    {
        format!("{flag} {value}")
    } else {
        format!("{flag} '{}'", value.replace('\'', r"'\''"))
    }
}

/// Which records of some logs make up a run.
pub struct Selection<'a> {
    pub filters: &'a FilterArgs,
    /// What tells this run from another in the same logs. Each has a warm-up of its own.
    pub included: Vec<Condition>,
    pub excluded: Vec<Condition>,
    /// The same by time.
    pub period: Range<Timestamp>,
    /// What is applied after the warm-up.
    pub conditions: Vec<Condition>,
    pub id: Option<&'a str>,
    pub session: Option<&'a str>,
    /// The keys whose labels must occur in the logs.
    pub keys: Vec<&'a RecordKey>,
}

/// What was read for a run.
#[derive(Default)]
pub struct InputStats {
    pub name: String,
    pub files: Vec<FileStats>,
    /// The records that were left out as copies of others.
    pub repeated: u64,
    pub warmup_skipped: u64,
    pub selected: u64,
    /// The labels that were asked for, and that no record has.
    absent_labels: Vec<String>,
}

impl<'a> Selection<'a> {
    /// Whether it takes only some of the requests of its period.
    pub fn has_conditions(&self) -> bool {
        [&self.included, &self.excluded, &self.conditions].iter().any(|it| !it.is_empty())
            || self.id.or(self.session).is_some()
    }

    pub fn new(filters: &'a FilterArgs) -> Self {
        Self {
            filters,
            included: Vec::new(),
            excluded: Vec::new(),
            period: Timestamp::MIN..Timestamp::MAX,
            conditions: filters.conditions.clone(),
            id: None,
            session: None,
            keys: filters.keys().collect(),
        }
    }

    fn filters_by_finding(&self) -> bool {
        self.keys.iter().any(|key| key.needs_diagnosis())
    }

    fn is_in_run(&self, record: &Record) -> bool {
        self.filters.since.is_none_or(|since| record.start >= since)
            && self.filters.until.is_none_or(|until| record.start < until)
            && self.period.contains(&record.start)
            && Condition::all_hold(&self.included, record)
            && (self.excluded.is_empty() || !Condition::all_hold(&self.excluded, record))
    }

    /// Hands every record to `each`, with whether it is selected.
    pub fn read(
        &self,
        records: &Records,
        mut each: impl FnMut(Box<Record>, bool) -> Result<(), ReportError>,
    ) -> Result<InputStats, ReportError> {
        let findings =
            if self.filters_by_finding() { records.find_losses()? } else { Default::default() };
        let mut warmup = self.find_warmup(records)?;
        let mut input = InputStats {
            name: self.name(records.name),
            repeated: records.repeated(),
            absent_labels: self
                .keys
                .iter()
                .filter_map(|key| key.label())
                .map(String::from)
                .collect(),
            ..InputStats::default()
        };
        let files = records.read(|mut record| {
            record.context.findings = findings.get(&record.span_id).copied().unwrap_or(0);
            input.absent_labels.retain(|label| !record.labels.contains_key(&**label));
            let in_run = self.is_in_run(&record);
            let is_warmup = in_run && warmup.skips(record.start);
            let selected = in_run
                && !is_warmup
                && Condition::all_hold(&self.conditions, &record)
                && self.id.is_none_or(|id| has_id(&record, id))
                && self.session.is_none_or(|id| record.is_in_session(id));
            input.warmup_skipped += u64::from(is_warmup);
            input.selected += u64::from(selected);
            each(record, selected)
        })?;
        Ok(InputStats { files, ..input })
    }

    /// The same for a command with one run, which warns of bad lines and needs a selected record.
    pub fn read_checked(
        &self,
        records: &Records,
        each: impl FnMut(Box<Record>, bool) -> Result<(), ReportError>,
    ) -> Result<InputStats, ReportError> {
        let input = self.read(records, each)?;
        input.print_warnings();
        self.check_labels(&[&input])?;
        self.require_records(&input)?;
        Ok(input)
    }

    fn find_warmup(&self, records: &Records) -> Result<WarmupCutoff, ReportError> {
        let Some(mut scan) = self.filters.skip_warmup.map(WarmupScan::new) else {
            return Ok(WarmupCutoff::NONE);
        };
        records.skim(|record| {
            if self.is_in_run(&record) {
                scan.add(record.start);
            }
            Ok(())
        })?;
        Ok(scan.finish())
    }

    fn name(&self, files: &str) -> String {
        let list =
            |all: &[Condition]| all.iter().map(Condition::to_string).collect::<Vec<_>>().join(", ");
        match (&self.included[..], &self.excluded[..]) {
            _ if self.period.start > Timestamp::MIN => {
                format!("{files} (from {})", self.period.start)
            }
            _ if self.period.end < Timestamp::MAX => format!("{files} (until {})", self.period.end),
            ([], []) => files.into(),
            ([], excluded) => format!("{files} (except {})", list(excluded)),
            (included, _) => format!("{files} ({})", list(included)),
        }
    }

    /// A key that is not the record's must be a label in at least one of the runs.
    pub fn check_labels(&self, inputs: &[&InputStats]) -> Result<(), ReportError> {
        for (key, label) in self.keys.iter().filter_map(|key| Some((key, key.label()?))) {
            if !inputs.iter().all(|input| input.absent_labels.iter().any(|absent| absent == label))
            {
                continue;
            }
            if key.is_maybe_label() {
                return Err(ReportError::Usage(format!(
                    "no record has a key or a label named {label}; try model, api, proxy, \
                     instance, outcome or label.NAME"
                )));
            }
            print_diagnostic("warning", &format!("no record has a label named {label}"));
        }
        Ok(())
    }

    pub fn require_records(&self, input: &InputStats) -> Result<(), ReportError> {
        let records = input.records();
        let flags = [
            ("--since", self.filters.since.is_some()),
            ("--until", self.filters.until.is_some()),
            ("--baseline-where", self.included.len() + self.excluded.len() > 0),
            ("--baseline-until", self.period != (Timestamp::MIN..Timestamp::MAX)),
            ("--skip-warmup", self.filters.skip_warmup.is_some()),
            ("--where", !self.filters.conditions.is_empty()),
        ];
        let flags: Vec<_> =
            flags.into_iter().filter_map(|(flag, given)| given.then_some(flag)).collect();
        let reason = match self.id {
            _ if input.selected > 0 => return Ok(()),
            _ if input.warmup_skipped == records => "--skip-warmup leaves none".into(),
            Some(id) => format!("no request has the id {id}"),
            None if let Some(id) = self.session => format!("no request is in the session {id}"),
            None => format!("none of {records} is left after {}", flags.join(" and ")),
        };
        Err(ReportError::NoMatch { name: input.name.clone(), reason })
    }
}

impl InputStats {
    /// The distinct records in the files, whether or not they were selected.
    pub fn records(&self) -> u64 {
        self.files.iter().map(|file| file.records).sum::<u64>() - self.repeated
    }

    pub fn skipped_lines(&self) -> u64 {
        self.files.iter().map(|file| file.skipped_lines).sum()
    }

    pub fn print_warnings(&self) {
        let warnings = self.files.iter().flat_map(FileStats::warnings);
        warnings.for_each(|warning| print_diagnostic("warning", &warning));
        if self.repeated > 0 {
            let (name, repeated) = (&self.name, self.repeated);
            let warning = format!("{name}: left out records that repeat others, {repeated} in all");
            print_diagnostic("warning", &warning);
        }
    }
}
