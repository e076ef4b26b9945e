//! Which worker has which shard: equal numbers at first, and then fewer for one that has busy keys.

use freshet_dataflow::spread::SHARDS;

/// A period ends when the shards have received this much, or a quarter of all that they had before. So however often the load
/// shifts, moving shards costs only a fraction of the work.
const LEAST_PERIOD_BYTES: u64 = 2 << 20;

/// Shards move only if that leaves the busiest worker at most this many hundredths of its load.
const MOST_LEFT: u64 = 85;

type Loads = [u64; SHARDS as usize];

/// Shares the shards evenly among `count` workers, and moves as few as it can. `kept` has each one's worker, if that stays.
pub fn share_out(mut kept: Vec<Option<usize>>, count: usize) -> Vec<usize> {
    let mut by_load: Vec<_> = (0..count).collect();
    by_load.sort_by_key(|&worker| std::cmp::Reverse(kept.iter().filter(|owner| **owner == Some(worker)).count()));
    let mut room = vec![kept.len() / count; count];
    for &worker in &by_load[..kept.len() % count] {
        room[worker] += 1;
    }
    for owner in &mut kept {
        match *owner {
            Some(worker) if room[worker] > 0 => room[worker] -= 1,
            _ => *owner = None,
        }
    }
    let mut take_room = || {
        let worker = (0..count).rev().max_by_key(|&worker| room[worker]).unwrap_or(0);
        room[worker] -= 1;
        worker
    };
    kept.into_iter().map(|owner| owner.unwrap_or_else(&mut take_room)).collect()
}

/// Each worker's load.
fn totals(loads: &Loads, owners: &[usize], count: usize) -> Vec<u64> {
    let mut totals = vec![0; count];
    owners.iter().zip(loads).for_each(|(&owner, load)| totals[owner] += load);
    totals
}

/// Moves shards from the busiest worker to the idlest, for as long as that helps much.
fn level(loads: &Loads, mut owners: Vec<usize>, count: usize) -> Vec<usize> {
    loop {
        let totals = totals(loads, &owners, count);
        let busiest = (0..count).max_by_key(|&worker| totals[worker]).unwrap_or(0);
        let idlest = (0..count).min_by_key(|&worker| totals[worker]).unwrap_or(0);
        let left = |shard: &usize| (totals[busiest] - loads[*shard]).max(totals[idlest] + loads[*shard]);
        let best = (0..owners.len()).filter(|&shard| owners[shard] == busiest).min_by_key(left);
        match best.filter(|shard| left(shard) < totals[busiest] - totals[busiest] / 32) {
            Some(shard) => owners[shard] = idlest,
            None => return owners,
        }
    }
}

/// Watches how much each shard receives.
#[derive(Default)]
pub struct Scales {
    /// In the last period, and in this one.
    last: Loads,
    current: Loads,
    /// In all before this one, with the state that they were loaded with.
    pub earlier_bytes: u64,
}

impl Scales {
    /// Gives better owners, if those that would have suited the last period would have been much better in this one too.
    pub fn weigh(&mut self, more: &[(u16, u64)], owners: &[usize], count: usize) -> Option<Vec<usize>> {
        more.iter().for_each(|&(shard, bytes)| self.current[usize::from(shard % SHARDS)] += bytes);
        let bytes: u64 = self.current.iter().sum();
        if bytes < LEAST_PERIOD_BYTES.max(self.earlier_bytes / 4) {
            return None;
        }
        self.earlier_bytes += bytes;
        let current = std::mem::take(&mut self.current);
        let last = std::mem::replace(&mut self.last, current);
        let better = level(&last, owners.to_vec(), count);
        let peak = |loads, owners| totals(loads, owners, count).into_iter().max().unwrap_or(0);
        let gains = |loads| 100 * peak(loads, &better) < MOST_LEFT * peak(loads, owners);
        (gains(&last) && gains(&current)).then_some(better)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_shards_that_must_change_owner_do() {
        for (before, after) in (1..=24).flat_map(|before| (1..=24).map(move |after| (before, after))) {
            let old = share_out(vec![None; 24], before);
            let new = share_out(old.iter().map(|&owner| (owner < after).then_some(owner)).collect(), after);
            let load = |owners: &[usize], worker| owners.iter().filter(|owner| **owner == worker).count();
            assert!((0..after).all(|worker| [24 / after, 24usize.div_ceil(after)].contains(&load(&new, worker))));
            let gained: usize = (0..after).map(|worker| load(&new, worker).saturating_sub(load(&old, worker))).sum();
            assert_eq!(old.iter().zip(&new).filter(|(old, new)| old != new).count(), gained);
        }
    }

    #[test]
    fn shards_move_for_a_load_that_lasts_and_that_can_be_shared() {
        let owners = share_out(vec![None; 24], 4);
        let on = |worker| Vec::from_iter((0..SHARDS).filter(|&shard| owners[usize::from(shard)] == worker));
        let period = |busy: &[u16]| {
            Vec::from_iter((0..SHARDS).map(|shard| (shard, if busy.contains(&shard) { 20 << 20 } else { 1 << 16 })))
        };
        let after = |periods: &[&[u16]]| {
            let mut scales = Scales::default();
            periods.iter().filter_map(|busy| scales.weigh(&period(busy), &owners, 4)).next()
        };
        let (first, second) = (on(0), on(1));
        let better = after(&[&first[..2], &first[..2]]).unwrap();
        assert_ne!(better[usize::from(first[0])], better[usize::from(first[1])]);
        assert_eq!(owners.iter().zip(&better).filter(|(old, new)| old != new).count(), 1);
        assert_eq!(after(&[&first[..2]]), None);
        assert_eq!(after(&[&first[..2], &second[..2], &first[..2]]), None);
        assert_eq!(after(&[&first[..1], &first[..1]]), None);
        assert_eq!(after(&[&[], &[], &[], &[]]), None);
    }
}
