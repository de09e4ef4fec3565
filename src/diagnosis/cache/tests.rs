use std::num::NonZeroUsize;

use lru::LruCache;

use super::*;

const BLOCK: u32 = 16;

/// Conversations and branches of them, with each request's block ids.
fn random_trace(seed: u64) -> (CacheTrace, Vec<Vec<u64>>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut trace = CacheTrace { block_size: BLOCK, ..CacheTrace::default() };
    for number in 0..600_usize {
        let recent = &trace.requests[number.saturating_sub(30)..];
        let shared = rng.choice(recent).filter(|_| rng.u8(..10) > 0).map(|earlier| {
            let all = earlier.input / BLOCK;
            (earlier.prompt, if rng.u8(..4) > 0 { all } else { rng.u32(0..=all) })
        });
        let blocks = (shared.map_or(0, |it| it.1) + rng.u32(0..12)).max(1);
        let (prompt, start) = (trace.tree.add(shared, blocks), number as f64 * 100.0);
        trace.requests.push(CacheRequest {
            start,
            prompt,
            input: blocks * BLOCK,
            ..Default::default()
        });
    }
    trace.tree.assign_ids();
    let ids = trace.requests.iter().map(|it| trace.tree.block_ids(it.prompt, it.input / BLOCK));
    let ids = ids.collect();
    (trace, ids)
}

/// Each request's cached tokens, from real caches that take turns.
fn simulate(ids: &[Vec<u64>], blocks: usize, replicas: usize) -> Vec<u32> {
    let mut caches = vec![LruCache::new(NonZeroUsize::new(blocks).unwrap()); replicas];
    let serve = |(number, ids): (usize, &Vec<u64>)| {
        let cache: &mut LruCache<u64, ()> = &mut caches[number % replicas];
        let hits = ids.iter().take_while(|id| cache.contains(*id)).count();
        ids.iter().rev().for_each(|&id| _ = cache.put(id, ()));
        hits as u32 * BLOCK
    };
    ids.iter().enumerate().map(serve).collect()
}

#[test]
fn one_pass_agrees_with_a_real_cache_of_each_size() {
    for (seed, blocks, replicas) in [(1, 7, 1), (2, 100, 1), (3, 333, 3), (4, 99_999, 2)] {
        let (trace, ids) = random_trace(seed);
        let size = Some(blocks as u64 * u64::from(BLOCK) + 5);
        let predicted = trace.predict(Placement::RoundRobin(replicas as u32), size).at(size);
        let served: u32 = simulate(&ids, blocks, replicas).iter().sum();
        assert_eq!(predicted, f64::from(served) / trace.input_tokens() as f64, "{seed}");
    }
}

fn observed(blocks: usize, replicas: usize) -> Today {
    let (mut trace, ids) = random_trace(5);
    for (request, cached) in trace.requests.iter_mut().zip(simulate(&ids, blocks, replicas)) {
        request.cached = Some(cached);
    }
    trace.today()
}

#[test]
fn todays_size_is_where_the_hits_stop() {
    let small = observed(200, 1);
    assert!(!small.disagrees() && small.size.unwrap().abs_diff(3200) < 300, "{:?}", small.size);
    let ample = observed(99_999, 1);
    assert_eq!((ample.size, Some(ample.predicted)), (None, ample.observed));
}

#[test]
fn a_partial_block_takes_room_only_while_its_request_runs() {
    let hit_tokens = |duration| {
        let mut trace = CacheTrace { block_size: BLOCK, ..CacheTrace::default() };
        let [first, other] = [(); 2].map(|()| trace.tree.add(None, 0));
        let again = trace.tree.add(Some((first, 2)), 0);
        for (prompt, start, duration) in
            [(first, 0.0, 1.0), (other, 10.0, duration), (again, 20.0, 1.0)]
        {
            let input = 2 * BLOCK + 1;
            trace.requests.push(CacheRequest {
                prompt,
                start,
                duration,
                input,
                ..Default::default()
            });
        }
        let size = Some(4 * u64::from(BLOCK));
        (trace.predict(Placement::AsRecorded, size).at(size) * trace.input_tokens() as f64).round()
    };
    assert_eq!([1.0, 100.0].map(hit_tokens), [32.0, 16.0]);
}

#[test]
fn replicas_that_the_log_does_not_show_are_a_disagreement() {
    assert!(observed(99_999, 8).disagrees());
}

#[test]
fn routing_by_prefix_keeps_the_hits_and_spreads_the_load() {
    let (trace, _) = random_trace(6);
    let [alone, by_turns, by_prefix] =
        [Placement::AsRecorded, Placement::RoundRobin(4), Placement::ByPrefix(4)]
            .map(|placement| trace.predict(placement, None));
    assert!(by_turns.ceiling + 0.1 < by_prefix.ceiling && by_prefix.ceiling <= alone.ceiling);
    assert!(by_turns.busiest_share == 0.25 && by_prefix.busiest_share < 0.5);
}
