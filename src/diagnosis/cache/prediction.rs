//! Plays a trace on some replicas, and checks the model against what the server reported.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use ahash::HashMap;

use super::curve::{HitCurve, usual_sizes};
use super::recency::RecencyStack;
use super::trace::{CacheRequest, CacheTrace};

/// A prediction for today that is further than this from the observed share is no basis for others.
const MAX_DISAGREEMENT: f64 = 0.05;
/// Since the size is fitted, the totals can agree by chance. So the model must also be right about
/// which tokens were served, for all but this share of the input.
const MAX_WRONG_SHARE: f64 = 0.15;
/// A cache has a limit only if that explains the misses of this share of the input.
const MIN_EVIDENCE_OF_LIMIT: f64 = 0.005;

/// A router follows a prefix that covers this share of the prompt. A shorter one, such as a system
/// prompt, would draw every request to one replica.
const MIN_PREFIX_SHARE: f64 = 0.3;
/// It does not while that replica has this many times the others' recent requests, and a few more.
const MAX_IMBALANCE: f64 = 2.0;
const IMBALANCE_SLACK: f64 = 32.0;
const LOAD_WINDOW_MS: f64 = 30_000.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    AsRecorded,
    RoundRobin(u32),
    ByPrefix(u32),
}

pub struct Prediction {
    /// Sizes for each replica, rising, with the share of the input that each would serve.
    pub curve: Vec<(u64, f64)>,
    /// With no limit on the size.
    pub ceiling: f64,
    pub replicas: usize,
    /// The share of the requests that the busiest replica gets.
    pub busiest_share: f64,
    block_size: u64,
}

/// The model beside the set-up that was recorded.
pub struct Today {
    pub prediction: Prediction,
    /// The size that best separates the server's hits from its misses, if any does.
    pub size: Option<u64>,
    pub predicted: f64,
    /// `None` if the server reported no cached counts.
    pub observed: Option<f64>,
    wrong_share: f64,
}

impl Prediction {
    /// `size` must be a point of the curve, or `None` for no limit.
    pub fn at(&self, size: Option<u64>) -> f64 {
        let Some(size) = size else { return self.ceiling };
        let fits =
            self.curve.iter().rev().find(|it| it.0 <= size / self.block_size * self.block_size);
        fits.map_or(0.0, |&(_, share)| share)
    }

    /// The smallest size that reaches this share.
    pub fn size_for(&self, share: f64) -> Option<u64> {
        self.curve.iter().find(|point| point.1 >= share).map(|point| point.0)
    }
}

impl Today {
    pub fn disagrees(&self) -> bool {
        self.observed.is_some_and(|seen| (seen - self.predicted).abs() > MAX_DISAGREEMENT)
            || self.wrong_share > MAX_WRONG_SHARE
    }
}

#[derive(Default)]
struct Replica {
    /// By model, with its running requests, each of which holds a partial block too.
    caches: HashMap<u32, (RecencyStack, u64)>,
    requests: u64,
    /// The latest requests' starts, with the tokens that were new to this replica.
    recent: VecDeque<(f64, u64)>,
    load: u64,
}

impl CacheTrace {
    /// The curve has a point at `size`.
    pub fn predict(&self, placement: Placement, size: Option<u64>) -> Prediction {
        self.play(placement, size, |_, _, _, _| {})
    }

    pub fn today(&self) -> Today {
        let (mut possible, mut served) = (self.empty_curve(None), self.empty_curve(None));
        let (reported_size, reported_share) = self.reported;
        let prediction =
            self.play(Placement::AsRecorded, reported_size, |request, from, tokens, behind| {
                if let Some(cached) = request.cached {
                    possible.add(behind, tokens);
                    served.add(behind, u64::from(cached).saturating_sub(from).min(tokens));
                }
            });
        let counted = self.requests.iter().filter_map(|it| Some((it.cached?, it.input)));
        let (cached, input) = counted.fold((0.0, 0.0), |sums, (cached, input)| {
            (sums.0 + f64::from(cached), sums.1 + f64::from(input))
        });
        if input < self.input_tokens() as f64 / 2.0 || input == 0.0 {
            let observed = reported_share;
            let falls_short = observed.filter(|&seen| seen < prediction.ceiling - MAX_DISAGREEMENT);
            let size = reported_size.or(falls_short.and_then(|seen| prediction.size_for(seen)));
            let predicted = prediction.at(size);
            return Today { predicted, prediction, size, observed, wrong_share: 0.0 };
        }
        // The tokens that a size gets wrong: hits that it would not hold, and misses that it would.
        let errors = possible
            .points()
            .zip(served.points())
            .map(|((size, held), (_, right))| (served.total - right + held - right, size, held));
        let unlimited = (possible.total - served.total) as f64;
        let best =
            errors.min().filter(|it| unlimited - it.0 as f64 > MIN_EVIDENCE_OF_LIMIT * input);
        Today {
            prediction,
            size: best.map(|(_, size, _)| size),
            predicted: best.map_or(possible.total, |(.., held)| held) as f64 / input,
            observed: Some(cached / input),
            wrong_share: best.map_or(unlimited, |(wrong, ..)| wrong as f64) / input,
        }
    }

    fn empty_curve(&self, extra: Option<u64>) -> HitCurve {
        let block = u64::from(self.block_size);
        let mut sizes = Vec::from_iter(usual_sizes().chain(extra).map(|it| it / block * block));
        sizes.push(0);
        sizes.sort_unstable();
        sizes.dedup();
        HitCurve::new(sizes)
    }

    /// `each` gets every run of known tokens: where it begins in the prompt, its length, and the
    /// tokens that were used since.
    fn play(
        &self,
        placement: Placement,
        size: Option<u64>,
        mut each: impl FnMut(&CacheRequest, u64, u64, u64),
    ) -> Prediction {
        let (tree, block) = (&self.tree, u64::from(self.block_size));
        let (mut curve, mut replicas) = (self.empty_curve(size), Vec::<Replica>::new());
        let (mut engines, mut running) = (HashMap::default(), BinaryHeap::new());
        if let Placement::RoundRobin(count) | Placement::ByPrefix(count) = placement {
            replicas.resize_with(count as usize, Replica::default);
        }
        for (number, request) in self.requests.iter().enumerate() {
            // A request's blocks cannot be evicted while it runs, so they age from its end.
            while let Some(&Reverse((end, ended, replica))) = running.peek()
                && end <= request.start as i64
            {
                running.pop();
                let (ended, replica): (&CacheRequest, &mut Replica) =
                    (&self.requests[ended as usize], &mut replicas[replica as usize]);
                let (cache, open) = replica.caches.entry(ended.model).or_default();
                let blocks = self.blocks(ended.input + ended.output);
                *open -= 1;
                cache.touch(tree, ended.prompt, blocks, &cache.find(tree, ended.prompt, blocks));
            }
            let index = match placement {
                Placement::AsRecorded => *engines.entry(request.engine).or_insert_with(|| {
                    replicas.push(Replica::default());
                    replicas.len() - 1
                }),
                Placement::RoundRobin(_) => number % replicas.len(),
                Placement::ByPrefix(_) => self.route(request, &mut replicas),
            };
            let (replica, input) = (&mut replicas[index], u64::from(request.input));
            let (cache, open) = replica.caches.entry(request.model).or_default();
            let blocks = self.blocks(request.input);
            let (found, mut known) = (cache.find(tree, request.prompt, blocks), 0);
            for run in &found {
                let from = known;
                known = (u64::from(run.blocks.end) * block).min(input);
                let behind = (run.newer + *open) * block;
                curve.add(behind, known - from);
                each(request, from, known - from, behind);
            }
            cache.touch(tree, request.prompt, blocks, &found);
            replica.requests += 1;
            if matches!(placement, Placement::ByPrefix(_)) {
                replica.recent.push_back((request.start, input - known));
                replica.load += input - known;
            }
            if request.duration > 0.0 {
                let end = request.start + f64::from(request.duration);
                *open += 1;
                running.push(Reverse((end as i64, number as u32, index as u32)));
            }
        }
        let input = self.input_tokens().max(1) as f64;
        let busiest = replicas.iter().map(|replica| replica.requests).max().unwrap_or(0);
        Prediction {
            curve: curve.points().map(|(size, tokens)| (size, tokens as f64 / input)).collect(),
            ceiling: curve.total as f64 / input,
            replicas: replicas.len(),
            busiest_share: busiest as f64 / self.requests.len().max(1) as f64,
            block_size: block,
        }
    }

    /// Like real routers, it goes by where a prefix was sent, and cannot know what was evicted.
    fn route(&self, request: &CacheRequest, replicas: &mut [Replica]) -> usize {
        for replica in replicas.iter_mut() {
            let is_old = |sent: &mut (f64, u64)| sent.0 < request.start - LOAD_WINDOW_MS;
            while let Some((_, tokens)) = replica.recent.pop_front_if(is_old) {
                replica.load -= tokens;
            }
        }
        let recent: usize = replicas.iter().map(|replica| replica.recent.len()).sum();
        let (blocks, others) = (self.blocks(request.input), replicas.len().max(2) - 1);
        let followed = |replica: &Replica| {
            let own = replica.recent.len();
            let most = MAX_IMBALANCE * (recent - own) as f64 / others as f64 + IMBALANCE_SLACK;
            let (cache, _) = replica.caches.get(&request.model).filter(|_| own as f64 <= most)?;
            let known = cache.find(&self.tree, request.prompt, blocks).last()?.blocks.end;
            (f64::from(known) >= MIN_PREFIX_SHARE * f64::from(blocks)).then_some(known)
        };
        let ranked = replicas.iter().map(|it| (Reverse(followed(it)), it.load, it.requests));
        ranked.zip(0..).min().map_or(0, |(_, index)| index)
    }
}
