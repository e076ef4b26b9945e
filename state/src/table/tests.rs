use std::collections::BTreeMap;

use super::*;

#[test]
fn agrees_with_a_plain_map_through_flushes_and_evictions() {
    let mut seed = 7u64;
    let mut random = move |below: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % below
    };
    let (mut table, mut model) = (Table::new(Space::in_memory()), BTreeMap::<(u8, Vec<u8>), i64>::new());
    for _ in 0..30_000 {
        let name = [0, 1, 255][random(3) as usize];
        let key = (random(if name == 1 { 6 } else { 500 }) as u16).to_be_bytes().to_vec();
        match random(100) {
            0 if random(4) == 0 => table.evict().unwrap(),
            1 => table.flush().unwrap(),
            2 if random(4) == 0 => {
                let first = random(500) as u16;
                for key in (first..first + 40).map(u16::to_be_bytes) {
                    table.remove(&[name], &key);
                    model.remove(&(name, key.to_vec()));
                }
            }
            4 if random(2) == 0 => {
                let (last, mut asked) = ((random(700) as u16).to_be_bytes(), Vec::new());
                let is_doomed = |key: &[u8]| (*key <= last[..]).then(|| asked.push(key.to_vec())).is_some();
                table.remove_while(&[name], &key, is_doomed).unwrap();
                let gone = model.extract_if((name, key).., |(own, key), _| *own == name && key[..] <= last[..]);
                assert_eq!(asked, Vec::from_iter(gone.map(|((_, key), _)| key)));
            }
            3 if random(2) == 0 => table.read_ahead([&[255][..], &[1], &[0], &[1]].into_iter()).unwrap(),
            3 => table.prefetch(&[&[0], &[1], &[1], &[7]]).unwrap(),
            2..40 => {
                let weight = random(5) as i64 - 1;
                let count = model.remove(&(name, key.clone())).unwrap_or(0) + weight;
                assert_eq!(table.add(&[name], &key, weight, b"").unwrap(), count);
                model.extend((count > 0).then_some(((name, key), count)));
            }
            40..55 => {
                table.put(&[name], &key, &9i64.to_le_bytes());
                model.insert((name, key), 9);
            }
            55..75 => {
                table.remove(&[name], &key);
                model.remove(&(name, key));
            }
            75..95 => {
                let found = table.get(&[name], &key).unwrap().map(|value| Table::counted(value).unwrap().0);
                assert_eq!(found, model.get(&(name, key)).copied());
            }
            _ => {
                let from = [Bound::Unbounded, Bound::Included(&key[..]), Bound::Excluded(&key[..])][random(3) as usize];
                let direction = [Direction::Forward, Direction::Backward][random(2) as usize];
                let range =
                    if direction == Direction::Forward { (from, Bound::Unbounded) } else { (Bound::Unbounded, from) };
                let mut expected: Vec<_> = model
                    .iter()
                    .filter(|((n, k), _)| *n == name && std::ops::RangeBounds::<[u8]>::contains(&range, &k[..]))
                    .map(|((_, k), count)| (k.clone(), *count))
                    .collect();
                if direction == Direction::Backward {
                    expected.reverse();
                }
                let most = [1, 2, 100][random(3) as usize];
                expected.truncate(most);
                let mut seen = Vec::new();
                let visit = |key: &[u8], value: &[u8]| {
                    seen.push((key.to_vec(), Table::counted(value)?.0));
                    Ok(seen.len() < most)
                };
                table.scan(&[name], from, direction, visit).unwrap();
                assert_eq!(seen, expected);
            }
        }
    }
}
