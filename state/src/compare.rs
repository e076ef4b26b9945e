//! Comparisons of keys. Most are a few words long, and a call of `memcmp` would cost more than comparing them.

use std::cmp::Ordering;

#[inline(always)]
pub fn same(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends_agree<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            // `memcmp` reads through the dangling pointer of an empty key under a mask, which takes some processors 100 ns.
            0 => true,
            4..8 => ends_agree::<4>(a, b),
            8..=16 => ends_agree::<8>(a, b),
            17..=32 => ends_agree::<16>(a, b),
            _ => a == b,
        }
}

#[inline(always)]
pub fn compare(mut a: &[u8], mut b: &[u8]) -> Ordering {
    for _ in 0..3 {
        let (Some((x, after_x)), Some((y, after_y))) = (a.split_first_chunk(), b.split_first_chunk()) else { break };
        if x != y {
            return u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y));
        }
        (a, b) = (after_x, after_y);
    }
    if a.len().min(b.len()) < 8 { a.iter().cmp(b) } else { a.cmp(b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agree_with_slices_at_every_length_and_place() {
        let with_one = |len: usize, at: usize| Vec::from_iter((0..len).map(|place| u8::from(place == at)));
        let keys: Vec<_> = (0..36).flat_map(|len| (0..=len).map(move |at| with_one(len, at))).collect();
        for (a, b) in keys.iter().flat_map(|a| keys.iter().map(move |b| (a, b))) {
            assert_eq!((same(a, b), compare(a, b)), (a == b, a.cmp(b)));
        }
    }
}
