//! Puts a cache's keys in order, so that it can write them as a store likes them.

/// Sorts numbers by their keys, which are scattered in memory: by the first 16 bytes in which any differ, then the ties by the next.
pub fn sort_by_bytes<'a>(numbers: &mut [u32], key: impl Fn(u32) -> &'a [u8]) {
    const FEW: usize = 8;
    let mut unsorted = vec![(0..numbers.len(), 0)];
    let mut heads = Vec::new();
    while let Some((range, depth)) = unsorted.pop() {
        let (mut start, numbers, mut is_any_longer) = (range.start, &mut numbers[range], false);
        let depth = depth + shared_bytes(numbers.iter().map(|&number| key(number).get(depth..).unwrap_or_default()));
        heads.clear();
        heads.extend(numbers.iter().map(|&number| {
            let (mut head, rest) = ([0; 16], key(number).get(depth..).unwrap_or_default());
            head[..rest.len().min(16)].copy_from_slice(&rest[..rest.len().min(16)]);
            is_any_longer |= rest.len() > 16;
            let head = u128::from_be_bytes(head);
            ([(head >> 64) as u64, head as u64], number)
        }));
        heads.sort_unstable_by_key(|head| head.0);
        for ties in heads.chunk_by_mut(|a, b| a.0 == b.0) {
            if ties.len() > FEW && is_any_longer {
                unsorted.push((start..start + ties.len(), depth + 16));
            } else {
                ties.sort_unstable_by_key(|tie| key(tie.1));
            }
            start += ties.len();
        }
        numbers.iter_mut().zip(&heads).for_each(|(number, head)| *number = head.1);
    }
}

/// How long a start all of `keys` have in common.
fn shared_bytes<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> usize {
    let mut shared = keys.next().unwrap_or_default();
    while let Some(key) = keys.next().filter(|_| !shared.is_empty()) {
        if !key.get(..shared.len()).is_some_and(|start| crate::same(start, shared)) {
            shared = &shared[..shared.iter().zip(key).take_while(|(a, b)| a == b).count()];
        }
    }
    shared.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_keys_that_share_long_prefixes_or_differ_only_in_length() {
        let key = |n: u32| [vec![0; (n * 7 % 50) as usize], vec![(n * 31 % 3) as u8; (n % 4) as usize]].concat();
        let (keys, mut numbers) = (Vec::from_iter((0..500).map(key)), Vec::from_iter(0..500));
        sort_by_bytes(&mut numbers, |number| &keys[number as usize]);
        assert!(numbers.is_sorted_by_key(|&number| &keys[number as usize]));
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..500));
    }
}
