//! Searches for the group of requests that holds most of a loss.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use crate::diagnosis::entry::{Origin, Profile};
use crate::diagnosis::samples::ranked;
use crate::record::Feature;
use crate::text::clip;

const MIN_SHARE: f64 = 0.7;
/// A culprit causes this many times as much as the other requests do, for the same work.
const MIN_LIFT: f64 = 3.0;
/// Where the classes of context size begin, in tokens.
const CONTEXT_SIZES: [u32; 3] = [8_000, 32_000, 128_000];
const MAX_VALUE_BYTES: usize = 64;

/// When groups hold the same requests, the first of these names them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group<'a> {
    Replica(&'a str),
    Instance(&'a str),
    Upstream(&'a str),
    Client(&'a str),
    Label(&'a str, &'a str),
    Model(&'a str),
    Proxy(&'a str),
    Feature(Feature),
    /// At least this many input tokens.
    Context(u32),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Culprit {
    pub key: String,
    pub value: String,
}

impl<'a> Group<'a> {
    /// The groups that can make the same work take longer.
    pub fn serving(origin: &'a Origin) -> impl Iterator<Item = Self> {
        let host = origin.is_local.then_some(&*origin.instance);
        let upstream = origin.upstream.as_deref().map(Self::Upstream);
        let places =
            [origin.replica.as_deref().map(Self::Replica), host.map(Self::Instance), upstream];
        places.into_iter().flatten().chain(origin.features.iter().map(Self::Feature))
    }

    pub fn senders(origin: &'a Origin) -> impl Iterator<Item = Self> {
        let labels = origin.labels.iter().map(|(name, value)| Self::Label(name, value));
        origin.client.as_deref().map(Self::Client).into_iter().chain(labels)
    }

    pub fn of(request: &'a Profile) -> impl Iterator<Item = Self> {
        let origin = &*request.origin;
        let sizes = CONTEXT_SIZES.into_iter().filter(|&size| request.input_tokens >= size as f32);
        let shared_instance = (!origin.is_local).then_some(Self::Instance(&origin.instance));
        Self::senders(origin)
            .chain(Self::serving(origin))
            .chain(shared_instance)
            .chain(origin.model.as_deref().map(Self::Model))
            .chain([Self::Proxy(&origin.proxy)])
            .chain(sizes.map(Self::Context))
    }

    pub fn holds(self, request: &Profile) -> bool {
        let origin = &*request.origin;
        match self {
            Self::Replica(name) => origin.replica.as_deref() == Some(name),
            Self::Instance(name) => *origin.instance == *name,
            Self::Upstream(name) => origin.upstream.as_deref() == Some(name),
            Self::Client(name) => origin.client.as_deref() == Some(name),
            Self::Label(name, value) => origin.labels.get(name).is_some_and(|own| own == value),
            Self::Model(name) => origin.model.as_deref() == Some(name),
            Self::Proxy(name) => *origin.proxy == *name,
            Self::Feature(feature) => origin.features.contains(feature),
            Self::Context(size) => request.input_tokens >= size as f32,
        }
    }

    pub fn is_sender(self) -> bool {
        matches!(self, Self::Client(_) | Self::Label(..))
    }

    /// Whether it says where requests ran, and not what they were.
    pub fn is_place(self) -> bool {
        matches!(self, Self::Replica(_) | Self::Instance(_) | Self::Upstream(_) | Self::Proxy(_))
    }

    /// The key is the one that `report --where` takes.
    pub fn culprit(self) -> Culprit {
        let (key, value) = match self {
            Self::Replica(name) => ("replica".into(), name.into()),
            Self::Instance(name) => ("instance".into(), name.into()),
            Self::Upstream(name) => ("upstream".into(), name.into()),
            Self::Client(name) => ("client".into(), name.into()),
            Self::Label(name, value) => (format!("label.{name}"), value.into()),
            Self::Model(name) => ("model".into(), name.into()),
            Self::Proxy(name) => ("proxy".into(), name.into()),
            Self::Feature(feature) => ("feature".into(), feature.name().into()),
            Self::Context(size) => ("input_tokens".into(), format!(">={size}")),
        };
        Culprit { key, value }
    }

    /// Like "the client search/1.0".
    pub fn describe(self) -> String {
        let Culprit { key, value } = self.culprit();
        let value = clip(&value, MAX_VALUE_BYTES);
        match self {
            Self::Label(name, _) => format!("the {} {value}", clip(name, MAX_VALUE_BYTES)),
            Self::Feature(_) => format!("the requests with {value}"),
            Self::Context(size) => format!("the prompts of {},000 tokens or more", size / 1000),
            _ => format!("the {key} {value}"),
        }
    }
}

/// Adds up the requests that are in the same groups, since comparing names is slow.
pub fn sum_alike<'a>(amounts: impl Iterator<Item = (&'a Profile, f64)>) -> Vec<(&'a Profile, f64)> {
    let mut sums = IndexMap::<_, _, ahash::RandomState>::default();
    for (request, amount) in amounts {
        let size =
            CONTEXT_SIZES.iter().filter(|&&size| request.input_tokens >= size as f32).count();
        sums.entry((Arc::as_ptr(&request.origin), size)).or_insert((request, 0.0)).1 += amount;
    }
    sums.into_values().collect()
}

/// The group that holds most of `blame`, and far more of it than of `work`. Both come from
/// [`sum_alike`].
pub fn find_culprit<'a>(
    blame: &[(&'a Profile, f64)],
    work: &[(&'a Profile, f64)],
    is_eligible: impl Fn(Group) -> bool,
) -> Option<Group<'a>> {
    let [all_blame, all_work] = [blame, work].map(|sums| sums.iter().map(|it| it.1).sum::<f64>());
    let by_group =
        blame.iter().flat_map(|&(request, amount)| Group::of(request).map(move |it| (it, amount)));
    let suspects = ranked(by_group.filter(|&(group, _)| is_eligible(group)));
    let suspects = suspects.into_iter().take_while(|&(_, sum)| sum >= MIN_SHARE * all_blame);
    let excesses = suspects.filter_map(|(group, sum)| {
        let own_work: f64 = work.iter().filter(|it| group.holds(it.0)).map(|it| it.1).sum();
        let (of_blame, of_work) = (sum / all_blame, own_work / all_work);
        let has_lift = of_blame * (1.0 - of_work) >= MIN_LIFT * of_work * (1.0 - of_blame);
        (of_work <= 0.9 && has_lift).then_some((group, of_blame - of_work))
    });
    let excesses = BTreeMap::from_iter(excesses);
    let best = excesses.values().copied().fold(0.0, f64::max);
    // A size describes requests, but a name says whom to ask.
    let is_near = |&(group, excess): &(Group, f64)| {
        excess >= best * if group.is_sender() { 0.5 } else { 0.9 }
    };
    excesses.into_iter().find(is_near).map(|(group, _)| group)
}
